"""The worker's side of the protocol."""

import asyncio
import functools
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from time import perf_counter

from ._link import VERSION, VERSION_VARIABLE, Link, Message, WorkerError
from ._phases import LEDGER
from ._request import Request
from ._stopwatch import OnToken, Stopwatch

Generate = Callable[[Request, OnToken], object]

IMPORTED = perf_counter()


def serve(
    generate: Generate,
    device: object = "cpu",
    *,
    dtype: object = None,
    keeps_cache: bool = False,
    concurrent: bool = False,
) -> None:
    """Measures `generate(request, on_token)` for the gate, until the gate is done. It may be sync or async.

    Each call starts from an empty KV cache, unless the engine `keeps_cache`, and produces exactly
    `request.output_tokens` tokens. It may return before they have come, if it has handed `on_token` to another thread.
    All that it does before its last token is timed.

    `device` is where the model really runs, such as `cpu` or `cuda:0`, and `dtype` its number format, for the report.
    A `concurrent` engine gets the requests of a scenario's `load` as they come, so that they all reach its scheduler.
    """
    _converse(generate, _background_loop, device, dtype, keeps_cache, concurrent)


async def serve_async(
    generate: Generate,
    device: object = "cpu",
    *,
    dtype: object = None,
    keeps_cache: bool = False,
    concurrent: bool = False,
) -> None:
    """The same as `serve`, for an engine that lives on the running event loop."""
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(_converse, generate, lambda: loop, device, dtype, keeps_cache, concurrent)


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """It also runs between requests, as an engine's own tasks expect."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _awaited(result: Awaitable[object]) -> None:
    await result


def _converse(
    generate: Generate,
    loop: Callable[[], asyncio.AbstractEventLoop],
    device: object,
    dtype: object,
    keeps_cache: bool,
    concurrent: bool,
) -> None:
    # A child process that imports the worker again must not answer too.
    if os.environ.pop(VERSION_VARIABLE, None) is None:
        print("This is a latency-gate worker. Run it with `cargo-latency-gate profile`.", file=sys.stderr)
        return
    link, making_the_loop = Link(), threading.Lock()

    def call(request: Request, on_token: OnToken) -> None:
        result = generate(request, on_token)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise WorkerError("`generate` yields its tokens: pass each to `on_token`")
        if isinstance(result, Future):
            result.result()
        elif inspect.isawaitable(result):
            with making_the_loop:
                running = loop()
            asyncio.run_coroutine_threadsafe(_awaited(result), running).result()

    def answer(run: Message, came: float | None) -> None:
        try:
            request = Request(run)
            stopwatch = Stopwatch(request, link if run["paced"] and not came else None)
            call(request, stopwatch.start(came))
            times = stopwatch.finish()
            # Phases are booked for the whole process, and so belong to none of several requests.
            link.send("done", **times, **request._outcome(), phases={} if came else LEDGER.totals)
        except BaseException as error:
            _fail(link, error)

    facts = {"device": str(device), "dtype": dtype and str(dtype).removeprefix("torch."), "keeps_cache": keeps_cache}
    load_ms = (perf_counter() - IMPORTED) * 1e3
    link.send(
        "ready", protocol=VERSION, load_ms=load_ms, can_pace=True, can_sample=True, can_overlap=concurrent, **facts
    )
    while run := link.receive():
        if run.get("id") is None:
            answer(run, None)
        else:
            threading.Thread(target=answer, args=(run, perf_counter())).start()


def _fail(link: Link, error: BaseException) -> None:
    message = str(error)
    if not isinstance(error, WorkerError):
        traceback.print_exception(error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}: {message}"
    link.send("error", message=message)
    sys.stderr.flush()
    # On any thread, and whatever threads the engine still has.
    os._exit(1)

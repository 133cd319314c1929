"""Times tokens that another's loop produces, on whichever thread."""

import gc
import sys
import threading
import weakref
import zlib
from collections.abc import Callable
from time import perf_counter
from typing import SupportsInt

from ._link import Link, Message, WorkerError
from ._phases import LEDGER
from ._request import Request

OnToken = Callable[[SupportsInt | str], None]
"""To be called from any thread with each token's id, or with its text, as soon as it is back from the device.

It may block while another side has its turn, which is not timed. For a batch, call it once a step.
"""

# Without a token for this long, the engine may have let go of its callback in a cycle of references.
PATIENCE_S = 5.0


class Stopwatch:
    def __init__(self, request: Request, pacer: Link | None) -> None:
        self._request, self._pacer, self._asked = request, pacer, request.output_tokens
        self._tokens: list[int] = []
        self._times_ms: list[float] = []
        self._lock = threading.Lock()
        self._has_ended = threading.Event()
        self._lap_start = 0.0

    def start(self, since: float | None) -> OnToken:
        """It runs from `since`, or else from now, until the last token or until the engine drops the callback."""

        def on_token(token: SupportsInt | str) -> None:
            self._press(token)

        weakref.finalize(on_token, self._has_ended.set)
        LEDGER.begin_request()
        if self._pacer:
            self._pacer.wait_for_turn()
        self._lap_start = since or perf_counter()
        return on_token

    def _press(self, token: SupportsInt | str) -> None:
        if isinstance(token, str):
            self._request.add_to_answer(token)
            token = zlib.crc32(token.encode(errors="replace"))
        # A tensor waits for its device here, before the clock is read.
        number = int(token) & 0xFFFF_FFFF
        with self._lock:
            now = perf_counter()
            self._tokens.append(number)
            self._times_ms.append((now - self._lap_start) * 1e3)
            self._lap_start, LEDGER.is_past_first_token = now, True
            if len(self._tokens) >= self._asked:
                self._has_ended.set()
            elif self._pacer:
                self._pacer.wait_for_turn()
                self._lap_start = perf_counter()
                LEDGER.left_out_s += self._lap_start - now

    def finish(self) -> Message:
        """Waits for the tokens that are still to come."""
        produced = len(self._tokens)
        while not self._has_ended.wait(PATIENCE_S):
            if produced == len(self._tokens):
                gc.collect()
                # The gate shows the log's last lines when its timeout passes.
                print(f"`generate` has given {produced} of {self._asked} tokens", file=sys.stderr, flush=True)
            produced = len(self._tokens)
        if len(self._tokens) != self._asked:
            raise WorkerError(
                f"`generate` produced {len(self._tokens)} tokens where {self._asked} were asked\n"
                "help: make it call `on_token` exactly `request.output_tokens` times, ignoring end-of-sequence"
            )
        reset_ms = (perf_counter() - self._lap_start) * 1e3
        return {
            "ttft_ms": self._times_ms[0],
            "gaps_ms": self._times_ms[1:],
            "tokens": self._tokens,
            "reset_ms": reset_ms,
        }

"""Named parts of a token's time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

from ._link import Message


class Ledger:
    """Of the request that is under way."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.begin_request()
        # All the time in which other sides had their turn.
        self.left_out_s = 0.0

    def begin_request(self) -> None:
        self.totals: Message = {}
        self.is_past_first_token = False

    def book(self, name: str, time_s: float) -> None:
        with self.lock:
            total = self.totals.setdefault(name, {"ttft_ms": 0.0, "gaps_ms": 0.0})
            total["gaps_ms" if self.is_past_first_token else "ttft_ms"] += time_s * 1e3


LEDGER = Ledger()
# All that this thread or task has booked, by which a phase knows the time of those within it.
BOOKED_S = ContextVar("booked", default=0.0)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Books the time of a `with` block or of a decorated function under `name`, so that a report can say what grew.

    Time in a nested phase is booked to the inner one only. GPU work is booked to the phase that waits for it.
    """
    others_before_s, start = BOOKED_S.get() + LEDGER.left_out_s, perf_counter()
    try:
        yield
    finally:
        others_s = BOOKED_S.get() + LEDGER.left_out_s - others_before_s
        own_s = max(perf_counter() - start - others_s, 0.0)
        LEDGER.book(name, own_s)
        BOOKED_S.set(BOOKED_S.get() + own_s)

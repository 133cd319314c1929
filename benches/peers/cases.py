"""What the live benchmark runs, and how often."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    runs: int
    slowdown: str = "work:0"
    tolerance: float = 0.05
    # The others have a busy neighbour: another run of this benchmark, on the next core.
    quiet: bool = False
    with_peers: bool = False


UNCHANGED = Case("unchanged", 20, with_peers=True)
SMALL_SLOWDOWN = Case("+4% TPOT at 2% tolerance, quiet machine", 10, "work:0.04", 0.02, quiet=True, with_peers=True)
BUILT_IN = Case("unchanged, quiet machine", 10, quiet=True)
RELINKED = Case("unchanged, quiet machine, separately built", 10, quiet=True)
SHARED_CORE = Case("unchanged, bursts of work on the same core", 1)
STALLS = Case("2% of gaps three times as long", 4, "stalls:0.02")
BARE_LOOP = Case("a bare loop against ours, quiet machine", 1, tolerance=0, quiet=True)

CASES = [
    UNCHANGED,
    Case("+10% TPOT", 20, "work:0.1", with_peers=True),
    SMALL_SLOWDOWN,
    Case("+4% TPOT at 2% tolerance", 10, "work:0.04", 0.02),
    STALLS,
    Case("+20% on a background thread", 1, "background:0.2"),
    Case("+20% by sleeping to a deadline", 1, "deadline:0.2"),
    SHARED_CORE,
    BARE_LOOP,
    BUILT_IN,
    RELINKED,
]

PEER_RUNS = 10

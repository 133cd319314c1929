"""One run of each tool on one case, held to one core."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from common import commit, environment, without_error

from .cases import BARE_LOOP, BUILT_IN, RELINKED, SHARED_CORE, STALLS, Case

EARLIER = "earlier-gate"
# On the small slowdown, the peers also get this many times the gate's median time.
PATIENCE = 5
# In seconds, of one side: its load, its warm-up, and rounding each sample up to whole requests.
CRITERION_OVERHEAD = 7

BURSTS = """
import random, time
while True:
    time.sleep(random.uniform(0.2, 2))
    end = time.monotonic() + random.uniform(0.1, 1)
    while time.monotonic() < end: pass
"""

Outcome = dict[str, Any]


@dataclass(frozen=True)
class Setup:
    case: Case
    index: int
    core: int
    work: Path
    scratch: Path
    peer_seconds: float
    # Of one run of the workload as a whole command.
    command_seconds: float
    decoding_share: float

    def run(self, *words: object, **variables: str) -> subprocess.CompletedProcess[str]:
        env = environment(MODEL=str(self.work / "model"), RAYON_NUM_THREADS="1", CANDLE_NUM_THREADS="1", **variables)
        pinned = ["taskset", "--cpu-list", str(self.core), *map(str, words)]
        return subprocess.run(pinned, cwd=self.scratch, env=env, capture_output=True, text=True)

    def program(self, name: str) -> Path:
        return self.work / "bin" / name

    def commands(self) -> list[str]:
        return [
            f"env SLOWDOWN={slowdown} {self.program('for-commands')}" for slowdown in ("work:0", self.case.slowdown)
        ]

    def repeats(self) -> int:
        return max(2, round(self.peer_seconds / 2 / self.command_seconds))

    def command_tolerance(self) -> float:
        """A whole command also loads and prefills, so the same limit on TPOT is a smaller one on it."""
        return self.case.tolerance * self.decoding_share


def gate_config(setup: Setup, candidate: bool) -> str:
    case = setup.case
    worker = f"for-gate-{setup.index}" if case == RELINKED and candidate else "for-gate"
    target: Outcome = {"command": [str(setup.program(worker))], "env": {"SLOWDOWN": case.slowdown} if candidate else {}}
    checks = {"ttft.p50": {"tolerance": "10%"}, "tpot.p50": {"tolerance": f"{case.tolerance:.0%}"}}
    scenario = {"target": "engine", "prompts": {"tokens": [16]}, "output_tokens": 9, "requests": 2, "checks": checks}
    measure = {"cores": 1, "time_limit": "3m"}
    if case in (BUILT_IN, BARE_LOOP):
        target = {"candle": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "device": "cpu"}}
    if case == STALLS:
        checks["tbt.tail"] = {"tolerance": "10%"}
        scenario["requests"] = 7
    if case == BARE_LOOP:
        # Short requests, since the bare loop can only take turns by request. A tolerance of 0 keeps the run going.
        target["env"] = {} if candidate else {"LATENCY_GATE_TIME_BY_HAND": "1"}
        scenario |= {"prompts": {"tokens": [2]}, "output_tokens": 4, "requests": 24}
        measure["time_limit"] = "5m"
    return json.dumps(
        {"version": 1, "targets": {"engine": target}, "scenarios": {"chat": scenario}, "measure": measure}
    )


def gate(setup: Setup, program: str = "cargo-latency-gate") -> Outcome:
    config = setup.scratch / "thresholds.yaml"
    config.write_text(gate_config(setup, candidate=False))
    commit(setup.scratch)
    config.write_text(gate_config(setup, candidate=True))

    bursts = ["taskset", "--cpu-list", str(setup.core), sys.executable, "-c", BURSTS]
    neighbour = subprocess.Popen(bursts) if setup.case == SHARED_CORE else None
    try:
        records = setup.work / "records" / program / f"{setup.case.name}-{setup.index}"
        done = setup.run(
            setup.program(program),
            *["check", "--base=HEAD", "--message-format=json", "--records", records],
            LATENCY_GATE_LOCK_DIR=str(setup.scratch),
            LATENCY_GATE_CACHE=f"{setup.scratch}-cache",
        )
    finally:
        if neighbour:
            neighbour.kill()
            neighbour.wait()
    report = without_error(json.loads(done.stdout))
    tpot = next(check for check in report["checks"] if check["check"] == "tpot.p50")
    rounds = max(check["rounds"] for check in report["checks"])
    return {
        "verdict": report["verdict"],
        "change": tpot["change"],
        "rounds": rounds,
        "facts": report["targets"]["engine"],
    }


def verdict(failed: bool) -> str:
    return "regression" if failed else "pass"


def hyperfine(setup: Setup) -> Outcome:
    """It gives no verdict, so the ratio of its two means is held to the tolerance."""
    options = ["--shell=none", f"--runs={setup.repeats()}", "--export-json=out.json"]
    setup.run("hyperfine", *options, *setup.commands()).check_returncode()
    before, after = (result["mean"] for result in json.loads((setup.scratch / "out.json").read_text())["results"])
    return {"verdict": verdict(after / before - 1 > setup.command_tolerance()), "change": {"value": after / before - 1}}


def criterion(setup: Setup) -> Outcome:
    # It needs more samples to gain from more time.
    samples = max(10, round(setup.peer_seconds / 4.5))
    seconds = setup.peer_seconds / 2 - CRITERION_OVERHEAD
    options = f"--bench --noplot --sample-size={samples} --warm-up-time=1 --measurement-time={seconds}".split()
    program = setup.program("for-criterion")
    setup.run(program, *options, "--save-baseline=base", CRITERION_HOME=".").check_returncode()
    compare = ["--baseline=base", f"--noise-threshold={setup.case.tolerance}"]
    done = setup.run(program, *options, *compare, CRITERION_HOME=".", SLOWDOWN=setup.case.slowdown)
    done.check_returncode()
    change = json.loads((setup.scratch / "chat/decoding/change/estimates.json").read_text())["mean"]["point_estimate"]
    return {"verdict": verdict("has regressed" in done.stdout), "change": {"value": change}}


def perfgate(setup: Setup) -> Outcome:
    before, after = setup.commands()
    options = [
        f"--repeat={setup.repeats()}",
        f"--fail-on-regression={setup.command_tolerance() * 100}",
        "--out=out.json",
    ]
    done = setup.run("perfgate", "paired", "--name=chat", "--baseline", before, "--current", after, *options)
    stats = json.loads((setup.scratch / "out.json").read_text())["stats"]
    change = stats["wall_diff_ms"]["mean"] / stats["baseline_wall_ms"]["mean"]
    return {"verdict": verdict(done.returncode != 0), "change": {"value": change}, "said": done.stderr}


Tool = Callable[[Setup], Outcome]

PEERS: dict[str, Tool] = {"hyperfine": hyperfine, "criterion": criterion, "perfgate": perfgate}
PATIENT_PEERS = {f"{name}, {PATIENCE} times as long": peer for name, peer in PEERS.items()}
TOOLS: dict[str, Tool] = {"latency-gate": gate, EARLIER: partial(gate, program=EARLIER), **PEERS, **PATIENT_PEERS}

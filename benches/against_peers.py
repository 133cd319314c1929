"""Counts false alarms, misses and seconds, of the gate and its peers, on the real model.

docs/benchmarks.md has the method.
It takes three hours. Stop it at any time: it goes on from its results file. Build nothing while it runs.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import ROOT, json_lines, median_and_longest, print_row, print_titles, verdict_counts
from common.live import WORK, prepare
from peers.cases import CASES, PEER_RUNS, RELINKED, SMALL_SLOWDOWN, UNCHANGED, Case
from peers.tools import EARLIER, PATIENCE, PATIENT_PEERS, PEERS, TOOLS, Outcome, Setup

# Longer than the gate takes to pass or to fail.
PEER_SECONDS = 45

Job = tuple[str, Case, int]


def time_the_command(work: Path) -> None:
    """Once, since the peers' runs are sized by it."""
    if (work / "command.json").exists():
        return
    setup = Setup(UNCHANGED, 0, min(os.sched_getaffinity(0)), work, work, 0, 0, 0)
    start = time.monotonic()
    shares = [float(setup.run(setup.program("for-commands")).stdout) for _ in range(3)]
    (work / "command.json").write_text(json.dumps([(time.monotonic() - start) / 3, statistics.mean(shares)]))


def relink(work: Path, index: int) -> None:
    """A rebuild of the same source could come out alike, so each gets its code laid out in another order."""
    shuffle = f"-Clink-arg=-Wl,--shuffle-sections=.text*={index + 1}"
    command = "cargo rustc --release --locked --package live-benchmark --bin for-gate --"
    subprocess.run([*command.split(), shuffle], cwd=ROOT, check=True)
    shutil.copy(ROOT / "target/release/for-gate", work / f"bin/for-gate-{index}")


def results(work: Path) -> list[Outcome]:
    return json_lines(work / "results.jsonl")


def jobs_left(work: Path, only: str) -> list[Job]:
    """Spread so that every tool and case meets the same hours of the machine."""
    done = {(result["tool"], result["case"], result["index"]) for result in results(work)}
    planned = [("latency-gate", case, case.runs) for case in CASES]
    rivals = [*PEERS, EARLIER] if (work / "bin" / EARLIER).exists() else list(PEERS)
    planned += [(tool, case, PEER_RUNS) for tool in rivals for case in CASES if case.with_peers]
    spread = [((index + 0.5) / runs, (tool, case, index)) for tool, case, runs in planned for index in range(runs)]
    jobs = [job for _, job in sorted(spread, key=lambda entry: entry[0])]
    # Their time follows from the gate's, so they come last.
    jobs += [(tool, SMALL_SLOWDOWN, index) for index in range(PEER_RUNS) for tool in PATIENT_PEERS]
    left = [(tool, case, index) for tool, case, index in jobs if (tool, case.name, index) not in done]
    return [(tool, case, index) for tool, case, index in left if re.search(only, f"{tool} {case.name}")]


def seconds_for(tool: str, case: Case, work: Path) -> float:
    if tool not in PATIENT_PEERS:
        return PEER_SECONDS
    ours = [run["seconds"] for run in results(work) if (run["tool"], run["case"]) == ("latency-gate", case.name)]
    if not ours:
        sys.exit(f"{tool} is given {PATIENCE} times the gate's time, so run latency-gate on this case first")
    return PATIENCE * float(statistics.median(ours))


def work_through(jobs: Iterator[Job], core: int, work: Path) -> None:
    for tool, case, index in jobs:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder) / "run"
            scratch.mkdir()
            command = json.loads((work / "command.json").read_text())
            setup = Setup(case, index, core, work, scratch, seconds_for(tool, case, work), *command)
            start = time.monotonic()
            outcome = TOOLS[tool](setup)
        seconds = time.monotonic() - start
        with (work / "results.jsonl").open("a") as file:
            file.write(
                json.dumps({"tool": tool, "case": case.name, "index": index, "seconds": seconds, **outcome}) + "\n"
            )
        print(f"{tool}, {case.name}, run {index + 1}: {outcome['verdict']} in {seconds:.0f} s", flush=True)


def print_table(work: Path) -> None:
    print_titles("Case", "Tool", "Runs", "Failed", "Passed", "Inconclusive", "Median time", "Longest")
    for case in CASES:
        for tool in TOOLS:
            runs = [result for result in results(work) if (result["tool"], result["case"]) == (tool, case.name)]
            if runs:
                counts = verdict_counts(run["verdict"] for run in runs)
                print_row(case.name, tool, *counts, *median_and_longest([run["seconds"] for run in runs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=WORK, help="for programs and results")
    parser.add_argument("--only", default="", help="a regular expression for the 'TOOL CASE' of the runs to make")
    parser.add_argument("--earlier", type=Path, help="another build of the gate, to run in alternation with this one")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the results so far")
    arguments = parser.parse_args()
    work = arguments.work.resolve()

    if not arguments.table:
        cores = sorted(os.sched_getaffinity(0))[-2:]
        (work / "bin").mkdir(parents=True, exist_ok=True)
        if arguments.earlier:
            shutil.copy(arguments.earlier, work / "bin" / EARLIER)
        jobs = jobs_left(work, arguments.only)
        needed = [name for name in ("hyperfine", "perfgate") if any(name in tool for tool, _, _ in jobs)] + ["taskset"]
        if len(cores) < 2 or not all(map(shutil.which, needed)):
            parser.error(f"this needs two cores, and on PATH: {', '.join(needed)}")
        prepare(work)
        time_the_command(work)
        for _, case, index in jobs:
            if case == RELINKED and not (work / f"bin/for-gate-{index}").exists():
                relink(work, index)
        work_through(iter([job for job in jobs if job[1].quiet]), cores[-1], work)
        shared = iter([job for job in jobs if not job[1].quiet])
        with ThreadPoolExecutor() as lanes:
            list(lanes.map(lambda core: work_through(shared, core, work), cores))
    print_table(work)


if __name__ == "__main__":
    main()

"""Verdicts and seconds on the scripted GPU host, in real time. docs/gpu.md has the method. Build nothing meanwhile."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Case:
    name: str
    runs: int
    tpot_tolerance: str = "5%"
    # The variables of tests/gpu/worker.rs.
    both_sides: dict[str, str] = field(default_factory=dict)
    candidate: dict[str, str] = field(default_factory=dict)


CASES = [
    Case("1B, unchanged", 40),
    Case("1B, the recorded +4.2% at 2%", 20, "2%", {"ENGINE": "casts"}),
    Case("CUDA graph, +5% at 2%", 10, "2%", {"ENGINE": "graph"}, {"SLOWER": "1.05"}),
    Case("loads for 20 s, unchanged", 10, "5%", {"LOAD_MS": "20000"}),
    Case("loads for 20 s, +15%", 10, "5%", {"LOAD_MS": "20000"}, {"SLOWER": "1.15"}),
]


def build(folder: Path) -> None:
    for source, kind, name in [("nvml.rs", "cdylib", "libnvidia-ml.so.1"), ("worker.rs", "bin", "worker")]:
        options = ["-O", "--edition=2024", f"--crate-type={kind}", "-o", str(folder / name)]
        subprocess.run(["rustc", *options, str(ROOT / "tests/gpu" / source)], check=True)


def config(case: Case, programs: Path, variables: dict[str, str]) -> str:
    checks = {"ttft.p50": {"tolerance": "10%"}, "tpot.p50": {"tolerance": case.tpot_tolerance}}
    target = {"command": [str(programs / "worker")], "env": case.both_sides | variables}
    scenario = {"target": "engine", "prompts": {"tokens": [128]}, "output_tokens": 24, "checks": checks}
    return json.dumps({"version": 1, "targets": {"engine": target}, "scenarios": {"chat": scenario}})


def git(project: Path, words: str) -> None:
    subprocess.run(["git", *words.split()], cwd=project, check=True, capture_output=True)


def commit(project: Path) -> None:
    git(project, "add .")
    git(project, "-c user.name=benchmark -c user.email=benchmark@example.com commit -m change")


def environment(programs: Path, host: Path, seed: int) -> dict[str, str]:
    """Makes a new host in that folder."""
    (host / "processes").mkdir(parents=True)
    (host / "cards").write_text("GPU-aa11 9 700 NVIDIA H200\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "CUDA_"))}
    env |= {"SCRIPTED_GPU": str(host), "LD_LIBRARY_PATH": str(programs), "SEED": str(seed)}
    env |= {"RECORDINGS": str(ROOT / "tests/fixtures/h200")}
    return env | {"LATENCY_GATE_LOCK_DIR": str(host), "LATENCY_GATE_CACHE": f"{host}/cache"}


def measure(gate: Path, project: Path, env: dict[str, str], words: str) -> tuple[dict[str, Any], float]:
    """The command's report, and its seconds."""
    start = time.monotonic()
    command = [str(gate), *words.split(), "--message-format=json"]
    report = json.loads(subprocess.run(command, cwd=project, env=env, capture_output=True).stdout)
    if "error" in report:
        raise RuntimeError(report["error"])
    return report, time.monotonic() - start


def run(gate: Path, programs: Path, case: Case, seed: int) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        git(project, "init")
        (project / "thresholds.yaml").write_text(config(case, programs, {}))
        commit(project)
        (project / "thresholds.yaml").write_text(config(case, programs, {"SIDE": "b"} | case.candidate))
        report, seconds = measure(
            gate, project, environment(programs, Path(scratch, "host"), seed), "check --base=HEAD"
        )
        return report["verdict"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    parser.add_argument("--only", default="", help="run only the cases whose names hold this text")
    parser.add_argument("--runs", type=int, default=40, help="at most so many of each")
    parser.add_argument("--at-once", type=int, default=1, help="runs at the same time, which slow each other")
    arguments = parser.parse_args()

    print("| Case | Runs | Failed | Passed | Inconclusive | Median time | Longest |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as programs:
        build(Path(programs))
        for case in (case for case in CASES if arguments.only in case.name):
            run_with_seed = partial(run, arguments.gate.resolve(), Path(programs), case)
            with ThreadPoolExecutor(arguments.at_once) as pool:
                runs = list(pool.map(run_with_seed, range(min(case.runs, arguments.runs))))
            counts = [sum(verdict == word for verdict, _ in runs) for word in ("regression", "pass", "inconclusive")]
            seconds = [spent for _, spent in runs]
            times = [f"{statistics.median(seconds):.1f} s", f"{max(seconds):.0f} s"]
            print("|", " | ".join(map(str, [case.name, len(runs), *counts, *times])), "|", flush=True)


if __name__ == "__main__":
    main()

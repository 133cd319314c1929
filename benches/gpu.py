"""Verdicts and seconds on the scripted GPU host, in real time. Build nothing meanwhile.

docs/benchmarks.md has the method.
"""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from common import (
    ROOT,
    commit,
    environment,
    median_and_longest,
    parser_for,
    print_row,
    print_titles,
    run_gate,
    verdict_counts,
)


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


def new_host(programs: Path, host: Path, seed: int) -> dict[str, str]:
    """Makes one in that folder, and gives its variables."""
    (host / "processes").mkdir(parents=True)
    (host / "cards").write_text("GPU-aa11 9 700 NVIDIA H200\n")
    env = {name: value for name, value in environment().items() if not name.startswith("CUDA_")}
    env |= {"SCRIPTED_GPU": str(host), "LD_LIBRARY_PATH": str(programs), "SEED": str(seed)}
    env |= {"RECORDINGS": str(ROOT / "tests/fixtures/h200")}
    return env | {"LATENCY_GATE_LOCK_DIR": str(host), "LATENCY_GATE_CACHE": f"{host}/cache"}


def run(gate: Path, programs: Path, case: Case, seed: int) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        (project / "thresholds.yaml").write_text(config(case, programs, {}))
        commit(project)
        (project / "thresholds.yaml").write_text(config(case, programs, {"SIDE": "b"} | case.candidate))
        report, seconds = run_gate(
            gate, project, "check", "--base=HEAD", env=new_host(programs, Path(scratch, "host"), seed)
        )
        return report["verdict"], seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="run only the cases whose names hold this text")
    parser.add_argument("--runs", type=int, default=40, help="at most so many of each")
    parser.add_argument("--at-once", type=int, default=1, help="runs at the same time, which slow each other")
    arguments = parser.parse_args()

    print_titles("Case", "Runs", "Failed", "Passed", "Inconclusive", "Median time", "Longest")
    with tempfile.TemporaryDirectory() as programs:
        build(Path(programs))
        for case in (case for case in CASES if arguments.only in case.name):
            run_with_seed = partial(run, arguments.gate, Path(programs), case)
            with ThreadPoolExecutor(arguments.at_once) as pool:
                runs = list(pool.map(run_with_seed, range(min(case.runs, arguments.runs))))
            counts = verdict_counts(verdict for verdict, _ in runs)
            print_row(case.name, *counts, *median_and_longest([seconds for _, seconds in runs]))


if __name__ == "__main__":
    main()

"""What all benchmarks use: a repository, a run of the gate, and a table's rows."""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
VERDICTS = ("regression", "pass", "inconclusive")

Json = dict[str, Any]


@dataclass(frozen=True)
class Checked:
    report: Json
    printed: str
    # Of the whole command, and from its first round on, which leaves out the builds.
    seconds: float
    measuring_seconds: float

    def failed(self) -> list[str]:
        checks = self.report["checks"]
        return [f"{check['subject']} {check['check']}" for check in checks if check["verdict"] == "regression"]


def absolute(path: str) -> Path:
    return Path(path).resolve()


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("gate", type=absolute, help="a release binary")
    return parser


def parser_for_plants(description: str | None, model: str, unchanged: int) -> argparse.ArgumentParser:
    parser = parser_for(description)
    parser.add_argument("model", type=absolute, help=model)
    parser.add_argument("work", type=absolute, help="a folder for the project and the reports, which later runs reuse")
    parser.add_argument("--only", default="", help="a pattern for the names of the changes to plant")
    parser.add_argument("--unchanged", type=int, default=unchanged, help="how often to check unchanged code")
    return parser


def environment(**variables: str) -> dict[str, str]:
    """Without a workflow's event, which is not a benchmark's business."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")} | variables


def git(project: Path, words: str) -> None:
    subprocess.run(["git", *words.split()], cwd=project, check=True, capture_output=True)


def commit(project: Path) -> None:
    if not (project / ".git").exists():
        git(project, "init")
    git(project, "add --all")
    git(project, "-c user.name=benchmark -c user.email=benchmark@example.com commit --message=change")


def without_error(report: Json) -> Json:
    if "error" in report:
        raise RuntimeError(report["error"])
    return report


def run_gate(gate: Path, project: Path, *words: object, env: dict[str, str] | None = None) -> tuple[Json, float]:
    """Any command's report, and its seconds."""
    command, start = [str(gate), *map(str, words), "--message-format=json"], time.monotonic()
    printed = subprocess.run(command, cwd=project, env=env or environment(), capture_output=True).stdout
    return without_error(json.loads(printed)), time.monotonic() - start


def check_and_undo(gate: Path, project: Path, name: str, *options: str) -> Checked:
    """Leaves the report beside the project, and the project as it was committed."""
    file, start = project.with_name(re.sub(r"\W+", "-", name).strip("-") + ".json"), time.monotonic()
    command = [str(gate), "check", "--out", str(file), *options]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=project, env=environment(), stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as run:
        lines = [(time.monotonic(), line) for line in run.stdout or []]
    end, first_round = time.monotonic(), min((when for when, line in lines if "Warming up" in line), default=start)
    git(project, "checkout .")
    report = without_error(json.loads(file.read_text()))
    return Checked(report, "".join(line for _, line in lines), end - start, end - first_round)


def json_lines(file: Path) -> list[Json]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_titles(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def verdict_counts(verdicts: Iterable[str]) -> list[int]:
    """Of all runs, and of those that failed, passed and were inconclusive."""
    found = list(verdicts)
    return [len(found), *map(found.count, VERDICTS)]


def median_and_longest(seconds: Sequence[float]) -> list[str]:
    return [f"{pick(seconds):.0f} s" for pick in (statistics.median, max)]


def print_plant(name: str, sized_for: str, checked: Checked) -> None:
    """A row under PLANT_TITLES. `sized_for` is the check that shows the change best."""
    report = checked.report
    check = next(check for check in report["checks"] if f"{check['subject']} {check['check']}" == sized_for)
    if check["reason"] and check.get("fails_outright") and "rate" not in check:
        size = check["reason"]
    elif check["tolerance"] is None:
        size = f"{check['rate']['candidate']['value']:.0%} at {check['rate']['limit']:.0%}"
    else:
        size = f"{check['change']['value']:+.0%} at {check['tolerance']:.0%}"
    times = [f"{seconds:.0f} s" for seconds in (report["seconds"], checked.measuring_seconds)]
    print_row(name, size, report["verdict"], ", ".join(checked.failed()), *times)


def print_median(name: str, seconds: Sequence[float]) -> None:
    if seconds:
        print(f"\nThe median {name} took {statistics.median(seconds):.0f} s.")


PLANT_TITLES = ("Change", "Size", "Verdict", "Failed", "Decided in", "With its cause")

"""Gates examples/agent against llama-server, and plants five regressions in its application alone."""

import argparse
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from causes import ROOT, read_report, report_beside
from gpu import commit, git

# Each with the text that it replaces, its own, and what its cause must say.
PLANTS = [
    ("one more step", "PLANNING_STEPS = 2", "PLANNING_STEPS = 3", "the `planning` call now repeats 3 times"),
    ("tools made serial", "pool.map(", "map(", "the 3 `tool` calls no longer overlap"),
    ("a longer context", "PASSAGES_QUOTED = 1", "PASSAGES_QUOTED = 6", "the last call sends"),
    (
        "a retry",
        "plans.append(plan(question, plans))",
        'step = plan(question, plans); plans.append(step if step.startswith("{") else plan(question, plans))',
        "the `planning` call is retried",
    ),
    ("a lost cache of results", "@functools.cache\n", "", "a cache of results is lost"),
]


def prepare(work: Path, model: Path) -> Path:
    folder = work / "agent"
    if not folder.exists():
        shutil.copytree(ROOT / "examples/agent", folder)
        shutil.copy(model, folder / "model.gguf")
        git(folder, "init")
        commit(folder)
    return folder


def check(gate: Path, folder: Path, name: str, old: str, new: str) -> tuple[str, str, str, float]:
    """The verdict, the checks that failed, what was printed, and the seconds of the whole command."""
    app, file = folder / "app.py", report_beside(folder, name)
    assert old in app.read_text(), name
    app.write_text(app.read_text().replace(old, new))
    started = time.monotonic()
    run = subprocess.run([gate, "check", "--base", "HEAD", "--out", file], cwd=folder, capture_output=True, text=True)
    seconds = time.monotonic() - started
    git(folder, "checkout .")
    report = read_report(file)
    failed = ", ".join(check["check"] for check in report["checks"] if check["verdict"] == "regression")
    return report["verdict"], failed, " ".join((run.stdout + run.stderr).split()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a binary")
    parser.add_argument("model", type=Path, help="SmolLM2-135M-Instruct as a GGUF file")
    parser.add_argument("work", type=Path, help="a folder for the agent and the reports, which later runs reuse")
    parser.add_argument("--only", default="", help="a pattern for the names of the changes to plant")
    parser.add_argument("--unchanged", type=int, default=10, help="how often to check unchanged code")
    options = parser.parse_args()
    gate, folder = options.gate.resolve(), prepare(options.work.resolve(), options.model.resolve())

    print("| Change | Verdict | Failed | Right cause | Time |")
    print("|---|---|---|---|--:|")
    plants = [plant for plant in PLANTS if re.search(options.only, plant[0])]
    unchanged = [(f"unchanged {number}", "import os\n", "import os\n\n", "") for number in range(options.unchanged)]
    wrong = []
    for changes, right in [(plants, "regression"), (unchanged, "pass")]:
        times = []
        for name, old, new, cause in changes:
            verdict, failed, printed, seconds = check(gate, folder, name, old, new)
            times.append(seconds)
            wrong += [f"{name}: {printed}"] if verdict != right or cause not in printed else []
            print(
                f"| {name} | {verdict} | {failed} | {cause in printed if cause else ''} | {seconds:.0f} s |", flush=True
            )
        if times:
            print(f"| median | | | | {statistics.median(times):.0f} s |")
    assert not wrong, "\n".join(wrong)


if __name__ == "__main__":
    main()

"""The change that turns by time and turns by request each find, for planted work, sleeps and queue delays."""

import argparse
import json
import tempfile
from pathlib import Path

from defaults import commit, run

from run import prepare

# Each adds 20% to its check.
PLANTS = {"work": "tpot.p50", "sleep": "tpot.p50", "queue": "ttft.p50", "deadline": "tpot.p50"}


def config(work: Path, check: str, turns: str, slowdown: str) -> str:
    """A tolerance of the planted size keeps the run going until its interval is narrow."""
    target = {"command": [str(work / "bin/for-gate")], "env": {"RAYON_NUM_THREADS": "1", "SLOWDOWN": slowdown}}
    scenario = {"target": "engine", "prompts": {"tokens": [16]}, "output_tokens": 6}
    scenarios = {"chat": scenario | {"checks": {check: {"tolerance": "20%"}}}}
    measure = {"turns": turns, "time_limit": "90s", "explain": "off"}
    return json.dumps({"version": 1, "targets": {"engine": target}, "scenarios": scenarios, "measure": measure})


def change(gate: Path, work: Path, plant: str, turns: str) -> str:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        project = Path(folder)
        run(project, "git", "init").check_returncode()
        (project / "thresholds.yaml").write_text(config(work, PLANTS[plant], turns, "work:0"))
        commit(project, "first")
        (project / "thresholds.yaml").write_text(config(work, PLANTS[plant], turns, f"{plant}:0.2"))
        report = json.loads(run(project, gate, "check", "--base=HEAD", "--message-format=json").stdout)
    found, used = report["checks"][0]["change"], report["targets"]["engine"]["turns"]
    value, low, high = ("?" if found[end] is None else f"{found[end]:+.1%}" for end in ("value", "low", "high"))
    return f"{value} ({low} to {high})" + ("" if used == turns else f", after moving to turns by {used}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache/latency-gate-live")
    options = parser.parse_args()
    gate, work = options.gate.resolve(), options.work.resolve()
    prepare(work)

    print("| Planted | Check | Turns by time | Turns by request |")
    print("|---|---|---|---|")
    for plant, check in PLANTS.items():
        changes = [change(gate, work, plant, turns) for turns in ("time", "request")]
        print("|", " | ".join([plant, f"`{check}`", *changes]), "|", flush=True)


if __name__ == "__main__":
    main()

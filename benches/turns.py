"""The change that turns by time and turns by request each find, for planted work, sleeps and queue delays."""

import json
import tempfile
from pathlib import Path

from common import absolute, commit, parser_for, print_row, print_titles, run_gate
from common.live import WORK, prepare, variables_for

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
        (project / "thresholds.yaml").write_text(config(work, PLANTS[plant], turns, "work:0"))
        commit(project)
        (project / "thresholds.yaml").write_text(config(work, PLANTS[plant], turns, f"{plant}:0.2"))
        report, _ = run_gate(gate, project, "check", "--base=HEAD", env=variables_for(project))
    found, used = report["checks"][0]["change"], report["targets"]["engine"]["turns"]
    value, low, high = ("?" if found[end] is None else f"{found[end]:+.1%}" for end in ("value", "low", "high"))
    return f"{value} ({low} to {high})" + ("" if used == turns else f", after moving to turns by {used}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--work", type=absolute, default=WORK)
    options = parser.parse_args()
    prepare(options.work)

    print_titles("Planted", "Check", "Turns by time", "Turns by request")
    for plant, check in PLANTS.items():
        print_row(
            plant, f"`{check}`", *(change(options.gate, options.work, plant, turns) for turns in ("time", "request"))
        )


if __name__ == "__main__":
    main()

"""Gates examples/agent against llama-server, and plants five regressions in its application alone."""

import re
import shutil
from pathlib import Path

from common import ROOT, check_and_undo, commit, parser_for_plants, print_median, print_row, print_titles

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
        commit(folder)
    return folder


def main() -> None:
    options = parser_for_plants(__doc__, "SmolLM2-135M-Instruct as a GGUF file", unchanged=10).parse_args()
    folder, wrong = prepare(options.work, options.model), []

    def run(right: str, name: str, old: str, new: str, cause: str) -> float:
        app = folder / "app.py"
        assert old in app.read_text(), name
        app.write_text(app.read_text().replace(old, new))
        checked = check_and_undo(options.gate, folder, name, "--base", "HEAD")
        verdict, is_told = checked.report["verdict"], cause in checked.printed
        if verdict != right or not is_told:
            wrong.append(f"{name}: {checked.printed}")
        print_row(name, verdict, ", ".join(checked.failed()), is_told if cause else "", f"{checked.seconds:.0f} s")
        return checked.seconds

    print_titles("Change", "Verdict", "Failed", "Right cause", "Time")
    times = [run("regression", *plant) for plant in PLANTS if re.search(options.only, plant[0])]
    unchanged = [run("pass", f"unchanged {n}", "import os\n", "import os\n\n", "") for n in range(options.unchanged)]
    print_median("plant", times)
    print_median("unchanged run", unchanged)
    assert not wrong, "\n".join(wrong)


if __name__ == "__main__":
    main()

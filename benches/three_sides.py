"""The seconds of a pull request's check with two sides and with three, alternately, on the scripted GPU host."""

import argparse
import statistics
import tempfile
from pathlib import Path

from gpu import Case, build, commit, config, environment, git, measure

CASES = [Case("unchanged", 16), Case("+15%", 8, candidate={"SLOWER": "1.15"})]


def prepare(gate: Path, programs: Path, project: Path) -> None:
    """The tag `blessed` holds the baseline, and `later` the same engine with other sources."""
    project.mkdir()
    git(project, "init")
    (project / "thresholds.yaml").write_text(config(CASES[0], programs, {}))
    commit(project)
    measure(gate, project, environment(programs, project.with_name("bless"), 0), "bless")
    commit(project)
    git(project, "tag blessed")
    (project / "notes").write_text("")
    commit(project)
    git(project, "tag later")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    gate = parser.parse_args().gate.resolve()

    print("| Case | Runs of each | Right verdicts | Two sides | Three sides | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        programs, project = Path(scratch), Path(scratch, "project")
        build(programs)
        prepare(gate, programs, project)
        for number, case in enumerate(CASES):
            (project / "thresholds.yaml").write_text(config(case, programs, {"SIDE": "b"} | case.candidate))
            seconds: dict[str, list[float]] = {"blessed": [], "later": []}
            right = 0
            for seed in range(case.runs):
                for base, times in seconds.items():
                    env = environment(programs, Path(scratch, f"{number}-{seed}-{base}"), seed)
                    report, spent = measure(gate, project, env, f"check --pull-request-base={base}")
                    right += report["verdict"] == ("regression" if case.candidate else "pass")
                    times.append(spent)
            two, three = (statistics.mean(times) for times in seconds.values())
            figures = f"{right} of {2 * case.runs} | {two:.1f} s | {three:.1f} s | {three / two:.2f}"
            print(f"| {case.name} | {case.runs} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

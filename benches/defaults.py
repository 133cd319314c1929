"""Verdicts and seconds on the real model, under three of `init`'s scenarios, and with a started llama-server.

docs/benchmarks.md has the method. It goes on from its results file. Build nothing while it runs.
"""

import json
import os
import re
import signal
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from common import (
    Json,
    absolute,
    commit,
    git,
    json_lines,
    median_and_longest,
    parser_for,
    print_row,
    print_titles,
    run_gate,
    verdict_counts,
)
from common.live import WORK, prepare, variables_for


@dataclass(frozen=True)
class Case:
    name: str
    runs: int = 10
    # The variables of live/src/lib.rs, for the candidate.
    slowdown: dict[str, str] = field(default_factory=dict)
    threads: int = 1
    has_neighbour: bool = False
    # The tag of a pull request's base.
    base: str | None = None
    # Of llama-server, which then takes the engine's place.
    concurrency: int | None = None
    with_earlier: bool = False


CASES = [
    Case("unchanged", with_earlier=True),
    Case("unchanged, beside a busy neighbour", has_neighbour=True, with_earlier=True),
    Case("unchanged, two threads", threads=2),
    Case("+10% in `chat` alone", slowdown={"SLOWDOWN": "work:0.1", "ONLY_PROMPT": "16"}, with_earlier=True),
    Case("+6.5%", slowdown={"SLOWDOWN": "work:0.065"}),
    Case("+3.5%", slowdown={"SLOWDOWN": "work:0.035"}),
    Case("a pull request, two sides", 6, base="blessed"),
    Case("a pull request, three sides", 6, base="later"),
    Case("llama-server, one request at a time", concurrency=1),
    Case("llama-server, four at once", concurrency=4),
]


def commit_as(project: Path, tag: str) -> None:
    commit(project)
    git(project, f"tag {tag}")


def engine_config(written: str, work: Path, variables: dict[str, str]) -> str:
    """As `init` wrote it, with the benchmark's worker in place of the stock model."""
    target = f"    command: [{work / 'bin/for-gate'}]\n    env: {json.dumps(variables)}\n"
    return re.sub(r"    candle: .*\n(    env: .*\n)?", target, written, count=1)


def server_config(gguf: Path, concurrency: int) -> str:
    server = f"llama-server -m {gguf} --host 127.0.0.1 --port {{port}} -t 1 -np 4 -c 2048 --offline --no-ui"
    endpoint = {"url": "http://127.0.0.1:{port}/v1", "api": "openai-chat", "model": "smol", "start": server.split()}
    checks = {"ttft.p50": {"tolerance": "10%"}, "tpot.p50": {"tolerance": "5%"}}
    scenario: Json = {"target": "server", "prompts": {"tokens": [32]}, "output_tokens": 24, "checks": checks}
    if concurrency > 1:
        scenario |= {"load": {"concurrency": concurrency}, "requests": concurrency}
    target = {"endpoint": endpoint | {"body": {"ignore_eos": True}}}
    return json.dumps({"version": 1, "targets": {"server": target}, "scenarios": {"chat": scenario}})


def project_for(case: Case, gate: Path, work: Path, gguf: Path) -> Path:
    """With the candidate's config in its working tree."""
    project = work / f"{gate.name}-{'blessed' if case.base else case.concurrency}-{case.threads}"
    config, written = project / "thresholds.yaml", project / "written"
    threads = {"RAYON_NUM_THREADS": str(case.threads)}

    def text(slowdown: dict[str, str]) -> str:
        if case.concurrency:
            return server_config(gguf, case.concurrency)
        return engine_config(written.read_text(), work, threads | slowdown)

    if not project.exists():
        project.mkdir()
        git(project, "init")
        subprocess.run([gate, "init"], cwd=project, check=True, capture_output=True)
        config.rename(written)
        config.write_text(text({}))
        commit_as(project, "first")
        if case.base:
            run_gate(gate, project, "bless", env=variables_for(project))
            commit_as(project, "blessed")
            (project / "notes").write_text("")
            commit_as(project, "later")
    # A side whose settings are the baseline's would not be run again.
    config.write_text(text({"SIDE": "candidate"} | case.slowdown))
    return project


@contextmanager
def neighbour(work: Path) -> Iterator[None]:
    """The same model, loading and decoding over and over on whichever core it finds."""
    env = os.environ | {"MODEL": str(work / "model"), "RAYON_NUM_THREADS": "1"}
    loop = ["sh", "-c", 'while "$0"; do :; done', str(work / "bin/for-commands")]
    with subprocess.Popen(loop, env=env, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def check(case: Case, gate: Path, project: Path, records: Path) -> Json:
    base = f"--pull-request-base={case.base}" if case.base else "--base=HEAD"
    scenarios = [] if case.concurrency else [f"--scenario={name}" for name in ("chat", "long", "sampled")]
    report, seconds = run_gate(
        gate, project, "check", base, *scenarios, "--records", records, env=variables_for(project)
    )
    (records / "report.json").write_text(json.dumps(report))
    rounds = max(check["rounds"] for check in report["checks"])
    return {"verdict": report["verdict"], "seconds": seconds, "rounds": rounds}


def results(work: Path) -> list[Json]:
    return json_lines(work / "defaults.jsonl")


def print_table(work: Path) -> None:
    print_titles("Case", "Gate", "Runs", "Failed", "Passed", "Inconclusive", "Median rounds", "Median time", "Longest")
    for case in CASES:
        own = [result for result in results(work) if result["case"] == case.name]
        for gate in dict.fromkeys(result["gate"] for result in own):
            runs = [result for result in own if result["gate"] == gate]
            counts, rounds = (
                verdict_counts(one["verdict"] for one in runs),
                statistics.median(one["rounds"] for one in runs),
            )
            print_row(case.name, gate, *counts, f"{rounds:g}", *median_and_longest([one["seconds"] for one in runs]))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("gguf", type=absolute, help="the model for llama-server, which must be on PATH")
    parser.add_argument("--earlier", type=absolute, help="a build with another file name, to alternate with")
    parser.add_argument("--work", type=absolute, default=WORK)
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--runs", type=int, default=10, help="at most so many of each")
    options = parser.parse_args()
    work = options.work
    prepare(work)

    done = {(result["case"], result["gate"], result["index"]) for result in results(work)}
    for index in range(options.runs):
        for case in (case for case in CASES if index < case.runs and re.search(options.only, case.name)):
            gates = [options.gate, options.earlier] if options.earlier and case.with_earlier else [options.gate]
            for gate in (gate for gate in gates if (case.name, gate.name, index) not in done):
                project = project_for(case, gate, work, options.gguf)
                with neighbour(work) if case.has_neighbour else nullcontext():
                    outcome = check(case, gate, project, work / "records" / gate.name / f"{case.name}-{index}")
                result = json.dumps({"case": case.name, "gate": gate.name, "index": index} | outcome)
                with (work / "defaults.jsonl").open("a") as file:
                    print(result, file=file)
                print(result, flush=True)
    print_table(work)


if __name__ == "__main__":
    main()

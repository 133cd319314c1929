"""The time and peak memory of each reader, at a large size and at ten times that."""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from common import parser_for, print_row, print_titles

CHECKS = "checks: { tpot.p50: { tolerance: 5% }, ttft.p95: { budget: 1s } }"
LIMITS = "sla: { ttft: 900ms, tpot: 50ms, violations: 1% }, " + CHECKS
CONFIG = f"version: 1\nscenarios:\n  chat: {{ {LIMITS} }}\n"


def write(name: str, lines: Iterable[str]) -> None:
    with open(name, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def records(count: int, rounds: int = 1) -> None:
    gaps = [json.dumps([round(random.uniform(20, 40), 3) for _ in range(15)]) for _ in range(1000)]
    line = (
        '{{"scenario":"chat","round":{},"request":{},"output_tokens":16,"start_ms":{},"ttft_ms":{:.3f},"gaps_ms":{}}}'
    )
    write(
        "in",
        (line.format(n % rounds, n, 1.7e12 + n * 50, random.uniform(99, 500), gaps[n % 1000]) for n in range(count)),
    )


def audit_records(count: int) -> str:
    records(count)
    return "audit in"


def audit_csv(count: int) -> str:
    rows = (
        f"2026-01-{1 + n * 28 // count:02}T10:{n % 60:02}:00Z,{n % 500}.5,{20 + n % 9}.25,200" for n in range(count)
    )
    write("in", (row for part in (["time,ttft_ms,tpot_ms,status"], rows) for row in part))
    return "audit in"


def audit_json(count: int) -> str:
    write(
        "in",
        (
            f'{{"ts":{1.7e9 + n},"t":{{"first":0.{n % 500:03}}},"tpot_ms":2{n % 9}.5,"status":200}}'
            for n in range(count)
        ),
    )
    return "audit in --column time=ts --column ttft=t.first:s"


def compare(count: int) -> str:
    records(count, rounds=20)
    return "compare --paired in in"


def route(calls: int) -> str:
    records(160, rounds=40)
    step = "{ parallel: { times: 5, each: { call: chat } } }"
    graph = f"{{ repeat: {{ times: {calls // 5}, each: {step} }} }}"
    write(
        "thresholds.yaml",
        [CONFIG, f"routes: {{ r: {{ graph: {graph}, checks: {{ total.p95: {{ tolerance: 5% }} }} }} }}"],
    )
    return "compare --paired in in"


def config(scenarios: int) -> str:
    records(10)
    write("thresholds.yaml", [CONFIG, *(f"  s{n}: {{ capacity: 10, {LIMITS} }}" for n in range(scenarios))])
    return "audit in --scenario chat"


def simulate(count: int) -> str:
    write("in", (f"{n * 10 + random.uniform(0, 10):.3f}" for n in range(count)))
    write("costs.csv", ["batch_size,ms", "1,45", "16,120"])
    write("config.pbtxt", ["max_batch_size: 16 dynamic_batching { max_queue_delay_microseconds: 5000 }"])
    return "batching simulate config.pbtxt --arrivals in --costs costs.csv"


def sample(count: int) -> str:
    write("in", (json.dumps({"prompt": "Tell me more. " * (1 + n % 20)}) for n in range(count)))
    return "sample in --column prompt --out out"


CASES: list[tuple[str, int, Callable[[int], str]]] = [
    ("`audit`, records of 16 tokens", 100_000, audit_records),
    ("`audit`, rows of CSV", 100_000, audit_csv),
    ("`audit`, mapped JSON lines", 100_000, audit_json),
    ("`batching simulate`, requests", 100_000, simulate),
    ("`batching simulate --out`, requests", 100_000, lambda count: simulate(count) + " --out out"),
    ("`sample`, prompts", 100_000, sample),
    ("`compare --paired`, records a side", 10_000, compare),
    ("`compare --paired`, calls in a route", 100, route),
    ("A config, scenarios", 500, config),
]


def measure(gate: Path, size: int, prepare: Callable[[int], str]) -> str:
    write("thresholds.yaml", [CONFIG])
    Path("out").unlink(missing_ok=True)
    # GNU time, because a child's peak would include this process's own.
    command = ["time", "--format=%M", "--output=peak", str(gate), *prepare(size).split()]
    os.sync()
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return f"{time.monotonic() - start:.2f} s, {int(Path('peak').read_text()) / 1024:.0f} MB"


def main() -> None:
    gate = parser_for(__doc__).parse_args().gate
    random.seed(1)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print_titles("Input", "Size", "At that size", "At ten times")
        for name, size, prepare in CASES:
            print_row(name, f"{size:,}", measure(gate, size, prepare), measure(gate, 10 * size, prepare))


if __name__ == "__main__":
    main()

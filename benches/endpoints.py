"""Measures the gate's HTTP client against a scripted server of known timing, and a tuned batcher against Triton.

docs/benchmarks.md has the method. Build nothing while it runs.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import ROOT, Json, json_lines, run_gate

GATE = ROOT / "target/release/cargo-latency-gate"


def gate(folder: Path, *words: object) -> Json:
    return run_gate(GATE, folder, *words)[0]


def configure(folder: Path, endpoint: Json, scenario: Json, routes: Json | None = None, rounds: int = 2) -> None:
    config = {
        "version": 1,
        "targets": {"server": {"endpoint": {"api": "openai-chat", "max_requests": 100_000, **endpoint}}},
        "scenarios": {"chat": {"target": "server", "prompts": {"tokens": [32]}, **scenario}},
        "routes": routes,
        "measure": {"rounds": rounds},
    }
    (folder / "thresholds.yaml").write_text(json.dumps(config))


@contextmanager
def scripted_server() -> Iterator[str]:
    with subprocess.Popen([ROOT / "target/release/scripted-server"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


def accuracy(folder: Path, url: str, tokenizer: Path | None) -> None:
    # AIPerf would take commas for a list of models.
    script = "ttft=50+gap=10+exact=1"

    def say(tool: str, timings: list[tuple[float, list[float]]]) -> None:
        ttft = statistics.median(abs(first - 50) for first, _ in timings)
        tpot = statistics.median(abs(statistics.mean(gaps) - 10) for _, gaps in timings)
        gap = statistics.median(abs(gap - 10) for _, gaps in timings for gap in gaps)
        print(f"{tool}, {len(timings)} requests, median error in ms: TTFT {ttft:.3f}, TPOT {tpot:.4f}, gap {gap:.3f}")

    configure(folder, {"url": url, "model": script}, {"output_tokens": 8, "requests": 50})
    gate(folder, "profile", "--out=records.jsonl")
    say("latency-gate", [(record["ttft_ms"], record["gaps_ms"]) for record in json_lines(folder / "records.jsonl")])
    if tokenizer:
        options = "--endpoint-type chat --streaming --isl 32 --osl 8 --concurrency 1 --request-count 100 --ui none"
        options += " --no-gpu-telemetry --no-server-metrics --connection-reuse-strategy never --artifact-dir aiperf"
        command = [
            "aiperf",
            "profile",
            "--model",
            script,
            "--url",
            url,
            "--tokenizer",
            str(tokenizer),
            *options.split(),
        ]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        requests = [line["metrics"] for line in json_lines(folder / "aiperf/profile_export.jsonl")]
        say("AIPerf", [(one["time_to_first_token"]["value"], one["inter_chunk_latency"]["value"]) for one in requests])


def streams(folder: Path, url: str) -> None:
    scenario = {"output_tokens": 48, "requests": 2500, "load": {"rate": "250/s"}}
    configure(folder, {"url": url, "model": "ttft=100,gap=100"}, scenario)
    found = gate(folder, "profile")["scenarios"]["chat"]["candidate"]
    lag, peak = found["metrics"]["send_lag"], found["load"]["peak_concurrency"]
    print(f"{peak} streams at once, {found['failed_requests']} failed")
    print(f"send lag: p50 {lag['p50']['ms']:.2f} ms, p99 {lag['p99']['ms']:.2f} ms")


def route(folder: Path, url: str) -> None:
    call = {"call": "chat"}
    steps = [
        {"hedge": {"after": "25ms", "try": call}},
        {"k_of_n": {"k": 4, "of": {"times": 5, "each": {**call, "output_tokens": 2}}}},
        {"timeout": {"after": "30ms", "try": call, "fallback": {"delay": "2ms"}}},
        call,
    ]
    scenario = {"output_tokens": 4, "requests": 60, "capacity": 3}
    configure(
        folder,
        {"url": url, "model": "ttft=12,spread=6,gap=2"},
        scenario,
        {"answer": {"graph": {"sequence": steps}}},
        10,
    )
    for row in gate(folder, "execute", "--runs=300")["routes"]["answer"]["executed"]:
        composed, executed = row["composed_ms"], row["executed_ms"]["value"]
        print(f"{row['check']}: composed {composed:.1f} ms, executed {executed:.1f} ms ({row['error']:+.1%})")


def wait_for(url: str) -> None:
    for _ in range(600):
        try:
            urllib.request.urlopen(url).close()
            return
        except OSError:
            time.sleep(0.1)
    raise RuntimeError(f"{url} never answered")


def triton(folder: Path, environment: Path) -> None:
    """The model takes 40 ms and 5 ms an item; Triton adds about 4 ms to a batch."""
    here, address = ROOT / "benches/served/triton", "http://127.0.0.1:18000"
    (folder / "costs.csv").write_text(
        "batch_size,ms\n" + "".join(f"{size},{44 + 5 * size}\n" for size in (1, 2, 4, 8, 16))
    )
    head = (here / "config.pbtxt").read_text()
    (folder / "config.pbtxt").write_text(head)
    tuning = gate(folder, "batching", "tune", "config.pbtxt", "--rate=120/s", "--costs=costs.csv", "--budget=p99=250ms")
    tuned = head.split("# Tuned")[0] + tuning["pbtxt"].replace("count:", "kind: KIND_CPU count:")
    print(tuning["pbtxt"])
    with subprocess.Popen(
        [here / "serve", environment, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        try:
            assert server.stdin
            server.stdin.write(tuned)
            server.stdin.close()
            wait_for(f"{address}/v2/models/timed/ready")
            body = {"inputs": [{"name": "IN", "shape": [1, 1], "datatype": "INT32", "data": [0]}]}
            configure(
                folder,
                {"url": address, "api": "kserve", "model": "timed", "body": body},
                {"requests": 1500, "load": {"rate": "120/s"}},
            )
            real = gate(folder, "profile")["scenarios"]["chat"]["candidate"]["metrics"]["total"]
        finally:
            server.terminate()
    best = tuning["best"]
    print(f"simulated: mean {best['mean_ms']:.1f} ms, p99 {best['p99_ms']:.1f} ms")
    print(f"on Triton: mean {real['mean_ms']:.1f} ms, p99 {real['p99']['ms']:.1f} ms, over {real['samples']} requests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["accuracy", "streams", "route", "triton"])
    parser.add_argument("--tokenizer", type=Path, help="a model's folder; with it, `aiperf` on PATH is measured too")
    parser.add_argument("--triton", type=Path, help="a Python environment with nvidia-pytriton")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch, scripted_server() as url:
            folder = Path(scratch)
            match part:
                case "accuracy":
                    accuracy(folder, url, arguments.tokenizer)
                case "streams":
                    streams(folder, url)
                case "route":
                    route(folder, url)
                case _:
                    triton(folder, arguments.triton or parser.error("this part needs --triton"))


if __name__ == "__main__":
    main()

"""The endpoint target against a real llama-server.

usage: run.py GATE FOLDER, with llama-server on PATH and q8.gguf and shallow.gguf, its first three layers, in FOLDER.
"""

import contextlib
import http.client
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

GATE, MODELS = (Path(argument).resolve() for argument in sys.argv[1:3])
SERVER = "llama-server --alias smol --host 127.0.0.1 -t 1 -np 1 -c 512 --offline --no-ui".split()
BODY = {"ignore_eos": True, "cache_prompt": False}


def gate(folder, targets, scenario, *words):
    scenario = {"target": next(iter(targets)), "prompts": {"tokens": [8]}, **scenario}
    measure = {"max_warm_up": 1, "rounds": 2}
    config = {"version": 1, "targets": targets, "scenarios": {"chat": scenario}, "measure": measure}
    (folder / "thresholds.yaml").write_text(json.dumps(config))
    env = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    done = subprocess.run([GATE, *words, "--message-format=json"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def endpoint(url, api="openai-chat", **more):
    return {"endpoint": {"url": url, "api": api, "model": "smol", "body": BODY, **more}}


def profiled(folder, target, **scenario):
    return gate(folder, {"server": target}, {"requests": 1, **scenario}, "profile")["scenarios"]["chat"]["candidate"]


def tpot(report):
    return next(check for check in report["checks"] if check["check"] == "tpot.p50")


def is_ready(port):
    try:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False


def relay(listener, port, answers):
    """Passes bytes on as they come, and keeps each answer, whose last chunk has the server's own timings."""

    def copy(source, sink, kept):
        try:
            while chunk := source.recv(65536):
                kept.append(chunk)
                sink.sendall(chunk)
        except OSError:
            pass
        # Closing would not reach the peer while the other thread still reads this socket.
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    while True:
        client, _ = listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = socket.create_connection(("127.0.0.1", port))
        answers.append([])
        threading.Thread(target=copy, args=(client, server, []), daemon=True).start()
        threading.Thread(target=copy, args=(server, client, answers[-1]), daemon=True).start()


def own_tpot(answer):
    """Its clock starts once the first token is sampled, so that token is not among those that it times."""
    events = [line[6:] for line in b"".join(answer).decode().splitlines() if line.startswith("data: {")]
    timings = json.loads(events[-1])["timings"]
    return timings["predicted_ms"] / (timings["predicted_n"] - 1)


def against_one_server(folder, port):
    answers, listener = [], socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, args=(listener, port, answers), daemon=True).start()
    relayed = {"server": endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")}
    gate(folder, relayed, {"output_tokens": 32, "requests": 5}, "profile", "--out=records.jsonl")
    records = [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]
    ours = [sum(record["gaps_ms"]) / (record["output_tokens"] - 1) for record in records]
    errors = [mine / own_tpot(answer) - 1 for mine, answer in zip(ours, answers[-len(ours) :], strict=True)]
    print(f"TPOT against the server's own: median {statistics.median(errors):+.2%}, worst {max(errors, key=abs):+.2%}")
    assert abs(statistics.median(errors)) < 0.03

    url = f"http://127.0.0.1:{port}/v1"
    targets = {
        api: endpoint(url, api) for api in ["openai-chat", "openai-completions", "openai-responses", "anthropic"]
    }
    for (api, target), body in itertools.product(targets.items(), [{}, {"stream": False}]):
        found = profiled(folder, target, output_tokens=4, body=body, prefix={"tokens": 8}, conversation={"turns": 2})
        assert (found["failed_requests"], found["output_tokens"]) == (0, 16), (api, body, found)
    scenario = {"output_tokens": 8, "requests": 20, "checks": {"tpot.p50": {"tolerance": "5%"}}}
    report = gate(folder, targets, scenario, "migrate", "openai-chat", "openai-chat")
    print("the same server on both sides:", report["verdict"], tpot(report)["change"])
    assert report["verdict"] != "regression"


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*SERVER, "-m", MODELS / "q8.gguf", "--port", str(port)], **quiet) as server:
            try:
                while not is_ready(port):
                    assert server.poll() is None, "llama-server ended"
                    time.sleep(0.1)
                against_one_server(Path(scratch), port)
            finally:
                server.kill()

        def started(weights, *options, api="openai-chat"):
            command = [*SERVER, *options, "-m", str(MODELS / weights), "--port", "{port}"]
            return endpoint("http://127.0.0.1:{port}/v1", api, start=command)

        for api, options in {"openai-embeddings": "--embeddings --pooling mean", "rerank": "--reranking"}.items():
            target = started("shallow.gguf", *options.split(), api=api)
            assert profiled(Path(scratch), target, batch_size=2)["failed_requests"] == 0, api

        # Layers, since whether a quantisation is faster, and by how much, depends on the CPU.
        targets = {"shallow": started("shallow.gguf"), "whole": started("q8.gguf")}
        scenario = {"output_tokens": 8, "requests": 20, "checks": {"tpot.p50": {"tolerance": "5%"}}}
        check = tpot(gate(Path(scratch), targets, scenario, "migrate", "shallow", "whole"))
        print("from 3 layers to 30, each started by the gate:", check["change"])
        assert check["verdict"] == "regression"


main()

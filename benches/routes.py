"""Sets composed routes beside executed ones on llama-server, and times a call with and without the recording proxy."""

import json
import statistics
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from common import Json, absolute, parser_for, print_row, print_titles, run_gate

SHORT, LONG = {"call": "chat", "output_tokens": 4}, {"call": "chat"}
GRAPHS = {
    "sequence": {"sequence": [SHORT, {"delay": "20ms"}, LONG]},
    "fan-out": {"parallel": {"times": 4, "each": LONG}},
    "loop": {"repeat": {"times": {1: "20%", 2: "60%", 4: "20%"}, "each": SHORT}},
}
# It calls the proxy and the server in turns, and keeps both times of each pair.
TIMER = """
import http.client, json, os, sys, time, urllib.parse
ports = [urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).port, int(sys.argv[1])]
connections = [http.client.HTTPConnection("127.0.0.1", port) for port in ports]
body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "word " * 2000}]}).encode()
def timed(connection):
    started = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body)
    connection.getresponse().read()
    return (time.perf_counter() - started) * 1e3
json.dump([[timed(connection) for connection in connections] for _ in range(500)], open("times.json", "w"))
"""


class Answers(BaseHTTPRequestHandler):
    """A stream of 16 tokens, at once."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for choice in [{"delta": {"content": " word"}}] * 16 + [{"finish_reason": "stop"}]:
            event = f"data: {json.dumps({'choices': [choice]})}\n\n"
            self.wfile.write(f"{len(event):x}\r\n{event}\r\n".encode())
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: object) -> None:
        pass


def report(gate: Path, folder: Path, config: Json, *words: str) -> Json:
    (folder / "thresholds.yaml").write_text(json.dumps({"version": 1, **config}))
    return run_gate(gate, folder, *words)[0]


def composition(gate: Path, folder: Path, model: Path, runs: int) -> None:
    start = f"llama-server --model {model} --parallel 2 --offline --no-ui --port {{port}}".split()
    endpoint = {"start": start, "url": "http://127.0.0.1:{port}/v1", "api": "openai-chat", "model": "m"}
    config = {
        "targets": {"llama": {"endpoint": {**endpoint, "body": {"ignore_eos": True}}}},
        "scenarios": {"chat": {"target": "llama", "prompts": {"tokens": [32]}, "output_tokens": 16}},
        "routes": {name: {"graph": graph} for name, graph in GRAPHS.items()},
    }
    print_titles("Route", "Check", "Composed", "Executed", "Off by")
    for name, facts in report(gate, folder, config, "execute", "--runs", str(runs))["routes"].items():
        for row in facts["executed"]:
            times = [f"{time:.0f} ms" for time in (row["composed_ms"], row["executed_ms"]["value"])]
            print_row(name, f"`{row['check']}`", *times, f"{row['error']:+.1%}")


def proxy(gate: Path, folder: Path) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = {"url": f"http://127.0.0.1:{server.server_port}/v1", "api": "openai-chat", "model": "m"}
    config = {
        "targets": {"quick": {"endpoint": {**endpoint, "max_requests": 2000}}},
        "routes": {"timer": {"run": [sys.executable, "-c", TIMER, str(server.server_port)], "target": "quick"}},
        "measure": {"rounds": 2},
    }
    report(gate, folder, config, "profile")
    added = [through - direct for through, direct in json.loads((folder / "times.json").read_text())]
    slowest = statistics.quantiles(added, n=100)[-1]
    print(f"The proxy adds {statistics.median(added):.2f} ms to a call at the median, and {slowest:.2f} ms at p99.")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=absolute, help="SmolLM2-135M-Instruct as a GGUF file")
    parser.add_argument("--runs", type=int, default=100, help="how often to execute each route; a p95 needs 59")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        proxy(options.gate, Path(scratch))
        composition(options.gate, Path(scratch), options.model, options.runs)


if __name__ == "__main__":
    main()

"""The official openai and anthropic clients through the recording proxy, against a real llama-server.

usage: clients.py GATE FOLDER, with llama-server on PATH and shallow.gguf in FOLDER.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SECRET = "Marmalade is kept in the third cupboard"
KEY = "sk-test-0123456789abcdef"
APPLICATION = f"""
import anthropic, json, openai
first, second = openai.OpenAI(), anthropic.Anthropic()
usual = dict(model="smol", extra_body=dict(ignore_eos=True))
asked = dict(usual, messages=[dict(role="user", content="{SECRET}")], max_tokens=6)
first.models.list()
usages = [first.chat.completions.create(**asked).usage]
usages += [list(first.chat.completions.create(**asked, stream=True, stream_options=dict(include_usage=True)))[-1].usage]
counts = [[usage.prompt_tokens, usage.completion_tokens] for usage in usages]
usages = [second.messages.create(**asked).usage]
with second.messages.stream(**asked) as stream:
    usages += [stream.get_final_message().usage]
counts += [[usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens] for usage in usages]
usage = first.responses.create(**usual, input="{SECRET}", max_output_tokens=6).usage
counts += [[usage.input_tokens, usage.output_tokens]]
counts += [[first.embeddings.create(model="smol", input="{SECRET}").usage.prompt_tokens, None]]
json.dump(counts, open("counts.json", "w"))
"""


def main():
    gate, models = (Path(argument).resolve() for argument in sys.argv[1:3])
    server = f"llama-server -m {models / 'shallow.gguf'} --embeddings --pooling mean --offline --no-ui --port {{port}}"
    endpoint = {"start": server.split(), "url": "http://127.0.0.1:{port}/v1", "api": "openai-chat", "model": "smol"}
    config = {
        "version": 1,
        "targets": {"llama": {"endpoint": endpoint}},
        "routes": {"clients": {"run": [sys.executable, "app.py"], "target": "llama"}},
        "measure": {"rounds": 2},
    }
    env = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "thresholds.yaml").write_text(json.dumps(config))
        (folder / "app.py").write_text(APPLICATION)
        command = [gate, "profile", "--out", "records.jsonl", "--message-format=json"]
        done = subprocess.run(command, cwd=folder, env={**env, "OPENAI_API_KEY": KEY}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        records = (folder / "records.jsonl").read_text()
        calls = json.loads(records.splitlines()[-1])["calls"]
        seen = [[call["input_tokens"], call.get("output_tokens")] for call in calls]
        assert seen == json.loads((folder / "counts.json").read_text()), seen
        streamed = [call.get("first_token_ms", call["end_ms"]) < call["end_ms"] for call in calls[:4]]
        assert streamed == [False, True, False, True], calls
        assert not any(text in records + done.stdout + done.stderr for text in ["Marmalade", KEY])
        print("the proxy counted what the clients did:", seen)


main()

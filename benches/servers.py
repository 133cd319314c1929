"""Gates llama-server by the config that `init --server` writes, and plants eight changes in how it is started."""

import argparse
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from as_it_is import check, row
from gpu import commit, git

SCRIPT = '#!/bin/sh\nexec llama-server --model model/q8.gguf --offline --no-ui --port "$1"\n'
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.role == 'system' %}It is {{ strftime_now('%S seconds past %H:%M') }}. {% endif %}"
    "{{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# It never ends, since llama-server aborts where `ignore_eos` outlasts a grammar.
JSON_GRAMMAR = r'root ::= ("{\"story\": \"" [^"]* "\"}\n")+'
GRAMMAR = 'root ::= (word | [ \\n.,;:!?"0-9])*\nword ::= [A-Za-z] [a-z]{0,24}\n'

Change = Callable[[Path], object]


def edited(old: str, new: str) -> Change:
    return lambda folder: (folder / "serve").write_text(SCRIPT.replace(old, new))


def with_option(option: str) -> Change:
    return edited("--offline", f"--offline {option}")


def tripled(folder: Path) -> None:
    prompt = folder / "system-prompt.txt"
    prompt.write_text(3 * prompt.read_text())


# Each with the check that shows it best.
PLANTS: list[tuple[str, Change, str]] = [
    ("the prompt cache off", with_option("--no-cache-prompt"), "conversation ttft.p50"),
    ("a timestamp before the system prompt", with_option("--chat-template-file dated.jinja"), "conversation ttft.p50"),
    ("a system prompt three times as long", tripled, "conversation ttft.p50"),
    ("one slot for four", with_option("--parallel 1"), "busy ttft.p50"),
    ("a smaller micro-batch", with_option("--ubatch-size 2"), "long ttft.p50"),
    ("a JSON grammar", with_option("--grammar-file story.gbnf"), "chat tpot.p50"),
    ("a grammar that the answers already fit", with_option("--grammar-file words.gbnf"), "sampled tpot.p50"),
    ("a dropped layer", edited("q8.gguf", "dropped.gguf"), "chat output_mismatch"),
]
HARMLESS: list[tuple[str, Change]] = [
    ("none", lambda _: None),
    ("a refactoring", edited("exec llama-server --model model/q8.gguf", 'm=model/q8.gguf\nexec llama-server -m "$m"')),
]


def initialise(gate: Path, work: Path, model: Path) -> Path:
    folder = work / "server"
    if folder.exists():
        return folder
    (folder / "model").mkdir(parents=True)
    for name, options, kind in [("q8", [], "q8_0"), ("f16", [], "f16"), ("dropped", ["--prune-layers", "2"], "q8_0")]:
        files = [str(model / "f32.gguf"), str(folder / f"model/{name}.gguf")]
        subprocess.run(["llama-quantize", *options, *files, kind], check=True, capture_output=True)
    grammars = {"story.gbnf": JSON_GRAMMAR, "words.gbnf": GRAMMAR}
    for name, text in {"serve": SCRIPT, "dated.jinja": TEMPLATE, **grammars, ".gitignore": "model"}.items():
        (folder / name).write_text(text)
    (folder / "serve").chmod(0o755)
    git(folder, "init")
    subprocess.run([gate, "init", "--server", "./serve {port}"], cwd=folder, check=True, capture_output=True)
    commit(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    parser.add_argument("model", type=Path, help="a folder with the f32.gguf of tests/llama/to_gguf.py")
    parser.add_argument("work", type=Path, help="a folder for the server and the reports, which later runs reuse")
    parser.add_argument("--only", default="", help="a pattern for the names of the changes to plant")
    parser.add_argument("--unchanged", type=int, default=10, help="how often to check a harmless change, or none")
    options = parser.parse_args()
    assert shutil.which("llama-server"), "llama-server must be on PATH"
    gate = options.gate.resolve()
    folder = initialise(gate, options.work.resolve(), options.model.resolve())

    def run(name: str, change: Change, shown: str, file: str = "") -> float:
        change(folder)
        report, seconds = check(gate, folder, file or name, "--base", "HEAD")
        print(row(name, shown, report, seconds), flush=True)
        return seconds

    print("| Change | Size | Verdict | Failed | Decided in | With its cause |")
    print("|---|--:|---|---|--:|--:|")
    times = [run(*plant) for plant in PLANTS if re.search(options.only, plant[0])]
    for number in range(options.unchanged):
        run(*HARMLESS[number % 2], "chat tpot.p50", f"unchanged {number}")
    if re.search(options.only, "from f16 to q8_0"):
        edited("q8.gguf", "f16.gguf")(folder)
        commit(folder)
        run("from f16 to q8_0", edited("", ""), "chat output_mismatch")
        git(folder, "reset --hard HEAD~1")
    if times:
        print(f"\nThe median plant took {statistics.median(times):.0f} s.")


if __name__ == "__main__":
    main()

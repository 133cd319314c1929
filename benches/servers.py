"""Gates llama-server by the config that `init --server` writes, and plants eight changes in how it is started."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from common import PLANT_TITLES, check_and_undo, commit, git, parser_for_plants, print_median, print_plant, print_titles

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
    options = parser_for_plants(__doc__, "a folder with the f32.gguf of tests/llama/to_gguf.py", 10).parse_args()
    assert shutil.which("llama-server"), "llama-server must be on PATH"
    folder = initialise(options.gate, options.work, options.model)

    def run(name: str, change: Change, shown: str, file: str = "") -> float:
        change(folder)
        checked = check_and_undo(options.gate, folder, file or name, "--base", "HEAD")
        print_plant(name, shown, checked)
        return checked.measuring_seconds

    print_titles(*PLANT_TITLES)
    times = [run(*plant) for plant in PLANTS if re.search(options.only, plant[0])]
    for number in range(options.unchanged):
        run(*HARMLESS[number % 2], "chat tpot.p50", f"unchanged {number}")
    if re.search(options.only, "from f16 to q8_0"):
        edited("q8.gguf", "f16.gguf")(folder)
        commit(folder)
        run("from f16 to q8_0", edited("", ""), "chat output_mismatch")
        git(folder, "reset --hard HEAD~1")
    print_median("plant", times)


if __name__ == "__main__":
    main()

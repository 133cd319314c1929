"""The example engine in a repository of its own, and changes that are planted in it.

The engine gets its own copy of Candle's llama, as engines do that began from it, so that its layers can be changed.
"""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import ROOT, commit, git

MODEL = "the folder that examples/engine/fetch-model has filled"
CONFIG = """version: 1
targets: { engine: { cargo: {}, weights: [model] } }
scenarios:
  chat:
    target: engine
    prompts: { tokens: [16, 256] }
    output_tokens: 24
    checks: { ttft.p50: { tolerance: 5% }, tpot.p50: { tolerance: 2% } }
measure: { cores: 1, time_limit: 3m }
"""


SAMPLER, ENGINE = "    let best =", "        self.sequence.extend(tokens);"
ATTENTION, MLP = "        let k = self.k_proj.forward(x)?;", "        self.c_proj.forward(&x)\n"


@dataclass(frozen=True)
class Plant:
    name: str
    file: str
    before: str
    # It goes in front of `before`.
    added: str
    # What the report should name.
    right: str


def cargo(folder: Path, words: str) -> str:
    return subprocess.run(["cargo", *words.split()], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def source_of(crate: str) -> Path:
    packages = json.loads(cargo(ROOT, "metadata --format-version=1"))["packages"]
    return Path(next(package["manifest_path"] for package in packages if package["name"] == crate)).parent


def prepare(work: Path, model: Path) -> Path:
    """The engine's repository, beside one that holds its dependency candle-nn."""
    engine, dependency = work / "engine", work / "candle-nn"
    if engine.exists():
        return engine
    shutil.copytree(source_of("candle-nn"), dependency)
    commit(dependency)

    shutil.copytree(ROOT / "examples/engine/src", engine / "src")
    shutil.copy(ROOT / "examples/engine/examples/decoder.rs", engine / "src/main.rs")
    transformers = source_of("candle-transformers") / "src"
    llama = (transformers / "models/llama.rs").read_text()
    llama = re.sub(r"use super::.*", "use candle_nn::{linear_no_bias as linear, rms_norm, Linear, RmsNorm};", llama)
    llama = llama.replace("RmsNorm::new", "rms_norm").replace("Linear::from_weights", "Linear::new")
    (engine / "src/llama.rs").write_text(llama.replace("candle::", "candle_core::"))
    (engine / "src/utils.rs").write_text((transformers / "utils.rs").read_text().replace("candle::", "candle_core::"))
    library = (engine / "src/lib.rs").read_text().replace("candle_transformers::models::llama", "llama")
    (engine / "src/lib.rs").write_text(f"#![allow(warnings)]\n{library}mod llama;\nmod utils;\n")

    manifest = (ROOT / "examples/engine/Cargo.toml").read_text().replace("../../harness", str(ROOT / "harness"))
    manifest = manifest.replace("edition.workspace = true", 'edition = "2024"').replace("license.workspace = true", "")
    manifest = re.sub("candle-nn = .*", f'candle-nn = {{ git = "file://{dependency}" }}', manifest)
    manifest = re.sub(
        "candle-transformers = .*", 'tracing = "0.1"\nserde = { version = "1", features = ["derive"] }', manifest
    )
    (engine / "Cargo.toml").write_text(manifest)
    shutil.copy(ROOT / "Cargo.lock", engine)
    cargo(engine, "update --workspace")
    (engine / "thresholds.yaml").write_text(CONFIG)
    (engine / ".gitignore").write_text("target\nmodel\n")
    (engine / "model").symlink_to(model)
    commit(engine)
    return engine


def plant(engine: Path, change: Plant) -> None:
    file = engine / change.file
    text = file.read_text()
    assert change.before in text, change.name
    file.write_text(text.replace(change.before, f"{change.added}\n{change.before}"))
    if change.file.startswith(".."):
        commit(file.parent.parent)
        cargo(engine, "update candle-nn")
        git(file.parent.parent, "reset --hard HEAD~1")


def change_nothing(engine: Path, number: int) -> None:
    """New empty lines give it a build of its own."""
    library = engine / "src/lib.rs"
    library.write_text(library.read_text().replace("pub type", "\n" * (number + 1) + "pub type"))

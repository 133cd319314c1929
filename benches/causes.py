"""Plants regressions in the example engine, one at a time, and shows the cause that the gate names for each.

The engine gets its own copy of Candle's llama, as engines do that began from it, so that its layers can be changed.
"""

import argparse
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu import commit, git

ROOT = Path(__file__).resolve().parent.parent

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


@dataclass(frozen=True)
class Plant:
    name: str
    file: str
    before: str
    # It goes in front of `before`.
    added: str
    # What the report should name. Here that is the changed function, or one that the change calls directly.
    right: str


SAMPLER, ENGINE = "    let best =", "        self.sequence.extend(tokens);"
ATTENTION, MLP = "        let k = self.k_proj.forward(x)?;", "        self.c_proj.forward(&x)\n"
PLANTS = [
    Plant(
        "a sort in the sampler",
        "src/lib.rs",
        SAMPLER,
        "let mut sorted = logits.to_vec(); for _ in 0..3 { sorted.copy_from_slice(logits); "
        "sorted.sort_by(f32::total_cmp); std::hint::black_box(&sorted); }",
        "::sample$|::sort",
    ),
    Plant(
        "a repetition penalty",
        "src/lib.rs",
        SAMPLER,
        "let recent: Vec<String> = (0..8).map(|id| id.to_string()).collect(); "
        "std::hint::black_box((0..logits.len()).filter(|id| recent.contains(&id.to_string())).count());",
        "::sample$",
    ),
    Plant(
        "a cast",
        "src/llama.rs",
        ATTENTION,
        "self.v_proj.weight().to_dtype(DType::BF16)?.to_dtype(DType::F32)?;",
        "Attention::forward$|::to_dtype$",
    ),
    Plant(
        "a `contiguous()`",
        "src/llama.rs",
        MLP,
        "self.c_proj.weight().narrow(0, 0, 64)?.t()?.contiguous()?;",
        "Mlp::forward$|::contiguous$",
    ),
    Plant(
        "a cache copy",
        "src/llama.rs",
        "            cache.kvs[block_idx] = Some(",
        "for _ in 0..8 { (k, v) = (k.copy()?, v.copy()?); }",
        "Attention::forward$|Tensor::copy$",
    ),
    Plant(
        "a slower dependency",
        "../candle-nn/src/ops.rs",
        "    xs.apply_op2_no_bwd(alpha, &RmsNorm { eps })",
        "for _ in 0..8 { rms_norm_slow(xs, alpha, eps)?; }",
        "ops::rms_norm(_slow)?$",
    ),
    Plant(
        "a sleep",
        "src/lib.rs",
        ENGINE,
        "std::thread::sleep(std::time::Duration::from_millis(3));",
        "Engine::forward$|::sleep$",
    ),
    Plant(
        "the config read at each step",
        "src/lib.rs",
        ENGINE,
        'let config = std::fs::read(self.folder.join("config.json"))?; '
        "let config = serde_json::from_slice::<LlamaConfig>(&config)?.into_config(false); "
        "Cache::new(true, DType::F32, &config, &Device::Cpu)?;",
        "Engine::forward$|Cache::new$",
    ),
    Plant(
        "logits for the whole prompt",
        "src/llama.rs",
        "        let x = x.i((.., seq_len - 1, ..))?.contiguous()?;",
        "if seq_len > 1 { self.lm_head.forward(&x)?; }",
        "Llama::forward$|Linear::forward$",
    ),
    Plant(
        "a debug message",
        "src/lib.rs",
        SAMPLER,
        'std::hint::black_box(format!("{logits:?}"));',
        "::sample$|::format",
    ),
]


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
    git(dependency, "init")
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
    git(engine, "init")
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


def report_beside(engine: Path, name: str) -> Path:
    return engine.with_name(re.sub(r"\W+", "-", name).strip("-") + ".json")


def read_report(report: Path) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(report.read_text())
    if "error" in found:
        raise RuntimeError(found["error"])
    return found


def check(gate: Path, engine: Path, name: str) -> dict[str, Any]:
    """Leaves the report beside the engine, and the engine as it was committed."""
    report = report_beside(engine, name)
    subprocess.run([gate, "check", "--base=HEAD", "--out", report], cwd=engine, capture_output=True)
    git(engine, "checkout .")
    return read_report(report)


def causes(report: dict[str, Any]) -> list[dict[str, Any]]:
    checks = sorted(report["checks"], key=lambda check: check["verdict"] != "regression")
    return [cause for check in checks for cause in check["causes"]]


def row(name: str, report: dict[str, Any], verdict: str) -> str:
    first = next(iter(causes(report)), None)
    named = f"`{first['name']}`" if first else "none"
    change = max(check["change"]["value"] for check in report["checks"])
    times = f"{report['seconds']:.0f} s | {report.get('explaining_seconds', 0):.1f} s"
    return f"| {name} | {change:+.0%} | {report['verdict']} | {named} | {verdict} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    parser.add_argument("model", type=Path, help="the folder that examples/engine/fetch-model has filled")
    parser.add_argument("work", type=Path, help="a folder for the engine and the reports, which later runs reuse")
    parser.add_argument("--only", default="", help="a part of the names of the changes to plant")
    parser.add_argument("--unchanged", type=int, default=10, help="how often to explain unchanged code")
    options = parser.parse_args()
    gate, engine = options.gate.resolve(), prepare(options.work.resolve(), options.model.resolve())

    print("| Change | Slower by | Verdict | First cause | Right | Run | Explaining |")
    print("|---|--:|---|---|---|--:|--:|")
    for change in (change for change in PLANTS if options.only in change.name):
        plant(engine, change)
        report = check(gate, engine, change.name)
        is_right = any(re.search(change.right, cause["name"]) for cause in causes(report)[:1])
        print(row(change.name, report, "yes" if is_right else "no"), flush=True)
    for number in range(options.unchanged):
        # A budget that no code meets has unchanged code explained, and a new line gives it a build of its own.
        (engine / "thresholds.yaml").write_text(re.sub(r"tolerance: \d+%", "budget: 1ms", CONFIG))
        library = engine / "src/lib.rs"
        library.write_text(library.read_text().replace("pub type", "\n" * (number + 1) + "pub type"))
        report = check(gate, engine, f"unchanged {number}")
        print(row("none", report, "no" if causes(report) else "yes"), flush=True)


if __name__ == "__main__":
    main()

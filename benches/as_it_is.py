"""Gates an engine's own `generate` by the config that `init` writes, and plants fourteen regressions in it.

Each plant that is a loop is repeated until it costs about twice its tolerance where a token takes 24 ms.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from causes import ATTENTION, MLP, ROOT, SAMPLER, Plant, cargo, plant, prepare, read_report, report_beside
from gpu import commit, git

STEP, LOAD = "            unread = vec![token];", "        let cache = Cache::new(USE_KV_CACHE"
SORT = (
    "for half in VALUES.chunks(VALUES.len() / 2).cycle().take(5) { "
    "let mut half = half.to_vec(); half.sort_by(f32::total_cmp); std::hint::black_box(half); }"
)
# The last field is the check that the plant is sized for.
PLANTS = [
    Plant(
        "a cast",
        "src/llama.rs",
        ATTENTION,
        "for _ in 0..2 { self.v_proj.weight().to_dtype(DType::BF16)?.to_dtype(DType::F32)?; }",
        "chat tpot.p50",
    ),
    Plant(
        "a KV cache copy",
        "src/llama.rs",
        "            cache.kvs[block_idx] = Some(",
        "for _ in 0..10 { (k, v) = (k.copy()?, v.copy()?); }",
        "long tpot.p50",
    ),
    Plant(
        "an extra `contiguous()`",
        "src/llama.rs",
        MLP,
        "self.c_proj.weight().narrow(0, 0, 24)?.t()?.contiguous()?;",
        "chat tpot.p50",
    ),
    Plant(
        "a vocabulary sort",
        "src/lib.rs",
        SAMPLER,
        SORT.replace("VALUES", "logits"),
        "chat tpot.p50",
    ),
    Plant(
        "a top-p sort",
        "src/sampler.rs",
        "        let total: f32",
        SORT.replace("VALUES", "weights"),
        "sampled tpot.p50",
    ),
    Plant(
        "detokenising everything at each step",
        "src/lib.rs",
        STEP,
        "for _ in 0..90 { let all = self.sequence.clone(); self.tokenizer()?.decode(&all, false)?; }",
        "long tpot.p50",
    ),
    Plant(
        "a slowdown past 256 tokens",
        "src/lib.rs",
        STEP,
        "if self.sequence.len() > 256 { for _ in 0..35 { "
        "Tensor::arange(0f32, 288.0 * 32.0, &Device::Cpu)?.sin()?.cos()?; } }",
        "long tpot.p50",
    ),
    Plant(
        "a slower load",
        "src/lib.rs",
        LOAD,
        'for _ in 0..2 { Tokenizer::from_file(folder.join("tokenizer.json"))?; }',
        "chat load_time",
    ),
    Plant(
        "more memory",
        "src/lib.rs",
        "        self.start_over();\n        let mut unread",
        "static POOL: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new(); "
        "std::hint::black_box(POOL.get_or_init(|| vec![1; 120_000_000]));",
        "chat serving_memory",
    ),
    Plant(
        "a slower dependency",
        "../candle-nn/src/ops.rs",
        "    xs.apply_op2_no_bwd(alpha, &RmsNorm { eps })",
        "for _ in 0..20 { rms_norm_slow(xs, alpha, eps)?; }",
        "chat tpot.p50",
    ),
    Plant(
        "half of the threads",
        "src/lib.rs",
        "        let config =\n",
        "let get_num_threads = || get_num_threads() / 2;",
        "long ttft.p50",
    ),
    Plant(
        "a cache not reused between turns",
        "src/lib.rs",
        "        self.keep();\n        Ok(())",
        "self.start_over();",
        "conversation ttft.p50",
    ),
    Plant(
        "a quadratic stop-string match",
        "src/lib.rs",
        STEP,
        "let answer = self.sequence[prompt.len()..].to_vec(); for end in 0..answer.len() { "
        'std::hint::black_box(self.tokenizer()?.decode(&answer[..end], false)?.ends_with("</s>")); }',
        "answer late_tpot.p50",
    ),
    Plant(
        "a prefill that drops the prompt",
        "src/lib.rs",
        "        self.start_over();\n        let mut unread",
        "let prompt = &prompt[prompt.len() - 1..];",
        "chat output_mismatch",
    ),
]


def initialise(gate: Path, work: Path, model: Path) -> Path:
    """The engine as it was before it met the gate, and then the steps that `init` prints."""
    engine = prepare(work, model)
    if (engine / "baselines").exists():
        return engine
    for file in ["thresholds.yaml", "src/main.rs"]:
        (engine / file).unlink()
    manifest = engine / "Cargo.toml"
    manifest.write_text(re.sub("latency-gate-harness = .*\n", "", manifest.read_text()))
    subprocess.run([gate, "init"], cwd=engine, check=True, capture_output=True)
    shutil.copy(ROOT / "examples/engine/src/main.rs", engine / "benches/latency.rs")
    cargo(engine, "update --workspace")
    commit(engine)
    subprocess.run([gate, "bless"], cwd=engine, check=True, stdout=subprocess.DEVNULL)
    commit(engine)
    return engine


def check(gate: Path, engine: Path, name: str, *options: str) -> tuple[dict[str, Any], float]:
    """Also gives the seconds from the first round to the verdict, which leave out the builds."""
    report = report_beside(engine, name)
    command = [str(gate), "check", "--out", str(report), *options]
    with subprocess.Popen(command, cwd=engine, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        starts = [time.monotonic() for line in run.stderr or [] if "Warming up" in line]
    seconds = time.monotonic() - min(starts, default=0)
    git(engine, "checkout .")
    return read_report(report), seconds


def row(name: str, sized_for: str, report: dict[str, Any], seconds: float) -> str:
    checks = {f"{check['subject']} {check['check']}": check for check in report["checks"]}
    failed = ", ".join(name for name, check in checks.items() if check["verdict"] == "regression")
    check = checks[sized_for]
    if check["reason"] and check.get("fails_outright") and "rate" not in check:
        change = check["reason"]
    elif check["tolerance"] is None:
        change = f"{check['rate']['candidate']['value']:.0%} at {check['rate']['limit']:.0%}"
    else:
        change = f"{check['change']['value']:+.0%} at {check['tolerance']:.0%}"
    return f"| {name} | {change} | {report['verdict']} | {failed} | {report['seconds']:.0f} s | {seconds:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path, help="a release binary")
    parser.add_argument("model", type=Path, help="the folder that examples/engine/fetch-model has filled")
    parser.add_argument("work", type=Path, help="a folder for the engine and the reports, which later runs reuse")
    parser.add_argument("--only", default="", help="a pattern for the names of the changes to plant")
    parser.add_argument("--unchanged", type=int, default=5, help="how often to check unchanged code")
    options = parser.parse_args()
    gate = options.gate.resolve()
    engine = initialise(gate, options.work.resolve(), options.model.resolve())

    print("| Change | Size | Verdict | Failed | Decided in | With its cause |")
    print("|---|--:|---|---|--:|--:|")
    times, unchanged = [], []
    for change in (change for change in PLANTS if re.search(options.only, change.name)):
        plant(engine, change)
        report, seconds = check(gate, engine, change.name)
        times.append(seconds)
        print(row(change.name, change.right, report, seconds), flush=True)
    for number in range(options.unchanged):
        # A new line gives it a build of its own.
        library = engine / "src/lib.rs"
        library.write_text(library.read_text().replace("pub type", "\n" * (number + 1) + "pub type"))
        report, seconds = check(gate, engine, f"unchanged {number}")
        unchanged.append(seconds)
        print(row("none", "chat tpot.p50", report, seconds), flush=True)
    for name, found in [("plant", times), ("unchanged run", unchanged)]:
        if found:
            print(f"\nThe median {name} took {statistics.median(found):.0f} s.")


if __name__ == "__main__":
    main()

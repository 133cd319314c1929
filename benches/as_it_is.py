"""Gates an engine's own `generate` by the config that `init` writes, and plants fourteen regressions in it.

Each plant that is a loop is repeated until it costs about twice its tolerance where a token takes 24 ms.
"""

import re
import shutil
import subprocess
from pathlib import Path

from common import (
    PLANT_TITLES,
    ROOT,
    check_and_undo,
    commit,
    parser_for_plants,
    print_median,
    print_plant,
    print_titles,
)
from common.engine import ATTENTION, MLP, MODEL, SAMPLER, Plant, cargo, change_nothing, plant, prepare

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


def main() -> None:
    options = parser_for_plants(__doc__, MODEL, unchanged=5).parse_args()
    engine = initialise(options.gate, options.work, options.model)

    def run(name: str, sized_for: str) -> float:
        checked = check_and_undo(options.gate, engine, name)
        print_plant(name, sized_for, checked)
        return checked.measuring_seconds

    print_titles(*PLANT_TITLES)
    times, unchanged = [], []
    for change in (change for change in PLANTS if re.search(options.only, change.name)):
        plant(engine, change)
        times.append(run(change.name, change.right))
    for number in range(options.unchanged):
        change_nothing(engine, number)
        unchanged.append(run(f"unchanged {number}", "chat tpot.p50"))
    print_median("plant", times)
    print_median("unchanged run", unchanged)


if __name__ == "__main__":
    main()

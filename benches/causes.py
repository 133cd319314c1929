"""Plants regressions in the example engine, one at a time, and shows the cause that the gate names for each."""

import re

from common import Json, check_and_undo, parser_for_plants, print_row, print_titles
from common.engine import ATTENTION, CONFIG, ENGINE, MLP, MODEL, SAMPLER, Plant, change_nothing, plant, prepare

# The right cause is the changed function, or one that the change calls directly.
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


def causes(report: Json) -> list[Json]:
    checks = sorted(report["checks"], key=lambda check: check["verdict"] != "regression")
    return [cause for check in checks for cause in check["causes"]]


def print_cause(name: str, report: Json, is_right: bool) -> None:
    named = next((f"`{cause['name']}`" for cause in causes(report)), "none")
    change = max(check["change"]["value"] for check in report["checks"] if check["change"])
    times = [f"{report['seconds']:.0f} s", f"{report.get('explaining_seconds', 0):.1f} s"]
    print_row(name, f"{change:+.0%}", report["verdict"], named, "yes" if is_right else "no", *times)


def main() -> None:
    options = parser_for_plants(__doc__, MODEL, unchanged=10).parse_args()
    engine = prepare(options.work, options.model)

    print_titles("Change", "Slower by", "Verdict", "First cause", "Right", "Run", "Explaining")
    for change in (change for change in PLANTS if re.search(options.only, change.name)):
        plant(engine, change)
        report = check_and_undo(options.gate, engine, change.name, "--base=HEAD").report
        print_cause(change.name, report, any(re.search(change.right, cause["name"]) for cause in causes(report)[:1]))
    for number in range(options.unchanged):
        # A budget that no code meets has unchanged code explained.
        (engine / "thresholds.yaml").write_text(re.sub(r"tolerance: \d+%", "budget: 1ms", CONFIG))
        change_nothing(engine, number)
        report = check_and_undo(options.gate, engine, f"unchanged {number}", "--base=HEAD").report
        print_cause("none", report, not causes(report))


if __name__ == "__main__":
    main()

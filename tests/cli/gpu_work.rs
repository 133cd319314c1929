//! The real tracer on the scripted GPU host, under stand-ins for the driver and CUPTI that play recorded traces.

use std::fs;

use crate::gpu::{GpuHost, H200, PROGRAMS};
use crate::project::{Project, Run};

const ALL_CHECKS: &str = "tpot.p50: { tolerance: 25% }, gpu_time: { tolerance: 2% }, gpu_kernels: { tolerance: 0% }, gpu_reads: { budget: 1 }";

/// Blessed with one trace, and left with another. Each side is a trace's name and further variables.
fn host(checks: &str, baseline: &str, candidate: &str) -> GpuHost {
    let host = GpuHost::of(Project::with(""), H200);
    let configure = |side: &str| {
        let (trace, env) = side.split_once(", ").unwrap_or((side, ""));
        let packed = fs::read(format!("{}/tests/fixtures/h200/traces/{trace}.txt.xz", env!("CARGO_MANIFEST_DIR")));
        let path = host.project.outside(trace);
        lzma_rs::xz_decompress(&mut &packed.unwrap()[..], &mut fs::File::create(&path).unwrap()).unwrap();
        let config = format!(
            "version: 1\nmeasure: {{ probe: false, rounds: 2 }}\n\
             targets: {{ engine: {{ command: [{}], env: {{ TRACE: {}, {env} }} }} }}\n\
             scenarios: {{ chat: {{ target: engine, prompts: {{ tokens: [128] }}, output_tokens: 6, checks: {{ {checks} }} }} }}\n",
            PROGRAMS.join("worker").display(),
            path.display(),
        );
        host.project.write("thresholds.yaml", &config);
    };
    // As pip installs it.
    let library = host.project.outside("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13");
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::copy(PROGRAMS.join("stand-in-for-cupti"), library).unwrap();
    configure(baseline);
    host.bless();
    configure(candidate);
    host
}

fn verdicts(run: &Run) -> [String; 4] {
    ["tpot.p50", "gpu_time", "gpu_kernels", "gpu_reads"]
        .map(|name| run.check("chat", name)["verdict"].as_str().unwrap().into())
}

fn traced_starts(host: &GpuHost) -> usize {
    fs::read(host.project.outside("gpu/traced")).unwrap_or_default().len()
}

#[test]
fn unchanged_work_passes_after_one_traced_start_of_each_side() {
    let host = host(ALL_CHECKS, "candle-unchanged", "candle-again");
    let run = host.json("check").verdict("pass");
    assert_eq!(traced_starts(&host), 3 + 2);
    assert_eq!(run.check("chat", "gpu_kernels")["rate"]["candidate"]["value"], 580.0);
    assert!(run.check("chat", "gpu_time")["causes"] == serde_json::json!([]) && run.report()["explanations"].is_null());
    assert_eq!(verdicts(&host.json("check --stored"))[1..], ["pass"; 3]);
}

#[test]
fn a_pass_without_gpu_checks_traces_nothing() {
    let host = host("tpot.p50: { tolerance: 25% }", "candle-unchanged", "candle-cast");
    host.json("check").verdict("pass");
    assert_eq!(traced_starts(&host), 0);
}

#[test]
fn a_copy_that_the_host_hides_fails_in_gpu_time_and_is_named() {
    let host = host(ALL_CHECKS, "candle-unchanged", "candle-weight-copy-1");
    let run = host.json("check --out ../report.json").verdict("regression");
    assert_eq!(verdicts(&run), ["pass", "regression", "regression", "pass"]);
    assert_eq!(
        (run.change("chat", "gpu_time"), &run.check("chat", "gpu_time")["causes"][0]["name"]),
        (7.4, &"ucopy_bf16".into())
    );
    host.project.gate("report ../report.json").says("1 of `ucopy_bf16`, in place of 1 of `nvjet_");
    host.project.gate("report ../report.json --html ../page.html").exits(0);
    assert!(host.project.read("../page.html").contains("<code>ucopy_bf16</code>"));
    assert_eq!(host.json("check --stored").verdict("regression").change("chat", "gpu_time"), 7.4);
}

#[test]
fn a_slower_token_is_explained_by_its_kernels_without_any_gpu_check() {
    let host = host("tpot.p50: { tolerance: 5% }", "candle-unchanged", "candle-cast, SLOWER: 1.5");
    host.json("check --out ../report.json").verdict("regression");
    let comment = host.project.gate("report ../report.json --format markdown");
    comment
        .says("A token launches 32 more kernels (from 580 to 612): 16 of `cast_bf16_f32` and 16 of `cast_f32_bf16`.")
        .says("A token waits for the host");
}

#[test]
fn an_engine_that_cannot_pace_has_its_tokens_told_apart_by_their_reads() {
    let host = host(ALL_CHECKS, "candle-unchanged, CAN_PACE: false", "candle-sync, CAN_PACE: false");
    let run = host.json("check").verdict("regression");
    assert_eq!(run.check("chat", "gpu_kernels")["rate"]["baseline"]["value"], 580.0);
    assert_eq!(run.check("chat", "gpu_reads")["verdict"], "regression");
}

#[test]
fn a_trace_that_fails_passes_no_gpu_check_and_leaves_the_timing_verdict() {
    for (fault, said) in [
        ("CUPTI_DROPS: 7", "CUPTI dropped"),
        ("CUPTI_VERSION: 140000, CUPTI_MOVES: 16", "cannot read the records of CUPTI 140000"),
        ("CUPTI_MOVES: 104", "cannot read the records"),
        ("CUPTI_ERROR: 35", "lacks privileges"),
        ("CUPTI_CRASHES: 1", "under the tracer"),
        ("LATENCY_GATE_CUPTI: nowhere.so", "CUPTI was not found"),
        ("NO_DRIVER: 1", "did not load the tracer"),
    ] {
        let run = host(ALL_CHECKS, "candle-unchanged", &format!("candle-again, {fault}")).json("check");
        assert_eq!(
            verdicts(&run.verdict("inconclusive").says(said)),
            ["pass", "inconclusive", "inconclusive", "inconclusive"]
        );
    }
    let host = host("tpot.p50: { tolerance: 5% }", "candle-unchanged", "candle-again, CUPTI_CRASHES: 1, SLOWER: 2");
    host.json("check").verdict("regression").says("No kernel can be named");
}

#[test]
fn a_later_cupti_and_one_that_holds_a_buffer_back_give_the_whole_trace() {
    for setting in ["CUPTI_VERSION: 140000", "CUPTI_HOLDS: 1"] {
        let run = host(ALL_CHECKS, "candle-unchanged", &format!("candle-again, {setting}")).json("check");
        assert_eq!(run.verdict("pass").check("chat", "gpu_kernels")["rate"]["candidate"]["value"], 580.0);
    }
}

#[test]
fn a_pull_request_is_not_failed_for_a_budget_that_its_base_has_broken() {
    let host = host("gpu_time: { budget: 2.05ms }, gpu_reads: { budget: 1 }", "candle-unchanged", "candle-sync");
    host.project.commit();
    host.project.write("notes", "");
    let run = host.json("check --pull-request-base main").verdict("inconclusive");
    for name in ["gpu_time", "gpu_reads"] {
        assert!(
            run.check("chat", name)["findings"].as_array().unwrap().contains(&"inherited".into()),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn doctor_says_beforehand_whether_the_gpu_can_be_traced() {
    let host = host(ALL_CHECKS, "graph", "graph");
    assert_eq!(host.json("doctor").says("libcupti.so.13").report()["gpu_tracing"]["works"], true);
    Run::of(host.command("doctor").env("CUPTI_VERSION", "17")).says("cannot be used: the gate cannot read");
    for (name, value) in [("CUPTI_ABORTS", "1"), ("CUPTI_VERSION", "0")] {
        Run::of(host.command("doctor").env(name, value)).exits(0).says("libcuda.so.1");
    }
    host.project.gate("doctor").says("cannot be used: the targets see no GPU");
}

#[test]
fn init_on_a_gpu_checks_gpu_time_and_profile_explains_one_side() {
    let host = host(ALL_CHECKS, "graph, ENGINE: graph", "graph, ENGINE: graph");
    let shown = Run::of(&mut host.command("profile --explain")).exits(0);
    shown
        .says("A token waits for the GPU")
        .says("at::native::vectorized_layer_norm_kernel")
        .says("a prefill on 128-token");
    host.json("init --force").exits(0).says("`--features cuda`");
    assert!(host.project.read("thresholds.yaml").contains("gpu_time: { tolerance: 2% }"));
    host.project.gate("init --force").exits(0);
    assert!(!host.project.read("thresholds.yaml").contains("gpu_time"));
}

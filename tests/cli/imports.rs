//! Other tools' files. All but vLLM's are trimmed from real runs against llama-server.

use serde_json::{Value, json};

use crate::project::Project;

fn project(checks: &str) -> Project {
    let project = Project::empty();
    project.write("thresholds.yaml", &format!("version: 1\nscenarios: {{ chat: {{ checks: {{ {checks} }} }} }}"));
    project.write("aiperf", include_str!("../fixtures/imports/aiperf.jsonl"));
    project.write("guidellm", include_str!("../fixtures/imports/guidellm.json"));
    project.write("llama-bench", include_str!("../fixtures/imports/llama-bench.json"));
    project
}

fn vllm(gap_s: f64) -> Value {
    json!({ "num_prompts": 60, "request_rate": "inf", "median_tpot_ms": 1, "input_lens": vec![32; 60], "output_lens": vec![9; 60],
        "ttfts": vec![0.25; 60], "itls": vec![vec![gap_s; 4]; 60], "errors": vec![""; 60] })
}

#[test]
fn each_tools_medians_are_recomputed_from_its_raw_timings() {
    let project = project("ttft.p50: { budget: 60s }, tpot.p50: { budget: 60s }");
    project.write("vllm", &vllm(0.04).to_string());
    // GuideLLM's own `time_per_output_token_ms` includes the TTFT, and is over 100 ms here.
    for (file, expected) in [
        ("aiperf", [1348.0, 104.0]),
        ("guidellm", [732.0, 61.0]),
        ("llama-bench", [546.0, 58.0]),
        ("vllm", [250.0, 20.0]),
    ] {
        for command in [format!("compare {file} {file}"), format!("audit {file}")] {
            let run = project.json(&command).verdict("pass");
            let median = |name| run.check("chat", name)["candidate_ms"]["value"].as_f64().unwrap().round();
            assert_eq!((["ttft.p50", "tpot.p50"].map(median), run.has_note("imported")), (expected, true), "{command}");
        }
    }
}

#[test]
fn an_imported_run_gains_a_verdict_and_its_failures_count() {
    let project = project("tpot.p50: { tolerance: 5% }");
    let mut failing = vllm(0.04);
    (failing["ttfts"][3], failing["output_lens"][3]) = (json!(0.0), json!(0));
    for (name, file) in [("a", vllm(0.04)), ("slower", vllm(0.05)), ("failing", failing)] {
        project.write(name, &file.to_string());
    }
    project.json("compare a a").verdict("pass");
    assert_eq!(project.json("compare a slower").verdict("regression").change("chat", "tpot.p50"), 25.0);
    project.gate("compare a failing").exits(3).says("no token came");
    project.write(
        "with-error",
        &(project.read("aiperf")
            + r#"{"metadata":{"request_start_ns":1798174345390917487},"metrics":{},"error":{"message":"reset"}}"#),
    );
    project.gate("compare aiperf with-error").exits(3).says("reset");
}

#[test]
fn what_a_file_cannot_support_is_said() {
    let project = project("tbt.p95: { budget: 60s }, tpot.p50: { budget: 60s }");
    project.json("compare guidellm guidellm").verdict("inconclusive").says("does not record the gaps");
    project.write("summary", r#"{"num_prompts":60,"median_tpot_ms":1}"#);
    project.gate("audit summary").exits(2).says("--save-detailed");
    project.write("sweep", &format!("{}\n{}", vllm(0.04), vllm(0.08)));
    project.gate("audit sweep").exits(2).says("cannot be pooled: `run-1`, `run-2`");
    project.edit("thresholds.yaml", ", tpot.p50: { budget: 60s }", "");
    project.gate("audit llama-bench").exits(3).says("whole repetitions");
}

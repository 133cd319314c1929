//! Other tools' files. Those among the fixtures are trimmed from real runs against llama-server.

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
    project.gate("compare a failing").exits(1).says("no token came");
    project.write(
        "with-error",
        &(project.read("aiperf")
            + r#"{"metadata":{"request_start_ns":1798174345390917487},"metrics":{},"error":{"message":"reset"}}"#),
    );
    project.gate("compare aiperf with-error").exits(1).says("reset");
}

#[test]
fn what_a_file_cannot_support_is_said() {
    let project = project("tbt.p95: { budget: 60s }, tpot.p50: { budget: 60s }");
    project.json("compare guidellm guidellm").verdict("inconclusive").says("does not record the gaps");
    project.write("summary", r#"{"num_prompts":60,"median_tpot_ms":1}"#);
    project.gate("audit summary").exits(2).says("--save-detailed");
    project.write("sweep", &format!("{}\n{}", vllm(0.04), vllm(0.08).to_string().replace("inf", "8")));
    project.gate("audit sweep").exits(2).says("cannot be pooled: `run-1`, `run-2`");
    project.edit("thresholds.yaml", ", tpot.p50: { budget: 60s }", "");
    project.gate("audit llama-bench").exits(3).says("whole repetitions");
}

/// The requests, the failed ones among them, and the means of TTFT and TPOT, which must need no explaining.
fn figures(project: &Project, file: &str, text: &str) -> Value {
    project.write(file, text);
    let run = project.json(&format!("audit {file}")).has_a_verdict();
    assert!(!run.has_note("own_figure_differs"), "{}", run.stdout);
    let side = run.report()["scenarios"]["chat"]["candidate"].clone();
    let mean = |metric: &str| side["metrics"][metric]["mean_ms"].as_f64().map(|mean| mean.round() as u32);
    json!([side["requests"], side["failed_requests"], mean("ttft"), mean("tpot")])
}

const BUDGETS: &str = "ttft.p50: { budget: 60s }, tpot.p50: { budget: 60s }";

/// Each second a request, of which the first and last two are slow and lie outside the measured time.
fn guidellm_with_warm_up() -> Value {
    let request = |second: u32| {
        let (start, ttft) = (1.7e9 + f64::from(second), if (2..12).contains(&second) { 0.05 } else { 0.6 });
        let timings = json!({ "request_start": start, "first_token_iteration": start + ttft,
            "last_token_iteration": start + ttft + 0.3, "request_end": start + ttft + 0.3 });
        json!({ "info": { "timings": timings }, "output_tokens": 16.0 })
    };
    json!({ "benchmarks": [{
        "scheduler_metrics": { "measure_start_time": 1.7e9 + 2.0, "measure_end_time": 1.7e9 + 11.9 },
        "metrics": { "request_totals": { "successful": 10 }, "time_to_first_token_ms": { "successful": { "mean": 50 } } },
        "requests": { "successful": (0..14).map(request).collect::<Vec<_>>(), "errored": [request(0), request(13)] },
    }] })
}

#[test]
fn guidellms_warm_up_and_cool_down_are_left_out_and_a_sample_is_refused() {
    let (project, mut file) = (project(BUDGETS), guidellm_with_warm_up());
    assert_eq!(figures(&project, "run", &file.to_string()), json!([10, 0, 50, 20]));
    file["benchmarks"][0]["metrics"] = json!({});
    file["benchmarks"][0]["request_totals"] = json!({ "successful": 990 });
    project.write("run", &file.to_string());
    project.gate("audit run").exits(2).says("lists 10 of its 990");
}

#[test]
fn a_figure_that_differs_from_the_files_own_is_explained() {
    let (project, mut file) = (project(BUDGETS), vllm(0.04));
    (file["mean_ttft_ms"], file["mean_tpot_ms"]) = (json!(250.0), json!(20.0));
    assert_eq!(figures(&project, "run", &file.to_string()), json!([60, 0, 250, 20]));
    file["mean_tpot_ms"] = json!(23.0);
    project.write("run", &file.to_string());
    for command in ["audit run", "compare run run"] {
        project.json(command).says("states a mean tpot of 23").says("the end of the stream");
    }
}

#[test]
fn aiperf_is_divided_by_the_tokens_that_it_timed() {
    let line = |counts: &[(&str, u32)], own_tpot_ms: f64| {
        let time = |value: Value| json!({ "value": value, "unit": "ms" });
        let mut metrics = json!({ "time_to_first_token": time(json!(900)), "inter_token_latency": time(json!(own_tpot_ms)),
            "inter_chunk_latency": time(json!(vec![30; 19])) });
        counts.iter().for_each(|&(name, count)| metrics[name] = json!({ "value": f64::from(count) }));
        format!("{}\n", json!({ "metadata": { "benchmark_phase": "profiling" }, "metrics": metrics })).repeat(8)
    };
    let project = project(BUDGETS);
    let usage = [("usage_completion_tokens", 148), ("usage_reasoning_tokens", 128)];
    for file in [
        line(&usage, 30.0),
        line(&[usage[0], usage[1], ("output_sequence_length", 20)], 30.0),
        line(&[usage[0], ("output_sequence_length", 20)], 30.0),
        // The first chunk held 21 tokens.
        line(&[("output_sequence_length", 40)], 30.0),
    ] {
        assert_eq!(figures(&project, "run", &file), json!([8, 0, 900, 30]), "{file}");
    }
    let streamed = line(&[usage[0], usage[1], ("reasoning_token_count", 128)], 570.0 / 147.0);
    assert_eq!(figures(&project, "run", &streamed), json!([8, 0, 900, 4]));
}

#[test]
fn sglang_is_read_as_python_writes_it_and_its_text_is_held_against_its_count() {
    let (project, mut file) = (project(BUDGETS), vllm(0.04));
    file.as_object_mut().unwrap().remove("num_prompts");
    (file["backend"], file["dataset_name"]) = (json!("sglang"), json!("random"));
    file["output_lens"] = json!(vec![9.0; 60]);
    let text = file.to_string().replace(r#""inf""#, r#"Infinity,"accept_length":NaN"#);
    assert_eq!(figures(&project, "run", &text), json!([60, 0, 250, 20]));
    project.gate("audit run").says("sglang.bench_serving");

    // Without a usage, it takes the length that it asked for.
    (file["output_lens"], file["generated_texts"]) = (json!(vec![256; 60]), json!(vec!["a b c d e"; 60]));
    project.write("run", &file.to_string());
    project.json("audit run").verdict("inconclusive").says("counted more tokens");
    project.write("run", r#"{"completed":60,"total_output_tokens":9,"total_output_tokens_retokenized":9}"#);
    project.gate("audit run").exits(2).says("--output-details");
}

#[test]
fn llmperfs_responses_are_read_with_their_failures() {
    let answered = json!({ "error_code": null, "error_msg": "", "inter_token_latency_s": 0.045, "ttft_s": 0.3,
        "end_to_end_latency_s": 0.5, "number_output_tokens": 11, "number_input_tokens": 200 });
    let mut responses = vec![answered; 9];
    responses[4]["error_code"] = json!(429);
    let project = project(BUDGETS);
    let found = figures(&project, "run", &serde_json::to_string_pretty(&responses).unwrap());
    assert_eq!([&found[0], &found[1], &found[3]], [8, 1, 20]);
    project.write("run", r#"{"results_ttft_s_mean":0.3,"results_end_to_end_latency_s_mean":0.5}"#);
    project.gate("audit run").exits(2).says("_individual_responses.json");
}

#[test]
fn the_backends_log_in_llama_benchs_output_changes_nothing() {
    let project = project(BUDGETS);
    let clean = project.read("llama-bench");
    let indented = serde_json::to_string_pretty(&clean.parse::<Value>().unwrap()).unwrap();
    let logged = indented.replacen("[\n", "[\nload_backend: loaded {CPU}\n......\n", 1);
    let logged = logged.replacen("  },", "  }llama-bench: benchmark 2/2: starting\n,", 1);
    let logged = format!("ggml_cuda_init: found 1 CUDA devices:\n  Device 0: Toy\n[INFO] up\n{logged}\nbuild: 1a (2)");
    assert_eq!(figures(&project, "logged", &logged), figures(&project, "clean", &clean));
}

#[test]
fn a_strangers_json_is_blamed_on_no_tool_and_is_not_called_cut_short() {
    let project = project(BUDGETS);
    for file in [
        json!({ "context": {}, "benchmarks": [{ "name": "decode/16", "real_time": 12.5 }] }),
        json!({ "input_config": { "model": "m" }, "request_latency": { "avg": 3 } }),
        json!({ "num_prompts": 8, "elapsed": 2 }),
        json!([{ "name": "decode", "avg_ns": 5 }]),
    ] {
        for text in [file.to_string(), serde_json::to_string_pretty(&file).unwrap()] {
            project.write("other", &text);
            for command in ["audit other", "compare other other"] {
                let said = project.gate(command).exits(2).stderr;
                let wrong = ["GuideLLM", "AIPerf", "vllm", "llama-bench", "cut short"];
                assert!(!wrong.iter().any(|words| said.contains(words)), "{said}");
            }
        }
    }
}

//! `compare` with several runs a side, and with runs that were set up otherwise.

use serde_json::{Value, json};

use crate::project::Project;

fn project(scenario: &str) -> Project {
    let project = Project::empty();
    let checks = "checks: { ttft.p50: { tolerance: 5% } }";
    project.write("thresholds.yaml", &format!("version: 1\nscenarios: {{ {scenario}: {{ {checks} }} }}"));
    project
}

/// All requests come at once, so each waits longer than the last.
fn vllm(factor: f64) -> Value {
    let ttfts = Vec::from_iter((1..=80).map(|place| factor * 0.02 * f64::from(place)));
    json!({ "num_prompts": 80, "request_rate": "inf", "max_concurrency": 80, "date": factor.to_string(),
        "output_lens": vec![2; 80], "ttfts": ttfts, "itls": vec![[0.03]; 80] })
}

fn write_runs(project: &Project, folder: &str, factors: &[f64]) {
    for (number, &factor) in factors.iter().enumerate() {
        project.write(format!("{folder}/{number}.json"), &vllm(factor).to_string());
    }
}

#[test]
fn a_side_may_be_a_folder_a_list_of_files_or_appended_runs() {
    let project = project("chat");
    write_runs(&project, "old", &[1.0, 1.004, 0.996]);
    write_runs(&project, "same", &[1.002, 0.998]);
    write_runs(&project, "slow", &[1.3, 1.305, 1.295]);
    project.write("appended", &format!("{}\n{}", vllm(1.3), vllm(1.3)));
    project.gate("compare old same").passes();
    for sides in ["old slow", "old appended", "--baseline old/0.json old/1.json old/2.json --candidate slow"] {
        let run = project.json(&format!("compare {sides}")).verdict("regression");
        assert_eq!(run.change("chat", "ttft.p50").round(), 30.0, "{sides}");
        assert_eq!(run.report()["scenarios"]["chat"]["baseline"]["requests"], 240);
    }
    project.gate("compare --paired old slow").exits(2).says("a side has several");
    project.gate("compare --baseline old old/0.json --candidate slow").exits(2).says("given twice");
    project.gate("compare old slow --out slow/0.json").exits(2).says("among the files that are read");
}

#[test]
fn what_repeats_differ_by_is_noise_on_either_side() {
    let project = project("chat");
    write_runs(&project, "steady", &[1.0]);
    write_runs(&project, "scattered", &[0.9, 1.2, 1.35]);
    for sides in ["steady scattered", "scattered steady"] {
        project.json(&format!("compare {sides}")).verdict("inconclusive");
    }
}

#[test]
fn one_run_that_is_slower_still_hides_nothing_and_is_named() {
    let project = project("chat");
    write_runs(&project, "old", &[1.0, 1.004, 0.996]);
    write_runs(&project, "new", &[1.3, 1.3, 4.0]);
    project.gate("compare old new").exits(1).says("times as long in `new/2.json`");

    let record = |request| format!("{}\n", json!({ "scenario": "chat", "request": request, "ttft_ms": 10 }));
    for (file, requests) in [
        ("whole/a", 40),
        ("whole/b", 40),
        ("cut/a", 40),
        ("cut/b", 5),
        ("both/baseline.jsonl", 9),
        ("both/candidate.jsonl", 9),
    ] {
        project.write(file, &(0..requests).map(record).collect::<String>());
    }
    project.json("compare whole cut").verdict("inconclusive").says("`cut/b` has 5 requests where another run has 40");
    project.gate("compare whole both").exits(2).says("cannot be one side");
}

#[test]
fn a_repeat_that_lacks_a_test_is_an_error_and_hides_no_failure() {
    let project = Project::empty();
    let checks =
        "{ pp512: { checks: { ttft.p50: { tolerance: 5% } } }, tg128: { checks: { tpot.p50: { tolerance: 5% } } } }";
    project.write("thresholds.yaml", &format!("version: 1\nscenarios: {checks}"));
    let prompt = |time: f64| json!({ "n_prompt": 512, "n_gen": 0, "samples_ns": vec![time; 30] });
    let generation = json!({ "n_prompt": 0, "n_gen": 128, "samples_ns": vec![1e9; 30] });
    for (side, time) in [("whole", 1e9), ("crashed", 1e9), ("slower", 2e9)] {
        for run in 0..3 {
            let has_crashed = run == 2 && side != "whole";
            let tests = if has_crashed { json!([prompt(time)]) } else { json!([prompt(time), generation]) };
            project.write(format!("{side}/{run}.json"), &tests.to_string());
        }
    }
    for run in 0..2 {
        project.write(format!("apart/pp-{run}.json"), &json!([prompt(1e9)]).to_string());
        project.write(format!("apart/tg-{run}.json"), &json!([generation]).to_string());
    }
    for sides in ["whole crashed", "crashed whole"] {
        project.gate(&format!("compare {sides}")).exits(3).says("`crashed/2.json` has 0 requests");
    }
    project.gate("compare whole slower").exits(1).says("`pp512` ttft.p50 is 100.0% slower");
    for sides in ["whole apart", "crashed crashed"] {
        project.gate(&format!("compare {sides}")).passes();
    }
}

#[test]
fn a_candidate_far_shorter_than_its_baseline_can_fail_but_cannot_pass() {
    let project = project("chat");
    for (name, requests, ttft) in [("whole", 200, 0.3), ("cut", 60, 0.3), ("slow", 60, 0.9)] {
        let run = json!({ "max_concurrency": 1, "output_lens": vec![2; requests], "ttfts": vec![ttft; requests],
            "itls": vec![[0.03]; requests] });
        project.write(format!("{name}.json"), &run.to_string());
        let mut stated = run;
        stated["num_prompts"] = json!(requests);
        project.write(format!("{name}-stated.json"), &stated.to_string());
    }
    project
        .json("compare whole.json cut.json")
        .verdict("inconclusive")
        .says("has 60 requests where another run has 200");
    project.json("compare whole.json slow.json").verdict("regression");
    project.json("compare slow.json whole.json").verdict("pass");
    project.json("compare whole-stated.json cut-stated.json --varied num_prompts").verdict("pass");
}

#[test]
fn a_setting_that_could_not_be_compared_is_named() {
    let (project, mut older) = (project("chat"), vllm(1.0));
    older.as_object_mut().unwrap().remove("max_concurrency");
    project.write("older.json", &older.to_string());
    project.write("newer.json", &vllm(1.0).to_string());
    project.write("alone.jsonl", include_str!("../fixtures/imports/aiperf.jsonl"));
    project.gate("compare older.json newer.json").passes().says("agree in `max_concurrency`").says("see `older.json`");
    project.gate("compare alone.jsonl alone.jsonl").says("no setting is stated for `alone.jsonl`");
    project.gate("compare newer.json newer.json --varied model_id").passes().says("`--varied` names `model_id`");
    assert!(!project.json("compare newer.json newer.json").has_note("settings_unstated"));
}

#[test]
fn no_file_of_a_folder_is_passed_over_without_a_word() {
    let project = project("chat");
    write_runs(&project, "runs", &[1.0]);
    project.write("runs/server.log", "listening");
    project.gate("compare runs runs").passes().says("runs/server.log");
    project.write("runs/crashed.json", "");
    project.gate("compare runs runs").exits(2).says("crashed.json");
    project.write("logs/server.log", "listening");
    project.gate("compare logs logs").exits(2).says("holds no results");
}

#[test]
fn runs_with_other_settings_are_compared_only_on_request() {
    let (project, mut other) = (project("chat"), vllm(2.0));
    write_runs(&project, "old", &[1.0]);
    for (value, shown) in [(json!(4), "4"), (Value::Null, "none")] {
        other["max_concurrency"] = value;
        project.write("new/0.json", &other.to_string());
        project.gate("compare old new").exits(3).says(&format!("`max_concurrency` is 80 against {shown}"));
    }
    project.gate("compare old new --varied max_concurrency").exits(1).says("`max_concurrency` from `80` to `none`");
    project.write("new/1.json", &vllm(1.0).to_string());
    project.gate("compare old new --varied max_concurrency").exits(3).says("only the repeats of one command");
}

#[test]
fn each_tools_stated_load_is_held_against_the_other_sides() {
    let project = project("chat");
    let guidellm: Value = include_str!("../fixtures/imports/guidellm.json").parse().unwrap();
    let response = json!({ "ttft_s": 0.3, "end_to_end_latency_s": 0.5, "number_output_tokens": 11 });
    for load in [1, 8] {
        let mut file = guidellm.clone();
        file["benchmarks"][0]["config"]["strategy"]["streams"] = json!(load);
        project.write(format!("guidellm-{load}"), &file.to_string());
        project.write(format!("aiperf-{load}/run/export.jsonl"), include_str!("../fixtures/imports/aiperf.jsonl"));
        let summary = json!({ "aiperf_version": "1", "input_config": { "loadgen": { "concurrency": load } } });
        project.write(format!("aiperf-{load}/run/export_aiperf.json"), &summary.to_string());
        project.write(format!("llmperf-{load}/m_individual_responses.json"), &json!([response]).to_string());
        let summary = json!({ "num_concurrent_requests": load, "results_ttft_s_mean": 1, "results_end_to_end_latency_s_mean": 1 });
        project.write(format!("llmperf-{load}/m_summary.json"), &summary.to_string());
    }
    for tool in ["guidellm", "aiperf", "llmperf"] {
        project.gate(&format!("compare {tool}-1 {tool}-8")).exits(3).says("is 1 against 8");
        assert!(!project.json(&format!("compare {tool}-1 {tool}-1")).has_a_verdict().has_note("files_not_read"));
    }
}

#[test]
fn every_test_of_llama_bench_is_judged_or_named() {
    let project = project("pp512");
    let test = |prompt: u32, flash_attn: Value, time: f64| json!({ "n_prompt": prompt, "n_gen": 0, "flash_attn": flash_attn, "samples_ns": vec![time; 5] });
    let old = [test(512, json!(false), 1e9), test(512, json!(true), 1e9), test(64, json!(false), 1e8)];
    let new = [test(512, json!(0), 1e9), test(512, json!(1), 2.3e9), test(64, json!(0), 1e8)];
    for (name, tests) in [("old", &old[..]), ("new", &new), ("fewer", &new[..1])] {
        project.write(name, &json!(tests).to_string());
    }
    let shown =
        project.gate("compare old new").exits(1).says("Regression: `pp512 flash_attn=1` ttft.p50 is 130.0% slower");
    shown.says("Not checked, since the config has no scenario of that name: `pp64`");
    project.write("repeated", &json!([new[0], test(512, json!(0), 2e9), test(512, json!(0), 2e9)]).to_string());
    assert_ne!(project.json("compare fewer repeated").report()["verdict"], "pass");
    project.gate("compare old fewer").exits(3).says("no records of `pp512 flash_attn=1`");
    project.gate("compare fewer new").passes().says("`pp512 flash_attn=1` are not checked");
}

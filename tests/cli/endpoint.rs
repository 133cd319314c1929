//! Endpoints against the scripted server. Times are only ever bounded from below, which a sleep guarantees.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::project::{BASELINE, Project, Run};
use crate::server::{self, Seen};

const CHECKS: &str = "checks: { ttft.p50: { budget: 60s } }";

/// A project whose one scenario asks a fresh server for 4 tokens, 4 times in each of 2 rounds.
pub fn served(endpoint: &str, scenario: &str) -> (Project, Seen) {
    let (port, seen) = server::start(0, "");
    let api = if endpoint.contains("api:") { "" } else { "api: openai-chat," };
    let config = format!(
        "version: 1\ntestbed: lab\nmeasure: {{ rounds: 2, max_rounds: 10 }}\n\
         targets:\n  remote: {{ endpoint: {{ url: 'http://127.0.0.1:{port}', {api} {endpoint} }} }}\n\
         scenarios:\n  chat: {{ target: remote, prompts: {{ tokens: [12] }}, output_tokens: 4, {scenario} }}\n"
    );
    let project = Project::empty();
    project.write("thresholds.yaml", &config);
    (project, seen)
}

pub fn profiled(project: &Project) -> (Run, Vec<Value>) {
    let run = project.json("profile --out records.jsonl").exits(0);
    (run, project.records("records.jsonl"))
}

#[test]
fn each_api_is_timed_from_its_first_token_and_counted_from_its_usage() {
    for (api, path) in [
        ("openai-chat", "/v1/chat/completions"),
        ("openai-completions", "/v1/completions"),
        ("anthropic", "/v1/messages"),
    ] {
        let (project, seen) = served(&format!("api: {api}, model: 'ttft=40,chunk=2'"), CHECKS);
        let (_, records) = profiled(&project);
        for record in &records {
            assert!(
                record["ttft_ms"].as_f64().unwrap() >= 40.0 && record["gaps_ms"].as_array().unwrap().len() <= 1,
                "{record}"
            );
            assert_eq!(
                [&record["output_tokens"], &record["http_status"], &record["model"]],
                [&json!(4), &json!(200), &json!("scripted-1")]
            );
        }
        // One warm-up, and no request twice, although the server closes each connection that it promised to keep.
        let seen = seen.lock().unwrap();
        assert_eq!((records.len(), seen.len()), (8, 9));
        assert!(
            seen.iter().all(|(head, body)| head.contains(path)
                && !head.contains("accept-encoding")
                && body["temperature"] == 0)
        );
    }
}

/// The connections that the requests since the last call came on.
fn connections(seen: &Seen) -> usize {
    let requests = std::mem::take(&mut *seen.lock().unwrap());
    requests.iter().map(|(head, _)| head.lines().last()).collect::<BTreeSet<_>>().len()
}

#[test]
fn connections_are_as_the_config_says_and_a_baseline_that_does_not_say_holds_for_both() {
    let (project, seen) = served("model: 'keep=1000', connections: new", CHECKS);
    project.gate("bless").exits(0);
    assert_eq!(connections(&seen), 9);
    project.edit("thresholds.yaml", ", connections: new", "");
    project.gate("bless --append").exits(2);

    project.edit(BASELINE, r#""connections": "new","#, "");
    assert!(!project.json("check").has_a_verdict().has_note("workload_changed"));
    project.gate("bless --append").exits(0);
    connections(&seen);

    project.gate("bless").exits(0);
    assert!(connections(&seen) < 9);
    assert!(!project.json("check").has_a_verdict().has_note("workload_changed"));
    let requests = seen.lock().unwrap().len();
    assert!(connections(&seen) < requests);
}

#[test]
fn a_dead_connection_is_no_failure_and_hides_none_for_long() {
    let (project, _) = served("model: 'keep=1'", &format!("requests: 12, {CHECKS}"));
    let (run, records) = profiled(&project);
    assert!(run.has_note("connection_closed") && records.iter().all(|record| record["status"] == "ok"));
    assert!((1..=3).contains(&records.iter().filter(|record| record["resent"] == true).count()));

    let (project, _) = served("model: 'fault=drop,every=3'", &format!("requests: 12, {CHECKS}"));
    assert_eq!(project.json("check").verdict("regression").check("chat", "error_rate")["verdict"], "regression");
}

#[test]
fn a_kserve_model_needs_no_tokens() {
    let (project, seen) = served(
        "api: kserve, model: 'ttft=20', body: { inputs: [{ name: IN, data: ['{prompt}', 0] }] }",
        "checks: { total.p50: { budget: 60s } }",
    );
    project.edit("thresholds.yaml", "output_tokens: 4,", "");
    assert!(
        profiled(&project)
            .1
            .iter()
            .all(|record| record["ttft_ms"].as_f64().unwrap() >= 20.0 && record["model"] == "tensor v1")
    );
    let (head, body) = seen.lock().unwrap()[0].clone();
    assert!(
        head.starts_with("post /v2/models/ttft=20/infer")
            && body["inputs"][0]["data"][0].as_str().unwrap().contains("story")
    );
    project.edit("thresholds.yaml", "total.p50", "tpot.p50");
    project.gate("profile").exits(2).says("in one piece");
}

#[test]
fn a_remote_service_is_held_to_stored_numbers_and_never_to_itself() {
    let (project, _) = served("model: m", CHECKS);
    project.gate("bless").exits(0);
    assert_eq!(project.json("check").has_a_verdict().report()["reference"], "stored");
    project.edit("thresholds.yaml", "testbed:", "reference: replay\ntestbed:");
    project.gate("check").exits(3).says("cannot be replayed");
}

#[test]
fn a_pull_request_cannot_warm_its_own_cache_and_what_else_it_asks_heads_the_report() {
    let (project, seen) = served("model: m, cache: cold", &format!("prefix: {{ tokens: 20 }}, {CHECKS}"));
    project.git("init --quiet --initial-branch=main");
    project.commit();
    project.edit("thresholds.yaml", "cache: cold", "cache: warm, body: { stop: [a] }");
    let run = project.gate("check --pull-request-base main").says("also changes how it is judged");
    run.says("its target's `cache` changed").says("its target's `body` changed");
    let prompts: Vec<String> = seen.lock().unwrap().iter().map(|(_, body)| body["messages"][0].to_string()).collect();
    assert_eq!(BTreeSet::from_iter(&prompts).len(), prompts.len());
}

/// This test binary is the server that the next test has the gate start.
#[test]
#[ignore = "it is a part of another test"]
fn as_a_server() {
    let Ok(port) = std::env::var("SCRIPTED_PORT") else { return };
    server::start(port.parse().unwrap(), &std::fs::read_to_string("built").unwrap());
    std::thread::sleep(std::time::Duration::from_secs(600));
}

/// A blessed project whose server plays the file `script`, which its build copies. `before` runs ahead of the server.
pub fn started_server(before: &str, prompts: &str, script: &str) -> Project {
    let server = std::env::current_exe().unwrap();
    let project = Project::with(&format!(
        "version: 1\ntestbed: lab\nmeasure: {{ rounds: 2, max_rounds: 10, max_warm_up: 1, probe: false }}\n\
         targets:\n  served:\n    endpoint: {{ start: [sh, serve.sh], url: 'http://127.0.0.1:{{port}}/v1', api: openai-chat, model: m }}\n    \
         build: [cp, script, built]\n    env: {{ SCRIPTED_PORT: '{{port}}' }}\n\
         scenarios:\n  chat: {{ target: served, prompts: {{ tokens: [{prompts}] }}, output_tokens: 2, checks: {{ ttft.p50: {{ tolerance: 5% }} }} }}\n",
    ));
    project.write("serve.sh", &format!("{before}\n{} --ignored --exact endpoint::as_a_server", server.display()));
    project.write("script", script);
    project.write(".gitignore", "built");
    project.commit();
    project.bless();
    project
}

#[test]
fn every_prompt_shape_is_warmed_on_a_started_server() {
    let project = started_server("", "4, 16, 64, 256", "cold=1");
    project.json("check --records ..").has_a_verdict();
    for side in ["../baseline.jsonl", "../candidate.jsonl"] {
        assert!(project.records(side).iter().all(|record| record["status"] == "ok"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn in_turns_by_time_one_request_opens_a_concurrent_load() {
    let project = started_server("", "4", "ttft=60");
    project.edit("thresholds.yaml", "output_tokens: 2,", "output_tokens: 2, load: { concurrency: 3 }, requests: 3,");
    project.edit("thresholds.yaml", "probe: false", "probe: false, long_life: 0, time_limit: 1s");
    project.commit();
    project.json("check --base HEAD --records ..").has_a_verdict();
    let starts = Vec::from_iter(project.records("../candidate.jsonl").iter().map(|record| record["start_ms"].as_f64()));
    let after_the_last = |place: usize| (2.0 * (starts[place].unwrap() - starts[place - 1].unwrap())).round() / 2.0;
    // The second pass runs straight through, and must be the same work.
    assert_eq!([1, 2, 4, 5].map(after_the_last), [20.5, 0.5, 20.5, 0.5]);
}

#[test]
fn a_server_that_refuses_short_answers_is_soaked_with_whole_ones() {
    let project = started_server("", "4", "least=2");
    project
        .json("check --records ..")
        .has_a_verdict()
        .says("failed a short request")
        .says("min_tokens is over max_tokens");
    let records = project.records("../candidate.jsonl");
    let soak = records.iter().map(|record| &record["process_usage"]["long_life"]).find(|soak| !soak.is_null()).unwrap();
    assert!(soak["requests"].as_u64() >= Some(20) && soak["failures"].is_null(), "{soak}");
}

#[test]
fn a_pull_request_is_not_red_for_a_base_that_answers_no_request() {
    let project = started_server("", "4", "ttft=20");
    project.write("script", "least=3");
    project.commit();
    project.git("switch --quiet --create feature");
    for script in ["least=3", "ttft=0"] {
        project.write("script", script);
        assert!(project.json("check --pull-request-base main").verdict("inconclusive").has_note("base_not_measured"));
    }
}

#[test]
fn a_server_that_cannot_start_beside_another_is_tried_alone() {
    let project = started_server(r#"mkdir "$LOG.port" || exit 1; trap 'rmdir "$LOG.port"' EXIT TERM"#, "4", "");
    assert_eq!(project.json("check").has_a_verdict().report()["targets"]["served"]["turns"], "process");
}

#[test]
fn a_served_engine_is_built_started_and_stopped_on_each_side() {
    let project = started_server(r#"sleep 600 & echo "child $!" >>"$LOG""#, "4", "tokens=2");
    project.write("script", "tokens=3");
    assert_eq!(project.json("check --records .").report()["reference"], "replay");
    for (side, tokens) in [("baseline.jsonl", 2), ("candidate.jsonl", 3)] {
        assert!(project.records(side).iter().all(|record| record["output_tokens"] == tokens));
    }
    let is_alive = |line: &String| {
        std::fs::read_to_string(format!("/proc/{}/stat", &line[6..])).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let children = project.take_log();
    assert!(children.len() >= 6 && !children.iter().any(is_alive), "{children:?}");
    project.write("serve.sh", "echo no such weights; exit 7");
    project.gate("profile").exits(3).says("before it was ready").says("no such weights");
}

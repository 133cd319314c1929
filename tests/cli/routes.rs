//! Routes that are composed from a graph.

use serde_json::Value;

use crate::endpoint::{served, started_server};
use crate::project::{BASELINE, CONFIG, Project};

fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap()
}

#[test]
fn a_route_is_executed_with_its_queues_and_cancellations() {
    let (project, seen) = served("model: 'ttft=20'", "capacity: 1, requests: 1");
    let graph = "{ sequence: [{ parallel: [{ call: chat }, { call: chat }] }, { timeout: { after: 1ms, try: { delay: 1h }, fallback: { call: chat } } }] }";
    project.edit("thresholds.yaml", "targets:", &format!("routes: {{ answer: {{ graph: {graph} }} }}\ntargets:"));
    let run = project.json("execute answer --runs 6").exits(0);
    assert!(run.has_note("falls_back"));
    let executed = run.report()["routes"]["answer"]["executed"][0].clone();
    assert!(
        number(&executed["executed_ms"], "value") >= 70.0 && number(&executed, "composed_ms") >= 70.0,
        "{executed}"
    );
    assert_eq!(seen.lock().unwrap().len(), 1 + 2 + 6 * 3 + 2 * 2 * 2);
}

#[test]
fn a_route_is_explained_and_a_length_that_was_not_measured_is_refused() {
    let route = "routes:\n  answer:\n    graph: { sequence: [{ call: chat }, { parallel: { times: 2, each: { call: chat, output_tokens: 2 } } }] }\n    checks: { ttft.p50: { tolerance: 2% } }\n";
    let project = Project::blessed(&format!("{CONFIG}{route}"));
    project.set("GAP=20");
    let run = project.json("check --records .").verdict("regression");
    let shares: Vec<_> = run.report()["routes"]["answer"]["shares"]
        .as_array()
        .unwrap()
        .iter()
        .map(|share| [number(share, "tail_ms"), number(share, "of_change") * 100.0].map(f64::round))
        .collect();
    assert_eq!((shares, run.change("answer", "ttft.p50")), (vec![[160.0, 60.0], [120.0, 20.0], [120.0, 20.0]], 11.8));
    project.edit("thresholds.yaml", "output_tokens: 2", "output_tokens: 9");
    project.gate("compare candidate.jsonl baseline.jsonl").exits(3).says("for 9 tokens");
}

#[test]
fn a_pull_request_gains_nothing_by_claiming_capacity_or_allowing_failures() {
    let route = "routes:\n  wide:\n    graph: { parallel: { times: 4, each: { call: chat } } }\n    checks: { total.p50: { tolerance: 10% } }\n";
    let project =
        Project::blessed(&format!("{}{route}", CONFIG.replace("    checks:", "    capacity: 1\n    checks:")));
    project.git("switch --quiet --create change");
    project.edit(
        "thresholds.yaml",
        "capacity: 1\n    checks:",
        "capacity: 4\n    checks:\n      error_rate: { budget: 100% }",
    );
    project.set("TTFT=300");
    project.commit();
    let run = project
        .json("check --pull-request-base main")
        .verdict("regression")
        .says("another graph or capacity")
        .says("newly allows");
    assert_eq!(
        (run.change("wide", "total.p50"), run.check("chat", "error_rate")["rate"]["limit"].as_f64()),
        (153.8, Some(0.01))
    );
}

#[test]
fn a_rare_branch_is_met() {
    let graph = "{ branch: [{ weight: 998, then: { delay: 1ms } }, { weight: 2, then: { call: chat } }] }";
    let project = Project::blessed(&format!(
        "{CONFIG}routes: {{ rare: {{ graph: {graph}, checks: {{ total.mean: {{ tolerance: 5% }} }} }} }}\n"
    ));
    project.set("TTFT=60000");
    assert_eq!(project.json("check").check("rare", "total.mean")["verdict"], "regression");
}

const FAN_OUT: &str = "routes:\n  tools:\n    graph: { parallel: { times: 4, each: { call: chat } } }\n    checks: { total.p50: { tolerance: 25% } }\n";

#[test]
fn calls_that_a_graph_makes_together_are_measured_together() {
    let project = started_server("", "8", "ttft=60");
    let config =
        project.read("thresholds.yaml").replace("checks: { ttft.p50: { tolerance: 5% } }", "capacity: 4, requests: 1");
    project.write("thresholds.yaml", &(config + FAN_OUT));
    project.commit();
    project.write("script", "ttft=60,slots=1");
    let run = project.json("check --base HEAD --out report.json").verdict("regression");
    project.gate("report report.json").says("made together");
    assert!(
        number(&run.check("tools", "total.p50")["candidate_ms"], "value") >= 240.0
            && !run.has_note("fan_out_unmeasured")
    );
}

#[test]
fn a_fan_out_may_span_targets() {
    let (project, seen) = served("model: 'ttft=20'", "requests: 1");
    let config = project.read("thresholds.yaml");
    let target = config.lines().find(|line| line.contains("endpoint")).unwrap();
    let graph = "{ parallel: [{ call: chat }, { call: slow }] }";
    project.write(
        "thresholds.yaml",
        &format!(
            "{}  slow: {{ target: other, prompts: {{ tokens: [8] }}, output_tokens: 2, requests: 1 }}\nroutes: {{ both: {{ graph: {graph} }} }}",
            config.replace(target, &format!("{target}\n{}", target.replace("remote", "other").replace("=20", "=90")))
        ),
    );
    project.gate("profile --out records.jsonl").exits(0);
    let runs = Vec::from_iter(
        project.records("records.jsonl").into_iter().filter(|record| record["scenario"] == "both/fan-out-1"),
    );
    assert!(runs.len() == 4 && runs.iter().all(|run| number(run, "total_ms") >= 90.0), "{runs:?}");
    assert_eq!(seen.lock().unwrap().len(), 2 * (1 + 2 + 4));
}

#[test]
fn a_worker_that_takes_one_request_at_a_time_is_a_queue_and_older_numbers_are_compared_alike() {
    let project = Project::blessed(&(CONFIG.replace("    checks:", "    capacity: 4\n    checks:") + FAN_OUT));
    let run = project.json("check").verdict("pass");
    assert_eq!(number(&run.check("tools", "total.p50")["candidate_ms"], "value"), 4.0 * 130.0);
    project.write(BASELINE, &project.read(BASELINE).replace("serial_target", "of_a_later_release"));
    let run = project.json("check --stored").verdict("pass");
    assert!(run.has_note("fan_out_unmeasured") && run.change("tools", "total.p50") == 0.0);
}

#[test]
fn a_timeout_hides_no_slow_call() {
    let graph = "{ timeout: { after: 131ms, try: { call: chat }, fallback: { delay: 1ms } } }";
    let unchecked = CONFIG.split("    checks:").next().unwrap();
    for (limit, verdict, words) in [
        ("tolerance: 10%", "regression", "with no timeout"),
        ("budget: 1s", "inconclusive", "fallback is taken in 100"),
    ] {
        let project = Project::blessed(&format!(
            "{unchecked}routes: {{ capped: {{ graph: {graph}, checks: {{ total.p50: {{ {limit} }} }} }} }}\n"
        ));
        project.json("check").verdict("pass");
        project.set("TTFT=900");
        project.json("check").verdict(verdict).says(words);
    }
}

#[test]
fn a_graphs_calls_and_tokens_are_counted() {
    let checks = "{ calls: { tolerance: 0% }, input_tokens: { budget: 24 }, output_tokens: { tolerance: 0% } }";
    let graph = "{ repeat: { times: { 1: 50%, 3: 50% }, each: { call: chat, output_tokens: 2 } } }";
    let project = Project::blessed(&format!("{CONFIG}routes: {{ agent: {{ graph: {graph}, checks: {checks} }} }}\n"));
    let run = project.json("check").verdict("pass");
    let counts = ["calls", "input_tokens", "output_tokens"]
        .map(|check| number(&run.check("agent", check)["rate"]["candidate"], "value"));
    assert_eq!(counts, [2.0, 16.0, 4.0]);
    project.edit("thresholds.yaml", "3: 50%", "4: 50%");
    assert_eq!(project.json("check").verdict("regression").change("agent", "calls"), 25.0);
}

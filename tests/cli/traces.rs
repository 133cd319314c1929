//! `init --traces` and `audit`, on traces that OpenTelemetry's SDK made of `examples/agent`.

use std::path::Path;

use serde_json::Value;

use crate::project::Project;
use crate::server;

fn initialised(fixture: &str) -> Project {
    let (project, mut traces) = (Project::empty(), Vec::new());
    let packed =
        std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/traces/{fixture}.jsonl.xz")));
    lzma_rs::xz_decompress(&mut &packed.unwrap()[..], &mut traces).unwrap();
    project.write("traces.jsonl", &traces);
    project.gate("init --traces traces.jsonl").exits(0).says("16 traces");
    project
}

#[test]
fn traces_become_a_config_that_can_be_measured_and_holds_no_prompt() {
    for fixture in ["gen-ai", "openinference"] {
        let project = initialised(fixture);
        let config = project.read("thresholds.yaml");
        for part in [
            "  support:",
            "call: retrieve",
            "times: 2",
            "call: plan",
            "times: 3, each: { call: look_up",
            "call: answer",
        ] {
            assert!(config.contains(part), "{part}: {config}");
        }
        assert!(!config.contains("lamp") && (fixture == "gen-ai" || project.read("traces.jsonl").contains("lamp")));
        let (port, _) = server::start(0, "gap=0");
        project.write("thresholds.yaml", &(config.replace(":8080", &format!(":{port}")) + "  rounds: 2\n"));
        assert_eq!(project.json("profile").exits(0).report()["routes"]["support"]["mean_calls"], 5.0);
    }
}

#[test]
fn calls_and_whole_routes_are_held_to_their_budgets() {
    let project = initialised("openinference");
    let config = project.read("thresholds.yaml");
    let with =
        |checks: &str| project.write("thresholds.yaml", &config.replace("total.p50: { tolerance: 10% }", checks));
    with("total.p50: { budget: 1m }\n      calls: { budget: 7 }");
    let run = project.json("audit traces.jsonl").verdict("pass");
    let path = run.report()["audits"]["support"]["critical_path"].clone();
    let names = Vec::from_iter(path.as_array().unwrap().iter().map(|part| &part["scenario"]).filter_map(Value::as_str));
    assert_eq!(names, ["retrieve", "plan", "look_up", "answer", ""]);
    for checks in ["total.p50: { budget: 100ms }", "calls: { budget: 6 }", "input_tokens: { budget: 100 }"] {
        with(checks);
        project.gate("audit traces.jsonl").exits(1).says("on the critical path");
    }
    project.write("thresholds.yaml", "version: 1\nscenarios: { plan: { sla: { total: 1ms, violations: 1% } } }");
    assert_eq!(project.json("audit traces.jsonl").verdict("regression").report()["audits"]["plan"]["requests"], 32);
    project.edit("thresholds.yaml", "total: 1ms", "ttft: 1h");
    project.gate("audit traces.jsonl").exits(3).says("has a ttft");
}

#[test]
fn no_trace_of_a_route_is_dropped_without_a_word() {
    let project = Project::empty();
    let span = |trace: usize, id: &str, name: &str, more: &str| {
        format!(
            r#"{{"traceId":"t{trace}","id":"{id}","name":"{name}","startTime":"2026-01-01T00:00:00Z","endTime":"2026-01-01T00:00:01Z",{more}}}"#
        ) + "\n"
    };
    let answered = |trace, name| {
        span(trace, "a", name, r#""type":"SPAN""#)
            + &span(trace, "b", "answer", r#""type":"GENERATION","parentObservationId":"a""#)
    };
    let failed = span(2, "a", "POST /ask", r#""level":"ERROR""#) + &span(3, "a", "GET /health", r#""type":"SPAN""#);
    project.write("traces", &(answered(0, "POST /ask") + &answered(1, "other") + &failed));
    for (route, counts, warns) in [("only", [3, 1], false), ("post-ask", [2, 1], true)] {
        let routes =
            format!("routes: {{ {route}: {{ graph: {{ call: chat }}, checks: {{ total.p50: {{ budget: 4s }} }} }} }}");
        project.write("thresholds.yaml", &format!("version: 1\nscenarios: {{ chat: {{}} }}\n{routes}"));
        let run = project.json("audit traces");
        assert_eq!(["requests", "failed"].map(|key| run.report()["audits"][route][key].clone()), counts);
        assert_eq!(run.has_note("traces_without_route"), warns);
    }
}

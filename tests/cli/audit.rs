//! `audit` on logs with known answers.

use std::time::{Duration, Instant};

use latency_gate_harness::{Sla, SlaMonitor};
use serde_json::json;

use crate::project::Project;

fn project() -> Project {
    let project = Project::empty();
    project.write(
        "thresholds.yaml",
        "version: 1\nscenarios: { chat: { sla: { ttft: 500ms, tpot: 50ms, violations: 1% } } }",
    );
    project
}

/// One request a second, of which the last `slow` have a TPOT of 60 ms or more.
fn log(requests: usize, slow: usize) -> String {
    let row = |index: usize| {
        format!("{},0.25,{},11,200\n", 1_700_000_400 + index, if index + slow >= requests { 850 + index } else { 450 })
    };
    (0..requests).fold("at,first,latency_ms,completion_tokens,code\n".into(), |text, index| text + &row(index))
}

const AUDIT: &str = "audit log --column time=at --column ttft=first:s --column status=code";

#[test]
fn the_violation_rate_is_judged_by_its_interval() {
    let project = project();
    for (requests, slow, verdict) in
        [(1200, 2, "pass"), (1200, 13, "inconclusive"), (100, 0, "inconclusive"), (1200, 60, "regression")]
    {
        project.write("log", &log(requests, slow));
        project.json(AUDIT).verdict(verdict);
    }
    let run = project.json(&format!("{AUDIT} --window 10m"));
    let audit = &run.report()["audits"]["chat"];
    assert_eq!(run.check("chat", "sla")["rate"]["candidate"]["value"], 0.05);
    assert_eq!(
        [&audit["worst"][0]["line"], &audit["windows"][0]["violations"], &audit["windows"][1]["violations"]],
        [1201, 0, 60]
    );
    assert!((audit["goodput"].as_f64().unwrap() - 0.95).abs() < 0.01);
    project.gate(AUDIT).exits(1).says("sla is broken by 5.0%").says("in windows of 1m").says("2023-11-14T22:39:59Z");
}

#[test]
fn failures_are_violations_and_what_is_missing_is_no_pass() {
    let project = project();
    project.write("log", &(log(1000, 0) + &"1700000400,,,,503\n".repeat(50)));
    project.gate(AUDIT).exits(1).says("on line 1002, was `503`");
    project.gate("audit log --column ttft=first:s").exits(2).says("log:1002: the request has no times");
    project.gate("audit log --column ttft=first").exits(2).says("log:2: `first`: `0.25` has no unit");
    project.gate("audit log --column ttft=frist:s").exits(2).says("it has `at`, `first`");
    project.write("log", &(log(1000, 0) + &"1700000400,0.25,,11,200\n".repeat(50)));
    project.json(AUDIT).verdict("inconclusive");
    project.write("log", "ttft_ms,status\n(ms),code\n");
    project.gate("audit log").exits(2).says("log:2: this is a row of units");
    project.write("log", "ttft_ms\n100\n");
    project.gate("audit log").exits(3).says("has a tpot");
    project.write("log", "ttft_ms\n");
    project.gate("audit log").exits(3).says("no request of `chat`");
}

#[test]
fn nested_json_and_the_monitors_records_are_read() {
    let project = project();
    let line = |index| {
        json!({ "timing": { "first_ms": if index < 30 { 501 } else { 500 }, "each": "50 ms" } }).to_string() + "\n"
    };
    project.write("log", &(0..300).map(line).collect::<String>());
    let nested =
        project.json("audit log --column ttft=timing.first_ms --column tpot=timing.each").verdict("regression");

    let (monitor, start) = (SlaMonitor::new("chat", Sla::default()), Instant::now());
    for index in 0..300 {
        let mut request = monitor.begin_at(start);
        [100, if index < 30 { 151 } else { 150 }]
            .into_iter()
            .for_each(|at| request.tokens_at(1, start + Duration::from_millis(at)));
        request.finish();
    }
    monitor.drain_records(std::fs::File::create(project.root.join("log")).unwrap()).unwrap();
    assert_eq!(project.json("audit log").check("chat", "sla")["rate"], nested.check("chat", "sla")["rate"]);
}

#[test]
fn any_column_can_tell_of_a_failure_and_the_log_is_never_written_over() {
    let project = project();
    let late = r#"{"scenario":"chat","round":0,"ttft_ms":1,"tpot_ms":1,"success":true}"#.to_owned() + "\n";
    for log in [
        "ttft_ms,tpot_ms,status_code,success\n".to_owned()
            + &"1,1,200 OK,true\n".repeat(400)
            + &"1,1,200,false\n".repeat(50),
        late.repeat(400) + &late.replace('}', r#","error_code":7}"#).repeat(50),
    ] {
        project.write("log", &log);
        assert_eq!(project.json("audit log").verdict("regression").report()["audits"]["chat"]["failed"], 50);
        for out in ["log", "thresholds.yaml"] {
            project.gate(&format!("audit log --out {out}")).exits(2).says("would be replaced");
        }
        assert_eq!(project.read("log"), log);
    }
}

#[test]
fn a_log_is_not_held_to_the_check_of_answers() {
    let project = project();
    project.edit("thresholds.yaml", "{ sla:", "{ checks: { output_mismatch: { budget: 10% } }, sla:");
    project.write("log", &log(2000, 0));
    let run = project.json(AUDIT).verdict("pass");
    assert!(run.has_note("not_checked") && run.report()["checks"].as_array().unwrap().len() == 1);
}

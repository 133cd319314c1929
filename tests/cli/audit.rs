//! `audit` on logs with known answers.

use std::time::{Duration, Instant};

use latency_gate_harness::{Sla, SlaMonitor};
use serde_json::json;

use crate::project::{Project, Run};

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
    (0..requests).fold("at,first,latency_ms,completion_tokens,rc\n".into(), |text, index| text + &row(index))
}

const AUDIT: &str = "audit log --column time=at --column ttft=first:s --column status=rc";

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

/// Against a budget of 2 s on the median total, and of 1% on failures. Gives the requests, the failed ones and the run.
fn audited(rows: impl Fn(usize) -> serde_json::Value, options: &str) -> (u64, u64, Run) {
    let project = Project::empty();
    project.write(
        "thresholds.yaml",
        "version: 1\nscenarios: { chat: { checks: { total.p50: { budget: 2s }, error_rate: { budget: 1% } } } }",
    );
    project.write("log", &(0..1000).map(|index| rows(index).to_string() + "\n").collect::<String>());
    let run = project.json(&format!("audit log {options}"));
    let count = |key: &str| run.report()["audits"]["chat"][key].as_u64().unwrap();
    (count("requests"), count("failed"), run)
}

#[test]
fn failures_are_found_under_each_systems_name_for_them() {
    for (key, good, bad) in [
        ("response_code", json!(200), json!(503)),
        ("response_code", json!(200), json!(0)),
        ("upstream_status", json!("502, 200"), json!("502, 504")),
        ("EdgeResponseStatus", json!(200), json!(429)),
        ("attributes", json!({ "http.response.status_code": 200 }), json!({ "http.response.status_code": 500 })),
        ("status", json!({ "status_code": "UNSET" }), json!({ "status_code": "ERROR" })),
        ("status", json!({ "code": 0 }), json!({ "code": 2 })),
        ("level", json!("DEFAULT"), json!("ERROR")),
        ("upstream_status", json!("502 : 200"), json!("502 : 504")),
        ("code", json!(200), json!(503)),
        ("outcome", json!("success"), json!("rate_limited")),
        ("grpc_status", json!("OK"), json!("ResourceExhausted")),
        ("is_success", json!("t"), json!("f")),
        ("success", json!(1.0), json!(0.0)),
        ("status", json!("StatusCode.UNSET"), json!("StatusCode.ERROR")),
        ("status", json!({}), json!({ "code": 2 })),
        ("errorMsg", json!("\\N"), json!("ReadTimeout: with a secret")),
        ("is_error", json!(false), json!(true)),
        ("error", json!({ "message": null }), json!({ "message": "a secret was refused" })),
        ("attributes", json!({}), json!({ "error.type": "timeout" })),
        ("finish_reason", json!("stop"), json!("error")),
        ("response_flags", json!("-"), json!("UC")),
    ] {
        let row = |index| {
            let own = if index % 5 == 4 { &bad } else { &good };
            json!({ "total_ms": 900, "cache_status": "MISS", "priority_level": 500, "result": "404 is a code", key: own })
        };
        let (requests, failed, run) = audited(row, "");
        assert_eq!((requests, failed), (1000, 200), "{key}: {bad}");
        assert!(!run.stdout.contains("secret"));
        run.verdict("regression").says(&format!("failures from `{key}"));
    }
    let (_, _, run) = audited(|_| json!({ "total_ms": 900, "cache_status": "MISS", "level": "info", "rc": 503 }), "");
    assert!(run.verdict("inconclusive").has_note("no_outcomes"));
    for (every, verdict) in [(5, "inconclusive"), (500, "pass")] {
        let (_, _, run) =
            audited(|index| json!({ "total_ms": 900, "status": (index % every != 4).then_some(200) }), "");
        assert!(run.verdict(verdict).has_note("rows_without_status"));
    }
}

#[test]
fn rows_that_are_no_model_calls_are_left_out_and_counted() {
    let call =
        json!({ "total_ms": 3500, "output_tokens": 70, "type": "GENERATION", "path": "/v1/chat", "status": 200 });
    for (other, options, why) in [
        (json!({ "total_ms": 1900, "output_tokens": 0, "type": "SPAN" }), "", "by `type`"),
        (json!({ "total_ms": 1900, "path": "GET /healthz?full=1 HTTP/1.1" }), "", "by `path`"),
        (
            json!({ "total_ms": 20, "output_tokens": 0, "input_tokens": 9, "call_type": "aembedding" }),
            "",
            "by `call_type`",
        ),
        (json!({ "total_ms": 20, "path": "/login" }), "", "under half as long"),
        (json!({ "message": "started" }), "--where path=/v1/chat --where Path=/v1/other", "`--where`"),
    ] {
        let (requests, failed, run) =
            audited(|index| if index % 4 == 3 { call.clone() } else { other.clone() }, options);
        assert_eq!((requests, failed), (250, 0), "{other}");
        run.verdict("regression").says("750 of the log's 1000 rows are left out").says(why);
    }
    let (requests, _, run) =
        audited(|index| if index % 4 == 3 { call.clone() } else { json!({ "total_ms": 9000 }) }, "");
    assert!(requests == 1000 && run.has_note("rows_without_tokens"));
}

#[test]
fn a_time_of_zero_was_not_taken_and_retries_add_up() {
    let (_, _, run) = audited(|index| json!({ "total_ms": if index % 4 == 0 { 900 } else { 0 }, "status": 200 }), "");
    run.verdict("inconclusive").says("750 rows give a total of 0");
    let row = |_| json!({ "a": { "b.c": "1.500, - : 0.600" }, "status": 200 });
    let (_, _, run) = audited(row, "--column total=a.b.c:s");
    let total_ms = run.verdict("regression").check("chat", "total.p50")["candidate_ms"]["value"].as_f64().unwrap();
    assert!((total_ms - 2100.0).abs() < 3.0, "{total_ms}");
}

#[test]
fn a_key_counts_however_late_it_first_comes() {
    let with = |key: &'static str| {
        move |index| match index {
            ..800 => json!({ "total_ms": 900, "status": 200 }),
            _ => json!({ "total_ms": 900, "status": 200, key: "Error" }),
        }
    };
    for (key, options) in [("errorMessage", ""), ("level", ""), ("problem", "--column error=problem")] {
        assert_eq!(audited(with(key), options).1, 200, "{key}");
    }
    assert_eq!(audited(with("scenario"), "").0, 800);
    audited(with("problem"), "--column error=porblem").2.verdict("inconclusive").says("No row has `porblem`");
}

#[test]
fn a_log_whose_usual_status_is_unknown_is_refused_until_it_is_explained() {
    let project = project();
    project
        .write("log", &("ttft_ms,tpot_ms,status_code\n".to_owned() + &"1,1,0\n".repeat(400) + &"1,1,2\n".repeat(50)));
    project.gate("audit log").exits(2).says("`status_code` is often `0`").says("--success");
    assert_eq!(project.json("audit log --success 0").report()["audits"]["chat"]["failed"], 50);
}

#[test]
fn failed_calls_are_no_other_kind_of_row_and_untold_tokens_are_no_failure() {
    let row = |index| match index % 5 {
        3 => json!({ "total_ms": 900, "type": "agent", "status": 200, "output_tokens": 0, "input_tokens": 0 }),
        4 => json!({ "total_ms": 900, "type": "agent", "status": 503 }),
        _ => json!({ "total_ms": 900, "type": "agent", "status": 200, "output_tokens": 9 }),
    };
    let (requests, failed, _) = audited(row, "");
    assert_eq!((requests, failed), (1000, 200));
}

//! Load, live batching and executed routes. Times are only ever bounded from below.

use serde_json::Value;

use crate::endpoint::{profiled, served};
use crate::project::{CONFIG, Project};

fn number(record: &Value, field: &str) -> f64 {
    record[field].as_f64().unwrap()
}

#[test]
fn waiting_for_a_slot_counts_from_the_scheduled_start() {
    let (project, _) =
        served("model: 'ttft=40'", "load: { bursts: { size: 4, every: 1ms }, concurrency: 1 }, requests: 4");
    let (run, records) = profiled(&project);
    assert!(number(&records[3], "queue_ms") >= 120.0 && number(&records[3], "ttft_ms") >= 160.0, "{}", records[3]);
    assert_eq!(run.report()["scenarios"]["chat"]["candidate"]["load"]["peak_concurrency"], 1);
}

#[test]
fn no_pool_caps_the_load() {
    let (project, _) = served("model: 'gather=150'", "load: { concurrency: 150 }, requests: 150");
    let (run, records) = profiled(&project);
    assert!(records.iter().all(|record| record["status"] == "ok" && record["send_lag_ms"].is_number()));
    assert_eq!(run.report()["scenarios"]["chat"]["candidate"]["load"]["peak_concurrency"], 150);
}

#[test]
fn a_trace_sets_the_times_and_the_lengths() {
    let (project, _) = served("model: m", "load: { trace: trace.csv, scale: 10 }, requests: 3");
    project.edit("thresholds.yaml", "prompts: { tokens: [12] },", "");
    project.write("trace.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.0,30,2\n2023-11-16 18:15:46.5,10,99\n2023-11-16 18:15:47.0,20,3\n");
    let (_, records) = profiled(&project);
    let of = |field| records[..3].iter().map(|record| number(record, field)).collect::<Vec<_>>();
    assert_eq!((of("planned_tokens"), of("output_tokens")), (vec![30.0, 10.0, 20.0], vec![2.0, 4.0, 3.0]));
}

/// Ten rounds of ten requests, `gap_ms` apart, of which every `slow`th breaks the SLA.
fn under_load(gap_ms: usize, slow: usize) -> String {
    let record = |index: usize| {
        let (round, request, ttft) = (index / 10, index % 10, if index.is_multiple_of(slow) { 90 } else { 50 });
        format!(
            r#"{{"scenario":"chat","round":{round},"request":{request},"start_ms":{},"send_lag_ms":0,"ttft_ms":{ttft}}}"#,
            index * gap_ms
        ) + "\n"
    };
    (0..100).map(record).collect()
}

#[test]
fn throughput_goodput_and_the_sla_are_checked() {
    let project = Project::empty();
    let checks = "{ throughput: { tolerance: 5%, budget: 8/s }, goodput: { tolerance: 5% } }";
    project.write(
        "thresholds.yaml",
        &format!("version: 1\nscenarios: {{ chat: {{ sla: {{ ttft: 60ms, violations: 15% }}, checks: {checks} }} }}"),
    );
    project.write("a.jsonl", &under_load(100, 10));
    for (gap_ms, slow, verdicts) in [
        (100, 10, ["pass"; 3]),
        (100, 2, ["pass", "regression", "regression"]),
        (150, 10, ["regression", "regression", "pass"]),
    ] {
        project.write("b.jsonl", &under_load(gap_ms, slow));
        let run = project.json("compare --paired a.jsonl b.jsonl");
        assert_eq!(["throughput", "goodput", "sla"].map(|name| run.check("chat", name)["verdict"].clone()), verdicts);
    }
    project
        .gate("compare --paired a.jsonl b.jsonl")
        .exits(1)
        .says("throughput changed by -32.1%")
        .says("under its budget of 8.00/s");
}

const BATCHER: &str = "max_batch_size: 4\ninstance_group { count: 2 kind: KIND_CPU }\nmodel_warmup { batch_size: 3 }\n\
    dynamic_batching { max_queue_delay_microseconds: 60000000 }\n";

fn batched(load: &str) -> Project {
    let project = Project::with(
        &CONFIG
            .replace("    checks:", &format!("    batching: config.pbtxt\n    {load}\n    checks:"))
            .replace("rounds: 6", "rounds: 2"),
    );
    project.write("config.pbtxt", BATCHER);
    project
}

#[test]
fn a_batcher_runs_real_batches_on_its_warmed_instances() {
    let project = batched("load: { concurrency: 8 }");
    project.edit("thresholds.yaml", "requests: 2", "requests: 8");
    project.set(r#"ON_REQUEST='size=${run#*batch_size\":}; echo "batch ${size%%,*} $$" >>"$LOG"'"#);
    assert!(profiled(&project).1.iter().all(|record| record["batch_size"] == 4));
    let log = project.take_log();
    let processes = |size| {
        log.iter()
            .filter(|line| line.starts_with(&format!("batch {size} ")))
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    };
    assert_eq!([3, 4].map(processes), [4, 4]);
}

#[test]
fn preserved_ordering_holds_an_answer_behind_a_slower_one() {
    let ends_in_order = |preserve: bool| {
        let project = batched("load: { concurrency: 2 }");
        project.edit("thresholds.yaml", "tokens: [8]", "tokens: [4, 8]");
        project.edit("thresholds.yaml", "requests: 2", "requests: 8");
        project.set("SHORT_TTFT=600000");
        let batching = format!("dynamic_batching {{ preserve_ordering: {preserve} }}");
        project.write("config.pbtxt", &format!("max_batch_size: 1 instance_group {{ count: 2 }} {batching}"));
        let mut records = profiled(&project).1;
        records.retain(|record| record["round"] == 0);
        records.sort_by(|left, right| number(left, "start_ms").total_cmp(&number(right, "start_ms")));
        assert!(records.len() >= 8);
        let first_token_ms = |record| number(record, "start_ms") + number(record, "ttft_ms");
        records.windows(2).all(|pair| first_token_ms(&pair[0]) <= first_token_ms(&pair[1]) + 1.0)
    };
    assert_eq!([true, false].map(ends_in_order), [true, false]);
}

#[test]
fn each_side_batches_by_its_own_file() {
    let project = batched("");
    project.edit("config.pbtxt", "60000000", "0");
    project.commit();
    project.bless();
    project.write("config.pbtxt", "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 150000 }");
    project.edit("thresholds.yaml", "rounds: 2", "max_rounds: 10");
    let report = project.json("check --records .").report();
    assert!(project.records("candidate.jsonl").iter().all(|record| number(record, "queue_ms") >= 150.0), "{report}");
    assert!(project.read(crate::project::BASELINE).contains(r#""delay_ms": 0.0"#));
    project.write("config.pbtxt", "max_batch_size: 4\nsequence_batching {}");
    project.gate("check").exits(2).says("config.pbtxt:2: the scheduler `sequence_batching`");
}

#[test]
fn measured_costs_feed_the_simulator_whose_records_decide_nothing() {
    let project = Project::with(CONFIG);
    project.set(r#"ON_REQUEST='size=${run#*batch_size\":}; TTFT=$((10 + 5 * ${size%%,*}))'"#);
    project.gate("profile --costs costs.csv --batch-sizes 1,4").exits(0);
    assert_eq!(project.read("costs.csv"), "batch_size,ms\n1,45.0000\n4,60.0000\n");
    project.write("config.pbtxt", "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 5000 }");
    project.write("times.txt", "0\n2\n100\n");
    let simulate = "batching simulate config.pbtxt --arrivals times.txt --costs costs.csv --scenario chat --out";
    project.gate(&format!("{simulate} out.jsonl")).exits(0).says("simulated, and decide no verdict").says("vLLM");
    assert_eq!(
        project.records("out.jsonl").iter().map(|record| number(record, "ttft_ms")).collect::<Vec<_>>(),
        [55.0, 53.0, 50.0]
    );
    project.gate(&format!("{simulate} times.txt")).exits(2).says("would be replaced");
    project.write("limits.yaml", "version: 1\nscenarios: { chat: { sla: { ttft: 1ms, violations: 1% } } }");
    for command in ["audit out.jsonl", "compare out.jsonl out.jsonl"] {
        project.json(&format!("{command} --config limits.yaml")).verdict("inconclusive").says("simulated");
    }
}

#[test]
fn a_sweep_that_finds_no_rate_does_not_pass() {
    let (project, _) = served("model: 'ttft=20'", "checks: { ttft.p50: { budget: 5ms } }");
    let run = project.json("sweep --from 400/s --duration 10ms").verdict("regression");
    assert_eq!(run.report()["sweeps"]["chat"]["steps"].as_array().unwrap().len(), 4);
    assert_eq!(run.report()["sweeps"]["chat"]["highest_rate"], Value::Null);
}

#[test]
fn a_schedule_past_the_time_limit_is_refused() {
    let project = Project::with(&CONFIG.replace("    checks:", "    load: { rate: 5/h }\n    checks:"));
    project.gate("profile").exits(2).says("`measure.time_limit`");
}

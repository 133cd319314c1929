//! `compare` on recordings of unchanged code.

use serde_json::{Value, json};

use crate::project::Project;

const CHECKS: &str = "version: 1\nscenarios:\n  chat:\n    checks:\n      tpot.p50: { tolerance: 5% }\n      total.p50: { tolerance: 5% }\n";

/// a.jsonl as it was recorded, and b.jsonl after `change`, which may drop a record by returning false.
fn recordings(change: impl Fn(&mut Value) -> bool) -> Project {
    let project = Project::empty();
    project.write("thresholds.yaml", CHECKS);
    project.write("a.jsonl", include_str!("../fixtures/recordings/same-core-token-turns-a.jsonl"));
    let changed = |line| {
        let mut record = serde_json::from_str(line).unwrap();
        change(&mut record).then(|| format!("{record}\n"))
    };
    project.write(
        "b.jsonl",
        &include_str!("../fixtures/recordings/same-core-token-turns-b.jsonl")
            .lines()
            .filter_map(changed)
            .collect::<String>(),
    );
    project
}

fn scale_gaps(record: &mut Value, factor: f64) -> bool {
    record["gaps_ms"].as_array_mut().unwrap().iter_mut().for_each(|gap| *gap = json!(gap.as_f64().unwrap() * factor));
    true
}

#[test]
fn pairing_decides_what_the_machines_drift_hides() {
    let unchanged = recordings(|_| true);
    unchanged.json("compare --paired a.jsonl b.jsonl").verdict("pass");
    unchanged.json("compare a.jsonl b.jsonl").verdict("inconclusive");
    unchanged.gate("compare --strict a.jsonl b.jsonl").exits(4).says("in turns");
    recordings(|record| scale_gaps(record, 1.1)).json("compare --paired a.jsonl b.jsonl").verdict("regression");
}

#[test]
fn fewer_tokens_are_never_faster() {
    let project = recordings(|record| {
        record["gaps_ms"].as_array_mut().unwrap().truncate(3);
        record["output_tokens"] = json!(4);
        true
    });
    let run = project.json("compare --paired a.jsonl b.jsonl").verdict("error");
    assert!(run.has_note("token_counts_differ") && run.check("chat", "total.p50")["verdict"] == "error");
}

#[test]
fn failed_or_missing_requests_are_never_faster() {
    let failing = recordings(|record| {
        if record["request"] == 3 {
            (record["status"], record["error"]) = (json!("error"), json!("timed out"));
        }
        true
    });
    failing.gate("compare a.jsonl b.jsonl").exits(1).says("timed out");
    recordings(|record| record["round"] != 7).gate("compare --paired a.jsonl b.jsonl").exits(3).says("lacks round 7");
    let renamed = recordings(|record| {
        record["scenario"] = json!("other");
        true
    });
    renamed.gate("compare a.jsonl b.jsonl").exits(3).says("no records of `chat`");
    recordings(|_| false).gate("compare a.jsonl b.jsonl").exits(2).says("holds no records");
}

#[test]
fn leaving_the_long_prompts_out_is_never_faster() {
    let project = recordings(|record| {
        record["input_tokens"] = json!(4);
        scale_gaps(record, 0.1)
    });
    project.json("compare a.jsonl b.jsonl").verdict("error").says("16-token prompts and the candidate has none");
}

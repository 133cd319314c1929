//! `sample` and `migrate`, on workers with made-up times and on recorded answers.

use serde_json::json;

use crate::project::Project;

const CONFIG: &str = "\
version: 1
targets:
  old: { command: [sh, worker.sh], env: { TTFT: 600, GAP: 18, NAME: old } }
  new: { command: [sh, worker.sh], env: { TTFT: 900, GAP: 12, NAME: new, DEVICE: other } }
scenarios:
  chat: { target: old, prompts: { file: set.jsonl }, output_tokens: 8 }
routes:
  answer: { graph: { sequence: [{ call: chat }, { call: chat }] }, checks: { total.p50: { tolerance: 50% } } }
";

#[test]
fn a_frozen_set_is_redacted_and_shows_where_the_winner_changes() {
    let project = Project::with(CONFIG);
    let line = |index: usize| {
        let content = format!("I am u{index}@mail.test of ORG-{index}. {}", "Go on. ".repeat(index / 10));
        let usage = json!({ "completion_tokens": if index.is_multiple_of(4) { 100 } else { 20 } });
        json!({ "user": "private", "request": { "messages": [{ "role": "user", "content": content }] }, "usage": usage }).to_string() + "\n"
    };
    project.write("log.jsonl", &(0..200).map(line).collect::<String>());
    let sample = |more: &str| {
        project
            .gate(&format!(
                "sample log.jsonl --column request.messages --count 40 --redact ORG-[0-9]+ --out set.jsonl {more}"
            ))
            .exits(0);
        project.read("set.jsonl")
    };
    let (other, set) = (sample("--seed 1"), sample(""));
    assert!(
        set == sample("")
            && set != other
            && set.matches("I am [EMAIL] of [REDACTED].").count() == 40
            && !set.contains("private")
    );

    let run = project.json("migrate old new --out report.json").verdict("regression");
    let found = &run.report()["migrations"]["chat"];
    let at = |index: usize| {
        ["output_tokens", "baseline_ms", "candidate_ms"]
            .map(|field| found["at_lengths"][index][field].as_f64().unwrap().round())
    };
    assert_eq!([at(0), at(1)], [[20.0, 942.0, 1128.0], [100.0, 2382.0, 2088.0]]);
    assert_eq!((found["crossover_tokens"].as_f64().unwrap().round(), run.change("answer", "total.p50")), (51.0, 35.5));
    project
        .gate("report report.json")
        .says("`old` is faster under about 51 output tokens, and `new` over that")
        .says("40 requests a side, one request at a time");
    project.gate("migrate old nwe").exits(2).says("use one of `new`, `old`");
}

#[test]
fn longer_answers_are_told_from_slower_ones() {
    let project = Project::empty();
    project.write("thresholds.yaml", "version: 1\nscenarios: { chat: { checks: { total.p50: { tolerance: 5% } } } }");
    let records = |tokens: usize, gaps: usize, gap: f64| -> String {
        (0..10).map(|round| json!({ "scenario": "chat", "round": round, "output_tokens": tokens, "ttft_ms": 100, "gaps_ms": vec![gap; gaps] }).to_string() + "\n").collect()
    };
    project.write("a.jsonl", &records(21, 20, 10.0));
    for (candidate, notes) in [
        (records(41, 40, 10.0), [true, false]),
        (records(41, 40, 20.0), [false, false]),
        (records(21, 5, 80.0), [false, true]),
    ] {
        project.write("b.jsonl", &candidate);
        let run = project.json("compare --paired a.jsonl b.jsonl").verdict("regression");
        assert_eq!(["answers_longer", "chunks_differ"].map(|kind| run.has_note(kind)), notes);
    }
}

#[test]
fn failures_rank_as_the_slowest() {
    let project = Project::empty();
    project.write(
        "thresholds.yaml",
        "version: 1\nscenarios: { chat: { checks: { ttft.p90: { budget: 1s }, error_rate: { budget: 30% } } } }",
    );
    let record = |index: usize| {
        let status = if index % 5 == 1 { "timeout" } else { "ok" };
        json!({ "scenario": "chat", "round": index / 10, "request": index, "status": status, "ttft_ms": if index == 0 { 900 } else { 100 } }).to_string() + "\n"
    };
    project.write("a.jsonl", &(0..100).map(record).collect::<String>());
    for command in ["compare a.jsonl a.jsonl", "audit a.jsonl"] {
        assert_eq!(
            project.json(command).check("chat", "ttft.p90")["candidate_ms"]["value"].as_f64().unwrap().round(),
            900.0
        );
    }
}

#[test]
fn nothing_that_a_side_fails_or_holds_back_makes_the_candidate_look_faster() {
    let project = Project::empty();
    let write = |name, record: &dyn Fn(usize) -> serde_json::Value| {
        let line = |index: usize| {
            let mut line = json!({ "scenario": "chat", "round": index / 20, "request": index, "output_tokens": 9, "ttft_ms": 100, "gaps_ms": vec![20; 8] });
            line.as_object_mut().unwrap().extend(record(index).as_object().unwrap().clone());
            line.to_string() + "\n"
        };
        project.write(name, &(0..200).map(line).collect::<String>());
    };
    write("plain", &|_| json!({}));
    write("flaky", &|index| {
        if index == 1 {
            json!({ "ttft_ms": 2000 })
        } else {
            json!({ "status": if index.is_multiple_of(10) { "error" } else { "ok" } })
        }
    });
    write("slower", &|_| json!({ "ttft_ms": 300 }));
    write(
        "shedding",
        &|index| json!({ "ttft_ms": 50, "status": if index.is_multiple_of(4) { "rejected" } else { "ok" } }),
    );
    write("buffered", &|_| json!({ "ttft_ms": 260, "gaps_ms": vec![0.1; 8] }));
    write("in-one-piece", &|index| {
        if index.is_multiple_of(5) { json!({}) } else { json!({ "gaps_ms": [], "total_ms": 100 }) }
    });
    write("chunked", &|_| json!({ "gaps_ms": vec![20; 4] }));
    write("stalling", &|_| json!({ "gaps_ms": [10, 10, 10, 10, 10, 10, 500, 500] }));
    for (files, check, verdict) in [
        ("flaky slower", "ttft.p95", "regression"),
        ("flaky flaky", "ttft.p95", "pass"),
        ("plain shedding", "ttft.p50", "regression"),
        ("plain buffered", "tpot.p50", "error"),
        ("plain in-one-piece", "tpot.p50", "error"),
        ("chunked stalling", "tbt.p95", "regression"),
    ] {
        project.write("thresholds.yaml", &format!("version: 1\nscenarios: {{ chat: {{ checks: {{ {check}: {{ tolerance: 5% }}, error_rate: {{ budget: 50% }} }} }} }}"));
        project.json(&format!("compare --paired {files}")).verdict(verdict);
    }
}

//! Routes as a config writes them, composed.

use std::path::Path;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::{Record, sample_record};
use latency_gate_core::route::*;
use latency_gate_core::stats::describe::{mean, quantile};

use crate::config::{self, Purpose};

/// `c` is a call of `chat`, and `q` of the same with a capacity of 2.
fn graph(yaml: &str) -> Graph {
    let yaml = yaml.replace("<c>", "{ call: chat }").replace("<q>", "{ call: queued }");
    let source = format!(
        "version: 1\nscenarios: {{ chat: {{}}, queued: {{ capacity: 2 }} }}\nroutes: {{ r: {{ graph: {{ {yaml} }} }} }}"
    );
    config::parse(&source, Path::new("t.yaml"), Purpose::JudgeRecords).unwrap().routes.remove(0).graph
}

fn calls(records: &[Record]) -> Calls<'_> {
    let mut calls = Calls::default();
    records.iter().for_each(|record| calls.add(record, record.input_tokens.unwrap()));
    calls
}

fn steady() -> [Record; 2] {
    let chat = sample_record(100.0, &[10.0, 20.0]);
    [Record { scenario: "queued".into(), ..chat.clone() }, chat]
}

/// With a mean of 100 ms.
fn exponential() -> Vec<Record> {
    (0..20_000).map(|index| sample_record(-100.0 * (1.0 - (f64::from(index) + 0.5) / 20_000.0).ln(), &[])).collect()
}

#[test]
fn steady_calls_give_exact_totals_and_first_tokens() {
    let records = steady();
    for (yaml, total, ttft) in [
        ("sequence: [<c>, <c>, { delay: 40ms }]", 300.0, 230.0),
        ("sequence: [{ call: chat, streams: true }, <c>]", 260.0, 100.0),
        ("sequence: [{ cache: { hit_rate: 100%, hit: <c>, miss: { call: chat, streams: true } } }, <c>]", 260.0, 230.0),
        ("parallel: [<c>, { call: chat, output_tokens: 1 }]", 130.0, 100.0),
        ("repeat: { times: 3, each: { call: chat, output_tokens: 2 } }", 330.0, 320.0),
        ("first_of: [<c>, { delay: 50ms }]", 50.0, 50.0),
        ("k_of_n: { k: 2, of: [{ delay: 5ms }, <c>, { delay: 1s }] }", 130.0, 100.0),
        ("hedge: { after: 10ms, try: <c> }", 130.0, 100.0),
        ("timeout: { after: 130ms, try: <c>, fallback: <c> }", 130.0, 100.0),
        ("timeout: { after: 120ms, try: <c>, fallback: <c> }", 250.0, 220.0),
        ("sequence: [<c>, { cache: { hit_rate: 100%, hit: { delay: 2ms }, miss: <c> } }]", 132.0, 132.0),
        ("parallel: { times: 5, each: <q> }", 390.0, 360.0),
        ("parallel: [{ sequence: [{ delay: 200ms }, <q>] }, <q>, <q>, <q>]", 330.0, 300.0),
        ("sequence: [{ first_of: [{ delay: 1ms }, <q>, <q>, <q>] }, { parallel: [<q>, <q>] }]", 131.0, 101.0),
    ] {
        let one = |metric| draw(&graph(yaml), &calls(&records), metric, 2, 1).unwrap()[1];
        assert_eq!((one(Metric::Total), one(Metric::Ttft)), (total, ttft), "{yaml}");
    }
}

#[test]
fn a_call_is_never_answered_by_nothing_or_by_a_shorter_request() {
    let longer = graph("call: chat, output_tokens: 4");
    assert_eq!(draw(&longer, &calls(&[]), Metric::Total, 1, 1), None);
    assert_eq!(draw(&longer, &calls(&steady()), Metric::Total, 1, 1), None);
    let mixed = [sample_record(1.0, &[]), sample_record(100.0, &[1.0; 3])];
    assert_eq!(draw(&longer, &calls(&mixed), Metric::Total, 20, 1).unwrap(), [103.0; 20]);
}

#[test]
fn exponential_calls_match_their_closed_forms_within_one_percent() {
    let records = exponential();
    let tail = -100.0 * 0.05_f64.ln();
    for (yaml, expected_mean, expected_p95) in [
        // Adding the calls' own p95s would give 899 ms.
        ("repeat: { times: 3, each: <c> }", 300.0, Some(629.58)),
        ("parallel: { times: 5, each: <c> }", 228.33, Some(-100.0 * (1.0 - 0.95_f64.powf(0.2)).ln())),
        ("first_of: { times: 4, each: <c> }", 25.0, Some(tail / 4.0)),
        ("k_of_n: { k: 2, of: [<c>, <c>, <c>] }", 100.0 / 3.0 + 50.0, None),
        ("hedge: { after: 100ms, try: <c> }", 100.0 - 50.0 / 1.0_f64.exp(), Some(100.0 + (tail - 100.0) / 2.0)),
        ("timeout: { after: 100ms, try: <c>, fallback: <c> }", 100.0, Some(tail)),
        ("cache: { hit_rate: 30%, miss: <c> }", 70.0, Some(-100.0 * (0.05_f64 / 0.7).ln())),
        ("repeat: { times: { 1: 50%, 2: 30%, 5: 20% }, each: <c> }", 210.0, None),
        ("branch: [{ weight: 3, then: <c> }, { weight: 1, then: { delay: 1s } }]", 325.0, Some(1000.0)),
    ] {
        let totals = draw(&graph(yaml), &calls(&records), Metric::Total, 200_000, 1).unwrap();
        assert!((mean(&totals) / expected_mean - 1.0).abs() < 0.01, "{yaml}: {}", mean(&totals));
        let p95 = quantile(&totals, 0.95);
        assert!(expected_p95.is_none_or(|expected| (p95 / expected - 1.0).abs() < 0.01), "{yaml}: {p95}");
    }
    let together = draw_together(&graph("sequence: [<c>, <c>, <c>]"), &calls(&records), Metric::Total, 200_000, 1);
    assert!((quantile(&together.unwrap(), 0.95) / (3.0 * tail) - 1.0).abs() < 0.01);
}

#[test]
fn every_call_can_get_the_long_prompt() {
    let records = [sample_record(1.0, &[]), Record { input_tokens: Some(64), ..sample_record(10.0, &[]) }];
    assert!(draw(&graph("sequence: [<c>, <c>]"), &calls(&records), Metric::Total, 50, 1).unwrap().contains(&20.0));
}

#[test]
fn the_critical_path_is_shared_out_among_calls_queues_and_waits() {
    let records = steady();
    let of = |yaml: &str| anatomy(&graph(yaml), &[calls(&records)], 0.95, 1, 1).unwrap();
    let found =
        of("sequence: [<c>, { parallel: [<q>, <q>, <q>] }, { timeout: { after: 7ms, try: <c>, fallback: <c> } }]");
    let shares: Vec<_> =
        found.calls_ms.iter().map(|((scenario, step), time)| format!("{scenario} {step} {time}")).collect();
    assert_eq!(shares, ["chat 1 130", "queued  130", "chat 3.1 0", "chat 3.2 130"]);
    assert_eq!((found.queueing_ms, found.waiting_ms, found.mean_calls), (130.0, 7.0, 6.0));
    let chance = |times| format!("{:.1}", 100.0 * of(&format!("repeat: {{ times: {times}, each: <c> }}")).p99_chance);
    assert_eq!([3, 5, 10].map(chance), ["3.0", "4.9", "9.6"]);
}

#[test]
fn widths_count_what_runs_at_once() {
    let wide = graph("sequence: [{ parallel: [<c>, { hedge: { after: 1s, try: <c> } }, <q>, <q>, <q>] }, <c>]");
    assert_eq!((wide.width(), wide.calls()), (6, [("chat", 4), ("queued", 3)].into()));
}

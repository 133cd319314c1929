//! A log's worst requests and its trend.

use std::collections::BTreeMap;
use std::time::Duration;

use latency_gate_core::audit::{Audit, Window, Worst};

use super::document::Block;
use super::routes;
use crate::text::{count, milliseconds, moment, per_second, share};

pub fn blocks(audits: &BTreeMap<String, Audit>) -> Vec<Block> {
    audits.iter().flat_map(|(scenario, audit)| of_scenario(scenario, audit)).collect()
}

fn of_scenario(scenario: &str, audit: &Audit) -> [Block; 5] {
    let mut summary = format!("`{scenario}`: {}, {} failed", count(audit.requests, "request"), audit.failed);
    summary.extend(audit.violations.map(|violations| format!(", {violations} outside the SLA")));
    summary.extend(audit.throughput.map(|rate| format!("; throughput {}", per_second(rate))));
    summary.extend(audit.goodput.map(|rate| format!(", goodput {}", per_second(rate))));
    let time = |time: Option<f64>| time.map(milliseconds).unwrap_or_default();
    let tokens = |tokens: Option<usize>| tokens.map(|tokens| tokens.to_string()).unwrap_or_default();
    let worst = |worst: &Worst| {
        let start = worst.start_ms.map(moment).unwrap_or_default();
        vec![
            worst.trace.as_ref().map_or_else(|| worst.line.to_string(), |trace| format!("`{trace}`")),
            start,
            time(worst.ttft_ms),
            time(worst.tpot_ms),
            time(worst.total_ms),
            tokens(worst.input_tokens),
            tokens(worst.output_tokens),
        ]
    };
    let window = |window: &Window| {
        let start =
            if audit.window_ms.is_some() { moment(window.start) } else { format!("request {}", window.start + 1.0) };
        let violations = share(window.violations as f64 / window.requests.max(1) as f64);
        vec![start, window.requests.to_string(), violations, time(window.ttft_p95_ms), time(window.tpot_p95_ms)]
    };
    let width =
        audit.window_ms.map(|width| humantime::format_duration(Duration::from_millis(width as u64)).to_string());
    let violations = if audit.violations.is_some() { ">outside the SLA" } else { ">failed" };
    let place = if audit.worst.iter().any(|worst| worst.trace.is_some()) { "trace" } else { ">line" };
    [
        Block::Paragraph(summary + ". The worst that were answered:"),
        Block::table(&[place, "start", ">ttft", ">tpot", ">total", ">input", ">output"], audit.worst.iter().map(worst)),
        routes::critical_path(&audit.critical_path),
        Block::Paragraph(format!(
            "The trend{}:",
            width.map(|width| format!(", in windows of {width}")).unwrap_or_default()
        )),
        Block::table(&["from", ">requests", violations, ">ttft.p95", ">tpot.p95"], audit.windows.iter().map(window)),
    ]
}

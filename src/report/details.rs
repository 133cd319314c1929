//! What was measured: distributions, workers and the machine.

use std::collections::BTreeMap;

use latency_gate_core::describe::summary::{Distribution, Percentile, Pools, STALL_FACTOR, Summary};
use latency_gate_core::describe::{Details, WorkerFacts};
use latency_gate_core::metric::Metric;
use latency_gate_core::stats::Estimate;

use super::document::{Block, Item};
use super::model::{Outcome, ReferenceKind, Report, ReportedCheck};
use crate::text::{self, ABSENT, count, milliseconds, or_absent};

/// What the candidate was compared with, and how.
pub fn method(report: &Report) -> String {
    let Outcome { reference, checks, details, .. } = report.outcome();
    let mut text = match reference {
        _ if matches!(report, Report::Migration(_)) => "Compared the two targets request by request, in random order",
        Some(ReferenceKind::Replay) => "Compared with the baseline replayed beside the candidate",
        Some(ReferenceKind::Stored) => "Compared with the baseline's stored numbers",
        Some(ReferenceKind::Paired) => "Compared the two files request by request",
        Some(ReferenceKind::Unpaired) => "Compared runs from different times",
        Some(ReferenceKind::None) => "Held against budgets alone",
        None => "Checked",
    }
    .to_owned();
    if let Some(rounds @ 1..) = checks.iter().map(|check| check.evidence.rounds).max() {
        text += &format!(", in {}", count(rounds, "round"));
    }
    text.extend(details.seconds.map(|time| format!(" ({})", text::seconds(time))));
    text.extend(details.testbed.as_ref().map(|testbed| format!(" on `{testbed}`")));
    text += ".";
    if checks.iter().any(shows_another_time) {
        text += " A row's two times differ by its change; the JSON report has each side's own figure.";
    }
    if checks.iter().any(|check| check.evidence.drift.is_some()) {
        text += " Drift is the replay against its stored numbers.";
    }
    text
}

fn shows_another_time(check: &ReportedCheck) -> bool {
    let (shown, measured) = (check.shown(), check.measured());
    let differ = |shown: Option<Estimate>, measured: Option<Estimate>| {
        let ratio = || Some(shown?.value? / measured?.value?);
        ratio().is_some_and(|ratio| (ratio - 1.0).abs() > 0.01)
    };
    differ(shown.baseline, measured.baseline) || differ(shown.candidate, measured.candidate)
}

/// What ran on each side, and the machine it ran on.
pub fn targets(details: &Details) -> Vec<Item> {
    let mut lines = Vec::new();
    for (name, target) in &details.targets {
        let cores = target.cores.map(|cores| format!(", held to {}", count(cores, "core"))).unwrap_or_default();
        lines.extend(target.turns.map(|turns| format!("`{name}` took turns by {turns}{cores}.")));
        lines.extend(target.sides.named().map(|(side, facts)| format!("`{name}`, {side}: {}.", worker(facts))));
    }
    let facts = |facts: &BTreeMap<String, String>| {
        facts.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>()
    };
    let machine = [facts(&details.machine), facts(&details.health)].concat();
    lines.extend((!machine.is_empty()).then(|| format!("Machine: {}.", machine.join(", "))));
    lines.into_iter().map(Item::plain).collect()
}

fn worker(facts: &WorkerFacts) -> String {
    let mut text = format!("`{}`", facts.description);
    text.extend(facts.commit.as_ref().map(|commit| format!(" at {commit:.12}")));
    text.extend(facts.binary_hash.as_ref().map(|hash| format!(", hash {hash}")));
    text.extend(facts.toolchain.as_ref().map(|toolchain| format!(", built by {toolchain}")));
    // A remote service has no start that the gate could see.
    if facts.load_ms == 0.0 && facts.binary_hash.is_none() && facts.peak_memory_bytes.is_none() {
        return text;
    }
    text += &format!(", on {}", facts.device);
    text.extend(facts.dtype.as_ref().map(|dtype| format!(" in {dtype}")));
    let settled = if facts.warm_up.settled { "settled after" } else { "capped at" };
    text + &format!("; warm-up {settled} {}", count(facts.warm_up.passes_ms.len(), "pass"))
}

/// What each side gave and took, whether or not it is checked.
pub fn usage(details: &Details) -> Block {
    let mut rows = Vec::new();
    for (name, sides) in &details.scenarios {
        for (side, summary) in sides.named().filter(|(_, summary)| summary.rounds > 0) {
            let usage = summary.usage;
            let company = if usage.loaded_beside_others { ", beside another side" } else { "" };
            let was_started = usage.load_time_ms.is_some();
            let size = |bytes: Option<f64>| if was_started { or_absent(bytes, text::bytes) } else { String::new() };
            rows.push(vec![
                format!("`{name}`"),
                if sides.baseline.is_some() { side.to_string() } else { String::new() },
                summary.tokens_per_second.map(|rate| format!("{rate:.1}")).unwrap_or_default(),
                usage.load_time_ms.map(|time| milliseconds(time) + company).unwrap_or_default(),
                size(usage.memory_bytes),
                size(usage.gpu_memory_bytes),
                usage.soak_requests.map(|requests| count(requests, "request")).unwrap_or_default(),
            ]);
        }
    }
    rows.retain(|row| row[2..].iter().any(|cell| !cell.is_empty()));
    Block::table(&["scenario", "side", ">tokens a second", ">load time", ">memory", ">GPU memory", ">soak"], rows)
}

pub fn measurements(details: &Details) -> Vec<Block> {
    let (mut rows, mut items, mut any_thin) = (Vec::new(), Vec::new(), false);
    let two_sided = details.scenarios.values().any(|sides| sides.named().count() > 1);
    for (name, sides) in &details.scenarios {
        for (side, summary) in sides.named() {
            let side = if two_sided { side.to_string() } else { String::new() };
            let lengths = summary.lengths.iter().map(|part| (text::length(part.length), &part.pools));
            let overall = if summary.lengths.is_empty() { "" } else { "all" };
            for (prompts, pools) in [(overall.to_owned(), &summary.overall)].into_iter().chain(lengths) {
                for (metric, found) in distributions(pools) {
                    any_thin |= found.p95.thin || found.p99.thin;
                    rows.push(
                        [vec![format!("`{name}`"), side.clone(), prompts.clone(), metric.name().into()], cells(found)]
                            .concat(),
                    );
                }
            }
            // A log has no rounds.
            items.extend((summary.rounds > 0).then(|| {
                Item::plain(format!("`{name}`{}{side}: {}.", if two_sided { ", " } else { "" }, totals(summary)))
            }));
        }
    }
    items.extend(
        any_thin.then(|| Item::plain("~ marks a thin percentile, with under about 100 samples beyond it.".into())),
    );
    let titles = ["scenario", "side", "prompts", "metric", ">samples", ">mean", ">p50", ">p95", ">p99", ">p99/p50"];
    vec![Block::table(&titles, rows), Block::List(items)]
}

fn distributions(pools: &Pools) -> impl Iterator<Item = (Metric, &Distribution)> {
    Metric::times().filter_map(|metric| Some((metric, pools.metrics.get(metric.name())?)))
}

fn cells(found: &Distribution) -> Vec<String> {
    let percentile = |percentile: Percentile| match (percentile.ms, percentile.requests_needed) {
        (Some(time), _) => format!("{}{}", if percentile.thin { "~" } else { "" }, milliseconds(time)),
        (None, Some(needed)) => format!("needs {}", count(needed, "request")),
        (None, None) => ABSENT.into(),
    };
    let mut cells = vec![found.samples.to_string(), milliseconds(found.mean_ms)];
    cells.extend([found.p50, found.p95, found.p99].map(percentile));
    cells.push(found.p99_over_p50.map_or(ABSENT.into(), |ratio| format!("{ratio:.2}")));
    cells
}

fn totals(summary: &Summary) -> String {
    let mut text = format!("{} in {}", count(summary.overall.requests, "request"), count(summary.rounds, "round"));
    text.extend((summary.failed_requests > 0).then(|| format!(" and {} that failed", summary.failed_requests)));
    text.extend(summary.tokens_per_second.map(|rate| format!(", {rate:.1} tokens a second")));
    text += &format!(", {} (gaps over {STALL_FACTOR} times their request's median)", count(summary.stalls, "stall"));
    for (index, stall) in summary.worst_stalls.iter().enumerate() {
        let lead = if index == 0 { ": " } else { "; " };
        text += &format!(
            "{lead}{} before token {} of round {}, request {}",
            milliseconds(stall.gap_ms),
            stall.token,
            stall.round,
            stall.request
        );
    }
    text
}

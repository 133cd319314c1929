//! Rates under load, and a sweep's steps.

use std::collections::BTreeSet;

use latency_gate_core::describe::Details;
use latency_gate_core::describe::summary::Summary;
use latency_gate_core::judge::{Role, Verdict};

use super::document::{Block, Row};
use super::model::{Sweep, SweepStep};
use crate::text::{milliseconds, or_absent, per_second};

pub fn achieved(details: &Details) -> Block {
    let sides = details
        .scenarios
        .iter()
        .flat_map(|(name, sides)| sides.named().map(move |(side, summary)| (name, side, summary)));
    let titles = [
        "under load",
        "side",
        ">offered",
        ">throughput",
        ">goodput",
        ">most at once",
        ">mean batch",
        ">queue.p50",
        ">send_lag.p99",
    ];
    Block::table(&titles, sides.filter_map(|(name, side, summary)| of_side(name, side, summary)))
}

fn of_side(name: &str, side: Role, summary: &Summary) -> Option<Vec<String>> {
    let load = summary.load.as_ref()?;
    let mut cells = vec![format!("`{name}`"), side.to_string()];
    cells.extend([load.offered, load.throughput, load.goodput].map(|rate| rate.map(per_second).unwrap_or_default()));
    cells.extend([
        load.peak_concurrency.to_string(),
        load.mean_batch_size.map(|size| format!("{size:.1}")).unwrap_or_default(),
    ]);
    let metrics = &summary.overall.metrics;
    let times =
        [metrics.get("queue").and_then(|queue| queue.p50.ms), metrics.get("send_lag").and_then(|lag| lag.p99.ms)];
    cells.extend(times.map(|time| time.map(milliseconds).unwrap_or_default()));
    Some(cells)
}

pub fn steps(sweep: &Sweep) -> Block {
    let checks: BTreeSet<&String> = sweep.steps.iter().flat_map(|step| step.achieved.times_ms.keys()).collect();
    let row = |step: &SweepStep| {
        let mut cells = vec![per_second(step.achieved.rate), step.achieved.requests.to_string()];
        cells.extend(
            [step.achieved.load.throughput, step.achieved.load.goodput]
                .map(|rate| rate.map(per_second).unwrap_or_default()),
        );
        cells.extend(checks.iter().map(|check| or_absent(step.achieved.times_ms.get(*check).copied(), milliseconds)));
        cells.push(step.shortfall.clone().unwrap_or("within the budgets".into()));
        Row { cells, verdict: Some(if step.shortfall.is_some() { Verdict::Regression } else { Verdict::Pass }) }
    };
    let named: Vec<String> = checks.iter().map(|check| format!(">{check}")).collect();
    let titles = [">rate", ">requests", ">throughput", ">goodput"]
        .into_iter()
        .chain(named.iter().map(String::as_str))
        .chain(["outcome"]);
    Block::table(&titles.collect::<Vec<_>>(), sweep.steps.iter().map(row))
}

pub fn answer(name: &str, sweep: &Sweep) -> String {
    let next = sweep.steps.iter().find_map(|step| Some((per_second(step.achieved.rate), step.shortfall.as_ref()?)));
    match (sweep.highest_rate.map(per_second), next) {
        (Some(rate), Some((next, why))) => format!("`{name}` meets its budgets up to {rate}; at {next}, {why}."),
        (Some(rate), None) => {
            format!("`{name}` meets its budgets at {rate}, the highest rate that `--to` and the time limit allowed.")
        }
        (None, _) => format!("`{name}` meets its budgets at no rate that was tried."),
    }
}

//! Which named phase a slowdown is in.

use std::collections::BTreeSet;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::stats::describe::mean;

use super::series::{Subject, Way};
use super::{PhaseGrowth, Trial};

/// `None` unless both sides name phases.
pub fn largest_growth(trial: &Trial, scenario: Subject, metric: Metric) -> Option<PhaseGrowth> {
    let [before, after] = [trial.baseline_side()?, trial.candidate].map(|side| {
        let mut requests = side.requests(scenario.name, Way::Matched);
        requests
            .retain(|record| !record.phases.is_empty() && scenario.length.is_none_or(|length| length.holds(record)));
        requests
    });
    if before.is_empty() || after.is_empty() || metric.needs_load() {
        return None;
    }
    let names: BTreeSet<&String> = before.iter().chain(&after).flat_map(|record| record.phases.keys()).collect();
    let growth = |name: Option<&String>| {
        let mean_ms =
            |requests: &[&Record]| mean(&requests.iter().map(|record| share(record, name, metric)).collect::<Vec<_>>());
        PhaseGrowth { name: name.cloned(), baseline_ms: mean_ms(&before), candidate_ms: mean_ms(&after) }
    };
    let grown = |phase: &PhaseGrowth| phase.candidate_ms - phase.baseline_ms;
    let phases = names.into_iter().map(Some).chain([None]).map(growth);
    phases.max_by(|a, b| grown(a).total_cmp(&grown(b))).filter(|phase| grown(phase) > 0.0)
}

/// A phase's part of the metric, or without a name the part outside every phase.
fn share(record: &Record, name: Option<&String>, metric: Metric) -> f64 {
    let of_metric = |ttft_ms: f64, gaps_ms: f64| match metric {
        Metric::Ttft => ttft_ms,
        Metric::Tpot | Metric::Tbt => gaps_ms / record.gaps_ms.len().max(1) as f64,
        _ => ttft_ms + gaps_ms,
    };
    let chosen = record.phases.iter().filter(|(phase, _)| name.is_none_or(|name| name == *phase));
    let in_phases: f64 = chosen.map(|(_, time)| of_metric(time.ttft_ms, time.gaps_ms)).sum();
    match name {
        Some(_) => in_phases,
        None => of_metric(record.ttft_ms.unwrap_or(0.0), record.gaps_ms.iter().sum()) - in_phases,
    }
}

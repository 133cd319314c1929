//! Where a failure's time went: into which phase, or which scenario of a route.

use std::collections::BTreeSet;

use super::{Driver, Evidence, PhaseGrowth, Trial};
use crate::metric::{CheckName, Metric};
use crate::observations::{Observations, Subject, Way};
use crate::record::{self, Record};
use crate::stats::describe::{mean, statistic_of};

/// Each trial composes the route again, so only the scenarios with the most time in it are tried.
const MOST_TRIED: usize = 8;

pub fn add(evidence: &mut Evidence, trial: &Trial, subject: Subject, check: CheckName) {
    let slower_than =
        if evidence.is_over_tolerance() { trial.pair_with(subject).map(|pair| pair.baseline) } else { None };
    if subject.is_route {
        evidence.driver = driver(slower_than, trial.candidate, subject, check);
    } else if let Some(baseline) = slower_than {
        evidence.phase = largest_growth([baseline, trial.candidate], subject.at(evidence.length), check.metric);
    }
}

/// `None` unless both sides name phases.
fn largest_growth(sides: [Observations; 2], scenario: Subject, metric: Metric) -> Option<PhaseGrowth> {
    let [before, after] = sides.map(|side| {
        let mut requests = side.requests(scenario.name, Way::Matched);
        requests.retain(|record| !record.phases.is_empty() && scenario.holds(record));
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

/// The scenario whose slowdown against `baseline`, taken back, saves the route the most time.
/// Where the route is only over its budget, the one that takes the most.
fn driver(baseline: Option<Observations>, candidate: Observations, route: Subject, check: CheckName) -> Option<Driver> {
    let now = route_time(candidate, route, check)?;
    let mut drivers = Vec::new();
    for scenario in heaviest_calls(baseline, candidate, route) {
        let others = candidate.records.iter().filter(|record| record.scenario != scenario);
        let mut records: Vec<Record> = others.cloned().collect();
        match baseline {
            Some(baseline) => records.extend(baseline.all_of(scenario).cloned()),
            None => records.extend(candidate.all_of(scenario).map(|record| record.scaled(0.0))),
        }
        let Some(without) = route_time(Observations { records: &records, ..candidate }, route, check) else { continue };
        drivers.push(Driver { scenario: Some(scenario.to_owned()), ms: now - without });
    }
    let with_other_graph = baseline.filter(|side| side.graphs.get(route.name) != candidate.graphs.get(route.name));
    if let Some(before) = with_other_graph.and_then(|side| route_time(side, route, check)) {
        let explained: f64 = drivers.iter().map(|driver| driver.ms).sum();
        drivers.push(Driver { scenario: None, ms: now - before - explained });
    }
    drivers.into_iter().max_by(|a, b| a.ms.total_cmp(&b.ms)).filter(|driver| driver.ms > 0.0)
}

fn route_time(side: Observations, route: Subject, check: CheckName) -> Option<f64> {
    let rounds = side.route_rounds(route, check.metric, Way::Matched);
    let times: Vec<f64> = rounds.values().map(|times| statistic_of(times, check.statistic)).collect();
    (!times.is_empty()).then(|| mean(&times))
}

fn heaviest_calls<'a>(baseline: Option<Observations>, candidate: Observations<'a>, route: Subject) -> Vec<&'a str> {
    let mean_total = |side: Observations, scenario: &str| {
        let totals = record::pool(side.all_of(scenario), Metric::Total);
        if totals.is_empty() { 0.0 } else { mean(&totals) }
    };
    let weighed = |(scenario, calls): (&'a str, usize)| {
        let growth = mean_total(candidate, scenario) - baseline.map_or(0.0, |side| mean_total(side, scenario));
        (calls as f64 * growth, scenario)
    };
    let calls = candidate.graphs.get(route.name).map(|graph| graph.calls()).unwrap_or_default();
    let mut called: Vec<(f64, &str)> = calls.into_iter().map(weighed).collect();
    called.sort_by(|a, b| b.0.total_cmp(&a.0));
    called.into_iter().take(MOST_TRIED).map(|(_, scenario)| scenario).collect()
}

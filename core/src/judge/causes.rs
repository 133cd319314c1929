//! Where a failure's time went: into which phase, or which scenario of a route.

use std::collections::BTreeSet;

use super::{Comparison, Driver, Evidence, PhaseGrowth};
use crate::explain::{self, Cause, CauseKind, LEAST_OF_SLOWDOWN, Stage};
use crate::metric::{CheckName, Metric};
use crate::observations::{Observations, Subject, Way};
use crate::record::{self, Record};
use crate::route::Graph;
use crate::stats::describe::{mean, statistic_of};

/// Each comparison composes the route again, so only the scenarios with the most time in it are tried.
const MOST_TRIED: usize = 8;

pub fn add(evidence: &mut Evidence, comparison: &Comparison, subject: Subject, check: CheckName) {
    let slower_than =
        if evidence.is_over_tolerance() { comparison.pair_with(subject).map(|pair| pair.baseline) } else { None };
    if subject.is_route {
        evidence.driver = driver(slower_than, comparison.candidate, subject, check);
    } else if let Some(baseline) = slower_than {
        evidence.phase = largest_growth([baseline, comparison.candidate], subject.at(evidence.length), check.metric);
    }
}

/// The named phases that hold a part of the slowdown. They stand as its causes where no better ones are found.
pub fn phases(evidence: &Evidence, comparison: &Comparison, subject: Subject, metric: Metric) -> Vec<Cause> {
    let Some(pair) = comparison.pair_with(subject).filter(|_| !subject.is_route) else { return Vec::new() };
    let (sides, scenario) = ([pair.baseline, pair.candidate], subject.at(evidence.length));
    let mut causes = Vec::new();
    for (stage, metric) in Stage::of(metric).iter().map(|&stage| (stage, stage.metric())) {
        let phases = growth_by_phase(sides, scenario, metric);
        let slowdown_ms: f64 = phases.iter().map(grown).sum();
        let is_a_part = |phase: &PhaseGrowth| slowdown_ms > 0.0 && grown(phase) >= LEAST_OF_SLOWDOWN * slowdown_ms;
        for PhaseGrowth { name, baseline_ms, candidate_ms } in phases.into_iter().filter(is_a_part) {
            let Some(name) = name else { continue };
            causes.push(Cause { name, baseline_ms, candidate_ms, kind: CauseKind::Phase, stage, ..Cause::default() });
        }
    }
    explain::largest_first(&mut causes);
    causes
}

fn grown(phase: &PhaseGrowth) -> f64 {
    phase.candidate_ms - phase.baseline_ms
}

fn largest_growth(sides: [Observations; 2], scenario: Subject, metric: Metric) -> Option<PhaseGrowth> {
    let phases = growth_by_phase(sides, scenario, metric).into_iter();
    phases.max_by(|a, b| grown(a).total_cmp(&grown(b))).filter(|phase| grown(phase) > 0.0)
}

/// Empty unless both sides name phases.
fn growth_by_phase(sides: [Observations; 2], scenario: Subject, metric: Metric) -> Vec<PhaseGrowth> {
    let [before, after] = sides.map(|side| {
        let mut requests = side.requests(scenario.name, Way::Matched);
        requests.retain(|record| !record.phases.is_empty() && scenario.holds(record));
        requests
    });
    if before.is_empty() || after.is_empty() || metric.needs_load() {
        return Vec::new();
    }
    let names: BTreeSet<&String> = before.iter().chain(&after).flat_map(|record| record.phases.keys()).collect();
    let growth = |name: Option<&String>| {
        let mean_ms =
            |requests: &[&Record]| mean(&requests.iter().map(|record| share(record, name, metric)).collect::<Vec<_>>());
        PhaseGrowth { name: name.cloned(), baseline_ms: mean_ms(&before), candidate_ms: mean_ms(&after) }
    };
    names.into_iter().map(Some).chain([None]).map(growth).collect()
}

/// A phase's part of the metric, or without a name the part outside every phase.
fn share(record: &Record, name: Option<&String>, metric: Metric) -> f64 {
    let of_metric = |ttft_ms: f64, gaps_ms: f64| match metric {
        Metric::Ttft => ttft_ms,
        _ if metric.needs_two_tokens() => gaps_ms / record.gaps_ms.len().max(1) as f64,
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

fn heaviest_calls<'a>(baseline: Option<Observations>, candidate: Observations<'a>, route: Subject<'a>) -> Vec<&'a str> {
    let mean_total = |side: Observations, scenario: &str| {
        let totals = record::pool(side.all_of(scenario), Metric::Total);
        if totals.is_empty() { 0.0 } else { mean(&totals) }
    };
    let weighed = |(scenario, calls): (&'a str, usize)| {
        let growth = mean_total(candidate, scenario) - baseline.map_or(0.0, |side| mean_total(side, scenario));
        (calls as f64 * growth, scenario)
    };
    let composed = candidate.composed(route).unwrap_or(Graph::DelayMs(0.0));
    let calls = composed.calls();
    let counted = candidate.scenarios_in(route).into_iter().filter_map(|name| Some((name, *calls.get(name)?)));
    let mut called: Vec<(f64, &str)> = counted.map(weighed).collect();
    called.sort_by(|a, b| b.0.total_cmp(&a.0));
    called.into_iter().take(MOST_TRIED).map(|(_, scenario)| scenario).collect()
}

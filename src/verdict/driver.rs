//! Which scenario a route's failure comes from.

use latency_gate_core::metric::{CheckName, Metric};
use latency_gate_core::record::{self, Record};
use latency_gate_core::stats::describe::{mean, statistic_of};

use super::series::{Side, Subject, Way};
use super::{Driver, Trial};

const MOST_TRIED: usize = 8;

/// The scenario whose slowdown, taken back, saves the route the most time.
/// Where the route did not get slower and is only over its budget, the one that takes the most.
pub fn of_route(trial: &Trial, route: Subject, check: CheckName, got_slower: bool) -> Option<Driver> {
    let time = |side: Side| {
        let rounds: Vec<f64> = side
            .route_rounds(route, check.metric, Way::Matched)
            .values()
            .map(|times| statistic_of(times, check.statistic))
            .collect();
        (!rounds.is_empty()).then(|| mean(&rounds))
    };
    let baseline = trial.baseline_side().filter(|side| got_slower && side.has(route));
    let now = time(trial.candidate)?;
    let saved = |scenario: &str| {
        let mut records: Vec<Record> =
            trial.candidate.records.iter().filter(|record| record.scenario != scenario).cloned().collect();
        match baseline {
            Some(baseline) => records.extend(baseline.all_of(scenario).cloned()),
            None => records.extend(trial.candidate.all_of(scenario).map(|record| record.scaled(0.0))),
        }
        Some(Driver {
            scenario: Some(scenario.to_owned()),
            ms: now - time(Side { records: &records, ..trial.candidate })?,
        })
    };
    // Each trial composes the route again, so only the scenarios with the most time in it are tried.
    let weight = |&(scenario, calls): &(&str, usize)| {
        let time = |side: Side| {
            Some(record::pool(side.all_of(scenario), Metric::Total))
                .filter(|pool| !pool.is_empty())
                .map(|pool| mean(&pool))
        };
        calls as f64 * (time(trial.candidate).unwrap_or(0.0) - baseline.and_then(time).unwrap_or(0.0))
    };
    let mut called: Vec<_> =
        trial.candidate.graphs.get(route.name)?.calls().into_iter().map(|call| (weight(&call), call.0)).collect();
    called.sort_by(|a, b| b.0.total_cmp(&a.0));
    let scenarios: Vec<Driver> =
        called.into_iter().take(MOST_TRIED).filter_map(|(_, scenario)| saved(scenario)).collect();
    let other_graph =
        baseline.filter(|baseline| baseline.graphs.get(route.name) != trial.candidate.graphs.get(route.name));
    let explained: f64 = scenarios.iter().map(|driver| driver.ms).sum();
    let graph = other_graph.and_then(time).map(|before| Driver { scenario: None, ms: now - before - explained });
    scenarios.into_iter().chain(graph).max_by(|a, b| a.ms.total_cmp(&b.ms)).filter(|driver| driver.ms > 0.0)
}

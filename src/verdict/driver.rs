//! Which scenario a route's failure comes from.

use super::series::{Side, Subject, Way};
use super::{Driver, Trial};
use crate::metric::Statistic;
use crate::record::Record;
use crate::stats::describe::{mean, statistic_of};

/// The scenario whose slowdown, taken back, saves the route the most time.
/// Where the route did not get slower and is only over its budget, the one that takes the most.
pub fn of_route(trial: &Trial, route: Subject, statistic: Statistic, got_slower: bool) -> Option<Driver> {
    let time = |side: Side| {
        let rounds: Vec<f64> =
            side.route_rounds(route, Way::Matched).values().map(|totals| statistic_of(totals, statistic)).collect();
        (!rounds.is_empty()).then(|| mean(&rounds))
    };
    let baseline = trial.baseline_side().filter(|side| got_slower && side.has(route));
    let now = time(trial.candidate)?;
    let saved = |scenario: &str| {
        let mut records: Vec<Record> =
            trial.candidate.records.iter().filter(|record| record.scenario != scenario).cloned().collect();
        match baseline {
            Some(baseline) => records.extend(baseline.all_of(scenario).cloned()),
            None => records
                .extend(trial.candidate.all_of(scenario).map(|record| super::calibration::slow_down(record, -1.0))),
        }
        Some(Driver {
            scenario: Some(scenario.to_owned()),
            ms: now - time(Side { records: &records, ..trial.candidate })?,
        })
    };
    let scenarios: Vec<Driver> = trial.candidate.scenarios_in(route).into_iter().filter_map(saved).collect();
    let other_graph =
        baseline.filter(|baseline| baseline.graphs.get(route.name) != trial.candidate.graphs.get(route.name));
    let explained: f64 = scenarios.iter().map(|driver| driver.ms).sum();
    let graph = other_graph.and_then(time).map(|before| Driver { scenario: None, ms: now - before - explained });
    scenarios.into_iter().chain(graph).max_by(|a, b| a.ms.total_cmp(&b.ms)).filter(|driver| driver.ms > 0.0)
}

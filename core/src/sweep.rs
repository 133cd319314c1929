//! The search for the highest rate that meets a scenario's budgets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::audit::{self, Auditor};
use crate::describe::Details;
use crate::judge::Shares;
use crate::judge::{CheckResult, Finding, Refusal, Shortfall};
use crate::metric::{Check, Metric};
use crate::note::Note;
use crate::observations::load::{self, LoadSummary};
use crate::plan::{Plan, Scenario};
use crate::record::{self, Record};
use crate::stats::describe::{mean, quantile, samples_needed};

/// The search ends when the highest good rate and the lowest bad one are this close.
const RESOLUTION: f64 = 1.1;
const MOST_HALVINGS: usize = 3;
const LEAST_REQUESTS: usize = 30;
/// Latency that grows by more than this share of the time that passes shows a queue without end.
const MOST_GROWTH: f64 = 0.1;

/// What one rate gave.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Achieved {
    /// In requests a second.
    pub rate: f64,
    pub requests: usize,
    #[serde(flatten)]
    pub load: LoadSummary,
    /// The value of each check of a time.
    pub times_ms: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, Default)]
pub struct Step {
    pub achieved: Achieved,
    /// Why the rate is too high, if it is.
    pub shortfall: Option<Shortfall>,
    pub results: Vec<CheckResult>,
    pub details: Details,
    pub notes: Vec<Note>,
}

/// The fewest requests with which each budget has a value.
pub fn requests_needed(scenario: &Scenario) -> Result<usize, Refusal> {
    let gaps = scenario.requests.as_ref().map_or(1, |requests| requests.output_tokens.max(2) - 1);
    let needed = |check: &Check| {
        let a_request = if check.name.metric == Metric::Tbt { gaps } else { 1 };
        samples_needed(check.name.statistic).div_ceil(a_request)
    };
    let limits = scenario.checks.iter().filter(|check| audit::applies(check) && check.is_of_speed());
    match limits.map(needed).max() {
        Some(needed) => Ok(needed.max(LEAST_REQUESTS)),
        None => Err(Refusal::NoLimitToSweep { scenario: scenario.name.clone() }),
    }
}

pub fn require_an_answer(records: &[Record]) -> Result<(), Refusal> {
    if records.iter().any(Record::succeeded) {
        return Ok(());
    }
    Err(Refusal::NoAnswerToSweep { first_fault: records.first().map_or("", Record::fault).into() })
}

/// Half of what one request at a time gives.
pub fn first_rate(records: &[Record]) -> Result<f64, Refusal> {
    require_an_answer(records)?;
    Ok(500.0 / mean(&record::pool(records, Metric::Total)).max(1.0))
}

impl Step {
    /// A step goes by the values that it saw. Its results have their intervals.
    pub fn judge(plan: &Plan, scenario: &Scenario, rate: f64, records: &[Record]) -> Result<Self, Refusal> {
        let load = load::summarize(&Vec::from_iter(records), scenario.sla.as_ref()).unwrap_or_default();
        let mut achieved = Achieved { rate, requests: records.len(), load, times_ms: BTreeMap::new() };
        if !records.iter().any(Record::succeeded) {
            return Ok(Self { achieved, shortfall: Some(Shortfall::EveryRequestFailed), ..Self::default() });
        }
        let mut auditor = Auditor::new(plan, None)?;
        for record in records {
            auditor.add(&scenario.name, record.request + 1, record)?;
        }
        let audited = auditor.finish(Shares::AsSeen)?;
        for finding in audited.results.iter().flat_map(|result| &result.findings) {
            if let Finding::Unmeasurable(refusal) = finding {
                return Err(refusal.clone());
            }
        }
        let time = |result: &CheckResult| Some((result.check.clone(), result.evidence.budget?.candidate_ms.value?));
        achieved.times_ms = audited.results.iter().filter_map(time).collect();
        let shortfall = shortfall(&audited.results, records);
        Ok(Self { achieved, shortfall, results: audited.results, details: audited.details, notes: Vec::new() })
    }
}

fn shortfall(results: &[CheckResult], records: &[Record]) -> Option<Shortfall> {
    if load::client_lag(records.iter()).is_some_and(|lag| lag.matters) {
        return Some(Shortfall::GateTooSlow);
    }
    let over: Vec<String> =
        results.iter().filter(|result| result.looks_slower()).map(|result| result.check.clone()).collect();
    if !over.is_empty() {
        return Some(Shortfall::OverLimits(over));
    }
    falls_behind(records).then_some(Shortfall::QueueGrows)
}

/// A short run can be within its budgets at a rate that a long one could not keep up.
fn falls_behind(records: &[Record]) -> bool {
    let timed: Vec<(f64, f64)> =
        records.iter().filter_map(|record| record.start_ms.zip(record.value(Metric::Total))).collect();
    let third = timed.len() / 3;
    let at = |part: usize, share: f64, pick: fn(&(f64, f64)) -> f64| {
        quantile(&timed[part * third..][..third].iter().map(pick).collect::<Vec<_>>(), share)
    };
    // Even the quicker requests of each third are slower than most of the one before, which a cluster of arrivals does not do.
    let grows_into = |part| {
        at(part, 0.25, |request| request.1) - at(part - 1, 0.5, |request| request.1)
            > MOST_GROWTH * (at(part, 0.25, |request| request.0) - at(part - 1, 0.5, |request| request.0))
    };
    third > 0 && grows_into(1) && grows_into(2)
}

/// Doubles the rate until it is too high, and then bisects.
pub struct Search {
    first: f64,
    most: f64,
    steps: Vec<Step>,
}

impl Search {
    pub fn new(first: f64, most: f64) -> Self {
        Self { first: first.min(most), most, steps: Vec::new() }
    }

    pub fn is_new(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn add(&mut self, step: Step) {
        self.steps.push(step);
        self.steps.sort_by(|a, b| a.achieved.rate.total_cmp(&b.achieved.rate));
    }

    /// The number of steps under the first that falls short.
    fn good(&self) -> usize {
        self.steps.iter().take_while(|step| step.shortfall.is_none()).count()
    }

    pub fn next_rate(&self, out_of_time: bool) -> Option<f64> {
        let rate = |index: usize| self.steps.get(index).map(|step| step.achieved.rate);
        match (self.good().checked_sub(1).and_then(rate), rate(self.good())) {
            (None, None) => Some(self.first),
            _ if out_of_time => None,
            (Some(good), None) => (good < self.most).then(|| self.most.min(2.0 * good)),
            (None, Some(bad)) => (self.steps.len() <= MOST_HALVINGS).then_some(bad / 2.0),
            (Some(good), Some(bad)) => (bad > good * RESOLUTION).then(|| (good * bad).sqrt()),
        }
    }

    /// The highest rate that meets the budgets, if any that was tried does.
    pub fn highest_rate(&self) -> Option<f64> {
        Some(self.steps[self.good().checked_sub(1)?].achieved.rate)
    }

    /// By rate.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The step of the highest good rate, or else of the lowest, of which nothing may then pass.
    pub fn answer(&self) -> Step {
        let mut step = self.steps.get(self.good().saturating_sub(1)).cloned().unwrap_or_default();
        for result in step.results.iter_mut().filter(|result| !result.looks_slower()) {
            result.findings.extend(step.shortfall.clone().map(Finding::NoRateHolds));
        }
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::sample_record;

    fn highest(first: f64, capacity: f64) -> Option<f64> {
        let mut search = Search::new(first, 1000.0);
        while let Some(rate) = search.next_rate(false) {
            let shortfall = (rate > capacity).then_some(Shortfall::QueueGrows);
            search.add(Step { achieved: Achieved { rate, ..Achieved::default() }, shortfall, ..Step::default() });
        }
        search.highest_rate()
    }

    #[test]
    fn the_search_ends_within_a_tenth_under_the_capacity_from_either_side() {
        for first in [0.5, 100.0] {
            assert!((37.0 / RESOLUTION..=37.0).contains(&highest(first, 37.0).unwrap()));
        }
        assert_eq!((highest(100.0, 1.0), highest(3.0, 1e9)), (None, Some(1000.0)));
    }

    #[test]
    fn a_growing_queue_is_told_from_a_long_steady_one() {
        let run = |growth: f64| -> Vec<Record> {
            (0..30)
                .map(|index| f64::from(index) * 100.0)
                .map(|at| Record { start_ms: Some(at), ..sample_record(5000.0 + growth * at, &[]) })
                .collect()
        };
        assert_eq!([0.0, 0.25].map(|growth| falls_behind(&run(growth))), [false, true]);
        let mut cluster = run(0.0);
        cluster[20..].iter_mut().for_each(|record| record.ttft_ms = Some(9000.0));
        assert!(!falls_behind(&cluster));
    }
}

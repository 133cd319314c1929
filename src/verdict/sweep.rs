//! The search for the highest rate that meets a scenario's budgets.

use std::collections::BTreeMap;

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::{Plan, Scenario};
use latency_gate_core::record::{self, Record};
use latency_gate_core::stats::describe::{mean, quantile, samples_needed};
use serde::{Deserialize, Serialize};

use super::audit::{self, Auditor};
use super::{Report, Verdict, load};
use crate::config::Select;
use crate::error::{Error, Result};

/// The search ends when the highest good rate and the lowest bad one are this close.
const RESOLUTION: f64 = 1.1;
const MOST_HALVINGS: usize = 3;
const LEAST_REQUESTS: usize = 30;
/// Latency that grows by more than this share of the time that passes shows a queue without end.
const MOST_GROWTH: f64 = 0.1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    /// In requests a second; `None` if no rate that was tried meets the budgets.
    pub highest_rate: Option<f64>,
    /// By rate.
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub rate: f64,
    pub requests: usize,
    #[serde(flatten)]
    pub load: load::LoadSummary,
    /// The value of each check of a time.
    pub times_ms: BTreeMap<String, f64>,
    /// Why the rate is too high, if it is.
    pub shortfall: Option<String>,
}

/// The fewest requests with which each budget has a value.
pub fn requests_needed(scenario: &Scenario) -> Result<usize> {
    let limits = scenario.checks.iter().filter(|check| audit::applies(check) && check.is_of_speed());
    let a_request = |metric| {
        scenario
            .requests
            .as_ref()
            .filter(|_| metric == Metric::Tbt)
            .map_or(1, |requests| requests.output_tokens.max(2) - 1)
    };
    let needed = limits.map(|check| samples_needed(check.name.statistic).div_ceil(a_request(check.name.metric))).max();
    needed.map(|needed| needed.max(LEAST_REQUESTS)).ok_or_else(|| {
        Error::input(format!("`{}` has no budget and no `sla`, so no rate is too high", scenario.name))
            .next("add a check such as `ttft.p95: { budget: 500ms }`")
    })
}

pub fn require_an_answer(records: &[Record]) -> Result<()> {
    let fault = || {
        Error::measure(format!("no request succeeded: {}", records.first().map_or("", Record::fault)))
            .next("mend that, or lower `--from`")
    };
    records.iter().find(|record| record.succeeded()).map(drop).ok_or_else(fault)
}

/// Half of what one request at a time gives.
pub fn first_rate(records: &[Record]) -> Result<f64> {
    require_an_answer(records).map(|()| 500.0 / mean(&record::pool(records, Metric::Total)).max(1.0))
}

impl Step {
    /// A step goes by the values that it saw. The report has their intervals.
    pub fn judge(plan: &Plan, rate: f64, records: &[Record]) -> Result<(Self, Report)> {
        let all: Vec<&Record> = records.iter().collect();
        let load = load::summarize(&all, plan.scenario_meant(None)?.sla.as_ref()).unwrap_or_default();
        let mut step = Self { rate, requests: records.len(), load, ..Self::default() };
        if !records.iter().any(Record::succeeded) {
            step.shortfall = Some("every request failed".into());
            return Ok((step, Report::new(Vec::new(), Vec::new())));
        }
        let mut auditor = Auditor::new(plan, None)?;
        records.iter().try_for_each(|record| auditor.add(record.request + 1, record))?;
        let mut report = auditor.finish()?;
        (report.details.audits, report.notes) = Default::default();
        // As in `check`, a step is too short to bound a share.
        for check in report.checks.iter_mut().filter(|check| check.is_of_a_share() && !check.leans_over_a_limit()) {
            (check.verdict, check.reason) = (Verdict::Pass, None);
        }
        report.verdict = super::worst(&report.checks);
        step.times_ms = report
            .checks
            .iter()
            .filter_map(|check| Some((check.check.clone(), check.budget?.candidate_ms.value?)))
            .collect();
        let over: Vec<&str> =
            report.checks.iter().filter(|check| check.leans_over_a_limit()).map(|check| check.check.as_str()).collect();
        step.shortfall = if load::client_lag(records.iter()).is_some_and(|lag| lag.matters) {
            Some("the gate itself could not send that fast".into())
        } else if !over.is_empty() {
            Some(format!("over the limit in {}", over.join(", ")))
        } else {
            falls_behind(records).then(|| "its queue keeps growing".into())
        };
        Ok((step, report))
    }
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
    steps: Vec<(Step, Report)>,
}

impl Search {
    pub fn new(first: f64, most: f64) -> Self {
        Self { first: first.min(most), most, steps: Vec::new() }
    }

    pub fn is_new(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn add(&mut self, step: Step, report: Report) {
        self.steps.push((step, report));
        self.steps.sort_by(|a, b| a.0.rate.total_cmp(&b.0.rate));
    }

    /// The number of steps under the first that falls short.
    fn good(&self) -> usize {
        self.steps.iter().take_while(|(step, _)| step.shortfall.is_none()).count()
    }

    pub fn next_rate(&self, out_of_time: bool) -> Option<f64> {
        let rate = |index: usize| self.steps.get(index).map(|(step, _)| step.rate);
        match (self.good().checked_sub(1).and_then(rate), rate(self.good())) {
            (None, None) => Some(self.first),
            _ if out_of_time => None,
            (Some(good), None) => (good < self.most).then(|| self.most.min(2.0 * good)),
            (None, Some(bad)) => (self.steps.len() <= MOST_HALVINGS).then_some(bad / 2.0),
            (Some(good), Some(bad)) => (bad > good * RESOLUTION).then(|| (good * bad).sqrt()),
        }
    }

    /// The report of the highest good rate, or else of the lowest, with all steps.
    pub fn into_report(self, scenario: &str) -> Report {
        let best = self.good().checked_sub(1);
        let (steps, reports): (Vec<Step>, Vec<Report>) = self.steps.into_iter().unzip();
        let mut report = reports.into_iter().nth(best.unwrap_or(0)).unwrap_or_default();
        if let Some(shortfall) = steps.first().and_then(|step| step.shortfall.as_ref()) {
            report
                .checks
                .iter_mut()
                .filter(|check| !check.leans_over_a_limit())
                .for_each(|check| check.withhold_pass(shortfall));
            report.verdict = super::worst(&report.checks);
        }
        report
            .details
            .sweeps
            .insert(scenario.into(), Sweep { highest_rate: best.map(|index| steps[index].rate), steps });
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use latency_gate_core::record::sample_record;

    fn highest(first: f64, capacity: f64) -> Option<f64> {
        let mut search = Search::new(first, 1000.0);
        while let Some(rate) = search.next_rate(false) {
            search.add(
                Step { rate, shortfall: (rate > capacity).then(String::new), ..Step::default() },
                Report::default(),
            );
        }
        search.into_report("s").details.sweeps["s"].highest_rate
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

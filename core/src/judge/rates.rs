//! The checks that are not of a time: shares of requests, and requests a second.

use super::change::Change;
use super::evidence::is_thin;
use super::{Advice, Budget, CheckResult, Comparison, Evidence, Figures, Finding, Rate, Verdict, budget};
use crate::metric::{Check, Metric, Unit};
use crate::observations::{Observations, Subject, Way};
use crate::record::{self, Record};
use crate::stats::share::share;
use crate::stats::{Estimate, Risk};

/// What a share of requests needs in order to pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shares {
    /// Its whole interval is under the limit.
    Bounded,
    /// What was seen is under it. A short run could never bound a share of 1%.
    AsSeen,
}

/// The requests that failed or broke the SLA.
pub struct Violations {
    pub count: usize,
    /// Requests that lack a time which the SLA limits.
    pub untold: usize,
    pub of: usize,
}

impl Violations {
    pub fn of(side: Observations, subject: Subject, metric: Metric) -> Self {
        let outcomes = outcomes(side, subject, metric);
        let count = |outcome| outcomes.iter().filter(|&&found| found == outcome).count();
        Self { count: count(Some(true)), untold: count(None), of: outcomes.len() }
    }

    pub fn share(&self, risk: Risk) -> Estimate {
        share(self.count, self.of, risk)
    }

    /// Unless it `can_fail`, a share that is surely over the check's budget is only undecided.
    pub(super) fn hold(
        &self,
        check: &Check,
        shares: Shares,
        can_fail: bool,
        first_failure: Option<Finding>,
        risk: Risk,
    ) -> (Rate, Vec<Finding>) {
        let (found, limit) = (self.share(risk), check.budget.unwrap_or(1.0));
        // No number of requests shows that a share is zero.
        let is_within = |found: Estimate| match shares {
            Shares::Bounded if limit > 0.0 => found.is_under(limit),
            _ => found.value.is_some_and(|value| value <= limit),
        };
        let broken = can_fail && found.is_over(limit);
        let mut findings = Vec::new();
        if broken {
            findings.push(Finding::OverBudget { excess: found.low.map_or(f64::INFINITY, |low| low / limit) });
        } else if !is_within(found) {
            findings.push(match shares {
                Shares::AsSeen => Finding::ShareLooksOver,
                Shares::Bounded => {
                    Finding::Undecided { advice: Advice::MoreRequests, looks_slower: found.value > Some(limit) }
                }
            });
        }
        findings.extend(first_failure.filter(|_| found.value > Some(limit)));
        if self.untold > 0 && !is_within(share(self.count + self.untold, self.of, risk)) {
            findings.push(Finding::SlaTimesMissing { requests: self.untold });
        }
        (Rate { unit: Unit::Share, baseline: None, candidate: found, limit: Some(limit), broken }, findings)
    }

    /// The share alone.
    pub fn seen(side: Observations, subject: Subject, metric: Metric) -> Option<f64> {
        let Self { count, of, .. } = Self::of(side, subject, metric);
        (of > 0).then(|| count as f64 / of as f64)
    }
}

fn outcomes(side: Observations, subject: Subject, metric: Metric) -> Vec<Option<bool>> {
    let violates = |record: &Record| match subject.sla {
        Some(sla) if metric == Metric::Sla => record.breaks(sla),
        _ => Some(!record.succeeded()),
    };
    // Turns change a request's times, and not whether it fails.
    match metric {
        Metric::Sla => side.attempts(subject.name, Way::Straight).map(violates).collect(),
        _ => side.all_of(subject.name).map(violates).collect(),
    }
}

fn evidence(comparison: &Comparison, subject: Subject, check: &Check, rate: Rate) -> Evidence {
    let metric = check.name.metric;
    let soaks = comparison.candidate.processes_of(subject.name).filter_map(|process| process.usage.soak);
    let in_soaks = if metric == Metric::ErrorRate { soaks.map(|soak| soak.requests).sum() } else { 0 };
    let requests = outcomes(comparison.candidate, subject, metric).len() + in_soaks;
    Evidence {
        tolerance: check.tolerance,
        rate: Some(rate),
        no_baseline: rate.baseline.is_none(),
        rounds: rounds(comparison, subject),
        is_thin: is_thin(rounds(comparison, subject), requests),
        ..Evidence::default()
    }
}

fn rounds(comparison: &Comparison, subject: Subject) -> usize {
    record::by_round(comparison.candidate.all_of(subject.name)).len()
}

pub fn examine_share(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
    let violations = |side| Violations::of(side, subject, check.name.metric);
    // A process that happens to be slow breaks an SLA in all of its requests.
    let has_the_starts = check.name.metric != Metric::Sla
        || comparison.looks.confirms(comparison.candidate.straight_rounds(subject, Metric::Sla));
    let first = comparison.candidate.first_failure(subject.name);
    let first = first.map(|first| Finding::FirstFailure { line: None, fault: first.fault().to_owned() });
    let (rate, findings) = violations(comparison.candidate).hold(check, Shares::AsSeen, has_the_starts, first, risk);
    let rate =
        Rate { baseline: comparison.pair_with(subject).map(|pair| violations(pair.baseline).share(risk)), ..rate };
    CheckResult::new(subject.name, check, evidence(comparison, subject, check, rate), findings)
}

/// Each round gives the time that it took a request, which is compared like any other and then turned over.
pub fn examine_rate(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
    let time = |side: Observations| side.absolute(subject, check.name, risk);
    let per_second = |time: Estimate| time.inverse().map(|a_millisecond| a_millisecond * 1e3);
    let undecided = |looks_slower| Finding::Undecided { advice: Advice::MoreRequests, looks_slower };
    let candidate_ms = time(comparison.candidate);
    let straight_rounds = comparison.candidate.straight_rounds(subject, check.name.metric);
    let more_time = check.tolerance.map(|loss| loss / (1.0 - loss).max(1e-9));
    let change = Change::of(comparison, subject, check.name, more_time, risk);

    let mut findings = Vec::new();
    let compared = more_time.zip(change);
    if let Some((more_time, change)) = compared {
        match change.verdict(more_time) {
            Verdict::Pass => {}
            Verdict::Inconclusive => findings.push(undecided(change.looks_over(more_time))),
            _ => findings.push(Finding::OverTolerance { length: None, excess: change.excess(more_time) }),
        }
    }
    let floor = check.budget.map(|floor| {
        Budget::new(
            1e3 / floor,
            candidate_ms,
            comparison.looks.least_excess(straight_rounds),
            comparison.enforce_budgets,
        )
    });
    match floor {
        Some(floor) => {
            let looks_slower = candidate_ms.value > Some(floor.limit_ms);
            findings.extend(budget::finding(floor, compared.is_some(), || undecided(looks_slower)));
        }
        None if compared.is_none() => findings.push(Finding::NoBaseline),
        None => {}
    }

    let rate = Rate {
        unit: Unit::PerSecond,
        baseline: comparison.pair_with(subject).map(|pair| per_second(time(pair.baseline))),
        candidate: per_second(candidate_ms),
        limit: check.budget,
        broken: floor.is_some_and(|floor| floor.verdict == Verdict::Regression),
    };
    let loss = change.map(|change| change.estimate.map(|more| more / (1.0 + more)));
    let figures = Figures { change: loss, ..Figures::default() };
    CheckResult::new(subject.name, check, Evidence { figures, ..evidence(comparison, subject, check, rate) }, findings)
}

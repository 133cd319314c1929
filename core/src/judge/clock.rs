//! A worker's own times against the gate's clock.
//!
//! A worker times itself, so work that it moves out of the timed part, or that it leaves to a GPU without
//! waiting for the result, makes it look faster. The gate also times each request from outside.

use super::untimed::{self, Growth, Span, Test};
use super::{CheckResult, Comparison, Finding, Limit, Role};
use crate::metric::{Check, Metric};
use crate::observations::{Observations, Subject};
use crate::record::Record;
use crate::stats::Risk;
use crate::stats::describe::median;

/// A pipe and a wake-up never take this long for the typical request.
const MOST_OVERHEAD_MS: f64 = 5.0;
/// Nor do they differ by this much between two sides.
const OVERHEAD_NOISE_MS: f64 = 0.3;
/// Units are a thousand apart. Two clocks that differ by about a third of that do not count in the same one.
const WRONG_UNIT_FACTOR: f64 = 300.0;
/// For a check that has only a budget.
const USUAL_TOLERANCE: f64 = 0.1;
/// No model makes a token in a microsecond.
const SHORTEST_TIME_MS: f64 = 1e-3;

/// The medians of a side's requests that both clocks timed.
#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    ttft_ms: f64,
    pub reported_ms: f64,
    pub seen_ms: f64,
    /// Negative where the worker claims more time than passed.
    untimed_ms: f64,
    reset_ms: Option<f64>,
}

impl Clocks {
    pub fn of(side: Observations, scenario: Subject) -> Option<Self> {
        let is_timed = |record: &&Record| record.succeeded() && record.untimed_ms.is_some() && scenario.holds(record);
        let requests: Vec<&Record> = side.all_of(scenario.name).filter(is_timed).collect();
        let median_of = |time: &dyn Fn(&Record) -> Option<f64>| {
            let times: Vec<f64> = requests.iter().filter_map(|record| time(record)).collect();
            (!times.is_empty()).then(|| median(&times))
        };
        Some(Self {
            ttft_ms: median_of(&|record| record.reported(Metric::Ttft))?,
            reported_ms: median_of(&|record| record.reported(Metric::Total))?,
            seen_ms: median_of(&|record| Some(record.reported(Metric::Total)? + record.untimed_ms?))?,
            untimed_ms: median_of(&|record| record.untimed_ms)?,
            reset_ms: median_of(&|record| record.reset_ms),
        })
    }

    /// It reports over twice the time that passed.
    pub fn overstates(self) -> bool {
        self.reported_ms > 2.0 * self.seen_ms + MOST_OVERHEAD_MS
    }

    /// A request that is all overhead says nothing about its unit.
    fn has_wrong_unit(self) -> bool {
        let worked_ms = self.seen_ms - self.reset_ms.unwrap_or(0.0);
        let factor = f64::max(self.reported_ms / worked_ms, worked_ms / self.reported_ms);
        worked_ms > MOST_OVERHEAD_MS && factor > WRONG_UNIT_FACTOR
    }

    fn disagreement(self, role: Role) -> Finding {
        Finding::ClockDisagrees { role, reported_ms: self.reported_ms, seen_ms: self.seen_ms }
    }

    /// The part of a request that a metric is about, any of which could have been moved out.
    fn span_ms(self, metric: Metric) -> f64 {
        match metric {
            Metric::Ttft => self.ttft_ms,
            _ if metric.needs_two_tokens() => self.reported_ms - self.ttft_ms,
            _ => self.reported_ms,
        }
    }
}

pub fn doubts(
    comparison: &Comparison,
    subject: Subject,
    check: &Check,
    result: &CheckResult,
    risk: Risk,
) -> Vec<Finding> {
    let (metric, evidence) = (check.name.metric, &result.evidence);
    let mut doubts = Vec::new();
    let is_zero = |side: Observations| side.best_guess(subject, check.name).is_some_and(|time| time < SHORTEST_TIME_MS);
    // A queue may well be empty.
    if metric.is_time() && !metric.needs_load() && !subject.is_route && is_zero(comparison.candidate) {
        let finding = Finding::TimeIsZero { metric };
        doubts.push(if comparison.baseline_side().is_some_and(is_zero) { finding } else { finding.confirmed_if(true) });
    }

    // What the timed slowdown has left of the tolerance may go untimed. One that is over it needs no help to fail.
    let is_over = result.breaches().any(|breach| matches!(breach.limit, Limit::Tolerance(_)));
    let change = evidence.figures.change.filter(|_| !is_over);
    let slowdown = change.and_then(|change| change.value).unwrap_or(0.0).max(0.0);
    let room = check.tolerance.map_or(USUAL_TOLERANCE, |tolerance| (tolerance - slowdown).max(0.0));
    let test = |before: Clocks| Test {
        statistic: check.name.statistic,
        scale: (before.seen_ms / before.reported_ms).min(1.0),
        allowed_ms: OVERHEAD_NOISE_MS.max(room * before.span_ms(if subject.is_route { Metric::Total } else { metric })),
        risk,
    };
    let is_confirmed = comparison.looks.confirms(evidence.rounds);
    for scenario in comparison.candidate.scenarios_in(subject).into_iter().map(Subject::scenario) {
        let lengths = comparison.lengths(scenario).into_iter().map(Some);
        let mut parts = [None].into_iter().chain(lengths).map(|length| scenario.at(length));
        doubts.extend(parts.find_map(|part| of_part(comparison, part, test, is_confirmed)));
    }
    doubts
}

fn of_part(
    comparison: &Comparison,
    part: Subject,
    test: impl Fn(Clocks) -> Test,
    is_confirmed: bool,
) -> Option<Finding> {
    let now = Clocks::of(comparison.candidate, part)?;
    let Some(before) = comparison.baseline_side().and_then(|side| Clocks::of(side, part)) else {
        return alone(now, is_confirmed);
    };
    let disagrees = |side: Clocks, other: Clocks| side.has_wrong_unit() || side.overstates() && other.untimed_ms >= 0.0;
    // The baseline's fault is not the candidate's to answer for.
    if before.has_wrong_unit() {
        return Some(before.disagreement(Role::Baseline));
    }
    if disagrees(now, before) {
        return Some(now.disagreement(Role::Candidate).confirmed_if(is_confirmed));
    }
    // Each on its own, so that the noise of a long reset does not hide what grew beside it.
    let grown = [Span::Reset, Span::BesideReset, Span::Untimed].into_iter().find_map(|span| {
        let Growth { baseline_ms, candidate_ms, is_confirmed } = untimed::growth(comparison, part, span, test(before))?;
        let finding = match span {
            Span::Reset => Finding::ResetGrew { baseline_ms, candidate_ms },
            Span::BesideReset | Span::Untimed => Finding::UntimedWorkGrew { baseline_ms, candidate_ms },
        };
        Some(finding.confirmed_if(is_confirmed))
    });
    grown.or_else(|| disagrees(before, now).then(|| before.disagreement(Role::Baseline)))
}

/// With no baseline to show that it was always so, a long untimed part may be the request's own work.
fn alone(now: Clocks, is_confirmed: bool) -> Option<Finding> {
    let Clocks { reported_ms, untimed_ms, .. } = now;
    let longest_ms = reported_ms.max(MOST_OVERHEAD_MS);
    if now.has_wrong_unit() {
        return Some(now.disagreement(Role::Candidate).confirmed_if(is_confirmed));
    }
    match now.reset_ms {
        Some(reset_ms) if reset_ms > longest_ms => Some(Finding::ResetOutlastsRequest { reported_ms, reset_ms }),
        _ if untimed_ms > longest_ms => Some(Finding::MostlyUntimed { reported_ms, untimed_ms }),
        _ => None,
    }
}

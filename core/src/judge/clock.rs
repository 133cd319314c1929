//! A worker's own times against the gate's clock.
//!
//! A worker times itself, so work that it moves out of the timed part, or that it leaves to a GPU without
//! waiting for the result, makes it look faster. The gate also times each straight request from outside.

use super::untimed::{Growth, Span};
use super::{Comparison, Evidence, Finding, Role};
use crate::metric::{Check, Metric, Statistic};
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::stats::describe::median;

/// A pipe and a wake-up never take this long for the typical request.
const MOST_OVERHEAD_MS: f64 = 5.0;
/// Nor do they differ by this much between two sides.
const OVERHEAD_NOISE_MS: f64 = 0.3;
/// Units are a thousand apart. Two clocks that differ by about a third of that do not count in the same one.
const WRONG_UNIT_FACTOR: f64 = 300.0;
/// A stand-in that answers at once can be held up this long by a busy machine.
const LONGEST_HOLD_UP_MS: f64 = 20.0;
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
        let mut requests = side.requests(scenario.name, Way::Straight);
        requests.retain(|record| record.untimed_ms.is_some() && scenario.holds(record));
        let median_of = |time: &dyn Fn(&Record) -> Option<f64>| {
            let times: Vec<f64> = requests.iter().filter_map(|record| time(record)).collect();
            (!times.is_empty()).then(|| median(&times))
        };
        Some(Self {
            ttft_ms: median_of(&|record| record.reported(Metric::Ttft))?,
            reported_ms: median_of(&|record| record.reported(Metric::Total))?,
            seen_ms: median_of(&|record| Span::Whole.of(record))?,
            untimed_ms: median_of(&|record| record.untimed_ms)?,
            reset_ms: median_of(&|record| record.reset_ms),
        })
    }

    /// It reports over twice the time that passed.
    pub fn overstates(self) -> bool {
        self.reported_ms > 2.0 * self.seen_ms + MOST_OVERHEAD_MS
    }

    /// A stand-in that answers at once with made-up times has no unit to be wrong about.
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

/// How much of a check's time may go untimed before the check would be over its limit.
#[derive(Clone, Copy)]
struct Allowance {
    metric: Metric,
    statistic: Statistic,
    tolerance: f64,
    /// What the timed slowdown has left of the tolerance.
    room: f64,
}

pub fn doubts(comparison: &Comparison, subject: Subject, check: &Check, evidence: &Evidence) -> Vec<Finding> {
    let metric = check.name.metric;
    let mut doubts = Vec::new();
    let shown_ms = evidence.figures.candidate_ms.and_then(|time| time.value);
    let time_ms = || shown_ms.or_else(|| comparison.candidate.best_guess(subject, check.name));
    // A queue may well be empty.
    if metric.is_time() && !metric.needs_load() && time_ms().is_some_and(|time| time < SHORTEST_TIME_MS) {
        doubts.push(Finding::TimeIsZero { metric });
    }

    let slowdown = evidence.figures.change.and_then(|change| change.value).unwrap_or(0.0).max(0.0);
    let allowance = Allowance {
        metric: if subject.is_route { Metric::Total } else { metric },
        statistic: check.name.statistic,
        tolerance: check.tolerance.unwrap_or(USUAL_TOLERANCE),
        room: check.tolerance.map_or(USUAL_TOLERANCE, |tolerance| (tolerance - slowdown).max(0.0)),
    };
    for scenario in comparison.candidate.scenarios_in(subject).into_iter().map(Subject::scenario) {
        let lengths = comparison.lengths(scenario).into_iter().map(Some);
        let mut parts = [None].into_iter().chain(lengths).map(|length| scenario.at(length));
        doubts.extend(parts.find_map(|part| of_part(comparison, part, allowance)));
    }
    doubts
}

fn of_part(comparison: &Comparison, part: Subject, allowance: Allowance) -> Option<Finding> {
    let now = Clocks::of(comparison.candidate, part)?;
    let Some(before) = comparison.baseline_side().and_then(|side| Clocks::of(side, part)) else { return alone(now) };
    let sides = [(Role::Candidate, now, before), (Role::Baseline, before, now)];
    if let Some((role, side, _)) = sides.into_iter().find(|(_, side, _)| side.has_wrong_unit()) {
        return Some(side.disagreement(role));
    }
    if let Some(growth) = untimed_growth(comparison, part, allowance, before) {
        return Some(growth);
    }
    for (role, side, other) in sides {
        if side.overstates() && other.untimed_ms >= 0.0 {
            return Some(side.disagreement(role));
        }
    }
    if !now.overstates() && !before.overstates() {
        return None;
    }
    // Both sides make their times up, and the ratio stands for as long as the real time bears it out.
    let allowed_ms = LONGEST_HOLD_UP_MS.max(allowance.tolerance * before.seen_ms);
    let growth = Growth::of(comparison, part, Span::Whole, Statistic::MEDIAN)?;
    growth.exceeds(allowed_ms).then(|| now.disagreement(Role::Candidate))
}

fn untimed_growth(comparison: &Comparison, part: Subject, allowance: Allowance, before: Clocks) -> Option<Finding> {
    let allowed_ms = OVERHEAD_NOISE_MS.max(allowance.room * before.span_ms(allowance.metric));
    // Each on its own, so that the noise of a long reset does not hide what grew beside it.
    for span in [Span::Reset, Span::BesideReset, Span::Untimed] {
        let Some(growth) = Growth::of(comparison, part, span, allowance.statistic) else { continue };
        if !growth.exceeds(allowed_ms) {
            continue;
        }
        let Growth { baseline_ms, candidate_ms, .. } = growth;
        return Some(match span {
            Span::Reset => Finding::ResetGrew { baseline_ms, candidate_ms },
            _ => Finding::UntimedWorkGrew { baseline_ms, candidate_ms },
        });
    }
    None
}

/// With no baseline to show that it was always so, a long untimed part may be the request's own work.
fn alone(now: Clocks) -> Option<Finding> {
    let Clocks { reported_ms, untimed_ms, .. } = now;
    let longest_ms = reported_ms.max(MOST_OVERHEAD_MS);
    if now.has_wrong_unit() {
        return Some(now.disagreement(Role::Candidate));
    }
    match now.reset_ms {
        Some(reset_ms) if reset_ms > longest_ms => Some(Finding::ResetOutlastsRequest { reported_ms, reset_ms }),
        _ if untimed_ms > longest_ms => Some(Finding::MostlyUntimed { reported_ms, untimed_ms }),
        _ => None,
    }
}

//! A worker's own times against the gate's clock.
//!
//! A worker times itself, so work that it moves out of the timed part, or that it leaves to a GPU without
//! waiting for the result, makes it look faster. The gate also times each straight request from outside.

use super::{Evidence, Finding, Role, Trial};
use crate::metric::{Check, Metric};
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::stats::describe::median;

/// A pipe and a wake-up never take this long for the typical request.
const MOST_OVERHEAD_MS: f64 = 5.0;
/// Nor do they differ by this much between two sides.
const OVERHEAD_NOISE_MS: f64 = 0.3;
/// A worker that does not report its reset may have a long one, up to this many times its request.
const LONGEST_HIDDEN_RESET: f64 = 10.0;
/// Untimed work drifts with the machine like any other, so a smaller factor is no growth.
const LEAST_GROWTH: f64 = 1.25;
/// For a check that has only a budget.
const USUAL_TOLERANCE: f64 = 0.1;
/// No model makes a token in a microsecond.
const SHORTEST_TIME_MS: f64 = 1e-3;

/// The medians of a side's requests that both clocks timed.
#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    ttft_ms: f64,
    pub reported_ms: f64,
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
        // The wait in a batcher's queue is the gate's own figure.
        let own = |record: &Record, metric| Some(record.value(metric)? - record.queue_ms.unwrap_or(0.0));
        Some(Self {
            ttft_ms: median_of(&|record| own(record, Metric::Ttft))?,
            reported_ms: median_of(&|record| own(record, Metric::Total))?,
            untimed_ms: median_of(&|record| record.untimed_ms)?,
            reset_ms: median_of(&|record| record.reset_ms),
        })
    }

    pub fn seen_ms(self) -> f64 {
        self.reported_ms + self.untimed_ms
    }

    /// It reports over twice the time that passed.
    pub fn overstates(self) -> bool {
        self.reported_ms > 2.0 * self.seen_ms() + MOST_OVERHEAD_MS
    }

    fn understates(self) -> bool {
        let allowed_ms = match self.reset_ms {
            Some(reset_ms) => reset_ms + self.reported_ms.max(MOST_OVERHEAD_MS),
            None => (LONGEST_HIDDEN_RESET * self.reported_ms).max(MOST_OVERHEAD_MS),
        };
        self.untimed_ms > allowed_ms
    }

    fn disagreement(self, role: Role) -> Finding {
        Finding::ClockDisagrees { role, reported_ms: self.reported_ms, seen_ms: self.seen_ms() }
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

pub fn doubts(trial: &Trial, subject: Subject, check: &Check, evidence: &Evidence) -> Vec<Finding> {
    let metric = check.name.metric;
    let mut doubts = Vec::new();
    let shown_ms = evidence.figures.candidate_ms.and_then(|time| time.value);
    let time_ms = || shown_ms.or_else(|| trial.candidate.best_guess(subject, check.name));
    // A queue may well be empty.
    if metric.is_time() && !metric.needs_load() && time_ms().is_some_and(|time| time < SHORTEST_TIME_MS) {
        doubts.push(Finding::TimeIsZero { metric });
    }

    let slowdown = evidence.figures.change.and_then(|change| change.value).unwrap_or(0.0).max(0.0);
    let room = check.tolerance.map_or(USUAL_TOLERANCE, |tolerance| (tolerance - slowdown).max(0.0));
    let metric = if subject.is_route { Metric::Total } else { metric };
    for scenario in trial.candidate.scenarios_in(subject).into_iter().map(Subject::scenario) {
        let lengths = trial.lengths(scenario).into_iter().map(Some);
        let mut parts = [None].into_iter().chain(lengths).map(|length| scenario.at(length));
        doubts.extend(parts.find_map(|part| of_part(trial, part, metric, room)));
    }
    doubts
}

/// `room` is the share of the metric's time that may go untimed before the check would be over its limit.
fn of_part(trial: &Trial, part: Subject, metric: Metric, room: f64) -> Option<Finding> {
    let now = Clocks::of(trial.candidate, part)?;
    let Some(before) = trial.baseline_side().and_then(|side| Clocks::of(side, part)) else { return alone(now) };

    let (baseline_ms, candidate_ms) = (before.untimed_ms.max(0.0), now.untimed_ms);
    let has_grown = candidate_ms > LEAST_GROWTH * baseline_ms + OVERHEAD_NOISE_MS;
    let growth_ms = candidate_ms - baseline_ms;
    if has_grown && growth_ms > room * before.span_ms(metric) {
        return Some(match before.reset_ms.zip(now.reset_ms) {
            Some((baseline_ms, candidate_ms)) if candidate_ms - baseline_ms > growth_ms / 2.0 => {
                Finding::ResetGrew { baseline_ms, candidate_ms }
            }
            _ => Finding::UntimedWorkGrew { baseline_ms, candidate_ms },
        });
    }
    // Where both sides overstate, their ratio is still the change.
    let is_alone_off = |side: Clocks, other: Clocks| side.overstates() && other.untimed_ms >= 0.0;
    if now.understates() || is_alone_off(now, before) {
        return Some(now.disagreement(Role::Candidate));
    }
    is_alone_off(before, now).then(|| before.disagreement(Role::Baseline))
}

/// With no baseline to show that it was always so, a long reset may be the wait for a GPU that was not read back.
fn alone(now: Clocks) -> Option<Finding> {
    if now.understates() {
        return Some(now.disagreement(Role::Candidate));
    }
    let (reported_ms, reset_ms) = (now.reported_ms, now.reset_ms?);
    (reset_ms > reported_ms.max(MOST_OVERHEAD_MS)).then_some(Finding::ResetOutlastsRequest { reported_ms, reset_ms })
}

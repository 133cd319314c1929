//! Whether the time that only the gate's clock sees has grown from the baseline to the candidate.

use std::collections::BTreeMap;

use super::Comparison;
use crate::metric::{Metric, Statistic};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::stats::describe::{deviation, mean, statistic_of, student};
use crate::stats::looks::FIRST_LOOK;

/// Two builds of the same source differ by this factor.
const LEAST_GROWTH_IN_TURNS: f64 = 1.02;
/// Between two runs, untimed work drifts with the machine like any other.
const LEAST_GROWTH_BETWEEN_RUNS: f64 = 1.25;
/// A doubt fails nothing, and the next look can take it back, so it needs less proof than a failure.
const RISK: f64 = 0.05;

/// A part of a request by the gate's clock.
#[derive(Clone, Copy)]
pub enum Span {
    Whole,
    /// All that the worker did not report as the request's time.
    Untimed,
    Reset,
    BesideReset,
}

impl Span {
    pub fn of(self, record: &Record) -> Option<f64> {
        let untimed_ms = record.untimed_ms?;
        let time_ms = match self {
            Self::Whole => record.reported(Metric::Total)? + untimed_ms,
            Self::Untimed => untimed_ms,
            Self::Reset => record.reset_ms?,
            Self::BesideReset => untimed_ms - record.reset_ms?,
        };
        Some(time_ms.max(0.0))
    }
}

/// A statistic of one span on both sides.
#[derive(Clone, Copy)]
pub struct Growth {
    pub baseline_ms: f64,
    pub candidate_ms: f64,
    is_beyond_noise: bool,
}

impl Growth {
    pub fn of(comparison: &Comparison, part: Subject, span: Span, statistic: Statistic) -> Option<Self> {
        let figure = |side: Observations| {
            let requests = side.requests(part.name, Way::Straight).into_iter().filter(|record| part.holds(record));
            let times: Vec<f64> = requests.filter_map(|record| span.of(record)).collect();
            (!times.is_empty()).then(|| statistic_of(&times, statistic))
        };
        let (baseline_ms, candidate_ms) = (figure(comparison.baseline_side()?)?, figure(comparison.candidate)?);
        let is_beyond_noise = match comparison.pair_in_turns() {
            Some(pair) => candidate_ms > LEAST_GROWTH_IN_TURNS * baseline_ms && grows_steadily(pair, part, span),
            None => candidate_ms > LEAST_GROWTH_BETWEEN_RUNS * baseline_ms,
        };
        Some(Self { baseline_ms, candidate_ms, is_beyond_noise })
    }

    pub fn exceeds(self, allowed_ms: f64) -> bool {
        self.is_beyond_noise && self.candidate_ms - self.baseline_ms > allowed_ms
    }
}

/// Whether the rounds agree that it grew. A few rounds cannot speak against it.
fn grows_steadily(pair: Pair, part: Subject, span: Span) -> bool {
    let mut differences = BTreeMap::<usize, Vec<f64>>::new();
    for (before, after) in pair.requests(part, Way::Straight) {
        let Some((earlier, later)) = span.of(before).zip(span.of(after)) else { continue };
        differences.entry(after.round).or_default().push(later - earlier);
    }
    let by_round: Vec<f64> = differences.values().map(|round| mean(round)).collect();
    if by_round.len() < FIRST_LOOK {
        return true;
    }
    let error = deviation(&by_round) / (by_round.len() as f64).sqrt();
    mean(&by_round) > student(RISK, by_round.len() - 1) * error
}

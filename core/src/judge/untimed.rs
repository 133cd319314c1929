//! Whether the time that only the gate's clock sees has grown from the baseline to the candidate.

use super::Comparison;
use crate::metric::{Metric, Statistic};
use crate::observations::{Observations, Subject};
use crate::record::Record;
use crate::stats::Risk;
use crate::stats::describe::statistic_of;

/// Two builds of the same source differ by this factor.
const LEAST_GROWTH_IN_TURNS: f64 = 1.02;
/// Between two runs, untimed work drifts with the machine like any other.
const LEAST_GROWTH_BETWEEN_RUNS: f64 = 1.25;
/// A suspicion fails nothing, and the next look can take it back, so it needs less proof than an error.
const RISK_OF_SUSPECTING: f64 = 0.05;

/// A part of a request by the gate's clock.
#[derive(Clone, Copy)]
pub enum Span {
    /// All that the worker did not report as the request's time.
    Untimed,
    Reset,
    BesideReset,
}

impl Span {
    /// `scale` is the real time that a reported millisecond stands for.
    fn of(self, record: &Record, scale: f64) -> Option<f64> {
        let untimed_ms = record.untimed_ms? + (1.0 - scale) * record.reported(Metric::Total)?;
        let time_ms = match self {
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
    pub is_confirmed: bool,
}

/// What is compared, and by how much it may grow.
#[derive(Clone, Copy)]
pub struct Test {
    pub statistic: Statistic,
    pub scale: f64,
    pub allowed_ms: f64,
    pub risk: Risk,
}

/// `None` unless it grew by more than is allowed, and than noise explains.
pub fn growth(comparison: &Comparison, part: Subject, span: Span, test: Test) -> Option<Growth> {
    let time = |record: &Record| span.of(record, test.scale).filter(|_| record.succeeded());
    let figure = |side: Observations| {
        let times: Vec<f64> = side.all_of(part.name).filter(|record| part.holds(record)).filter_map(time).collect();
        (!times.is_empty()).then(|| statistic_of(&times, test.statistic))
    };
    let (baseline_ms, candidate_ms) = (figure(comparison.baseline_side()?)?, figure(comparison.candidate)?);
    let least = if comparison.pair_in_turns().is_some() { LEAST_GROWTH_IN_TURNS } else { LEAST_GROWTH_BETWEEN_RUNS };
    if candidate_ms <= (baseline_ms + test.allowed_ms).max(least * baseline_ms) {
        return None;
    }
    let difference = comparison.difference(part, time)?;
    let is_confirmed = comparison.confirms(&difference, test.risk);
    let is_suspected =
        difference.by_request.degrees_of_freedom == 0 || difference.by_request.is_over(RISK_OF_SUSPECTING);
    (is_confirmed || is_suspected).then_some(Growth { baseline_ms, candidate_ms, is_confirmed })
}

//! A check's interval against its limit, for drawing.

use latency_gate_core::judge::Verdict;
use latency_gate_core::metric::Unit;
use latency_gate_core::stats::Estimate;

use crate::report::model::ReportedCheck;

/// Positions from 0 to 1, with the limit in the middle and worse to the right. They may lie outside.
pub struct Gauge {
    pub interval: Estimate,
    /// Where no change would be.
    pub unchanged: Option<f64>,
}

impl Gauge {
    pub fn of(check: &ReportedCheck) -> Option<Self> {
        let against_budget = |found: Estimate, limit: f64| Self {
            interval: found.map(|value| value / limit.max(1e-9) / 2.0),
            unchanged: None,
        };
        let gauge = match (
            check.evidence.tolerance.zip(check.evidence.figures.change),
            check.evidence.budget,
            check.evidence.rate,
        ) {
            (Some((tolerance, change)), ..) if !check.evidence.breaks_budget() => {
                let width = 4.0 * tolerance.max(0.005);
                Self {
                    interval: change.map(|change| 0.5 + (change - tolerance) / width),
                    unchanged: Some(0.5 - tolerance / width),
                }
            }
            (_, Some(budget), _) => against_budget(budget.candidate_ms, budget.limit_ms),
            (_, _, Some(rate)) if rate.unit == Unit::PerSecond => {
                against_budget(rate.candidate.inverse(), rate.limit?.recip())
            }
            // It passed on the share that was seen, and not on its interval.
            (_, _, Some(rate))
                if rate.unit == Unit::Share
                    && check.verdict == Verdict::Pass
                    && !rate.candidate.is_under(rate.limit?) =>
            {
                against_budget(Estimate::around(rate.candidate.value?, 0.0, 0.0), rate.limit?)
            }
            (_, _, rate) => against_budget(rate?.candidate, rate?.limit?),
        };
        (gauge.interval != Estimate::default()).then_some(gauge)
    }

    /// Shrunk towards the limit until every known end is on the scale.
    pub fn fitted(self) -> Self {
        let Estimate { value, low, high } = self.interval;
        let reach =
            [value, low, high].into_iter().flatten().map(|position| (position - 0.5).abs() / 0.48).fold(1.0, f64::max);
        let shrunk = |position: f64| 0.5 + (position - 0.5) / reach;
        Self { interval: self.interval.map(shrunk), unchanged: self.unchanged.map(shrunk) }
    }

    /// The interval's two ends, of which an unknown one is off the scale.
    pub fn ends(&self) -> [f64; 2] {
        [self.interval.low.unwrap_or(-1.0), self.interval.high.unwrap_or(2.0)]
    }
}

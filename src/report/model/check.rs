//! A judged check, as reports hold it and as rows show it.

use latency_gate_core::judge::{CheckResult, Evidence, Figures, Finding, Limit, Verdict, speed_up};
use latency_gate_core::metric::Unit;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

use crate::report::words;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportedCheck {
    pub subject: String,
    pub check: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The kind of each finding, as a stable name for scripts.
    #[serde(default)]
    pub findings: Vec<String>,
    /// Something other than a wide interval keeps it from passing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
    /// It fails for something other than its tolerance or budget, such as a crash, a leak or drift.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fails_outright: bool,
    /// Some of that is what an acceptance without a bound covers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_be_accepted: bool,
    /// Why the check is undecided and what would settle it, or what failed if not its limits.
    #[serde(default)]
    pub reason: Option<String>,
    /// The reason that `accept` or `bless --reason` gave for a slowdown which therefore passes.
    #[serde(default)]
    pub accepted: Option<String>,
    /// The check's line in the config.
    #[serde(default)]
    pub line: Option<usize>,
}

impl From<&CheckResult> for ReportedCheck {
    fn from(result: &CheckResult) -> Self {
        let verdict = result.verdict();
        let accepted = result.findings.iter().find_map(|finding| match finding {
            Finding::Accepted { reason, .. } | Finding::HeldToAcceptedBound { reason } if verdict == Verdict::Pass => {
                Some(reason.clone())
            }
            _ => None,
        });
        let mut findings: Vec<String> = result.findings.iter().map(|finding| finding.kind().into()).collect();
        findings.dedup();
        Self {
            subject: result.subject.clone(),
            check: result.check.clone(),
            verdict,
            evidence: result.evidence.clone(),
            findings,
            in_doubt: result.is_in_doubt(),
            fails_outright: result.breaches().any(|breach| {
                !matches!(breach.limit, Limit::Tolerance(_) | Limit::Budget) && result.excuse_for(breach).is_none()
            }),
            can_be_accepted: result
                .breaches()
                .any(|breach| breach.can_be_intended && result.excuse_for(breach).is_none()),
            reason: words::reason(result),
            accepted,
            line: result.line,
        }
    }
}

/// The absolute figures of a check's row, whether or not they are times.
#[derive(Clone, Copy)]
pub struct Shown {
    pub unit: Unit,
    pub baseline: Option<Estimate>,
    pub candidate: Option<Estimate>,
    pub budget: Option<f64>,
}

impl ReportedCheck {
    /// The change of an undecided check that is surely slower, at its worst prompt length if need be.
    pub fn undecided_slowdown(&self) -> Option<Estimate> {
        let slower = self.evidence.changes().find(|change| change.is_over(0.0));
        slower.filter(|_| self.verdict == Verdict::Inconclusive).map(|change| self.shown_as(change))
    }

    pub fn has_finding(&self, kind: &str) -> bool {
        self.findings.iter().any(|found| found == kind)
    }

    pub fn is_faster(&self) -> bool {
        self.verdict == Verdict::Pass && speed_up::is_sure(&self.evidence)
    }

    /// Whether an undecided check could be much worse than a pass. Inconclusive exits 0, so this must be told.
    pub fn may_hide_a_slowdown(&self) -> bool {
        let Evidence { tolerance, budget, rate, figures, .. } = self.evidence;
        let is_wide = tolerance.is_some_and(|tolerance| {
            figures.change.is_none() || self.evidence.changes().any(|change| !change.is_under(2.0 * tolerance))
        });
        let may_break_budget = budget.is_some_and(|budget| {
            let looks_over = budget.candidate_ms.value > Some(budget.limit_ms);
            budget.verdict != Verdict::Pass && (looks_over || !budget.candidate_ms.is_under(2.0 * budget.limit_ms))
        });
        let is_unmeasured = tolerance.is_none() && budget.is_none() && rate.is_none();
        let is_slower = self.undecided_slowdown().is_some();
        // Then it is not the interval that keeps it from passing.
        let is_within = budget.is_none()
            && self
                .evidence
                .tolerance
                .zip(self.evidence.figures.change)
                .is_some_and(|(limit, change)| change.is_under(limit));
        self.verdict == Verdict::Inconclusive
            && (is_slower || is_wide || may_break_budget || is_unmeasured || is_within || self.in_doubt)
    }

    pub fn measured(&self) -> Shown {
        let Evidence { figures, budget, rate, length, .. } = self.evidence;
        if let Some(rate) = rate {
            return Shown {
                unit: rate.unit,
                baseline: rate.baseline,
                candidate: Some(rate.candidate),
                budget: rate.limit,
            };
        }
        // A budget counts failed requests as slow, and a comparison may leave them out.
        let candidate = match budget {
            Some(budget) if length.is_none() && self.evidence.breaks_budget() => Some(budget.candidate_ms),
            _ => figures.candidate_ms,
        };
        let budget = budget.map(|budget| budget.limit_ms);
        Shown { unit: Unit::Milliseconds, baseline: figures.baseline_ms, candidate, budget }
    }

    /// Such that the two figures agree with the change beside them.
    pub fn shown(&self) -> Shown {
        let measured = self.measured();
        let measured = Shown { candidate: measured.candidate.map(|found| self.telling(found, measured)), ..measured };
        let Shown { baseline, candidate, .. } = measured;
        let change = self.shown_change();
        match measured.budget {
            // A budget judges the candidate's own figure, so that one must stay.
            Some(_) => Shown { baseline: moved(baseline, candidate, factor(change).map(f64::recip)), ..measured },
            None => Shown { candidate: moved(candidate, baseline, factor(change)), ..measured },
        }
    }

    /// The candidate's own figure, without the ends of its interval that say nothing.
    fn telling(&self, found: Estimate, Shown { unit, budget, .. }: Shown) -> Estimate {
        let Some(value) = found.value else { return found };
        match unit {
            // It passed on the share that was seen.
            Unit::Share if self.verdict == Verdict::Pass && budget.is_some_and(|limit| !found.is_under(limit)) => {
                Estimate::without_interval(value)
            }
            Unit::Share => Estimate { low: found.low.map(|low| if low < value / 100.0 { 0.0 } else { low }), ..found },
            _ => Estimate {
                low: found.low.filter(|&low| low >= value / TOO_FAR || self.evidence.breaks_budget()),
                high: found.high.filter(|&high| high <= value * TOO_FAR || budget.is_some_and(|limit| high <= limit)),
                ..found
            },
        }
    }

    /// The change as a reader expects it: a rate that fell is negative.
    pub fn shown_change(&self) -> Option<Estimate> {
        self.evidence.figures.change.map(|change| self.shown_as(change))
    }

    /// The same for one of its prompt lengths.
    pub fn shown_as(&self, change: Estimate) -> Estimate {
        self.as_expected(balanced(change, self.evidence.tolerance.unwrap_or(0.0)))
    }

    /// The same over all prompt lengths.
    pub fn shown_overall_change(&self) -> Option<Estimate> {
        self.evidence.change_at(None).map(|change| self.as_expected(change))
    }

    fn as_expected(&self, change: Estimate) -> Estimate {
        if !self.evidence.is_of_a_loss() {
            return change;
        }
        Estimate { value: change.value, low: change.high, high: change.low }.map(|loss| -loss)
    }
}

/// An end of an interval that is this many times its value away tells a reader nothing.
const TOO_FAR: f64 = 3.0;

/// A change's interval as people read it.
///
/// A failure must be surer than a pass, so the judge's interval reaches much further down than up. The end that faces
/// the limit decides the verdict and is kept, and the other is put as far from the value.
pub fn balanced(change: Estimate, limit: f64) -> Estimate {
    let Estimate { value: Some(value), low, high } = change.map(f64::ln_1p) else { return change };
    let mirrored = |end: Option<f64>| Some(2.0 * value - end?);
    // A check fails only where its whole interval is over half of the limit, which the upper end alone must not suggest.
    let could_look_failed = mirrored(high).is_none_or(|low| low > (limit / 2.0).ln_1p());
    let (low, high) = match value > limit.ln_1p() && could_look_failed {
        true => (low, high.map(|high| mirrored(low).map_or(high, |other| other.max(high)))),
        false => (low.map(|low| mirrored(high).map_or(low, |other| other.max(low))), high),
    };
    Estimate {
        value: change.value,
        low: low.filter(|&low| low > 0.0 || value - low < TOO_FAR.ln()).map(f64::exp_m1),
        high: high.filter(|&high| high < limit.ln_1p() && high < 1.0 || high - value < TOO_FAR.ln()).map(f64::exp_m1),
    }
}

/// The baseline's and the candidate's time, such that they agree with the change beside them.
///
/// The change comes from matched requests, and each side's own time from fewer and noisier ones. So the candidate
/// is shown as the baseline with the change.
pub fn times_in_a_row(figures: Figures) -> [Option<Estimate>; 2] {
    [figures.baseline_ms, moved(figures.candidate_ms, figures.baseline_ms, factor(figures.change))]
}

/// The other way round, for where the candidate's own time is what is asked for.
pub fn baseline_in_a_row(figures: Figures) -> Option<Estimate> {
    moved(figures.baseline_ms, figures.candidate_ms, factor(figures.change).map(f64::recip))
}

fn factor(change: Option<Estimate>) -> Option<f64> {
    Some(1.0 + change?.value?)
}

/// `measured`, moved to `factor` times the `anchor` where all three are known.
fn moved(measured: Option<Estimate>, anchor: Option<Estimate>, factor: Option<f64>) -> Option<Estimate> {
    let measured = measured?;
    let scale = || Some(anchor?.value? * factor? / measured.value?);
    match scale() {
        Some(scale) if scale.is_finite() && scale > 0.0 => Some(measured.map(|figure| figure * scale)),
        _ => Some(measured),
    }
}

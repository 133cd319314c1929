//! A judged check, as reports hold it and as rows show it.

use latency_gate_core::judge::{Case, Evidence, Figures, Finding, Verdict};
use latency_gate_core::metric::Unit;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

use crate::report::words;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub subject: String,
    pub check: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The kind of each finding, as a stable name for scripts.
    #[serde(default)]
    pub findings: Vec<String>,
    /// Why the check is undecided and what would settle it, or what failed if not its limits.
    #[serde(default)]
    pub reason: Option<String>,
    /// The reason that `bless --reason` gave for a slowdown which therefore passes.
    #[serde(default)]
    pub accepted: Option<String>,
    /// The check's line in the config.
    #[serde(default)]
    pub line: Option<usize>,
}

impl From<&Case> for CheckResult {
    fn from(case: &Case) -> Self {
        let verdict = case.verdict();
        let accepted = case.findings.iter().find_map(|finding| match finding {
            Finding::Accepted { reason } if verdict == Verdict::Pass => Some(reason.clone()),
            _ => None,
        });
        let mut findings: Vec<String> = case.findings.iter().map(|finding| finding.kind().into()).collect();
        findings.dedup();
        Self {
            subject: case.subject.clone(),
            check: case.check.clone(),
            verdict,
            evidence: case.evidence.clone(),
            findings,
            reason: words::reason(case),
            accepted,
            line: case.line,
        }
    }
}

/// The absolute figures of a check's row, whether or not they are times.
pub struct Shown {
    pub unit: Unit,
    pub baseline: Option<Estimate>,
    pub candidate: Option<Estimate>,
    pub budget: Option<f64>,
}

impl CheckResult {
    pub fn shown(&self) -> Shown {
        let Evidence { mut figures, budget, rate, length, .. } = self.evidence;
        if let Some(rate) = rate {
            let baseline = without_change(rate.baseline, Some(rate.candidate), self.shown_change());
            return Shown { unit: rate.unit, baseline, candidate: Some(rate.candidate), budget: rate.limit };
        }
        // A budget counts failed requests as slow, and a comparison may leave them out.
        if let (Some(budget), None, true) = (budget, length, self.evidence.breaks_budget()) {
            figures.candidate_ms = Some(budget.candidate_ms);
        }
        let [baseline, candidate] = times_in_a_row(figures);
        Shown { unit: Unit::Milliseconds, baseline, candidate, budget: budget.map(|budget| budget.limit_ms) }
    }

    /// The change as a reader expects it: a rate that fell is negative.
    pub fn shown_change(&self) -> Option<Estimate> {
        let change = self.evidence.figures.change?;
        if self.evidence.rate.is_none() {
            return Some(change);
        }
        Some(Estimate { value: change.value, low: change.high, high: change.low }.map(|loss| -loss))
    }
}

/// The baseline's and the candidate's time, such that they agree with the change beside them.
///
/// The change comes from matched requests, and each side's own time from fewer and noisier ones. So the baseline
/// is shown as the candidate without the change.
pub fn times_in_a_row(figures: Figures) -> [Option<Estimate>; 2] {
    [without_change(figures.baseline_ms, figures.candidate_ms, figures.change), figures.candidate_ms]
}

fn without_change(
    measured: Option<Estimate>,
    candidate: Option<Estimate>,
    change: Option<Estimate>,
) -> Option<Estimate> {
    let measured = measured?;
    let factor = || Some(candidate?.value? / (1.0 + change?.value?) / measured.value?);
    match factor() {
        Some(factor) if factor.is_finite() && factor > 0.0 => Some(measured.map(|figure| figure * factor)),
        _ => Some(measured),
    }
}

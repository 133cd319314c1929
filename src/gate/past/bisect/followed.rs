//! The one check whose slowdown a search follows.

use latency_gate_core::judge::{Case, Verdict};
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Length;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Followed {
    pub subject: String,
    pub check: String,
    /// The prompt length that got slowest, where the check is of several.
    pub length: Option<Length>,
}

impl Followed {
    /// Of the cases that are surely slower, the one that is furthest past its tolerance, with its change.
    pub fn slowest(cases: &[Case]) -> Option<(Self, Estimate)> {
        let mut slower = Vec::new();
        for case in cases.iter().filter(|case| case.is_slower()) {
            let of_lengths = case.evidence.lengths.iter().map(|part| (Some(part.length), part.figures.change));
            let of_all = (None, case.evidence.change_at(None));
            for (length, change) in of_lengths.chain([of_all]) {
                slower.extend(change.filter(|change| change.is_over(0.0)).map(|change| (case, length, change)));
            }
        }
        // By the interval's lower end, which favours what is measured best.
        let rank = |&(case, _, change): &(&Case, _, Estimate)| {
            (case.verdict(), change.low.unwrap_or_default() / case.evidence.tolerance.unwrap_or(1.0))
        };
        let by_rank = |a: &_, b: &_| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal);
        let (case, length, change) = slower.into_iter().max_by(by_rank)?;
        Some((Self { subject: case.subject.clone(), check: case.check.clone(), length }, change))
    }

    /// With this check alone, at that tolerance.
    pub fn plan(&self, whole: &Plan, tolerance: f64) -> Plan {
        let mut plan = whole.clone();
        for (subject, checks) in plan.subjects_mut() {
            checks.retain(|check| subject == self.subject && check.name.to_string() == self.check);
            checks.iter_mut().for_each(|check| check.tolerance = Some(tolerance));
        }
        plan
    }

    /// From a run under [`Self::plan`], which has one case for each comparison.
    pub fn changes(&self, comparisons: &[Vec<Case>]) -> Vec<(Estimate, Verdict)> {
        let change = |case: &Case| {
            let part = case.evidence.lengths.iter().find(|part| Some(part.length) == self.length);
            let verdict = part.map_or(case.verdict(), |part| part.verdict.min(case.verdict()));
            (case.evidence.change_at(self.length).unwrap_or_default(), verdict)
        };
        comparisons.iter().map(|cases| cases.first().map(change).unwrap_or_default()).collect()
    }
}

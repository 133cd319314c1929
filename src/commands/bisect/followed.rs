//! The one check whose slowdown a search follows.

use latency_gate_core::judge::{CheckResult, Verdict};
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
    /// Of the results that are surely slower, the one that is furthest past its tolerance, with its change.
    pub fn slowest(results: &[CheckResult]) -> Option<(Self, Estimate)> {
        let mut slower = Vec::new();
        for result in results.iter().filter(|result| result.is_slower()) {
            let of_lengths = result.evidence.lengths.iter().map(|part| (Some(part.length), part.figures.change));
            let of_all = (None, result.evidence.change_at(None));
            for (length, change) in of_lengths.chain([of_all]) {
                slower.extend(change.filter(|change| change.is_over(0.0)).map(|change| (result, length, change)));
            }
        }
        // By the interval's lower end, which favours what is measured best.
        let rank = |&(result, _, change): &(&CheckResult, _, Estimate)| {
            (result.verdict(), change.low.unwrap_or_default() / result.evidence.tolerance.unwrap_or(1.0))
        };
        let by_rank = |a: &_, b: &_| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal);
        let (result, length, change) = slower.into_iter().max_by(by_rank)?;
        Some((Self { subject: result.subject.clone(), check: result.check.clone(), length }, change))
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

    /// From a run under [`Self::plan`] and of its length, which has one result for each comparison.
    pub fn changes(&self, comparisons: &[Vec<CheckResult>]) -> Vec<(Estimate, Verdict)> {
        let change = |result: &CheckResult| (result.evidence.figures.change.unwrap_or_default(), result.verdict());
        comparisons.iter().map(|results| results.first().map(change).unwrap_or_default()).collect()
    }
}

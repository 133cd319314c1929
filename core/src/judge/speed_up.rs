//! A candidate that is surely faster.

use super::{CheckResult, Evidence, Finding, Verdict};
use crate::note::Note;

/// Two builds of the same source differ by this much.
pub const LEAST: f64 = 0.02;

pub fn is_sure(evidence: &Evidence) -> bool {
    evidence.change_at(None).is_some_and(|change| change.is_under(-LEAST))
}

pub(super) fn finding(result: &CheckResult) -> Option<Finding> {
    (is_sure(&result.evidence) && result.verdict() == Verdict::Pass).then_some(Finding::Faster)
}

/// For a comparison with the baseline: the gain that, given back, would be a regression which it lets through.
pub fn worth_blessing(results: &[CheckResult]) -> Option<Note> {
    let gain = |result: &CheckResult| {
        let (change, tolerance) = (result.evidence.change_at(None)?.value?, result.evidence.tolerance?);
        let is_faster = result.findings.contains(&Finding::Faster) && result.verdict() == Verdict::Pass;
        (is_faster && (1.0 + change) * (1.0 + tolerance) < 1.0).then_some(change)
    };
    let (result, _) =
        results.iter().filter_map(|result| Some((result, gain(result)?))).min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Note::WorthBlessing { subject: result.subject.clone(), check: result.check.clone() })
}

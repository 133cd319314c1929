//! A candidate that is surely faster.

use super::{Case, Finding, Verdict};
use crate::note::Note;

/// Two builds of the same source differ by this much.
pub(crate) const LEAST: f64 = 0.02;

pub(super) fn finding(case: &Case) -> Option<Finding> {
    let is_faster = case.evidence.change_at(None)?.is_under(-LEAST);
    (is_faster && case.verdict() == Verdict::Pass).then_some(Finding::Faster)
}

/// For a comparison with the baseline: the gain that, given back, would be a regression which it lets through.
pub fn worth_blessing(cases: &[Case]) -> Option<Note> {
    let gain = |case: &Case| {
        let (change, tolerance) = (case.evidence.change_at(None)?.value?, case.evidence.tolerance?);
        let is_faster = case.findings.contains(&Finding::Faster) && case.verdict() == Verdict::Pass;
        (is_faster && (1.0 + change) * (1.0 + tolerance) < 1.0).then_some(change)
    };
    let (case, _) = cases.iter().filter_map(|case| Some((case, gain(case)?))).min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Note::WorthBlessing { subject: case.subject.clone(), check: case.check.clone() })
}

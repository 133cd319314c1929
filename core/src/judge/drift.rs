//! A replayed baseline against its own stored numbers.

use super::change::{self, Change};
use super::{Baseline, CheckResult, Comparison, Finding, Verdict};
use crate::metric::Check;
use crate::observations::{Subject, Way};
use crate::record::Length;
use crate::stats::Risk;
use crate::stats::looks::STARTS_TO_FAIL;

pub(super) fn hold(result: &mut CheckResult, comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) {
    let Some(drift) = measure(comparison, subject, check, risk) else { return };
    result.evidence.drift = Some(drift.estimate);
    if !comparison.plan.fail_on_drift {
        return;
    }
    match check.tolerance.map(|tolerance| drift.verdict(tolerance)) {
        Some(Verdict::Regression) => result.findings.push(Finding::Drifted),
        Some(Verdict::Inconclusive) => {
            let more_rounds_help = drift.rounds < STARTS_TO_FAIL || drift.estimate.value.is_none();
            result.findings.push(Finding::DriftUndecided { more_rounds_help });
        }
        _ => {}
    }
}

fn measure(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> Option<Change> {
    let Baseline::Paired(replayed) = comparison.baseline else { return None };
    let stored = comparison.stored?;
    let overall = Change::unpaired(stored, (replayed, None), subject, check.name, None, risk)?;
    // A median over several prompt lengths can lie between two of them, and jump from one to the other.
    let of_length = |length: Length| {
        let part = subject.at(Some(length));
        Some((length, Change::unpaired(stored, (replayed, None), part, check.name, Some(overall.samples), risk)?))
    };
    let lengths = Length::testable_classes(&replayed.requests(subject.name, Way::Matched));
    let drifts: Vec<(Length, Change)> = lengths.into_iter().filter_map(of_length).collect();
    Some(change::worst(&drifts, check.tolerance).map_or(overall, |(_, drift)| drift))
}

//! A replayed baseline against its own stored numbers.

use super::change::{self, Change, PROBE_MARGIN};
use super::{Baseline, CheckResult, Comparison, Finding, Verdict, speed_up};
use crate::metric::Check;
use crate::note::Note;
use crate::observations::{Subject, Way};
use crate::record::Length;
use crate::stats::looks::STARTS_TO_FAIL;
use crate::stats::{Estimate, GROSS_FACTOR, Risk};

/// A quiet machine's own drift, which the probe need not see.
const USUAL_DRIFT: f64 = 1.25;
/// A GPU's host has been seen to drift by nearly two times.
const GROSS_DRIFT_ON_A_GPU: f64 = 2.5;

/// What else could have made a replay slower.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The most by which the probe has got slower, as a fraction. `None` without a probe.
    pub probe_change: Option<f64>,
    /// The machine is busy, or not as it was.
    pub is_unsettled: bool,
    pub is_on_gpu: bool,
}

/// Whether the machine should be probed.
pub fn is_notable(result: &CheckResult) -> bool {
    result.evidence.drift.and_then(|drift| drift.value) > Some(USUAL_DRIFT - 1.0)
}

/// A baseline that has got slower by itself would hide a slower candidate.
///
/// A busy machine slows both sides, so drift that the candidate shares is a doubt only beside a calm probe.
/// Without a probe it gets a note.
pub fn doubt(results: &mut [CheckResult], circumstances: Circumstances) -> Option<Note> {
    let Circumstances { probe_change, is_unsettled, is_on_gpu } = circumstances;
    let explained = (1.0 + probe_change.unwrap_or(0.0).max(0.0)).powf(PROBE_MARGIN);
    let gross = if is_on_gpu { GROSS_DRIFT_ON_A_GPU } else { GROSS_FACTOR };
    let mut note = None;
    for result in results.iter_mut().filter(|result| result.evidence.tolerance.is_some()) {
        let Some(Estimate { value: Some(drift), low, .. }) = result.evidence.drift else { continue };
        let is_the_baselines_alone = result.evidence.changes().any(|change| change.is_under(-speed_up::LEAST));
        let is_gross = !is_unsettled && low.is_some_and(|low| 1.0 + low > gross * explained);
        let is_calm = probe_change.is_some_and(|change| 1.0 + change < USUAL_DRIFT);
        if is_the_baselines_alone && 1.0 + drift > USUAL_DRIFT * explained || is_gross && is_calm {
            result.findings.push(Finding::UnexplainedDrift { drift });
        } else if is_gross && probe_change.is_none() {
            note = Some(Note::DriftUnprobed);
        }
    }
    note
}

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
    let overall = Change::unpaired(stored, replayed, subject, check.name, None, risk)?;
    // A median over several prompt lengths can lie between two of them, and jump from one to the other.
    let of_length = |length: Length| {
        let part = subject.at(Some(length));
        Some((length, Change::unpaired(stored, replayed, part, check.name, Some(overall.samples), risk)?))
    };
    let lengths = Length::testable_classes(&replayed.requests(subject.name, Way::Matched));
    let drifts: Vec<(Length, Change)> = lengths.into_iter().filter_map(of_length).collect();
    Some(change::worst(&drifts, check.tolerance).map_or(overall, |(_, drift)| drift))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::result;

    #[test]
    fn drift_is_a_doubt_unless_the_machine_accounts_for_it() {
        let probed = |change| Circumstances { probe_change: Some(change), ..Circumstances::default() };
        for (drift, change, circumstances, is_doubt, is_noted) in [
            (2.0, -0.33, Circumstances::default(), true, false),
            (0.4, -0.1, probed(0.0), true, false),
            (1.0, 0.0, probed(0.05), true, false),
            (1.0, 0.0, Circumstances::default(), false, true),
            (1.0, 0.0, Circumstances { is_unsettled: true, ..probed(0.0) }, false, false),
            (1.0, 0.0, Circumstances { is_on_gpu: true, ..probed(0.0) }, false, false),
            (9.0, 0.0, probed(0.5), false, false),
            (1.0, -0.3, probed(0.8), false, false),
            (0.2, -0.3, probed(0.0), false, false),
            (-0.5, 0.0, probed(0.0), false, false),
            (2.0, -0.3, probed(f64::MAX), false, false),
        ] {
            let mut results = [result([])];
            results[0].evidence.drift = Some(Estimate::around(drift, 0.1, 0.1));
            results[0].evidence.figures.change = Some(Estimate::around(change, 0.01, 0.01));
            let note = doubt(&mut results, circumstances);
            assert_eq!(
                (results[0].verdict() != Verdict::Pass, note.is_some()),
                (is_doubt, is_noted),
                "{drift}, {change}"
            );
        }
    }
}

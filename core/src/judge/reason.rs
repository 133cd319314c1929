//! A slowdown that a pull request blessed on purpose.

use super::{About, CheckResult, Effect, Finding, Verdict};

/// Excuses the failures that a pull request blessed on purpose.
///
/// `against_new` are the same checks against its new baseline, so what it added after `bless` still fails.
pub fn accept(results: &mut [CheckResult], against_new: &[CheckResult], reason: &str) {
    for failed in results.iter_mut().filter(|result| result.verdict() == Verdict::Regression || result.looks_slower()) {
        let Some(again) = against_new.iter().find(|again| again.is_same_check(failed)) else { continue };
        // The new baseline's intervals take the place of the old one's.
        let is_undecided =
            |finding: &Finding| matches!(finding.effect(), Effect::Withholds(found) if found.about == About::Interval);
        failed.findings.retain(|finding| !is_undecided(finding));
        failed.findings.push(Finding::Accepted { reason: reason.into() });
        match again.verdict() {
            Verdict::Pass => {}
            Verdict::Inconclusive => failed.findings.push(Finding::UndecidedAgainstNewBaseline),
            Verdict::Regression | Verdict::Error => failed.findings.push(Finding::OverNewBaseline),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{doubt, over_tolerance, result, undecided};

    #[test]
    fn a_reason_accepts_what_passes_against_the_new_baseline_and_leaves_doubts() {
        for (own_findings, again, verdict) in [
            (vec![undecided(true)], vec![], Verdict::Pass),
            (vec![doubt()], vec![], Verdict::Inconclusive),
            (vec![], vec![undecided(false)], Verdict::Inconclusive),
            (vec![], vec![over_tolerance(1.1)], Verdict::Regression),
        ] {
            let mut results = [result(own_findings.into_iter().chain([over_tolerance(2.0)]))];
            accept(&mut results, &[result(again)], "it is worth it");
            assert_eq!(results[0].verdict(), verdict, "{results:?}");
        }
    }
}

//! Whose regression it is: the pull request's, or what its base already carried.

use super::{Blame, CheckResult, Verdict};

/// Revises a check that failed against the blessed commit.
///
/// `inherited` is the same check of the base against the blessed commit, and `own` of the
/// candidate against the base.
pub fn apportion(failed: &mut CheckResult, inherited: &CheckResult, own: &CheckResult) {
    // Where one prompt length failed, what the base did to another is no excuse.
    let change = |result: &CheckResult| {
        let same_length = result.lengths.iter().find(|part| Some(part.length) == failed.length);
        same_length.map_or(result.figures.change, |part| part.figures.change)
    };
    let (Some(inherited_change), Some(own_change)) = (change(inherited), change(own)) else { return };
    failed.blame = Some(Blame { own: own_change, inherited: inherited_change });

    let adds_time = own_change.is_over(0.0);
    let crosses_tolerance = failed.tolerance.filter(|_| failed.is_over_tolerance()).is_some_and(|tolerance| {
        inherited_change.is_under(tolerance)
            || adds_time && inherited_change.value.is_some_and(|value| value <= tolerance)
    });
    let crosses_budget = failed.budget.zip(inherited.budget).is_some_and(|(now, base)| {
        // With no tolerance to spend, any added time on a broken budget is the pull request's.
        let base_held = base.candidate_ms.value.is_some_and(|value| value <= base.limit_ms);
        let at_fault = base.verdict == Verdict::Pass || adds_time && (base_held || failed.tolerance.is_none());
        now.enforced && now.verdict == Verdict::Regression && at_fault
    });

    let base_explains_it = failed.tolerance.is_some_and(|tolerance| {
        inherited_change.is_over(tolerance) || inherited_change.is_over(0.0) && own_change.value <= Some(tolerance)
    });

    if own.verdict == Verdict::Regression && own.is_over_tolerance() {
        failed.phase.clone_from(&own.phase);
    } else if crosses_tolerance || crosses_budget {
        failed.reason = Some("this change is the one that crosses the limit".into());
    } else if failed.is_over_tolerance() && !base_explains_it {
        failed.reason = Some("the base branch was not shown to account for it".into());
    } else {
        failed.verdict = Verdict::Inconclusive;
        failed.reason =
            Some("the base branch already carries this slowdown; mend it there, or `bless` it there".into());
    }
}

/// Passes the failures that a pull request blessed on purpose.
///
/// `against_new` are the same checks against its new baseline, so what it added after `bless` still fails.
pub fn accept(checks: &mut [CheckResult], against_new: &[CheckResult], reason: &str) {
    for failed in checks.iter_mut().filter(|check| check.verdict == Verdict::Regression) {
        let Some(again) = against_new.iter().find(|again| again.is_same_check(failed)) else { continue };
        failed.verdict = again.verdict;
        failed.accepted = (again.verdict == Verdict::Pass).then(|| reason.to_owned());
        failed.reason = match again.verdict {
            Verdict::Pass => None,
            Verdict::Inconclusive => {
                Some("it was blessed on purpose, and is undecided against that new baseline".into())
            }
            _ => Some("it also fails against the pull request's own baseline and budget".into()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Figures;
    use crate::verdict::change::against_limit;
    use latency_gate_core::stats::Estimate;

    fn result(change: f64, reach: f64) -> CheckResult {
        let change = Estimate::around(change, reach, reach);
        let figures = Figures { change: Some(change), ..Figures::default() };
        CheckResult {
            verdict: against_limit(change, 0.05, 10),
            tolerance: Some(0.05),
            figures,
            ..CheckResult::default()
        }
    }

    #[test]
    fn a_pull_request_fails_for_its_own_share_or_for_crossing() {
        for (inherited, own, reach, verdict) in [
            (0.20, 0.10, 0.002, Verdict::Regression),
            (0.045, 0.01, 0.002, Verdict::Regression),
            (0.045, 0.03, 0.01, Verdict::Regression),
            (0.20, 0.01, 0.002, Verdict::Inconclusive),
            (0.20, 0.0, 0.002, Verdict::Inconclusive),
            (0.049, 0.005, 0.01, Verdict::Inconclusive),
            (0.0, 0.12, 0.13, Verdict::Regression),
        ] {
            let mut failed = result(inherited + own, 0.001);
            apportion(&mut failed, &result(inherited, reach), &result(own, reach));
            assert_eq!(failed.verdict, verdict, "{inherited} inherited, {own} own");
            assert_eq!(failed.blame.unwrap().own.value, Some(own));
        }
    }
}

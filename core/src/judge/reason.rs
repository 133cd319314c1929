//! Whose regression it is: the pull request's, its base's, or one that was blessed on purpose.

use super::long_life::Symptom;
use super::{About, Blame, Case, Effect, Finding, Limit, Verdict};
use crate::record::Length;
use crate::stats::Estimate;

/// Whether measuring the pull request's base could excuse this case.
pub fn may_be_inherited(case: &Case) -> bool {
    let can_be = |limit| match limit {
        Limit::Tolerance(_) | Limit::Leak => true,
        Limit::Budget => case.evidence.budget.is_some(),
        Limit::Drift | Limit::NewBaseline => false,
    };
    case.verdict() == Verdict::Regression
        && !case.evidence.no_baseline
        && case.breaches().any(|found| can_be(found.limit))
}

/// Adds what the base shows about a check that failed against the blessed commit.
///
/// `inherited` is the same check of the base against the blessed commit, and `own` of the
/// candidate against the base.
pub fn apportion(failed: &mut Case, inherited: &Case, own: &Case) {
    let split = |length: Option<Length>| {
        Some(Blame { own: own.evidence.change_at(length)?, inherited: inherited.evidence.change_at(length)? })
    };
    failed.evidence.blame = split(failed.evidence.length);
    if own.verdict() == Verdict::Regression && own.evidence.is_over_tolerance() {
        failed.evidence.phase.clone_from(&own.evidence.phase);
        return;
    }
    let finding = |limit: Limit| match limit {
        // Where one prompt length failed, what the base did to another is no excuse.
        Limit::Tolerance(length) => of_tolerance(failed, limit, split(length)?),
        Limit::Budget => of_budget(failed, inherited, split(None)?.own),
        Limit::Leak => Some(of_leak(inherited, own)),
        Limit::Drift | Limit::NewBaseline => None,
    };
    let findings: Vec<Finding> = failed.breaches().filter_map(|breach| finding(breach.limit)).collect();
    failed.findings.extend(findings);
}

fn of_tolerance(failed: &Case, limit: Limit, Blame { own, inherited }: Blame) -> Option<Finding> {
    let tolerance = failed.evidence.tolerance?;
    let base_looks_within = inherited.value.is_some_and(|value| value <= tolerance);
    if inherited.is_under(tolerance) || own.is_over(0.0) && base_looks_within {
        return Some(Finding::CrossesLimit);
    }
    let own_looks_within = own.value <= Some(tolerance);
    let base_explains_it = inherited.is_over(tolerance) || inherited.is_over(0.0) && own_looks_within;
    if !base_explains_it {
        return Some(Finding::BaseDoesNotExplain);
    }
    let up_to = match inherited.high {
        // A rate's change is the share that was lost.
        Some(loss) if failed.evidence.is_of_a_loss() => 1.0 / (1.0 - loss),
        Some(change) => 1.0 + change,
        None => f64::INFINITY,
    };
    Some(Finding::Inherited { limit, up_to })
}

fn of_budget(failed: &Case, inherited: &Case, own: Estimate) -> Option<Finding> {
    let base = inherited.evidence.budget?;
    let base_looks_within = base.candidate_ms.value.is_some_and(|value| value <= base.limit_ms);
    // With no tolerance to spend, any added time on a broken budget is the pull request's.
    let adds_too_much = own.is_over(0.0) && (base_looks_within || failed.evidence.tolerance.is_none());
    if base.verdict == Verdict::Pass || adds_too_much {
        return Some(Finding::CrossesLimit);
    }
    Some(Finding::Inherited { limit: Limit::Budget, up_to: f64::INFINITY })
}

fn of_leak(inherited: &Case, own: &Case) -> Finding {
    let leaks = |case: &Case| {
        case.findings.iter().any(|finding| {
            matches!(finding, Finding::Leaks(_) | Finding::InLongLife { symptom: Symptom::Leak { .. }, .. })
        })
    };
    if leaks(inherited) && !leaks(own) {
        return Finding::Inherited { limit: Limit::Leak, up_to: f64::INFINITY };
    }
    Finding::BaseDoesNotExplain
}

/// Excuses the failures that a pull request blessed on purpose.
///
/// `against_new` are the same checks against its new baseline, so what it added after `bless` still fails.
pub fn accept(cases: &mut [Case], against_new: &[Case], reason: &str) {
    for failed in cases.iter_mut().filter(|case| case.verdict() == Verdict::Regression) {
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
    use crate::judge::samples::{case, doubt, over_tolerance, undecided};

    fn changed(change: f64, reach: f64) -> Case {
        let change = Estimate::around(change, reach, reach);
        let excess = (1.0 + change.low.unwrap()) / 1.05;
        let mut case = case(change.is_over(0.05).then(|| over_tolerance(excess)));
        case.evidence.figures.change = Some(change);
        case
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
            let mut failed = changed(inherited + own, 0.001);
            apportion(&mut failed, &changed(inherited, reach), &changed(own, reach));
            assert_eq!(failed.verdict(), verdict, "{inherited} inherited, {own} own");
            assert_eq!(failed.evidence.blame.unwrap().own.value, Some(own));
        }
    }

    #[test]
    fn the_base_excuses_no_more_than_it_is_slower() {
        let mut failed = changed(1.0, 0.001);
        apportion(&mut failed, &changed(0.2, 0.01), &changed(0.6, 0.6));
        assert_eq!(failed.verdict(), Verdict::Regression);
    }

    #[test]
    fn a_reason_accepts_what_passes_against_the_new_baseline_and_leaves_doubts() {
        for (own_findings, again, verdict) in [
            (vec![undecided(true)], vec![], Verdict::Pass),
            (vec![doubt()], vec![], Verdict::Inconclusive),
            (vec![], vec![undecided(false)], Verdict::Inconclusive),
            (vec![], vec![over_tolerance(1.1)], Verdict::Regression),
        ] {
            let mut cases = [case(own_findings.into_iter().chain([over_tolerance(2.0)]))];
            accept(&mut cases, &[case(again)], "it is worth it");
            assert_eq!(cases[0].verdict(), verdict, "{cases:?}");
        }
    }
}

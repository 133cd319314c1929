//! One result for each check, from two comparisons.
//!
//! A pull request answers for its own change, and for crossing a limit. It never answers for what its base has done.

use super::{Against, Blame, CheckResult, Effect, Excuse, Finding, Limit, Verdict};
use crate::metric::Unit;
use crate::record::Length;
use crate::stats::Estimate;

/// `creep` are the same checks against what was blessed. `own` are against later code, such as a pull request's base.
pub fn fold(mut own: Vec<CheckResult>, creep: Vec<CheckResult>, is_against_base: bool) -> Vec<CheckResult> {
    for mut creep in creep {
        let Some(result) = own.iter_mut().find(|result| result.is_same_check(&creep)) else {
            own.push(creep);
            continue;
        };
        creep.evidence.against = Some(Against::Blessed);
        result.evidence.drift = creep.evidence.drift;
        let first = std::mem::take(result);
        *result = if is_against_base { weigh(first, creep) } else { worse(first, creep) };
    }
    own
}

/// The worse of the two, less what the base already carried.
fn weigh(mut own: CheckResult, mut creep: CheckResult) -> CheckResult {
    own.evidence.against = Some(Against::Base);
    // A baseline that the pull request has blessed is no earlier than its base.
    if !own.findings.iter().any(|finding| matches!(finding, Finding::Accepted { figures: true, .. })) {
        own.evidence.blame = split(&own, &creep, own.evidence.length);
        creep.evidence.blame = split(&own, &creep, creep.evidence.length);
    }
    let is_accepted = |limit: Limit| {
        own.breaches().any(|breach| breach.limit == limit && own.excuse_for(breach).is_some_and(Excuse::is_intended))
    };

    let finding = |limit: Limit| match limit {
        // Where one prompt length failed, what the base did to another is no excuse.
        Limit::Tolerance(length) => of_tolerance(&creep, limit, split(&own, &creep, length)?),
        // The comparison with the base shows what of these is the pull request's own.
        Limit::Budget | Limit::Fault | Limit::SameWork => (!is_accepted(limit)).then(|| inherited(limit, false)),
        Limit::Drift => None,
    };
    let findings: Vec<Finding> = creep.breaches().filter_map(|breach| finding(breach.limit)).collect();
    creep.findings.splice(0..0, findings);
    worse(own, creep)
}

/// With all that keeps the other from passing.
fn worse(own: CheckResult, creep: CheckResult) -> CheckResult {
    let badness =
        |result: &CheckResult| (result.verdict(), result.verdict() == Verdict::Inconclusive && result.looks_slower());
    let (mut shown, other) = if badness(&creep) > badness(&own) { (creep, own) } else { (own, creep) };
    shown.evidence.is_suspect |= other.evidence.is_suspect;
    shown.evidence.is_thin |= other.is_open();
    // A broken tolerance or budget is left out, since the row does not have its figures.
    let stands = |finding: &&Finding| match finding.effect() {
        Effect::Fails(breach) => {
            matches!(breach.limit, Limit::Fault | Limit::SameWork) && other.excuse_for(breach).is_none()
        }
        effect => matches!(effect, Effect::Withholds(_)) && other.verdict() != Verdict::Pass,
    };
    let further = other.findings.iter().filter(stands).filter(|finding| !shown.findings.contains(finding));
    shown.findings.extend(Vec::from_iter(further.cloned()));
    shown
}

fn inherited(limit: Limit, is_open: bool) -> Finding {
    Finding::Inherited { limit, up_to: f64::INFINITY, is_open }
}

/// The base's share is what the pull request's own leaves of the whole.
fn split(own: &CheckResult, creep: &CheckResult, length: Option<Length>) -> Option<Blame> {
    let is_of_a_loss = own.evidence.is_of_a_loss();
    let (own, whole) = (own.evidence.change_at(length)?, creep.evidence.change_at(length)?);
    let without = |whole: Option<f64>, own: Option<f64>| {
        let (whole, own) = (whole?, own?);
        let rest = if is_of_a_loss { 1.0 - (1.0 - whole) / (1.0 - own) } else { (1.0 + whole) / (1.0 + own) - 1.0 };
        rest.is_finite().then_some(rest)
    };
    let inherited = Estimate {
        value: without(whole.value, own.value),
        low: without(whole.low, own.high),
        high: without(whole.high, own.low),
    };
    Some(Blame { own, inherited })
}

fn of_tolerance(creep: &CheckResult, limit: Limit, blame: Blame) -> Option<Finding> {
    let tolerance = creep.evidence.tolerance?;
    let base_looks_within = blame.inherited.value.is_some_and(|value| value <= tolerance);
    let crosses = blame.own.is_over(0.0) && base_looks_within;
    Some(if crosses { Finding::CrossesLimit } else { inherited(limit, base_looks_within) })
}

/// For a broken budget. `base` is the base alone, held to it.
pub(super) fn of_budget(own: &CheckResult, base: &CheckResult) -> Finding {
    let base_looks_within = match (base.evidence.budget, base.evidence.rate) {
        (Some(budget), _) => budget.candidate_ms.value.is_some_and(|value| value <= budget.limit_ms),
        (_, Some(rate)) if rate.unit == Unit::PerSecond => rate.candidate.value >= rate.limit,
        (_, Some(rate)) => rate.candidate.value <= rate.limit,
        (None, None) => true,
    };
    let is_worse = match own.evidence.rate {
        Some(rate) if rate.unit == Unit::Share => {
            rate.baseline.and_then(|before| before.high).is_some_and(|most| rate.candidate.is_over(most))
        }
        _ => own.evidence.change_at(None).is_some_and(|change| change.is_over(0.0)),
    };
    // With no tolerance to spend, whatever is added to a broken budget is the pull request's.
    let may_cross = base_looks_within || own.evidence.tolerance.is_none();
    let base_holds = base.evidence.budget.is_some_and(|budget| budget.verdict == Verdict::Pass);
    if base_holds || is_worse && may_cross {
        Finding::CrossesLimit
    } else {
        inherited(Limit::Budget, base_looks_within)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{doubt, over_tolerance, result, undecided};
    use crate::judge::{against_tolerance, excess};

    fn weigh(own: CheckResult, creep: CheckResult) -> CheckResult {
        fold(vec![own], vec![creep], true).remove(0)
    }

    fn changed(change: f64, reach: f64) -> CheckResult {
        let interval = Estimate::around(change, reach, reach);
        let mut result = result(match against_tolerance(interval, 0.05, 1.0) {
            Verdict::Pass => None,
            Verdict::Inconclusive => Some(undecided(change > 0.05)),
            _ => Some(over_tolerance(excess(interval, 0.05))),
        });
        result.evidence.figures.change = Some(interval);
        result
    }

    #[test]
    fn a_pull_request_fails_for_its_own_share_or_for_crossing() {
        for (inherited, own, reach, verdict, against) in [
            (-0.30, 0.40, 0.002, Verdict::Regression, Against::Base),
            (-0.30, 0.01, 0.002, Verdict::Pass, Against::Base),
            (0.20, 0.10, 0.002, Verdict::Regression, Against::Base),
            (0.045, 0.01, 0.002, Verdict::Regression, Against::Blessed),
            (0.045, 0.03, 0.01, Verdict::Regression, Against::Blessed),
            (0.20, 0.01, 0.002, Verdict::Inconclusive, Against::Blessed),
            (0.20, 0.0, 0.002, Verdict::Inconclusive, Against::Blessed),
            (0.06, 0.0, 0.3, Verdict::Inconclusive, Against::Blessed),
            (0.049, 0.005, 0.01, Verdict::Inconclusive, Against::Blessed),
            // Its own change cannot be told from none.
            (0.0, 0.12, 0.13, Verdict::Inconclusive, Against::Base),
        ] {
            let result = weigh(changed(own, reach), changed((1.0 + inherited) * (1.0 + own) - 1.0, 0.001));
            assert_eq!((result.verdict(), result.evidence.against), (verdict, Some(against)), "{inherited}, {own} own");
            let blame = result.evidence.blame.unwrap();
            assert!(blame.own.value == Some(own) && (blame.inherited.value.unwrap() - inherited).abs() < 1e-9);
        }
    }

    #[test]
    fn a_slowdown_that_is_surely_the_bases_needs_no_more_rounds() {
        assert!(!weigh(changed(0.0, 0.01), changed(0.2, 0.01)).is_open());
        assert!(weigh(changed(0.0, 0.1), changed(0.2, 0.01)).is_open());
        assert!(weigh(changed(0.02, 0.025), changed(0.06, 0.01)).is_open());
    }

    #[test]
    fn a_doubt_about_either_comparison_is_kept() {
        for [own, creep] in [[doubt(), undecided(true)], [undecided(true), doubt()]] {
            assert!(weigh(result([own]), result([creep])).findings.contains(&doubt()));
        }
    }

    #[test]
    fn an_error_against_the_base_is_kept_beside_a_worse_verdict() {
        let (mut own, error) = (changed(0.01, 0.002), doubt().confirmed_if(true));
        own.findings.push(error.clone());
        let result = weigh(own, changed(0.055, 0.001));
        assert!(result.verdict() == Verdict::Regression && result.findings.contains(&error), "{result:?}");
    }

    #[test]
    fn a_fault_counts_only_against_the_base() {
        let verdict =
            |own: &[Finding], creep: &[Finding]| weigh(result(own.to_vec()), result(creep.to_vec())).verdict();
        let (error, failure) = ([doubt().confirmed_if(true)], [Finding::FailsMoreRequests.confirmed_if(true)]);
        assert_eq!([verdict(&[], &error), verdict(&[], &failure)], [Verdict::Inconclusive; 2]);
        assert_eq!([verdict(&error, &error), verdict(&failure, &[])], [Verdict::Error, Verdict::Regression]);
    }

    #[test]
    fn what_was_added_after_a_new_baseline_fails() {
        let error = doubt().confirmed_if(true);
        let mut own = changed(0.5, 0.01);
        own.findings.extend([error.clone(), Finding::Accepted { reason: "it is worth it".into(), figures: true }]);
        let again = [changed(0.0, 0.01), changed(0.04, 0.1), changed(0.2, 0.01), result([error])];
        let verdicts = again.map(|again| weigh(own.clone(), again).verdict());
        assert_eq!(verdicts, [Verdict::Pass, Verdict::Inconclusive, Verdict::Regression, Verdict::Error]);
    }

    #[test]
    fn outside_a_pull_request_nothing_is_inherited() {
        assert_eq!(fold(vec![changed(0.0, 0.01)], vec![changed(1.0, 0.01)], false)[0].verdict(), Verdict::Regression);
    }
}

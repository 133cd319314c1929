//! A pull request against its base for its own change, and against the blessed commit for what has crept in.

use super::soak::Symptom;
use super::{About, Against, Baseline, Blame, CheckResult, Comparison, Effect, Finding, Limit, Rate, Verdict};
use crate::metric::Unit;
use crate::record::Length;
use crate::stats::Estimate;

/// One result for each check: the worse of the two, less what the base already carried.
///
/// `own` is against the base, which is the comparison's baseline, and `creep` against the blessed commit.
pub fn weigh(own: Vec<CheckResult>, mut creep: Vec<CheckResult>, against_base: &Comparison) -> Vec<CheckResult> {
    let has_failed = |subject: &str| {
        own.iter().chain(&creep).any(|result| result.subject == subject && result.verdict() == Verdict::Regression)
    };
    // A pass may have come early, and the later rounds tell the shares better.
    let latest = against_base.judge(has_failed).unwrap_or_default();
    let of_base =
        base_alone(against_base, |subject| own.iter().any(|result| result.subject == subject && breaks_budget(result)));

    let mut results = Vec::new();
    for own in own {
        let (latest, of_base) = (same_check(&latest, &own).unwrap_or(&own).clone(), same_check(&of_base, &own));
        results.push(match creep.iter().position(|result| result.is_same_check(&own)) {
            Some(place) => of_one_check(own, creep.remove(place), &latest, of_base),
            None => own,
        });
    }
    results.extend(creep);
    results
}

fn same_check<'a>(results: &'a [CheckResult], like: &CheckResult) -> Option<&'a CheckResult> {
    results.iter().find(|result| result.is_same_check(like))
}

fn breaks_budget(result: &CheckResult) -> bool {
    result.breaches().any(|breach| breach.limit == Limit::Budget)
}

/// The base held to the budgets. Where it cannot be, nothing is excused.
fn base_alone(comparison: &Comparison, wanted: impl Fn(&str) -> bool) -> Vec<CheckResult> {
    let Some(pair) = comparison.pair_in_turns() else { return Vec::new() };
    Comparison { baseline: Baseline::None, candidate: pair.baseline, ..*comparison }.judge(wanted).unwrap_or_default()
}

/// `latest` is `own` on all rounds.
fn of_one_check(
    mut own: CheckResult,
    mut creep: CheckResult,
    latest: &CheckResult,
    of_base: Option<&CheckResult>,
) -> CheckResult {
    (own.evidence.against, creep.evidence.against) = (Some(Against::Base), Some(Against::Blessed));
    own.evidence.drift = creep.evidence.drift;
    own.evidence.blame = split(&own, &creep, own.evidence.length);
    creep.evidence.blame = split(latest, &creep, creep.evidence.length);

    let of_budget = of_base.and_then(|base| of_budget(latest, base));
    let finding = |limit: Limit| match limit {
        // Where one prompt length failed, what the base did to another is no excuse.
        Limit::Tolerance(length) => of_tolerance(&creep, limit, split(latest, &creep, length)?),
        Limit::Budget => of_budget.clone(),
        Limit::Leak => of_leak(latest),
        Limit::Drift | Limit::NewBaseline => None,
    };
    let findings: Vec<Finding> = creep.breaches().filter_map(|breach| finding(breach.limit)).collect();
    creep.findings.splice(0..0, findings);
    if breaks_budget(&own) {
        own.findings.extend(of_budget);
    }

    let badness =
        |result: &CheckResult| (result.verdict(), result.verdict() == Verdict::Inconclusive && result.looks_slower());
    let (mut shown, other) = if badness(&creep) > badness(&own) { (creep, own) } else { (own, creep) };
    let is_doubt =
        |finding: &Finding| matches!(finding.effect(), Effect::Withholds(why) if why.about == About::Measurement);
    let doubts: Vec<Finding> =
        other.findings.into_iter().filter(|found| is_doubt(found) && !shown.findings.contains(found)).collect();
    shown.findings.extend(doubts);
    shown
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

fn of_tolerance(creep: &CheckResult, limit: Limit, Blame { own, inherited }: Blame) -> Option<Finding> {
    let tolerance = creep.evidence.tolerance?;
    let base_looks_within = inherited.value.is_some_and(|value| value <= tolerance);
    if own.is_over(0.0) && base_looks_within {
        return Some(Finding::CrossesLimit);
    }
    if own.value > Some(tolerance) && !inherited.is_over(tolerance) {
        return Some(Finding::BaseDoesNotExplain);
    }
    let up_to = match inherited.high {
        // A rate's change is the share that was lost.
        Some(loss) if creep.evidence.is_of_a_loss() => 1.0 / (1.0 - loss),
        Some(change) => 1.0 + change,
        None => f64::INFINITY,
    };
    Some(Finding::Inherited { limit, up_to })
}

fn of_budget(own: &CheckResult, base: &CheckResult) -> Option<Finding> {
    let (found, limit, is_within) = match (base.evidence.budget, base.evidence.rate) {
        (Some(budget), _) => (budget.candidate_ms, budget.limit_ms, budget.verdict == Verdict::Pass),
        (None, Some(rate @ Rate { unit: Unit::Bytes | Unit::Count, .. })) => {
            (rate.candidate, rate.limit?, rate.candidate.is_under(rate.limit?))
        }
        (None, _) => return None,
    };
    let base_looks_within = found.value.is_some_and(|value| value <= limit);
    // With no tolerance to spend, any added time on a broken budget is the pull request's.
    let is_slower = own.evidence.change_at(None)?.is_over(0.0);
    let adds_too_much = is_slower && (base_looks_within || own.evidence.tolerance.is_none());
    if is_within || adds_too_much {
        return Some(Finding::CrossesLimit);
    }
    Some(Finding::Inherited { limit: Limit::Budget, up_to: f64::INFINITY })
}

/// A leak against the blessed commit that does not show against the base is the base's too.
fn of_leak(own: &CheckResult) -> Option<Finding> {
    let is_leak = |finding: &Finding| {
        matches!(finding, Finding::Leaks(_) | Finding::InLongLife { symptom: Symptom::Leak { .. }, .. })
    };
    (!own.findings.iter().any(is_leak)).then_some(Finding::Inherited { limit: Limit::Leak, up_to: f64::INFINITY })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{doubt, over_tolerance, result, undecided};

    fn changed(change: f64, reach: f64) -> CheckResult {
        let interval = Estimate::around(change, reach, reach);
        let mut result = result(match interval {
            _ if interval.is_over(0.05) => Some(over_tolerance((1.0 + change - reach) / 1.05)),
            _ if interval.is_under(0.05) => None,
            _ => Some(undecided(change > 0.05)),
        });
        result.evidence.figures.change = Some(interval);
        result
    }

    fn weighed(own: CheckResult, creep: CheckResult) -> CheckResult {
        of_one_check(own.clone(), creep, &own, None)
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
            (0.0, 0.12, 0.13, Verdict::Regression, Against::Blessed),
        ] {
            let result = weighed(changed(own, reach), changed((1.0 + inherited) * (1.0 + own) - 1.0, 0.001));
            assert_eq!((result.verdict(), result.evidence.against), (verdict, Some(against)), "{inherited}, {own} own");
            let blame = result.evidence.blame.unwrap();
            assert!(blame.own.value == Some(own) && (blame.inherited.value.unwrap() - inherited).abs() < 1e-9);
        }
    }

    #[test]
    fn a_doubt_about_either_comparison_is_kept() {
        for [own, creep] in [[doubt(), undecided(true)], [undecided(true), doubt()]] {
            assert!(weighed(result([own]), result([creep])).findings.contains(&doubt()));
        }
    }
}

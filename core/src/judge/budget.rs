//! The candidate's own figure against its budget.

use super::{Advice, Budget, CheckResult, Comparison, Finding, Verdict};
use crate::metric::CheckName;
use crate::observations::Subject;
use crate::stats::{Estimate, Risk};

/// A budget of more than this many times the present one is no advice.
const WIDEST_SUGGESTED: f64 = 2.0;

pub fn hold(
    result: &mut CheckResult,
    comparison: &Comparison,
    subject: Subject,
    check: CheckName,
    limit_ms: f64,
    risk: Risk,
) {
    let candidate_ms = comparison.candidate.absolute(subject, check, risk);
    let failures = comparison.candidate.own_failures(subject, check.metric);
    let units = comparison.candidate.units(subject, check.metric, failures).len();
    let has_the_starts = comparison.looks.confirms(comparison.candidate.straight_rounds(subject, check.metric));
    let least_excess = if has_the_starts { comparison.looks.least_excess(units) } else { f64::INFINITY };
    let budget = Budget::new(limit_ms, candidate_ms, least_excess, comparison.enforce_budgets);
    result.evidence.budget = Some(budget);

    let undecided = || {
        let best_guess = candidate_ms.value.or_else(|| comparison.candidate.best_guess(subject, check));
        let looks_slower = budget.enforced && best_guess.is_some_and(|time| time > limit_ms);
        Finding::Undecided { advice: advice(candidate_ms, limit_ms), looks_slower }
    };
    let is_compared = result.evidence.tolerance.is_some() && !result.evidence.no_baseline;
    result.findings.extend(finding(budget, is_compared, undecided));
}

/// Another testbed's budget only warns, unless it is all that the check has.
pub fn finding(budget: Budget, is_compared: bool, undecided: impl FnOnce() -> Finding) -> Option<Finding> {
    if !budget.enforced && is_compared {
        return None;
    }
    match budget.verdict {
        Verdict::Pass => None,
        Verdict::Inconclusive => Some(undecided()),
        _ if budget.enforced => Some(Finding::OverBudget { excess: budget.candidate_ms.low? / budget.limit_ms }),
        _ => Some(Finding::OverAnotherTestbedsBudget),
    }
}

fn advice(candidate_ms: Estimate, limit_ms: f64) -> Advice {
    let Some(high) = candidate_ms.high else { return Advice::BudgetUnbounded };
    Advice::BudgetInsideInterval { would_pass_ms: (high <= WIDEST_SUGGESTED * limit_ms).then_some(high.ceil()) }
}

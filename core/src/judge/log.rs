//! A log's checks. It is too large to be held, so its figures come from a tally, and meet the same rules as a run's.

use super::rates::{Shares, Violations};
use super::{Advice, Budget, CheckResult, Evidence, Figures, Finding, Refusal, Role, budget, counts, doubts};
use crate::audit::{self, Tally};
use crate::metric::{Check, Metric, Unit};
use crate::stats::Risk;

pub fn examine(tally: &Tally, check: &Check, shares: Shares, risk: Risk) -> CheckResult {
    let (name, metric) = (&tally.scenario.name, check.name.metric);
    let times = match &tally.scenario.sla {
        Some(sla) if metric == Metric::Sla => sla.0.iter().map(|&(metric, _)| metric).collect(),
        _ => Vec::from_iter(metric.is_time().then_some(metric)),
    };
    if let Err(refusal) = require_shown(tally, metric, &times) {
        return CheckResult::unmeasured(name, check, Finding::Unmeasurable(refusal));
    }
    let (evidence, mut findings) = match metric.unit() {
        Unit::Count => counts::against_its_budget(&tally.counts(metric), check, risk),
        Unit::Share => of_share(tally, check, shares, risk),
        _ => of_time(tally, check, risk),
    };
    let limits_failures =
        tally.scenario.checks.iter().any(|own| audit::applies(own) && own.name.metric.unit() == Unit::Share);
    findings.extend(doubts::of_failures(tally.failed as f64 / tally.requests as f64).filter(|_| !limits_failures));
    findings.extend(tally.miscounts.doubt(Role::Candidate).filter(|_| times.contains(&Metric::Tpot)));
    findings.splice(0..0, tally.simulated.then_some(Finding::Simulated));
    for finding in &mut findings {
        if let Finding::Undecided { advice, .. } = finding {
            *advice = Advice::LongerLog;
        }
    }
    CheckResult::new(name, check, Evidence { no_baseline: true, ..evidence }, findings)
}

fn require_shown(tally: &Tally, metric: Metric, times: &[Metric]) -> Result<(), Refusal> {
    let (scenario, requests) = (tally.scenario.name.clone(), tally.requests);
    if let (Some((line, fault)), true) = (tally.first_failure.clone(), tally.failed == requests) {
        return if metric.unit() == Unit::Share {
            Ok(())
        } else {
            Err(Refusal::LogAllFailed { scenario, requests, line, fault })
        };
    }
    let lacking = times.iter().copied().find(|&time| tally.pool(time).is_none());
    let lacking = lacking.or((metric.counts_calls() && tally.counts(metric).is_empty()).then_some(metric));
    lacking.map_or(Ok(()), |metric| Err(Refusal::LogLacksMetric { scenario, metric }))
}

fn of_time(tally: &Tally, check: &Check, risk: Risk) -> (Evidence, Vec<Finding>) {
    let metric = check.name.metric;
    let (Some((pool, timed)), Some(limit_ms)) = (tally.pool(metric), check.budget) else { return Default::default() };
    let failures = if metric.ranks_failures() { tally.failed } else { 0 };
    let candidate_ms = pool.estimate(check.name.statistic, *timed, failures, risk);
    let held = Budget::new(limit_ms, candidate_ms, 1.0, true);
    let looks_slower = candidate_ms.value.or(candidate_ms.low) > Some(limit_ms);
    let of_budget = budget::finding(held, false, || Finding::Undecided { advice: Advice::LongerLog, looks_slower });

    let undefined = if metric.needs_two_tokens() { tally.one_token } else { 0 };
    let lacking = tally.requests.saturating_sub(tally.failed + timed + undefined);
    let figures = Figures { candidate_ms: Some(candidate_ms), ..Figures::default() };
    let findings = of_budget.into_iter().chain(doubts::of_missing_times(metric, [lacking, tally.requests]));
    (Evidence { figures, budget: Some(held), ..Evidence::default() }, findings.collect())
}

fn of_share(tally: &Tally, check: &Check, shares: Shares, risk: Risk) -> (Evidence, Vec<Finding>) {
    let is_of_the_sla = check.name.metric == Metric::Sla;
    let (count, untold) = if is_of_the_sla { (tally.violations, tally.untold) } else { (tally.failed, 0) };
    let first_failure =
        tally.first_failure.clone().map(|(line, fault)| Finding::FirstFailure { line: Some(line), fault });
    let (rate, findings) =
        Violations { count, untold, of: tally.requests }.hold(check, shares, true, first_failure, risk);
    (Evidence { rate: Some(rate), ..Evidence::default() }, findings)
}

//! A scenario's tally against its limits.

use super::Shares;
use super::tally::Tally;
use crate::judge::{
    Advice, Budget, CheckResult, Evidence, Figures, Finding, MOST_MISSING, Rate, Refusal, Role, Verdict, against_budget,
};
use crate::metric::{Check, Metric, Unit};
use crate::stats::Risk;
use crate::stats::share::share;

impl Tally<'_> {
    pub fn examine(&self, check: &Check, shares: Shares, risk: Risk) -> CheckResult {
        if let Err(refusal) = self.require_times(check.name.metric) {
            return CheckResult::unmeasured(&self.scenario.name, check, Finding::Unmeasurable(refusal));
        }
        let (evidence, mut findings) =
            if check.name.metric.is_time() { self.of_time(check, risk) } else { self.of_share(check, shares, risk) };
        let fails_often = self.failed as f64 > Check::USUAL_ERROR_RATE * self.requests as f64;
        let limits_failures =
            self.scenario.checks.iter().any(|check| super::applies(check) && check.name.metric.unit() == Unit::Share);
        if fails_often && !limits_failures {
            findings.push(Finding::UncheckedFailures);
        }
        if self.times_limited_by(check.name.metric).contains(&Metric::Tpot) {
            findings.extend(self.miscounts.doubt(Role::Candidate));
        }
        if self.simulated {
            findings.insert(0, Finding::Simulated);
        }
        CheckResult::new(&self.scenario.name, check, Evidence { no_baseline: true, ..evidence }, findings)
    }

    fn times_limited_by(&self, metric: Metric) -> Vec<Metric> {
        match &self.scenario.sla {
            Some(sla) if metric == Metric::Sla => sla.0.iter().map(|&(metric, _)| metric).collect(),
            _ => Vec::from_iter(metric.is_time().then_some(metric)),
        }
    }

    fn require_times(&self, metric: Metric) -> Result<(), Refusal> {
        let scenario = self.scenario.name.clone();
        if self.failed == self.requests {
            return match self.first_failure.clone() {
                Some((line, fault)) if metric.is_time() => {
                    Err(Refusal::LogAllFailed { scenario, requests: self.requests, line, fault })
                }
                _ => Ok(()),
            };
        }
        match self.times_limited_by(metric).into_iter().find(|&metric| self.pool(metric).is_none()) {
            Some(metric) => Err(Refusal::LogLacksMetric { scenario, metric }),
            None => Ok(()),
        }
    }

    fn of_time(&self, check: &Check, risk: Risk) -> (Evidence, Vec<Finding>) {
        let (metric, limit_ms) = (check.name.metric, check.budget.unwrap_or(f64::INFINITY));
        let Some((pool, timed)) = self.pool(metric) else { return (Evidence::default(), vec![Finding::LogLacksTimes]) };
        let failures = if metric.ranks_failures() { self.failed } else { 0 };
        let candidate_ms = pool.estimate(check.name.statistic, *timed, failures, risk);
        let verdict = against_budget(candidate_ms, limit_ms, 1.0);

        let mut findings = Vec::new();
        let best_guess = candidate_ms.value.or(candidate_ms.low).unwrap_or(0.0);
        match verdict {
            Verdict::Pass => {}
            Verdict::Inconclusive => findings.push(undecided(best_guess > limit_ms)),
            _ => findings.push(Finding::OverBudget { excess: candidate_ms.low.unwrap_or(best_guess) / limit_ms }),
        }
        let undefined = if metric.needs_two_tokens() { self.one_token } else { 0 };
        let missing = self.requests.saturating_sub(self.failed + timed + undefined);
        if missing as f64 > MOST_MISSING * self.requests as f64 {
            findings.push(Finding::LogLacksTimes);
        }
        let evidence = Evidence {
            figures: Figures { candidate_ms: Some(candidate_ms), ..Figures::default() },
            budget: Some(Budget { limit_ms, candidate_ms, verdict, enforced: true }),
            ..Evidence::default()
        };
        (evidence, findings)
    }

    fn of_share(&self, check: &Check, shares: Shares, risk: Risk) -> (Evidence, Vec<Finding>) {
        let limit = check.budget.unwrap_or(1.0);
        let (count, untold) =
            if check.name.metric == Metric::Sla { (self.violations, self.untold) } else { (self.failed, 0) };
        let share_of = |count| share(count, self.requests, risk);
        // No number of requests shows that a share is zero.
        let goes_by_sight = shares == Shares::AsSeen || limit == 0.0;
        let is_within =
            |count| if goes_by_sight { share_of(count).value <= Some(limit) } else { share_of(count).is_under(limit) };

        let found = share_of(count);
        let rate = Rate {
            unit: Unit::Share,
            baseline: None,
            candidate: found,
            limit: Some(limit),
            broken: found.is_over(limit),
        };
        let mut findings = Vec::new();
        if rate.broken {
            findings.push(Finding::OverBudget { excess: f64::INFINITY });
            findings.extend(
                self.first_failure.clone().map(|(line, fault)| Finding::FirstFailure { line: Some(line), fault }),
            );
        } else if !is_within(count) {
            findings.push(undecided(found.value > Some(limit)));
        } else if !is_within(count + untold) {
            findings.push(Finding::LogLacksTimes);
        }
        (Evidence { rate: Some(rate), ..Evidence::default() }, findings)
    }
}

fn undecided(looks_slower: bool) -> Finding {
    Finding::Undecided { advice: Advice::LongerLog, looks_slower }
}

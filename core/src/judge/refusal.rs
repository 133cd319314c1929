//! Why a check, or a whole input, cannot be judged.

use super::rates::Violations;
use super::{Comparison, Role};
use crate::metric::{COMPARABLE_OUTPUT, Check, Metric, Unit};
use crate::observations::{Observations, Subject, Way};
use crate::plan::Plan;
use crate::record::Defect;
use crate::shard::Shard;
use crate::stats::looks::Looks;

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    NoRecords {
        scenario: String,
    },
    RequestsFailed {
        scenario: String,
        failed: usize,
        of: usize,
        first_fault: String,
    },
    FailsTooOften {
        scenario: String,
        share: f64,
        first_fault: String,
    },
    NoBaselineOrBudget {
        subject: String,
    },
    AnswersTooShort {
        route: String,
        scenario: String,
        stated_tokens: usize,
        long_enough: usize,
        of: usize,
    },
    /// No pass of a route's application reached the proxy.
    NoCalls {
        role: Role,
        route: String,
    },
    MetricMissing {
        role: Role,
        scenario: String,
        metric: Metric,
    },
    RequestTwice {
        scenario: String,
        round: usize,
        request: usize,
    },
    RequestMissing {
        scenario: String,
        round: usize,
        request: usize,
    },

    NothingToAudit,
    /// `other` is a scenario that the log has in their place.
    LogLacksScenarios {
        wanted: Vec<String>,
        other: Option<String>,
    },
    LogAllFailed {
        scenario: String,
        requests: usize,
        line: usize,
        fault: String,
    },
    LogLacksMetric {
        scenario: String,
        metric: Metric,
    },
    WindowsNeedTimes,
    TooManyWindows {
        most: usize,
    },

    NoLimitToSweep {
        scenario: String,
    },
    NoAnswerToSweep {
        first_fault: String,
    },

    ShardMissing(Option<Shard>),
    ShardTwice(Shard),
    ShardsOfOtherRuns,
    ShardHasBadRoute,
    ShardHasBadRecord(Defect),
}

type Result = std::result::Result<(), Refusal>;

/// Refuses a check that the records cannot answer.
pub(super) fn require_measured(comparison: &Comparison, subject: Subject, check: &Check) -> Result {
    let metric = if subject.is_route { Metric::Total } else { check.name.metric };
    // A stored run may be from before the scenario had a load, and a budget does not need it.
    let needs_baseline = check.tolerance.is_some() || !metric.needs_load();
    let needs_baseline = needs_baseline && !metric.is_of_process();
    for (role, side) in [(Role::Candidate, Some(comparison.candidate)), (Role::Baseline, comparison.baseline_side())] {
        let passes = side.map(|side| side.passes(subject.name)).unwrap_or_default();
        if !passes.is_empty() && passes.iter().all(|(_, calls)| calls.is_empty()) {
            return Err(Refusal::NoCalls { role, route: subject.name.into() });
        }
    }
    let fan_outs = comparison.candidate.fan_outs(subject.name);
    for scenario in comparison.candidate.scenarios_in(subject) {
        require_answers(comparison, scenario, fan_outs.iter().any(|&(_, name)| name == Some(scenario)))?;
        require_metric(comparison.candidate, Role::Candidate, scenario, metric)?;
        require_stated_length(comparison.candidate, subject, scenario)?;
        if let Some(baseline) = comparison.baseline_side().filter(|side| needs_baseline && side.has_scenario(scenario))
        {
            require_metric(baseline, Role::Baseline, scenario, metric)?;
        }
        require_every_pair(comparison, scenario)?;
    }
    Ok(())
}

/// Refuses what is wrong with the input itself.
pub(super) fn require_valid(comparison: &Comparison, subject: Subject) -> Result {
    for (side, scenario) in
        comparison.sides().flat_map(|side| side.scenarios_in(subject).into_iter().map(move |name| (side, name)))
    {
        if comparison.pair_in_turns().is_some()
            && let Some(&[(round, request), _]) = keys(side, scenario).windows(2).find(|pair| pair[0] == pair[1])
        {
            return Err(Refusal::RequestTwice { scenario: scenario.into(), round, request });
        }
    }
    match comparison.pair_with(subject) {
        None if comparison.candidate.has(subject) => require_budget(comparison.plan, subject.name),
        _ => Ok(()),
    }
}

/// Without a baseline, a budget is all that a subject can be held against.
pub fn require_budget(plan: &Plan, subject: &str) -> Result {
    let mut of_speed = plan.checks().filter(|(name, check)| *name == subject && check.is_of_speed()).peekable();
    if of_speed.peek().is_none() || of_speed.any(|(_, check)| check.budget.is_some()) {
        return Ok(());
    }
    Err(Refusal::NoBaselineOrBudget { subject: subject.into() })
}

/// Refuses a side that is shown to fail too often.
pub fn require_sound(plan: &Plan, side: Observations) -> Result {
    for scenario in plan.scenarios.iter().map(|scenario| scenario.name.as_str()) {
        let Some(first) = side.first_failure(scenario) else { continue };
        let share = Violations::of(side, Subject::scenario(scenario), Metric::ErrorRate).share(Looks::once().risk(1));
        if share.is_over(allowed_failures(plan, scenario).unwrap_or(Check::USUAL_ERROR_RATE)) {
            let share = share.value.unwrap_or_default();
            return Err(Refusal::FailsTooOften { scenario: scenario.into(), share, first_fault: first.fault().into() });
        }
    }
    Ok(())
}

/// The budget of a scenario's `error_rate`, if it has that check.
pub(super) fn allowed_failures(plan: &Plan, scenario: &str) -> Option<f64> {
    plan.scenario(scenario)?.checks.iter().find(|check| check.is_of_failures())?.budget
}

/// With `may_fail`, some may fail although no check says so.
fn require_answers(comparison: &Comparison, scenario: &str, may_fail: bool) -> Result {
    let candidate = comparison.candidate;
    if !candidate.has_scenario(scenario) {
        return Err(Refusal::NoRecords { scenario: scenario.into() });
    }
    let Some(first) = candidate.first_failure(scenario) else { return Ok(()) };
    let [failed, of] = candidate.failure_counts(scenario);
    let as_baseline = comparison.baseline_side().map_or(0.0, |side| side.failed_share(scenario));
    let is_allowed = may_fail
        || allowed_failures(comparison.plan, scenario).is_some()
        || candidate.failed_share(scenario) <= as_baseline;
    if failed < of && is_allowed {
        return Ok(());
    }
    Err(Refusal::RequestsFailed { scenario: scenario.into(), failed, of, first_fault: first.fault().into() })
}

/// Later tokens are slower, so a route's call is never made longer than what was measured.
fn require_stated_length(side: Observations, subject: Subject, scenario: &str) -> Result {
    let stated = side.graphs.get(subject.name).and_then(|graph| graph.longest_output(scenario));
    let Some(stated_tokens) = stated else { return Ok(()) };
    let requests = side.requests(scenario, Way::Straight);
    let long_enough = requests.iter().filter(|record| record.tokens() >= stated_tokens).count();
    let of = requests.len();
    if long_enough as f64 >= COMPARABLE_OUTPUT * of as f64 {
        return Ok(());
    }
    Err(Refusal::AnswersTooShort {
        route: subject.name.into(),
        scenario: scenario.into(),
        stated_tokens,
        long_enough,
        of,
    })
}

fn require_metric(side: Observations, role: Role, scenario: &str, metric: Metric) -> Result {
    let mut records = side.all_of(scenario);
    let has_it = match metric.unit() {
        // A machine that cannot trace is no fault of the code.
        _ if metric.is_traced() => true,
        _ if metric.is_of_process() => !side.usage_rounds(scenario, metric, Way::Matched).is_empty(),
        Unit::PerSecond => records.any(|record| record.start_ms.is_some() && record.value(Metric::Total).is_some()),
        Unit::Share => true,
        _ => records.any(|record| record.samples(metric).next().is_some()),
    };
    if has_it { Ok(()) } else { Err(Refusal::MetricMissing { role, scenario: scenario.into(), metric }) }
}

fn keys(side: Observations, scenario: &str) -> Vec<(usize, usize)> {
    let mut keys: Vec<_> = side.all_of(scenario).map(|record| (record.round, record.request)).collect();
    keys.sort_unstable();
    keys
}

/// Requests that the candidate left out may be its slowest.
fn require_every_pair(comparison: &Comparison, scenario: &str) -> Result {
    let Some(pair) = comparison.pair_in_turns() else { return Ok(()) };
    let (before, after) = (keys(pair.baseline, scenario), keys(pair.candidate, scenario));
    match before.into_iter().find(|key| after.binary_search(key).is_err()) {
        Some((round, request)) => Err(Refusal::RequestMissing { scenario: scenario.into(), round, request }),
        None => Ok(()),
    }
}

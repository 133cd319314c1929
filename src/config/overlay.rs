//! A pull request's config under its base's rules, so that it cannot judge itself.

use super::{Plan, Reference, Route, Scenario};
use crate::metric::{Check, Metric, Unit};
use crate::text::{in_unit, milliseconds, percent};

/// What the pull request measures, judged as the base would judge it. Checks that it adds apply too.
pub fn under_rules_of(base: &Plan, own: &Plan) -> Plan {
    let mut plan = Plan {
        reference: base.reference,
        fail_on_drift: base.fail_on_drift,
        testbed: base.testbed.clone(),
        measure: base.measure.clone(),
        ..own.clone()
    };
    for scenario in &mut plan.scenarios {
        // Unlike any other check, a new one of this kind allows what was not allowed.
        if base.scenario(&scenario.name).is_some() {
            let allowance = scenario.checks.iter_mut().filter(|check| !check.is_of_speed());
            allowance.for_each(|check| check.budget = check.budget.map(|share| share.min(Check::USUAL_ERROR_RATE)));
        }
        scenario.sla = base.scenario(&scenario.name).and_then(|rules| rules.sla.clone()).or(scenario.sla.take());
    }
    for (subject, checks) in plan.subjects_mut() {
        for (_, rule) in base.checks().filter(|(name, _)| *name == subject) {
            match checks.iter_mut().find(|check| check.name == rule.name) {
                Some(check) => {
                    (check.tolerance, check.budget) = (rule.tolerance.or(check.tolerance), rule.budget.or(check.budget))
                }
                None => checks.push(Check { line: None, ..*rule }),
            }
        }
    }
    plan
}

/// `own` with the checked scenarios and routes of `base` that it lacks, and whatever those need.
/// Their checks come with [`under_rules_of`].
pub fn with_subjects_of(base: &Plan, own: &Plan) -> Plan {
    let is_lost = |name: &str| own.subjects().all(|(kept, _)| kept != name);
    let is_checked_and_lost = |name: &str| is_lost(name) && base.checks().any(|(subject, _)| subject == name);
    let can_call = |name: &str| own.scenario(name).is_some() || is_lost(name);
    let routes = base
        .routes
        .iter()
        .filter(|route| is_checked_and_lost(&route.name) && route.graph.calls().into_keys().all(can_call));
    let mut plan = own.clone();
    plan.routes.extend(routes.map(|route| Route { checks: Vec::new(), ..route.clone() }));
    let is_called = |name: &str| plan.routes.iter().any(|route| route.graph.calls().contains_key(name));
    let lost = base
        .scenarios
        .iter()
        .filter(|Scenario { name, .. }| is_checked_and_lost(name) || is_lost(name) && is_called(name));
    let lost: Vec<Scenario> = lost.map(|scenario| Scenario { checks: Vec::new(), ..scenario.clone() }).collect();
    plan.scenarios.extend(lost);
    // A larger capacity is only a claim, which would make a route look faster.
    plan.routes
        .iter_mut()
        .for_each(|route| route.graph.limit_capacities(&|scenario| base.scenario(scenario)?.capacity));
    // A target that no scenario uses is never built.
    plan.targets = base.targets.clone().into_iter().chain(own.targets.clone()).collect();
    plan
}

/// `judged` with the budgets of `own`, which an accepted slowdown is held to.
pub fn with_budgets_of(own: &Plan, judged: &Plan) -> Plan {
    let mut plan = judged.clone();
    for scenario in &mut plan.scenarios {
        scenario.sla = own.scenario(&scenario.name).and_then(|own| own.sla.clone()).or(scenario.sla.take());
    }
    for (subject, checks) in plan.subjects_mut() {
        checks.iter_mut().for_each(|check| check.budget = own.check(subject, check).and_then(|own| own.budget));
    }
    plan
}

/// A sentence for each way in which `own` asks less than `base`.
pub fn loosened(base: &Plan, own: &Plan) -> Vec<String> {
    let mut found = Vec::new();
    for (subject, rule) in base.checks() {
        let name = format!("`{subject}` {}", rule.name);
        let Some(check) = own.check(subject, rule) else {
            found.push(format!("{name} is removed."));
            continue;
        };
        let unit = rule.name.metric.unit();
        let mut compare = |limit: &str, before: Option<f64>, after: Option<f64>, show: fn(f64) -> String| {
            let is_floor = limit == "budget" && unit == Unit::PerSecond;
            match (before, after) {
                (Some(before), None) => found.push(format!("{name} loses its {limit} of {}.", show(before))),
                (Some(before), Some(after)) if after != before && (after < before) == is_floor => {
                    let way = if is_floor { "lowered" } else { "raised" };
                    found.push(format!("{name} has its {limit} {way} from {} to {}.", show(before), show(after)))
                }
                _ => {}
            }
        };
        compare("tolerance", rule.tolerance, check.tolerance, percent);
        compare("budget", rule.budget, check.budget, in_unit(unit));
        for metric in Metric::TIMES.into_iter().filter(|_| rule.name.metric == Metric::Sla) {
            let [before, after] = [base, own].map(|plan| plan.scenario(subject)?.sla.as_ref()?.limit(metric));
            compare(&format!("limit on {}", metric.name()), before, after, milliseconds);
        }
    }
    let requests = own.requests();
    let changed =
        base.requests().into_iter().filter(|(name, before)| requests.get(name).is_some_and(|now| now != before));
    found.extend(changed.map(|(name, _)| format!("`{name}` has another target or workload.")));
    let graphs = own.graphs();
    let redrawn = base
        .routes
        .iter()
        .filter(|route| !route.checks.is_empty() && graphs.get(&route.name).is_some_and(|now| *now != route.graph));
    found.extend(redrawn.map(|route| format!("`{}` has another graph or capacity.", route.name)));
    let allows_more = |(subject, check): &(&str, &Check)| {
        !check.is_of_speed()
            && check.budget > Some(Check::USUAL_ERROR_RATE)
            && base.scenario(subject).is_some()
            && base.check(subject, check).is_none()
    };
    found.extend(
        own.checks().filter(allows_more).map(|(subject, _)| format!("`{subject}` newly allows failed requests.")),
    );
    let settings = [
        (base.fail_on_drift && !own.fail_on_drift, "`drift: fail` is removed."),
        (
            base.reference == Reference::Replay && own.reference == Reference::Stored,
            "`reference` is changed to `stored`.",
        ),
        (base.testbed != own.testbed, "`testbed` is changed."),
        (own.measure.time_limit < base.measure.time_limit, "`measure.time_limit` is lowered."),
        (own.measure.max_rounds < base.measure.max_rounds, "`measure.max_rounds` is lowered."),
    ];
    found.extend(settings.into_iter().filter(|(changed, _)| *changed).map(|(_, sentence)| sentence.to_owned()));
    found
}

//! A pull request's config under its base's rules, so that it cannot judge itself.

use super::{Plan, Reference, Route, Scenario};
use crate::metric::Check;
use crate::report::text::{milliseconds, percent};

/// What the pull request measures, judged as the base would judge it. Checks that it adds apply too.
pub fn under_rules_of(base: &Plan, own: &Plan) -> Plan {
    let mut plan = Plan {
        reference: base.reference,
        fail_on_drift: base.fail_on_drift,
        testbed: base.testbed.clone(),
        measure: base.measure.clone(),
        ..own.clone()
    };
    for (subject, checks) in plan.subjects_mut() {
        for (_, rule) in base.checks().filter(|(name, _)| *name == subject) {
            match checks.iter_mut().find(|check| check.name == rule.name) {
                Some(check) => {
                    (check.tolerance, check.budget_ms) =
                        (rule.tolerance.or(check.tolerance), rule.budget_ms.or(check.budget_ms))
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
    // A target that no scenario uses is never built.
    plan.targets = base.targets.clone().into_iter().chain(own.targets.clone()).collect();
    plan
}

/// `judged` with the budgets of `own`, which an accepted slowdown is held to.
pub fn with_budgets_of(own: &Plan, judged: &Plan) -> Plan {
    let mut plan = judged.clone();
    for (subject, checks) in plan.subjects_mut() {
        checks.iter_mut().for_each(|check| check.budget_ms = own.check(subject, check).and_then(|own| own.budget_ms));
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
        let mut compare =
            |limit, before: Option<f64>, after: Option<f64>, show: fn(f64) -> String| match (before, after) {
                (Some(before), None) => found.push(format!("{name} loses its {limit} of {}.", show(before))),
                (Some(before), Some(after)) if after > before => {
                    found.push(format!("{name} has its {limit} raised from {} to {}.", show(before), show(after)))
                }
                _ => {}
            };
        compare("tolerance", rule.tolerance, check.tolerance, percent);
        compare("budget", rule.budget_ms, check.budget_ms, milliseconds);
    }
    let requests = own.requests();
    let changed =
        base.requests().into_iter().filter(|(name, before)| requests.get(name).is_some_and(|now| now != before));
    found.extend(changed.map(|(name, _)| format!("`{name}` has another target or workload.")));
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

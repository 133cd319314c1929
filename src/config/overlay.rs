//! A pull request's config under its base's rules, so that it cannot judge itself.

use super::{Plan, Reference};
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

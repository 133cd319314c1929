//! A pull request's config under its base's rules, so that it cannot judge itself.

use crate::judge::Acceptance;
use crate::metric::{Check, CheckName, Metric, Unit};
use crate::plan::{BaseWorkload, Plan, Reference, Requests, Route, Scenario, Target, TargetKind};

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
            let allowance = scenario.checks.iter_mut().filter(|check| check.is_of_failures());
            allowance.for_each(|check| check.budget = check.budget.map(|share| share.min(Check::USUAL_ERROR_RATE)));
        }
        scenario.sla = base.scenario(&scenario.name).and_then(|rules| rules.sla.clone()).or(scenario.sla.take());
    }
    for (scenario, requests) in own.requests() {
        let target = plan.targets.get_mut(&requests.target).map(|target| &mut target.kind);
        let rules = base.target_of(&scenario).and_then(Target::endpoint);
        // A cache that knows the prompts would hide any prefill.
        if let (Some(TargetKind::Endpoint(endpoint)), Some(rules)) = (target, rules) {
            endpoint.ask_like(rules);
        }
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
    let is_checked_and_lost =
        |name: &str| is_lost(name) && base.checks().any(|(subject, check)| subject == name && !check.is_optional());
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
    for requests in plan.requests().into_values().filter(|requests| !requests.run.is_empty()) {
        plan.targets.entry(requests.target).and_modify(|target| target.has_application = true);
    }
    plan
}

/// `plan` with the base's users' messages, and their times and answers' lengths. `own` is the pull request's config.
///
/// A scenario keeps its own where other work is accepted for all of its timed checks, or where its target now takes other requests.
pub fn with_workloads_of(base: &Plan, commit: &str, own: &Plan, accepted: &[Acceptance], mut plan: Plan) -> Plan {
    let kind = |plan: &Plan, name: &str| {
        plan.target_of(name).map(|target| target.endpoint().map(|endpoint| endpoint.api.generates()))
    };
    for (name, theirs) in base.requests() {
        let is_named = |check: &&Check| {
            accepted.iter().any(|one| one.up_to.is_none() && one.names(&name, &check.name.to_string()))
        };
        let checks = plan.scenario(&name).into_iter().flat_map(|scenario| &scenario.checks);
        let of_requests = checks.filter(|check| check.is_of_requests_speed());
        let (named, others): (Vec<&Check>, Vec<&Check>) = of_requests.partition(is_named);
        let is_accepted = accepted.iter().any(Acceptance::covers_everything) || !named.is_empty() && others.is_empty();
        let proposed = own.scenario(&name).and_then(|scenario| scenario.requests.clone());
        if proposed.is_some() && (is_accepted || kind(base, &name) != kind(own, &name)) {
            continue;
        }
        let scenario = plan.scenarios.iter_mut().find(|scenario| scenario.name == name);
        let Some(requests) = scenario.and_then(|scenario| scenario.requests.as_mut()) else { continue };
        let Requests { target, batching, run, prefix, body, .. } = requests.clone();
        *requests = Requests { target, batching, run, prefix, body, ..theirs };
        plan.base_workloads.insert(name, BaseWorkload { commit: commit.into(), proposed });
    }
    plan
}

/// The base's rules, with those of `own` in their place as far as its acceptances cover them.
pub fn eased(base: &Plan, own: &Plan, accepted: &[Acceptance]) -> Plan {
    let is_named =
        |subject: &str, check: &Check| accepted.iter().any(|one| one.names(subject, &check.name.to_string()));
    let takes_all = accepted.iter().any(Acceptance::covers_everything);
    let mut plan = base.clone();
    for scenario in &mut plan.scenarios {
        let Some(now) = own.scenario(&scenario.name) else { continue };
        if scenario.checks.iter().any(|check| check.name.metric == Metric::Sla && is_named(&now.name, check)) {
            scenario.sla.clone_from(&now.sla);
        }
        let is_new = |check: &&Check| base.check(&now.name, check).is_none() && is_named(&now.name, check);
        scenario.checks.extend(now.checks.iter().filter(is_new));
    }
    for (subject, checks) in plan.subjects_mut() {
        checks.retain(|check| {
            own.check(subject, check).is_some() || removal(own, accepted, subject, &check.name.to_string()).is_none()
        });
        for check in checks {
            let wanted = own.check(subject, check).and_then(|own| own.budget);
            let up_to = accepted.iter().filter_map(|one| one.bound_of(subject, check)).fold(0.0, f64::max);
            check.budget = check.budget.and_then(|before| match check.name.metric.unit() {
                _ if takes_all => wanted,
                Unit::Share => wanted.filter(|_| is_named(subject, check)).or(Some(before)),
                _ if up_to == 0.0 => Some(before),
                Unit::PerSecond => Some(wanted.unwrap_or(0.0).max(before / (1.0 + up_to))),
                _ => Some(wanted.unwrap_or(f64::INFINITY).min(before * (1.0 + up_to))),
            });
        }
    }
    plan
}

/// The acceptance that lets `own` do without a check.
pub fn removal<'a>(own: &Plan, accepted: &'a [Acceptance], subject: &str, check: &str) -> Option<&'a Acceptance> {
    let is_gone = own.subjects().all(|(kept, _)| kept != subject);
    accepted.iter().find(|one| one.covers_removal(subject, check, is_gone))
}

/// One way in which a pull request's config asks less than its base's.
#[derive(Debug, Clone, PartialEq)]
pub enum Loosening {
    CheckRemoved {
        subject: String,
        check: CheckName,
    },
    /// `after` is `None` where the limit is gone.
    LimitEased {
        subject: String,
        check: CheckName,
        limit: EasedLimit,
        before: f64,
        after: Option<f64>,
    },
    OtherWorkload {
        scenario: String,
    },
    /// The users' messages in its file, or the times in its trace.
    OtherPrompts {
        scenario: String,
    },
    /// A key of its target that changes what a side is asked or given.
    OtherAsking {
        scenario: String,
        key: &'static str,
    },
    OtherGraph {
        route: String,
    },
    FailuresAllowed {
        scenario: String,
    },
    DriftNoLongerFails,
    StoredInPlaceOfReplay,
    OtherTestbed,
    LessTime,
    FewerRounds,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EasedLimit {
    Tolerance,
    Budget,
    /// The SLA's limit on this metric.
    Sla(Metric),
}

pub fn loosened(base: &Plan, own: &Plan) -> Vec<Loosening> {
    let mut found = Vec::new();
    for (subject, rule) in base.checks() {
        found.extend(eased_limits(base, own, subject, rule));
    }
    let requests = own.requests();
    for (scenario, before) in base.requests() {
        if let (Some(then), Some(now)) = (base.target_of(&scenario), own.target_of(&scenario)) {
            let keys = keys_that_ask_otherwise(then, now).into_iter();
            found.extend(keys.map(|key| Loosening::OtherAsking { scenario: scenario.clone(), key }));
        }
        // A system prompt is code, and is measured like any other change.
        if requests.get(&scenario).is_some_and(|now| *now != Requests { prefix: now.prefix.clone(), ..before }) {
            found.push(Loosening::OtherWorkload { scenario });
        }
    }
    let graphs = own.graphs();
    for route in base.routes.iter().filter(|route| !route.checks.is_empty()) {
        if graphs.get(&route.name).is_some_and(|now| *now != route.graph) {
            found.push(Loosening::OtherGraph { route: route.name.clone() });
        }
    }
    for (subject, check) in own.checks().filter(|(_, check)| check.is_of_failures()) {
        let is_new = base.scenario(subject).is_some() && base.check(subject, check).is_none();
        if is_new && check.budget > Some(Check::USUAL_ERROR_RATE) {
            found.push(Loosening::FailuresAllowed { scenario: subject.into() });
        }
    }
    let settings = [
        (base.fail_on_drift && !own.fail_on_drift, Loosening::DriftNoLongerFails),
        (base.reference == Reference::Replay && own.reference == Reference::Stored, Loosening::StoredInPlaceOfReplay),
        (base.testbed != own.testbed, Loosening::OtherTestbed),
        (own.measure.time_limit < base.measure.time_limit, Loosening::LessTime),
        (own.measure.max_rounds < base.measure.max_rounds, Loosening::FewerRounds),
    ];
    found.extend(settings.into_iter().filter(|(changed, _)| *changed).map(|(_, loosening)| loosening));
    found
}

fn keys_that_ask_otherwise(before: &Target, after: &Target) -> Vec<&'static str> {
    let mut keys = vec![("lend", before.lend != after.lend)];
    match (before.endpoint(), after.endpoint()) {
        (Some(before), Some(after)) => keys.extend([
            ("cache", before.warm_cache != after.warm_cache),
            ("connections", before.connections != after.connections),
            ("url", before.url != after.url),
            ("api", before.api != after.api),
            ("body", before.body != after.body),
            ("headers", before.headers != after.headers),
            ("max_tokens_field", before.max_tokens_field != after.max_tokens_field),
            ("timeout", before.timeout_ms != after.timeout_ms),
            ("max_requests", before.max_requests != after.max_requests),
        ]),
        (None, None) => {}
        _ => keys.push(("endpoint", true)),
    }
    keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
}

fn eased_limits(base: &Plan, own: &Plan, subject: &str, rule: &Check) -> Vec<Loosening> {
    let Some(check) = own.check(subject, rule) else {
        let removed = Loosening::CheckRemoved { subject: subject.into(), check: rule.name };
        return Vec::from_iter((!rule.is_optional()).then_some(removed));
    };
    let mut limits =
        vec![(EasedLimit::Tolerance, rule.tolerance, check.tolerance), (EasedLimit::Budget, rule.budget, check.budget)];
    if rule.name.metric == Metric::Sla {
        let sla_limit = |plan: &Plan, metric| plan.scenario(subject)?.sla.as_ref()?.limit(metric);
        limits.extend(
            Metric::times().map(|metric| (EasedLimit::Sla(metric), sla_limit(base, metric), sla_limit(own, metric))),
        );
    }
    let mut eased = Vec::new();
    for (limit, before, after) in limits {
        let Some(before) = before else { continue };
        let is_floor = limit == EasedLimit::Budget && rule.name.metric.unit() == Unit::PerSecond;
        let asks_less = after.is_none_or(|after| if is_floor { after < before } else { after > before });
        if asks_less {
            eased.push(Loosening::LimitEased { subject: subject.into(), check: rule.name, limit, before, after });
        }
    }
    eased
}

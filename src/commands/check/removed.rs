//! The checks that the reference or a pull request's base has, and the config no longer does.

use std::collections::BTreeSet;

use latency_gate_core::judge::{Acceptance, CheckResult, Finding};
use latency_gate_core::plan::Plan;
use latency_gate_core::policy;

use super::pull_request::PullRequest;
use super::reference::Reference;
use crate::commands::Gate;
use crate::error::Result;

/// A subject and one of its checks.
type Name = (String, String);

/// Answers are compared wherever that is possible, so that check is never removed.
fn names(plan: &Plan) -> BTreeSet<Name> {
    plan.checks()
        .filter(|(_, check)| !check.is_of_answers())
        .map(|(subject, check)| (subject.to_owned(), check.name.to_string()))
        .collect()
}

pub fn checks(
    gate: &Gate,
    reference: Option<&Reference>,
    pull_request: Option<&PullRequest>,
    accepted: &[Acceptance],
) -> Result<Vec<CheckResult>> {
    let base_plan = pull_request.and_then(|pull_request| pull_request.base_plan.as_ref());
    let own = pull_request.map(|pull_request| pull_request.own_baseline(gate)).transpose()?.flatten();
    let mut earlier = base_plan.map(names).unwrap_or_default();
    // What the base's config has already dropped, the pull request's `bless` may drop too.
    let still_blessed = |name: &Name| own.as_ref().is_none_or(|own| own.checks().any(|blessed| blessed == *name));
    earlier.extend(reference.into_iter().flat_map(Reference::checks).filter(still_blessed));

    let finding = |subject: &str, check: &str| match policy::removal(&gate.plan, accepted, subject, check) {
        Some(acceptance) => Finding::Accepted { reason: acceptance.reason.clone(), figures: false },
        None => Finding::Removed,
    };
    let entry = |(subject, check): &Name| CheckResult {
        subject: subject.clone(),
        check: check.clone(),
        findings: vec![finding(subject, check)],
        ..CheckResult::default()
    };
    Ok(earlier.difference(&names(&gate.plan)).map(entry).collect())
}

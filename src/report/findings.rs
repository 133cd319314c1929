//! One check's result in words.

use latency_gate_core::metric::{Metric, Unit};

use crate::text::{self, change, milliseconds, percent};
use crate::verdict::{CheckResult, Verdict};

/// Such as "`chat` tpot.p50 on 16-token prompts".
pub fn name(check: &CheckResult) -> String {
    let length = check.length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default();
    format!("`{}` {}{length}", check.subject, check.check)
}

/// What is wrong with a check that did not simply pass, as a sentence.
pub fn finding(check: &CheckResult) -> Option<String> {
    let name = name(check);
    let slower =
        check.shown_change().zip(check.tolerance).filter(|_| check.is_over_tolerance()).map(|(found, tolerance)| {
            format!("changed by {}, over its tolerance of {}", text::estimate(found, change), percent(tolerance))
        });
    let over_budget = check
        .budget
        .filter(|budget| check.breaks_budget() || !budget.enforced && budget.candidate_ms.value > Some(budget.limit_ms))
        .map(|budget| {
            format!(
                "is {}, over its budget of {}",
                text::estimate(budget.candidate_ms, milliseconds),
                milliseconds(budget.limit_ms)
            )
        });
    let past_rate = check.rate.and_then(|rate| {
        let (show, limit, value) = (text::in_unit(rate.unit), rate.limit?, rate.candidate.value?);
        let (is_past, side) = if rate.unit == Unit::Share { (value > limit, "over") } else { (rate.broken, "under") };
        let of_requests = if check.check == Metric::Sla.name() { "is broken by" } else { "is" };
        is_past.then(|| {
            format!("{of_requests} {}, {side} its budget of {}", text::estimate(rate.candidate, show), show(limit))
        })
    });
    let over = Some(slower.into_iter().chain(over_budget).chain(past_rate).collect::<Vec<_>>().join(", and "))
        .filter(|over| !over.is_empty());
    Some(match (check.verdict, over, &check.reason) {
        (Verdict::Pass, None, _) => format!("{name} is removed. Accepted: `{}`.", check.accepted.as_ref()?),
        (Verdict::Pass, Some(over), _) => match &check.accepted {
            Some(reason) => format!("{name} {over}. Accepted: `{reason}`."),
            None => format!("{name} {over}, which only warns on a testbed without its own baseline."),
        },
        (_, Some(over), Some(reason)) => format!("{name} {over}: {reason}."),
        (_, Some(over), None) => format!("{name} {over}."),
        (Verdict::Inconclusive, None, reason) => {
            format!("{name} is undecided{}.", reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default())
        }
        (_, None, Some(reason)) => format!("{name} failed: {reason}."),
        (_, None, None) => {
            format!("{name} changed by {}.", text::estimate(check.figures.change.unwrap_or_default(), change))
        }
    })
}

/// Where the time went, and whose it is, as further sentences.
pub fn causes(check: &CheckResult) -> Vec<String> {
    let phase = check.phase.as_ref().map(|phase| {
        let place =
            phase.name.as_ref().map_or("outside the named phases".into(), |name| format!("in the phase `{name}`"));
        format!(
            "The time grew most {place}, from {} to {}.",
            milliseconds(phase.baseline_ms),
            milliseconds(phase.candidate_ms)
        )
    });
    let driver = check.driver.as_ref().map(|driver| match &driver.scenario {
        Some(scenario) => format!("The scenario `{scenario}` drives this route, with {}.", milliseconds(driver.ms)),
        None => format!("The change of its graph drives this route, with {}.", milliseconds(driver.ms)),
    });
    let blame = check.blame.map(|blame| {
        let [own, inherited] = [blame.own, blame.inherited].map(|part| text::value(Some(part), change));
        format!("This change {own}, already on the base branch {inherited}.")
    });
    [blame, phase, driver].into_iter().flatten().collect()
}

/// The finding and its causes together.
pub fn explained(check: &CheckResult) -> Option<String> {
    finding(check).map(|finding| [vec![finding], causes(check)].concat().join(" "))
}

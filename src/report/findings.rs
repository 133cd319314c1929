//! One check's result in words.

use latency_gate_core::judge::{Against, Budget, Rate, Verdict, is_over_tolerance};
use latency_gate_core::metric::{Metric, Unit};
use latency_gate_core::record::Parting;
use latency_gate_core::route;

use super::model::ReportedCheck;
use super::{calls, causes, contrasts};
use crate::text::{self, change, milliseconds, percent};

/// Such as "`chat` tpot.p50 on 16-token prompts".
pub fn name(check: &ReportedCheck) -> String {
    let length = check.evidence.length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default();
    let since = if check.evidence.against == Some(Against::Blessed) { " since the baseline" } else { "" };
    format!("`{}` {}{length}{since}", check.subject, check.check)
}

/// The limits that a check's figures are past, each as a predicate.
fn limits_passed(check: &ReportedCheck) -> Vec<String> {
    let evidence = &check.evidence;
    let mut passed = Vec::new();
    if let (Some(found), Some(tolerance), true) =
        (check.shown_change(), evidence.tolerance, evidence.is_over_tolerance())
    {
        passed.push(format!(
            "changed by {}, over its tolerance of {}",
            text::estimate(found, change),
            percent(tolerance)
        ));
    }
    if let Some(Budget { limit_ms, candidate_ms, enforced, .. }) = evidence.budget {
        let is_worth_a_warning = !enforced && candidate_ms.value > Some(limit_ms);
        if evidence.breaks_budget() || is_worth_a_warning {
            let time = text::estimate(candidate_ms, milliseconds);
            passed.push(format!("is {time}, over its budget of {}", milliseconds(limit_ms)));
        }
    }
    passed.extend(evidence.rate.and_then(|rate| past_its_limit(check, rate)));
    passed
}

fn past_its_limit(check: &ReportedCheck, rate: Rate) -> Option<String> {
    let (show, limit, value) = (text::in_unit(rate.unit), rate.limit?, rate.candidate.value?);
    let (is_past, side) = match rate.unit {
        Unit::PerSecond => (rate.broken, "under"),
        _ => (value > limit, "over"),
    };
    let verb = if check.check == Metric::Sla.name() { "is broken by" } else { "is" };
    is_past.then(|| format!("{verb} {}, {side} its budget of {}", text::estimate(rate.candidate, show), show(limit)))
}

/// What is wrong with a check that did not simply pass, as a sentence.
pub fn finding(check: &ReportedCheck) -> Option<String> {
    if let Some(sentence) = over_its_tolerance(check) {
        return Some(sentence);
    }
    let name = name(check);
    if let (Verdict::Error, Some(reason)) = (check.verdict, &check.reason) {
        return Some(format!("{name} cannot be judged: {reason}."));
    }
    let over = limits_passed(check).into_iter().reduce(|first, second| format!("{first}, and {second}"));
    Some(match (check.verdict, over, &check.reason) {
        (Verdict::Pass, None, _) => match (&check.accepted, check.shown_change()) {
            (Some(reason), None) => format!("{name} is removed. Accepted: `{reason}`."),
            (Some(reason), Some(found)) => {
                format!("{name} changed by {}. Accepted: `{reason}`.", text::estimate(found, change))
            }
            (None, _) => speed_up(check)?,
        },
        (Verdict::Pass, Some(over), _) => match &check.accepted {
            Some(reason) => format!("{name} {over}. Accepted: `{reason}`."),
            None => format!("{name} {over}, which only warns on a testbed without its own baseline."),
        },
        (_, Some(over), Some(reason)) => format!("{name} {over}: {reason}."),
        (_, Some(over), None) => format!("{name} {over}."),
        (Verdict::Inconclusive, None, reason) => {
            let slower = slowdown(check).map(|slower| format!(" {slower} and")).unwrap_or_default();
            format!(
                "{name}{slower} is undecided{}.",
                reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
            )
        }
        (_, None, Some(reason)) => format!("{name} failed: {reason}."),
        (_, None, None) => {
            format!("{name} changed by {}.", text::estimate(check.evidence.figures.change.unwrap_or_default(), change))
        }
    })
}

/// The usual failure, with the prompt lengths where they differ.
pub fn over_its_tolerance(check: &ReportedCheck) -> Option<String> {
    let evidence = &check.evidence;
    let is_usual = evidence.is_over_tolerance() && !evidence.is_of_a_loss() && limits_passed(check).len() == 1;
    if check.verdict != Verdict::Regression || !is_usual {
        return None;
    }
    let tolerance = evidence.tolerance?;
    let parts = contrasts::lengths(check);
    let (length, found, others) = match parts.split_first() {
        Some((&(length, found), others)) if is_over_tolerance(found, tolerance) => (Some(length), found, others),
        _ => (evidence.length, evidence.figures.change?, &[][..]),
    };
    found.value?;
    Some(format!(
        "`{}` {} is {}{}{} ({}, over its tolerance of {}){}{}.",
        check.subject,
        check.check,
        contrasts::degree(check, found),
        length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default(),
        if evidence.against == Some(Against::Blessed) { " since the baseline" } else { "" },
        text::interval(found, change),
        percent(tolerance),
        contrasts::other_lengths(check, others),
        check.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default(),
    ))
}

pub fn speed_up(check: &ReportedCheck) -> Option<String> {
    let found = check.shown_change().filter(|_| check.is_faster())?;
    let [_, better] = contrasts::adjectives(check);
    Some(format!("{} got {better}: {}.", name(check), text::estimate(found, change)))
}

/// As a predicate, for an undecided check that is surely slower.
pub fn slowdown(check: &ReportedCheck) -> Option<String> {
    let [worse, _] = contrasts::adjectives(check);
    Some(format!("is {worse} by {}", text::estimate(check.undecided_slowdown()?, change)))
}

/// Where the time went, and whose it is, as further sentences.
pub fn causes(check: &ReportedCheck) -> Vec<String> {
    let driver = check.evidence.driver.as_ref().map(|driver| match &driver.scenario {
        Some(name) if route::is_part_of(&check.subject, name) => {
            format!("The calls that are made together in `{name}` drive this route, with {}.", milliseconds(driver.ms))
        }
        Some(scenario) => format!("The scenario `{scenario}` drives this route, with {}.", milliseconds(driver.ms)),
        None => format!("The change of its graph drives this route, with {}.", milliseconds(driver.ms)),
    });
    let blame = check.evidence.blame.filter(|_| check.verdict != Verdict::Pass).map(|blame| {
        let [own, inherited] = [blame.own, blame.inherited].map(|part| text::value(Some(part), change));
        format!("This change {own}, already on the base branch {inherited}.")
    });
    let of_calls = calls::sentences(&check.subject, &check.evidence.call_changes);
    driver.into_iter().chain(of_calls).chain(causes::of_check(check)).chain(blame).collect()
}

/// Of all answers that differ from the baseline's, the one that does so soonest in the check that does worst.
pub fn parting<'a>(checks: impl Iterator<Item = &'a ReportedCheck>) -> Option<String> {
    let parted = checks.filter_map(|check| Some((check, check.evidence.parting.as_ref()?)));
    let (check, Parting { token, after, baseline, candidate, is_text }) =
        parted.min_by_key(|(check, parting)| (std::cmp::Reverse(check.verdict), parting.token))?;
    // A model's text stays text inside code marks, which it must not close.
    let shown = |text: &str| format!("`{:?}`", text.replace('`', "'"));
    let how = match (is_text, after.is_empty()) {
        (false, _) => {
            let [baseline, candidate] = [baseline, candidate].map(|id| id.parse::<u32>().unwrap_or_default());
            format!("the baseline gives the id {baseline} and the candidate {candidate}")
        }
        (true, true) => format!("the baseline says {} and the candidate {}", shown(baseline), shown(candidate)),
        (true, false) => {
            format!(
                "after {}, the baseline says {} and the candidate {}",
                shown(after),
                shown(baseline),
                shown(candidate)
            )
        }
    };
    Some(format!("An answer of `{}` first differs at token {token}: {how}.", check.subject))
}

/// The finding and its causes together.
pub fn explained(check: &ReportedCheck) -> Option<String> {
    finding(check).map(|finding| [vec![finding], causes(check)].concat().join(" "))
}

//! One check's result in words.

use latency_gate_core::judge::{Against, Budget, Rate, Verdict};
use latency_gate_core::metric::{Metric, Unit};
use latency_gate_core::record::Parting;

use super::model::{ReportedCheck, Shown};
use super::{causes, contrasts};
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
    let (found, limit) =
        (check.shown().candidate?, if rate.unit == Unit::Share { text::share_limit(limit) } else { show(limit) });
    is_past.then(|| format!("{verb} {}, {side} its budget of {limit}", text::estimate(found, show)))
}

/// What is wrong with a check that did not simply pass, as a sentence.
pub fn finding(check: &ReportedCheck) -> Option<String> {
    if let Some(sentence) = over_its_tolerance(check).or_else(|| other_answers(check)) {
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
        (Verdict::Inconclusive, Some(over), Some(reason)) => format!("{name} {over}, but is undecided: {reason}."),
        (_, Some(over), Some(reason)) => format!("{name} {over}: {reason}."),
        (_, Some(over), None) => format!("{name} {over}."),
        (Verdict::Inconclusive, None, reason) => {
            let figure = || {
                let found = text::estimate(check.shown_change().filter(|found| found.value.is_some())?, change);
                Some(format!(" at {found} against a tolerance of {}", percent(check.evidence.tolerance?)))
            };
            let state = match slowdown(check) {
                Some(slower) => format!("{slower}, but is undecided"),
                None => format!("is undecided{}", figure().filter(|_| !check.in_doubt).unwrap_or_default()),
            };
            format!("{name} {state}{}.", reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default())
        }
        (_, None, Some(reason)) => format!("{name} failed: {reason}."),
        (_, None, None) => {
            format!("{name} changed by {}.", text::estimate(check.shown_change().unwrap_or_default(), change))
        }
    })
}

/// The usual failure, with the figures of its row, and with the prompt lengths where they differ.
pub fn over_its_tolerance(check: &ReportedCheck) -> Option<String> {
    let evidence = &check.evidence;
    if [Verdict::Pass, Verdict::Error].contains(&check.verdict)
        || !evidence.is_over_tolerance()
        || limits_passed(check).len() != 1
    {
        return None;
    }
    let found = check.shown_change().filter(|found| found.value.is_some())?;
    let by_length = match (evidence.length, &contrasts::lengths(check)[..]) {
        (_, []) => String::new(),
        (Some(_), [_, others @ ..]) => contrasts::other_lengths(check, others),
        (None, [(length, worst), others @ ..]) => {
            let others = contrasts::other_lengths(check, others);
            format!(": {} on {}{others}", contrasts::degree(check, *worst), text::length(*length))
        }
    };
    let (interval, Shown { unit, baseline, candidate, .. }) = (text::interval(found, change), check.shown());
    let [before, after] = [baseline, candidate].map(|count| text::value(count, text::amount));
    let counts = if unit == Unit::Count { format!(", at {after} against {before}") } else { String::new() };
    Some(format!(
        "`{}` {} is {}{counts}{}{}, over its tolerance of {}{}{by_length}{}{}.",
        check.subject,
        check.check,
        contrasts::degree(check, found),
        evidence.length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default(),
        if evidence.against == Some(Against::Blessed) { " since the baseline" } else { "" },
        percent(evidence.tolerance?),
        if [text::EXACT, text::UNBOUNDED].contains(&&*interval) {
            String::new()
        } else {
            format!(" (interval {interval})")
        },
        if check.verdict == Verdict::Inconclusive { ", but is undecided" } else { "" },
        check.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default(),
    ))
}

fn other_answers(check: &ReportedCheck) -> Option<String> {
    let rate =
        check.evidence.rate.filter(|_| check.verdict == Verdict::Regression && check.has_finding("other_answers"))?;
    Some(format!(
        "`{}` gives other answers than the baseline: {} of the greedy tokens that were compared differ, and {} allows {}.",
        check.subject,
        text::share(rate.candidate.value?),
        check.check,
        text::share_limit(rate.limit?)
    ))
}

pub fn speed_up(check: &ReportedCheck) -> Option<String> {
    let found = check.shown_change().filter(|_| check.is_faster())?;
    let [_, better] = contrasts::adjectives(check);
    Some(format!("{} got {better}: {}.", name(check), text::estimate(found, change)))
}

/// As a predicate, for an undecided check that is surely slower.
pub fn slowdown(check: &ReportedCheck) -> Option<String> {
    let found = check.undecided_slowdown()?;
    let interval = text::interval(found, change);
    Some(match found.value {
        Some(_) => format!("is {} ({interval})", contrasts::degree(check, found)),
        None => format!("changed by {interval}"),
    })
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
    finding(check).map(|finding| [vec![finding], causes::of_check(check)].concat().join(" "))
}

//! Where a change is not the same throughout: by prompt length, and by a token's position.

use latency_gate_core::describe::positions::Split;
use latency_gate_core::metric::Unit;
use latency_gate_core::record::Length;
use latency_gate_core::stats::Estimate;

use super::model::ReportedCheck;
use crate::text::{self, change};

/// Changes that are closer than this, as fractions, are as good as the same.
const LEAST_DIFFERENCE: f64 = 0.02;
const MOST_LENGTHS: usize = 4;

/// The length that changed most, then the others that surely changed half as much or less. Empty where none did.
pub fn lengths(check: &ReportedCheck) -> Vec<(Length, Estimate)> {
    let mut parts: Vec<(Length, Estimate)> =
        check.evidence.lengths.iter().filter_map(|part| Some((part.length, part.figures.change?))).collect();
    parts.retain(|(_, change)| change.value.is_some());
    let value = |change: Estimate| change.value.unwrap_or_default();
    let is_blamed = |length: Length| check.evidence.length == Some(length);
    parts.sort_by(|a, b| is_blamed(b.0).cmp(&is_blamed(a.0)).then(value(b.1).total_cmp(&value(a.1))));
    let Some(&(first, largest)) = parts.first() else { return parts };
    // Each lies outside the other's interval.
    let differs = |change: Estimate| {
        let is_apart = largest.is_over(value(change)) && change.is_under(value(largest));
        is_apart && value(largest) - value(change) >= LEAST_DIFFERENCE.max(value(largest).abs() / 2.0)
    };
    parts.retain(|&(length, change)| length == first || differs(change));
    parts.truncate(MOST_LENGTHS);
    if parts.len() > 1 { parts } else { Vec::new() }
}

/// Such as ", and unchanged on 16".
pub fn other_lengths(check: &ReportedCheck, others: &[(Length, Estimate)]) -> String {
    let of_length = |(place, &(length @ Length { min, max, .. }, found)): (usize, &(Length, Estimate))| {
        let and = if place + 1 == others.len() { "and " } else { "" };
        let is_plain = |length: Length| !length.later_turns && !length.uncached;
        let tokens = match check.evidence.lengths.iter().all(|part| is_plain(part.length)) {
            true if min == max => min.to_string(),
            true => format!("{min}-{max}"),
            false => text::length(length),
        };
        format!(", {and}{} on {tokens}", degree(check, found))
    };
    others.iter().enumerate().map(of_length).collect()
}

/// Such as "6.9% slower". `found` is a change as it is shown.
pub fn degree(check: &ReportedCheck, found: Estimate) -> String {
    let value = found.value.unwrap_or_default();
    let may_be_none = !found.is_over(0.0) && !found.is_under(-f64::EPSILON.sqrt());
    let [worse, better] = adjectives(check);
    match value {
        _ if may_be_none && value.abs() < LEAST_DIFFERENCE => "unchanged".into(),
        _ if let Some(factor) = text::factor(value) => {
            format!("{factor} times as {}", worse.replace("larger", "large").trim_end_matches("er"))
        }
        0.0.. => format!("{:.1}% {}", value * 100.0, if check.evidence.is_of_a_loss() { better } else { worse }),
        _ if check.evidence.is_of_a_loss() => format!("{:.1}% {worse}", -value * 100.0),
        _ => format!("{:.1}% {better}", -value * 100.0),
    }
}

/// For a worse figure, and for a better one.
pub fn adjectives(check: &ReportedCheck) -> [&'static str; 2] {
    match check.measured().unit {
        Unit::Bytes => ["larger", "smaller"],
        Unit::Count | Unit::Share => ["higher", "lower"],
        Unit::PerSecond => ["lower", "higher"],
        Unit::Milliseconds => ["slower", "faster"],
    }
}

/// For a check whose own sentence does not tell it.
pub fn of_lengths(check: &ReportedCheck) -> Option<String> {
    let parts = lengths(check);
    let (&(length, found), others) = parts.split_first()?;
    let (degree, others) = (degree(check, found), other_lengths(check, others));
    Some(format!("`{}` {} is {degree} on {}{others}.", check.subject, check.check, text::length(length)))
}

pub fn of_positions(scenario: &str, split: &Split) -> String {
    let length = split.length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default();
    let (before, from) = (change(split.change_before), change(split.change_from));
    format!(
        "`{scenario}` tokens changed by {before} before token {} of an answer{length}, and by {from} from there on.",
        split.token
    )
}

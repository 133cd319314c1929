//! What a route's application does otherwise than the baseline's, in words.

use latency_gate_core::explain::calls::{CallChange, CallName, What};

use crate::text::{amount, milliseconds};

const WAITS: &str = "since the application now waits for one before it sends the next";

/// More calls are one sentence with their reasons, and each other change has its own.
pub fn sentences(route: &str, changes: &[CallChange]) -> Vec<String> {
    let is_a_count = |change: &&CallChange| matches!(change.what, What::Calls | What::Retries | What::Duplicates);
    let (counts, others): (Vec<&CallChange>, Vec<_>) = changes.iter().partition(is_a_count);
    let mut clauses = Vec::from_iter(counts.into_iter().map(|change| (change.call.is_some(), clause(route, change))));
    if let [(false, whole), reasons @ ..] = &clauses[..]
        && !reasons.is_empty()
    {
        let reasons = Vec::from_iter(reasons.iter().map(|(_, reason)| reason.as_str()));
        clauses = vec![(false, format!("{whole}: {}", reasons.join(", and ")))];
    }
    clauses.extend(others.into_iter().map(|change| (change.call.is_some(), clause(route, change))));
    let sentence =
        |(is_of_a_call, clause)| if is_of_a_call { format!("In `{route}`, {clause}.") } else { format!("{clause}.") };
    clauses.into_iter().map(sentence).collect()
}

fn clause(route: &str, change: &CallChange) -> String {
    let [before, now] = [change.baseline, change.candidate].map(|number| amount((number * 10.0).round() / 10.0));
    let [before_ms, now_ms] = [change.baseline, change.candidate].map(milliseconds);
    let [before_tokens, tokens] = [change.baseline, change.candidate].map(|tokens| thousands(tokens.round() as u64));
    let Some(name) = &change.call else {
        return match change.what {
            What::Time => format!("`{route}` spends {now_ms} between its calls, where it spent {before_ms}"),
            _ => format!("`{route}` makes {now} calls, where it made {before}"),
        };
    };
    let call = named(name);
    let times = |count: &str| if count == "1" { "once".into() } else { format!("{count} times") };
    match change.what {
        What::Calls if change.baseline == 0.0 => format!("{call} is new, and is made {}", times(&now)),
        What::Calls => format!("{call} now repeats {}, where it was made {}", times(&now), times(&before)),
        What::Retries => format!("{call} is retried {} with the same request", times(&now)),
        What::Duplicates => {
            format!("{call} repeats an earlier request {}, as when a cache of results is lost", times(&now))
        }
        What::Overlapping if before == "1" => format!("{call} no longer overlaps another"),
        What::Overlapping => match &name.name {
            Some(name) => format!("the {before} `{name}` calls no longer overlap, {WAITS}"),
            None => format!("the {before} requests of {call} no longer overlap, {WAITS}"),
        },
        What::InputTokens => format!("{call} sends {tokens} tokens, where it sent {before_tokens}"),
        What::OutputTokens => format!("{call} is answered with {tokens} tokens, where it got {before_tokens}"),
        What::Time => format!("{call} takes {now_ms}, where it took {before_ms}"),
    }
}

fn named(call: &CallName) -> String {
    match call {
        CallName { name: Some(name), .. } => format!("the `{name}` call"),
        CallName { is_last: true, .. } => "the last call".into(),
        CallName { number: 1, .. } => "the first call".into(),
        _ => format!("`{}`", call.label()),
    }
}

fn thousands(number: u64) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1_000), number % 1_000) }
}

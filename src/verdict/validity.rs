//! Ways in which a broken or unmeasured candidate could look fast.

use super::series::{self, Side, Subject, Way};
use super::{Baseline, Note, Trial};
use crate::config::Plan;
use crate::error::{Error, Result};
use crate::metric::{Check, Metric};
use crate::record::{Length, Record};

/// Under this share of the baseline's tokens, even the speed of each token is no fair comparison.
const COMPARABLE_LENGTH: f64 = 0.9;

/// Refuses a check that the candidate's records cannot answer.
pub fn require_measured(trial: &Trial, subject: Subject, check: &Check) -> Result<()> {
    for scenario in trial.candidate.scenarios_in(subject) {
        let all: Vec<&Record> = trial.candidate.all_of(scenario).collect();
        if all.is_empty() {
            return Err(Error::measure(format!("the candidate has no records of `{scenario}`"))
                .next("measure that scenario, or remove its checks from the config"));
        }
        let allowed = trial.baseline_side().map_or(0.0, |side| failed_share(side, scenario));
        let failed: Vec<_> = all.iter().filter(|record| !record.succeeded()).collect();
        if failed.len() == all.len() || failed_share(trial.candidate, scenario) > allowed {
            let first = failed[0].error.as_deref().unwrap_or(&failed[0].status);
            let cause = format!(
                "{} of the candidate's {} requests in `{scenario}` failed; the first: {first}",
                failed.len(),
                all.len()
            );
            return Err(Error::measure(cause)
                .next("mend the failures and measure again; the other requests' timings would flatter it"));
        }
        require_metric(trial.candidate, "candidate", scenario, check.name.metric)?;
        if let Some(baseline) = trial.baseline_side().filter(|side| side.all_of(scenario).next().is_some()) {
            require_metric(baseline, "baseline", scenario, check.name.metric)?;
        }
        require_pairs(trial, scenario)?;
    }
    let has_baseline = trial.baseline_side().is_some_and(|side| side.has(subject));
    if has_baseline { Ok(()) } else { require_budget(trial.plan, subject.name) }
}

/// Without a baseline, a budget is all that a subject can be held against.
pub fn require_budget(plan: &Plan, subject: &str) -> Result<()> {
    if plan.checks().any(|(name, check)| name == subject && check.budget_ms.is_some()) {
        return Ok(());
    }
    Err(Error::input(format!("`{subject}` has no baseline and no budget, so nothing can be checked"))
        .next("run `cargo latency-gate bless` to make a baseline, or give one of its checks a `budget`"))
}

fn require_metric(side: Side, side_name: &str, scenario: &str, metric: Metric) -> Result<()> {
    if side.all_of(scenario).any(|record| !record.samples(metric).is_empty()) {
        return Ok(());
    }
    Err(Error::measure(format!("no request of the {side_name} in `{scenario}` has a {}", metric.name()))
        .next("it takes requests that succeeded, with at least two tokens and their `gaps_ms`"))
}

/// Paired records must match one to one, and requests that the candidate left out may be its slowest.
fn require_pairs(trial: &Trial, scenario: &str) -> Result<()> {
    let Baseline::Paired(baseline) = trial.baseline else { return Ok(()) };
    let keys = |side: Side| {
        let mut keys: Vec<_> = side.all_of(scenario).map(|record| (record.round, record.request)).collect();
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(&[(round, request), _]) => {
                Err(Error::input(format!("`{scenario}` has round {round}, request {request} twice"))
                    .next("pairing needs each round and request once on a side"))
            }
            _ => Ok(keys),
        }
    };
    let (before, after) = (keys(baseline)?, keys(trial.candidate)?);
    match before.iter().find(|key| after.binary_search(key).is_err()) {
        Some((round, request)) => {
            Err(Error::measure(format!("the candidate lacks round {round}, request {request} of `{scenario}`"))
                .next("measure the same requests on both sides, or compare without `--paired`"))
        }
        None => Ok(()),
    }
}

fn failed_share(side: Side, scenario: &str) -> f64 {
    side.all_of(scenario).filter(|record| !record.succeeded()).count() as f64
        / side.all_of(scenario).count().max(1) as f64
}

/// The mean of a count over the requests of (baseline, candidate), if both have any.
fn mean_counts(trial: &Trial, scenario: &str, count: impl Fn(&Record) -> usize) -> Option<(f64, f64)> {
    let mean = |side: Side| {
        let requests = side.requests(scenario, Way::Matched);
        (!requests.is_empty())
            .then(|| requests.iter().map(|record| count(record) as f64).sum::<f64>() / requests.len() as f64)
    };
    mean(trial.baseline_side()?).zip(mean(trial.candidate))
}

/// Why this check may not pass, although its timings would.
pub fn doubt(trial: &Trial, subject: Subject, check: &Check) -> Option<String> {
    if let Some(length) =
        trial.candidate.scenarios_in(subject).into_iter().find_map(|scenario| missing_length(trial, scenario))
    {
        return Some(format!(
            "the baseline has {length} and the candidate has none like them; the same prompts would settle it"
        ));
    }
    let least_share = match check.name.metric {
        Metric::Ttft => return None,
        Metric::Tpot | Metric::Tbt => COMPARABLE_LENGTH,
        Metric::Total => 1.0 - 1e-9,
    };
    trial.candidate.scenarios_in(subject).into_iter().find_map(|scenario| {
        let (before, after) = mean_counts(trial, scenario, Record::tokens)?;
        (after < before * least_share).then(|| {
            format!("the candidate gave {after:.1} tokens a request against {before:.1}, which is less work; equal lengths would settle it")
        })
    })
}

/// Without pairing, nothing else shows that the candidate left its long prompts out.
fn missing_length(trial: &Trial, scenario: &str) -> Option<Length> {
    let baseline = trial.baseline_side().filter(|_| matches!(trial.baseline, Baseline::Unpaired { .. }))?;
    let lengths: Vec<usize> = trial.candidate.all_of(scenario).filter_map(|record| record.input_tokens).collect();
    // Another tokenizer gives the same prompts other lengths.
    let is_matched =
        |class: &Length| lengths.iter().any(|length| (class.min / 2..=class.max.saturating_mul(2)).contains(length));
    Length::classes(baseline.all_of(scenario))
        .into_iter()
        .find(|class| class.max > 0 && !lengths.is_empty() && !is_matched(class))
}

pub fn notes(trial: &Trial) -> Vec<Note> {
    let mut notes = Vec::new();
    for name in trial.plan.scenarios.iter().map(|scenario| scenario.name.as_str()) {
        let inputs = mean_counts(trial, name, |record| record.input_tokens.unwrap_or(0));
        for (what, counts) in [("input", inputs), ("output", mean_counts(trial, name, Record::tokens))] {
            if let Some((before, after)) = counts.filter(|(before, after)| (before - after).abs() > 0.05) {
                let message = format!(
                    "`{name}`: {before:.1} {what} tokens a request in the baseline, {after:.1} in the candidate."
                );
                notes.push(Note::warning("token_counts_differ", message));
            }
        }
        let failed = |side: Side| side.all_of(name).filter(|record| !record.succeeded()).count();
        if let Some(before @ 1..) = trial.baseline_side().map(failed) {
            let after = failed(trial.candidate);
            let message = format!(
                "`{name}`: {before} of the baseline's requests and {after} of the candidate's failed, and are left out."
            );
            notes.push(Note::warning("failed_requests", message));
        }
        if let Baseline::Paired(baseline) = trial.baseline {
            let pairs = series::pairs(baseline, trial.candidate, Subject::scenario(name), Way::Matched);
            let differs = |(a, b): &&(&Record, &Record)| {
                a.output_hash.as_ref().zip(b.output_hash.as_ref()).is_some_and(|(a, b)| a != b)
            };
            if let count @ 1.. = pairs.iter().filter(differs).count() {
                let message =
                    format!("`{name}`: the two sides' greedy outputs differ in {count} of {} requests.", pairs.len());
                notes.push(Note::warning("outputs_differ", message));
            }
        }
    }
    notes
}

//! What the records give cause to say beside the verdict.

use std::collections::BTreeSet;

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::Scenario;
use latency_gate_core::record::{self, Record};
use latency_gate_core::stats::describe::median;

use super::series::{self, Side, Way};
use super::validity::mean_counts;
use super::{Baseline, Note, Trial, load};
use crate::text::{change, milliseconds, quoted};

/// A smaller relative difference between the sides is not worth a word.
const NOTABLE: f64 = 0.05;

pub fn of(trial: &Trial) -> Vec<Note> {
    let mut notes = Vec::new();
    for scenario in &trial.plan.scenarios {
        let name = scenario.name.as_str();
        let mut say = |kind: &str, text: Option<String>| {
            notes.extend(text.map(|text| Note::warning(kind, format!("`{name}`: {text}."))))
        };
        let inputs = mean_counts(trial, name, |record| record.input_tokens.unwrap_or(0) as f64);
        // A nonce moves a server's count by a token.
        let least = if trial.candidate.all_of(name).any(|record| record.planned_tokens.is_some()) { 1.0 } else { 0.05 };
        for (what, counts) in [("input", inputs), ("output", mean_counts(trial, name, |record| record.tokens() as f64))]
        {
            let counts = counts.filter(|(before, after)| (before - after).abs() > least);
            say(
                "token_counts_differ",
                counts.map(|(before, after)| {
                    format!("{before:.1} {what} tokens a request in the baseline, {after:.1} in the candidate")
                }),
            );
        }
        say("answers_longer", answers_longer(trial, name));
        say("failed_requests", failures(trial, name));
        say("outputs_differ", outputs_differ(trial, name));
        say("chunks_differ", chunks_differ(trial, name));
        say("cache_use_differs", cache_use_differs(trial, name));
        say("model_changed", model_changed(trial, name));
        for (side_name, side) in
            trial.baseline_side().map(|side| ("baseline", side)).into_iter().chain([("candidate", trial.candidate)])
        {
            of_one_side(side, scenario, &mut |kind, text| say(kind, Some(format!("the {side_name}{text}"))));
        }
    }
    notes
}

fn of_one_side(side: Side, scenario: &Scenario, say: &mut impl FnMut(&str, String)) {
    let requests = side.requests(&scenario.name, Way::Straight);
    let mut tell = |kind: &str, is_so: &dyn Fn(&Record) -> bool, what: &str, consequence: &str| {
        if let count @ 1.. = requests.iter().filter(|record| is_so(record)).count() {
            say(kind, format!(" {what} in {count} of {} requests, {consequence}", requests.len()));
        }
    };
    tell("usage_missing", &|record| record.counted_chunks, "gave no usage", "so chunks were counted as tokens");
    tell(
        "hidden_reasoning",
        &|record| record.hidden_tokens.is_some(),
        "reasoned without streaming it",
        "which counts in TTFT and not as tokens",
    );
    if let Some(cap) = scenario.requests.as_ref().map(|requests| requests.output_tokens) {
        let ended_itself = |record: &Record| {
            record.finish_reason.as_deref().is_some_and(|reason| !["length", "max_tokens"].contains(&reason))
        };
        let fix = "so lengths vary; `body: { ignore_eos: true }` fixes them on most self-hosted servers";
        tell(
            "ended_early",
            &|record| ended_itself(record) && record.tokens() < cap,
            "stopped short of `output_tokens`",
            fix,
        );
        let fix = "so it seems to ignore the cap; set the endpoint's `max_tokens_field`";
        tell(
            "cap_ignored",
            &|record| record.finish_reason.is_some() && record.tokens() > cap + cap / 10 + 2,
            "went past `output_tokens`",
            fix,
        );
    }
    if let Some(lag) = load::client_lag(requests.iter().copied()) {
        let lag = milliseconds(lag.p99_ms);
        say(
            "client_bottleneck",
            format!(
                "'s requests left up to {lag} late (p99), so the gate itself was a bottleneck; lower the load, or free a core for it"
            ),
        );
    }
}

/// Tells verbosity from slowness.
fn answers_longer(trial: &Trial, name: &str) -> Option<String> {
    let growth = |metric| {
        let of = |side: Side| {
            Some(record::pool(side.requests(name, Way::Matched), metric))
                .filter(|pool| !pool.is_empty())
                .map(|pool| median(&pool))
        };
        Some(of(trial.candidate)? / of(trial.baseline_side()?)? - 1.0)
    };
    let (before, after) = mean_counts(trial, name, |record| record.tokens() as f64)?;
    let (total, ttft, tpot) = (growth(Metric::Total)?, growth(Metric::Ttft)?, growth(Metric::Tpot)?);
    let is_as_fast = ttft.max(tpot) <= NOTABLE.max(total / 4.0).min(2.0 * NOTABLE);
    (total > NOTABLE && after > before * (1.0 + NOTABLE) && is_as_fast).then(|| {
        let [total, ttft, tpot] = [total, ttft, tpot].map(change);
        format!("the answers got longer, not slower: the total is {total} with {after:.0} tokens in place of {before:.0}, while TTFT is {ttft} and TPOT {tpot}")
    })
}

fn failures(trial: &Trial, name: &str) -> Option<String> {
    let failed = |side: Side| side.all_of(name).filter(|record| !record.succeeded()).count();
    let (before, after) = (trial.baseline_side().map(failed), failed(trial.candidate));
    let baselines = before.map(|count| format!(" and {count} of the baseline's")).unwrap_or_default();
    (before.unwrap_or(0) + after > 0).then(|| format!("{after} of the candidate's requests{baselines} failed"))
}

fn outputs_differ(trial: &Trial, name: &str) -> Option<String> {
    let Baseline::Paired(baseline) = trial.baseline else { return None };
    let pairs = series::pairs(baseline, trial.candidate, trial.subject(name), Way::Matched);
    let differs =
        |(a, b): &&(&Record, &Record)| a.output_hash.as_ref().zip(b.output_hash.as_ref()).is_some_and(|(a, b)| a != b);
    let count = pairs.iter().filter(differs).count();
    (count > 0).then(|| format!("the two sides' greedy outputs differ in {count} of {} requests", pairs.len()))
}

fn chunks_differ(trial: &Trial, name: &str) -> Option<String> {
    let a_chunk = |record: &Record| {
        if record.gaps_ms.is_empty() { 1.0 } else { record.tokens() as f64 / (record.gaps_ms.len() + 1) as f64 }
    };
    let (before, after) =
        mean_counts(trial, name, a_chunk).filter(|(before, after)| (after / before).ln().abs() > 0.2)?;
    Some(format!(
        "a chunk holds {before:.1} tokens in the baseline and {after:.1} in the candidate, which moves TBT, and TPOT on short answers"
    ))
}

fn cache_use_differs(trial: &Trial, name: &str) -> Option<String> {
    let cached =
        |record: &Record| record.cached_tokens.unwrap_or(0) as f64 / record.input_tokens.unwrap_or(0).max(1) as f64;
    let (before, after) = mean_counts(trial, name, cached).filter(|(before, after)| (after - before).abs() > 0.2)?;
    Some(format!(
        "a prefix cache served {:.0}% of the baseline's prompt tokens and {:.0}% of the candidate's, which moves TTFT",
        before * 100.0,
        after * 100.0
    ))
}

pub fn models<'a>(side: Side<'a>, scenario: &str) -> BTreeSet<&'a str> {
    side.all_of(scenario).filter_map(|record| record.model.as_deref()).collect()
}

fn model_changed(trial: &Trial, name: &str) -> Option<String> {
    let (before, after) = (models(trial.baseline_side()?, name), models(trial.candidate, name));
    (before != after && !before.is_empty() && !after.is_empty()).then(|| {
        let [before, after] = [before, after].map(|models| quoted(models.into_iter().take(3)));
        format!("the baseline was served by {before} and the candidate by {after}")
    })
}

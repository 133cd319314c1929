//! What a scenario's records give cause to say beside the verdict.

use std::collections::BTreeSet;

use crate::judge::{Clocks, Comparison, Role, answers};
use crate::metric::{Check, Metric};
use crate::note::{Note, Oddity, Seen};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way, load};
use crate::plan::Scenario;
use crate::record::Record;
use crate::record::answer::Miscount;

/// A smaller relative difference between the sides is not worth a word.
const NOTABLE: f64 = 0.05;

pub fn notes(comparison: &Comparison) -> Vec<Note> {
    let mut notes = Vec::new();
    for scenario in comparison.plan.written_scenarios() {
        let name = scenario.name.as_str();
        let mut seen = Vec::from_iter(failures(comparison, name));
        if let Some(baseline) = comparison.baseline_side() {
            let pair = Pair { baseline, candidate: comparison.candidate };
            seen.extend(token_counts_differ(pair, name));
            let comparisons = [answers_longer, chunks_differ, cache_use_differs, model_changed];
            seen.extend(comparisons.into_iter().filter_map(|compare| compare(pair, name)));
            let compares_answers = scenario.checks.iter().any(Check::is_of_answers) && baseline.has_scenario(name);
            seen.extend(answers::why_uncompared(pair, name).filter(|_| compares_answers).map(Seen::AnswersNotCompared));
            seen.extend(of_one_side(baseline, Role::Baseline, scenario));
        }
        seen.extend(comparison.pair_in_turns().and_then(|pair| outputs_differ(pair, name)));
        seen.extend(of_one_side(comparison.candidate, Role::Candidate, scenario));
        seen.extend(times_overstated(comparison.candidate, name));
        notes.extend(seen.into_iter().map(|seen| Note::OfRecords { scenario: name.into(), seen }));
    }
    notes
}

fn of_one_side(side: Observations, role: Role, scenario: &Scenario) -> Vec<Seen> {
    let requests = side.requests(&scenario.name, Way::Straight);
    let cap = scenario.requests.as_ref().map(|requests| requests.output_tokens);
    let mut seen = Vec::new();
    let plain = [
        Oddity::UsageMissing,
        Oddity::HiddenReasoning,
        Oddity::EndedEarly,
        Oddity::CapIgnored,
        Oddity::ConnectionClosed,
    ];
    let miscounts = [Miscount::TooMany, Miscount::TooFew, Miscount::WentOn].map(Oddity::TokensMiscounted);
    for oddity in plain.into_iter().chain(miscounts) {
        let count = requests.iter().filter(|record| has_oddity(record, oddity, cap)).count();
        if count > 0 {
            seen.push(Seen::Requests { role, oddity, count, of: requests.len() });
        }
    }
    if let Some(lag) = load::client_lag(requests.iter().copied()) {
        seen.push(Seen::ClientBottleneck { role, p99_ms: lag.p99_ms });
    }
    seen
}

fn has_oddity(record: &Record, oddity: Oddity, cap: Option<usize>) -> bool {
    match (oddity, cap.zip(record.finish_reason.as_deref())) {
        (Oddity::UsageMissing, _) => record.counted_chunks,
        (Oddity::HiddenReasoning, _) => record.hidden_tokens.is_some(),
        (Oddity::TokensMiscounted(miscount), _) => record.miscount == Some(miscount),
        (Oddity::ConnectionClosed, _) => record.resent,
        (Oddity::EndedEarly, Some((cap, ending))) => {
            record.tokens() < cap && !["length", "max_tokens"].contains(&ending)
        }
        (Oddity::CapIgnored, Some((cap, _))) => record.tokens() > cap + cap / 10 + 2,
        (_, None) => false,
    }
}

fn times_overstated(side: Observations, scenario: &str) -> Option<Seen> {
    let clocks = Clocks::of(side, Subject::scenario(scenario))?;
    clocks.overstates().then_some(Seen::TimesOverstated { reported_ms: clocks.reported_ms, seen_ms: clocks.seen_ms })
}

fn means(pair: Pair, scenario: &str, count: impl Fn(&Record) -> f64) -> Option<[f64; 2]> {
    Some([pair.baseline.mean_of(scenario, &count)?, pair.candidate.mean_of(scenario, &count)?])
}

fn output_tokens(pair: Pair, scenario: &str) -> Option<[f64; 2]> {
    means(pair, scenario, |record| record.tokens() as f64)
}

fn token_counts_differ(pair: Pair, scenario: &str) -> Vec<Seen> {
    // A nonce moves a server's count by a token.
    let is_served = pair.candidate.all_of(scenario).any(|record| record.planned_tokens.is_some());
    let least = if is_served { 1.0 } else { 0.05 };
    let differ = |[before, after]: &[f64; 2]| (before - after).abs() > least;
    let inputs = means(pair, scenario, |record| record.input_tokens.unwrap_or(0) as f64);
    let inputs = inputs.filter(differ).map(|tokens| Seen::InputsDiffer { tokens });
    let outputs = output_tokens(pair, scenario).filter(differ).map(|tokens| Seen::OutputLengthsDiffer { tokens });
    inputs.into_iter().chain(outputs).collect()
}

/// Tells verbosity from slowness.
fn answers_longer(pair: Pair, scenario: &str) -> Option<Seen> {
    let growth =
        |metric| Some(pair.candidate.median_of(scenario, metric)? / pair.baseline.median_of(scenario, metric)? - 1.0);
    let (total, ttft, tpot) = (growth(Metric::Total)?, growth(Metric::Ttft)?, growth(Metric::Tpot)?);
    let tokens = output_tokens(pair, scenario)?;
    let is_longer = total > NOTABLE && tokens[1] > tokens[0] * (1.0 + NOTABLE);
    let is_as_fast = ttft.max(tpot) <= (total / 4.0).clamp(NOTABLE, 2.0 * NOTABLE);
    (is_longer && is_as_fast).then_some(Seen::AnswersLonger { tokens, total, ttft, tpot })
}

fn failures(comparison: &Comparison, scenario: &str) -> Option<Seen> {
    let failed = |side: Observations| side.all_of(scenario).filter(|record| !record.succeeded()).count();
    let (baseline, candidate) = (comparison.baseline_side().map(failed), failed(comparison.candidate));
    (baseline.unwrap_or(0) + candidate > 0).then_some(Seen::FailedRequests { baseline, candidate })
}

/// For the requests that `output_mismatch` does not see.
fn outputs_differ(pair: Pair, scenario: &str) -> Option<Seen> {
    let mut requests = pair.requests(Subject::scenario(scenario), Way::Matched);
    requests.retain(|(_, after)| after.output.is_none());
    let hashes =
        requests.iter().filter_map(|(before, after)| before.output_hash.as_ref().zip(after.output_hash.as_ref()));
    let count = hashes.filter(|(before, after)| before != after).count();
    (count > 0).then_some(Seen::OutputsDiffer { count, of: requests.len() })
}

fn chunks_differ(pair: Pair, scenario: &str) -> Option<Seen> {
    let a_chunk = |record: &Record| match record.gaps_ms.len() {
        0 => 1.0,
        gaps => record.tokens() as f64 / (gaps + 1) as f64,
    };
    let tokens = means(pair, scenario, a_chunk)?;
    ((tokens[1] / tokens[0]).ln().abs() > 0.2).then_some(Seen::ChunksDiffer { tokens })
}

fn cache_use_differs(pair: Pair, scenario: &str) -> Option<Seen> {
    let cached =
        |record: &Record| record.cached_tokens.unwrap_or(0) as f64 / record.input_tokens.unwrap_or(0).max(1) as f64;
    let shares = means(pair, scenario, cached)?;
    ((shares[1] - shares[0]).abs() > 0.2).then_some(Seen::CacheUseDiffers { shares })
}

pub fn models(side: Observations, scenario: &str) -> Vec<String> {
    let names: BTreeSet<&String> = side.all_of(scenario).filter_map(|record| record.model.as_ref()).collect();
    names.into_iter().cloned().collect()
}

fn model_changed(pair: Pair, scenario: &str) -> Option<Seen> {
    let models = [pair.baseline, pair.candidate].map(|side| models(side, scenario));
    let are_known = models.iter().all(|names| !names.is_empty());
    (are_known && models[0] != models[1]).then_some(Seen::ModelChanged { models })
}

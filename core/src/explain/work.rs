//! What a change did to the work itself. That says more than the function in which the added work is done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::describe::WorkerFacts;
use crate::metric::Metric;
use crate::observations::pairs::Pair;
use crate::observations::{Observations, load};
use crate::record::Record;
use crate::stats::describe::{mean, median};

/// A nonce or a template moves a count of tokens by less.
const MORE_TOKENS: f64 = 1.05;
/// Of the prompt. Which slot of a server gets a request moves the share by less.
const LESS_CACHED: f64 = 0.15;
const FEWER_AT_ONCE: f64 = 0.75;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WorkChange {
    pub what: Work,
    pub baseline: f64,
    pub candidate: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    InputTokens,
    CachedShare,
    OutputTokens,
    BusyThreads,
    /// The most requests whose answers were streaming at one moment.
    DecodedAtOnce,
    QueueMs,
}

/// Those that make `metric` longer. Tokens and waits are means of a request.
pub fn changes(pair: Pair, scenario: &str, metric: Metric) -> Vec<WorkChange> {
    let stages = Stage::of(metric);
    let has_a_prefill = stages.contains(&Stage::Prefill);
    let of_sides = |what, figure: &dyn Fn(Observations) -> Option<f64>| {
        Some(WorkChange { what, baseline: figure(pair.baseline)?, candidate: figure(pair.candidate)? })
    };
    let means = |what, figure: fn(&Record) -> Option<f64>| of_sides(what, &|side| mean_of(side, scenario, figure));
    let has_grown = |found: &WorkChange| is_more(found.candidate, found.baseline);
    let is_most_of_it = |found: &WorkChange| {
        let ttft = means(found.what, |record| record.value(Metric::Ttft).or(record.value(Metric::Total)));
        let growth_ms = ttft.map_or(0.0, |ttft| ttft.candidate - ttft.baseline);
        has_grown(found) && growth_ms > 0.0 && found.candidate - found.baseline > growth_ms / 2.0
    };
    let changes = [
        means(Work::InputTokens, input_tokens).filter(|found| !stages.is_empty() && has_grown(found)),
        means(Work::CachedShare, cached_share)
            .filter(|found| has_a_prefill && found.baseline - found.candidate > LESS_CACHED),
        means(Work::OutputTokens, |record| Some(record.tokens() as f64))
            .filter(|found| stages.len() > 1 && has_grown(found)),
        of_sides(Work::DecodedAtOnce, &|side| decoded_at_once(side, scenario))
            .filter(|found| has_a_prefill && found.candidate <= FEWER_AT_ONCE * found.baseline),
        means(Work::QueueMs, |record| record.queue_ms).filter(|found| has_a_prefill && is_most_of_it(found)),
    ];
    changes.into_iter().flatten().collect()
}

/// A prompt that was cut or added to gets another answer.
pub fn of_answers(pair: Pair, scenario: &str) -> Option<WorkChange> {
    let tokens = |side| mean_of(side, scenario, input_tokens);
    let (baseline, candidate) = (tokens(pair.baseline)?, tokens(pair.candidate)?);
    let differs = is_more(candidate, baseline) || is_more(baseline, candidate);
    differs.then_some(WorkChange { what: Work::InputTokens, baseline, candidate })
}

/// Which threads count as busy varies by chance, so the number of all threads must have moved the same way.
pub fn of_threads(baseline: &WorkerFacts, candidate: &WorkerFacts) -> Option<WorkChange> {
    let (before, after) = (baseline.threads?, candidate.threads?);
    let are_fewer = after.busy < before.busy && after.all < before.all;
    let are_far_more = after.busy > 2 * before.busy && after.all > before.all;
    let [baseline, candidate] = [before, after].map(|threads| threads.busy as f64);
    (are_fewer || are_far_more).then_some(WorkChange { what: Work::BusyThreads, baseline, candidate })
}

fn is_more(one: f64, other: f64) -> bool {
    one > MORE_TOKENS * other + 1.0
}

fn input_tokens(record: &Record) -> Option<f64> {
    Some(record.input_tokens? as f64)
}

fn cached_share(record: &Record) -> Option<f64> {
    Some(record.cached_tokens.unwrap_or(0) as f64 / record.input_tokens?.max(1) as f64)
}

fn mean_of(side: Observations, scenario: &str, figure: fn(&Record) -> Option<f64>) -> Option<f64> {
    let answered = side.all_of(scenario).filter(|record| record.succeeded() && !record.uncached);
    let figures = Vec::from_iter(answered.filter_map(figure));
    (!figures.is_empty()).then(|| mean(&figures))
}

/// In a typical round under load. A queue inside a server shows only in this.
fn decoded_at_once(side: Observations, scenario: &str) -> Option<f64> {
    let mut rounds = BTreeMap::<_, Vec<[f64; 2]>>::new();
    for record in side.all_of(scenario).filter(|record| record.send_lag_ms.is_some() && record.tokens() > 1) {
        let decoding = || Some([record.start_ms? + record.value(Metric::Ttft)?, load::end_ms(record)?]);
        rounds.entry((record.round, record.paced)).or_default().extend(decoding());
    }
    let peaks = Vec::from_iter(rounds.into_values().map(|spans| load::most_at_once(spans) as f64));
    (!peaks.is_empty()).then(|| median(&peaks).round())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::describe::ThreadCounts;
    use crate::record::{Records, sample_record};

    fn found(metric: Metric, record: impl Fn(bool, f64) -> Record) -> Vec<(Work, f64, f64)> {
        let side = |is_new| Records::from(Vec::from_iter((0..4).map(|place| record(is_new, place.into()))));
        let (before, after, graphs) = (side(false), side(true), BTreeMap::new());
        let pair = Pair { baseline: before.observe(&graphs), candidate: after.observe(&graphs) };
        let changes = changes(pair, &before.requests[0].scenario, metric);
        changes.into_iter().map(|change| (change.what, change.baseline, change.candidate)).collect()
    }

    #[test]
    fn a_lost_cache_explains_the_first_token_and_not_the_later_ones() {
        let record = |is_new: bool, _| Record {
            input_tokens: Some(100),
            cached_tokens: (!is_new).then_some(75),
            ..sample_record(50.0, &[10.0])
        };
        assert_eq!(found(Metric::Ttft, record), [(Work::CachedShare, 0.75, 0.0)]);
        assert_eq!(found(Metric::Tpot, record), []);
    }

    #[test]
    fn only_more_tokens_are_a_cause() {
        let with = |tokens| {
            move |is_new, _| Record {
                input_tokens: Some(if is_new { tokens } else { 100 }),
                ..sample_record(50.0, &[])
            }
        };
        assert_eq!(found(Metric::Ttft, with(300)), [(Work::InputTokens, 100.0, 300.0)]);
        assert_eq!([50, 103].map(|tokens| found(Metric::Ttft, with(tokens))), [[], []]);
    }

    #[test]
    fn fewer_tokens_explain_other_answers_as_more_do() {
        let side = |tokens| Records::from(vec![Record { input_tokens: Some(tokens), ..sample_record(50.0, &[]) }]);
        let (before, graphs) = (side(100), BTreeMap::new());
        let told = |tokens| {
            let after = side(tokens);
            let pair = Pair { baseline: before.observe(&graphs), candidate: after.observe(&graphs) };
            of_answers(pair, &before.requests[0].scenario).map(|found| found.candidate)
        };
        assert_eq!([40, 97, 103, 300].map(told), [Some(40.0), None, None, Some(300.0)]);
    }

    #[test]
    fn a_server_with_one_slot_is_seen_to_answer_in_turn() {
        let record = |is_new, place: f64| Record {
            start_ms: Some(0.0),
            send_lag_ms: Some(0.0),
            ..sample_record(if is_new { 50.0 + 100.0 * place } else { 50.0 }, &[20.0, 20.0])
        };
        assert_eq!(found(Metric::Ttft, record), [(Work::DecodedAtOnce, 4.0, 1.0)]);
    }

    #[test]
    fn a_thread_that_is_only_idler_is_not_lost() {
        let facts = |busy, all| WorkerFacts { threads: Some(ThreadCounts { busy, all }), ..WorkerFacts::default() };
        let is_told = |busy, all| of_threads(&facts(3, 4), &facts(busy, all)).is_some();
        assert_eq!([is_told(2, 3), is_told(2, 4), is_told(4, 5), is_told(17, 18)], [true, false, false, true]);
    }
}

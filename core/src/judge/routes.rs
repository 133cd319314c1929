//! Ways in which a route's figure could hide what its calls do.

use std::collections::{BTreeMap, BTreeSet};

use super::{Comparison, Finding};
use crate::metric::{COMPARABLE_OUTPUT, Check, Metric, Statistic};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::route::{self, Graph, Span, span};
use crate::stats::Risk;
use crate::stats::describe::{TAIL_SHARE, mean, median};

/// Of a route's runs. Its time then says more of the timeout than of the call.
pub const FALLS_BACK_OFTEN: f64 = 0.25;
const MORE_FALLBACKS: f64 = 0.05;
/// Over the usual time for a stall, and over the baseline's number of them for more.
const STALL_FACTOR: f64 = 2.0;
/// A stall that adds less to a run does not count.
const LEAST_OF_THE_TOLERANCE: f64 = 0.5;

pub(super) fn doubts(comparison: &Comparison, route: Subject, check: &Check, risk: Risk) -> Vec<Finding> {
    let (candidate, pair) = (comparison.candidate, comparison.pair_with(route));
    let mut doubts = Vec::new();
    if let Some(found) = other_graph(candidate, route) {
        let is_inherited = pair.is_some_and(|pair| other_graph(pair.baseline, route).is_some());
        doubts.push(if is_inherited { found } else { found.confirmed_if(true) });
    }
    doubts.extend([true, false].into_iter().find_map(|failed| unanswered(comparison, route, failed, risk)));
    doubts.extend(pair.and_then(|pair| cut_short(comparison, pair, route, risk)));
    if check.name.metric.counts_calls() {
        return doubts;
    }
    let mut fan_outs = candidate.fan_outs(route.name).into_iter().filter_map(|(_, name)| name);
    if let Some(first) = fan_outs.find_map(|name| candidate.first_failure(name)) {
        doubts.push(Finding::FanOutFails { first_fault: first.fault().into() });
    }
    doubts.extend(pair.and_then(|pair| more_stalls(pair, route, check)));
    if let Some(share) = candidate.fallbacks(route) {
        let baseline_share = pair.and_then(|pair| pair.baseline.fallbacks(route));
        // A tolerance also holds with no timeout, which shows how slow those calls are.
        let is_unseen = share > FALLS_BACK_OFTEN && (check.tolerance.is_none() || pair.is_none());
        let has_grown = baseline_share.is_some_and(|before| share > before + MORE_FALLBACKS);
        doubts.extend((is_unseen || has_grown).then_some(Finding::FallsBack { share, baseline_share }));
    }
    doubts
}

/// A tail that rests on a few stalls is easily drawn too short. Tokens are far more than runs, and show those sooner.
fn more_stalls(pair: Pair, route: Subject, check: &Check) -> Option<Finding> {
    let tail_share = match check.name.statistic {
        Statistic::Percentile(percent) if percent > 50.0 => 1.0 - percent / 100.0,
        Statistic::Tail => TAIL_SHARE,
        _ => return None,
    };
    let graph = pair.candidate.graphs.get(route.name)?;
    let longest_ms = graph
        .calls()
        .into_iter()
        .map(|(name, calls)| Some(calls as f64 * pair.candidate.median_of(name, Metric::Total)?));
    let least_ms = LEAST_OF_THE_TOLERANCE * check.tolerance? * longest_ms.sum::<Option<f64>>()? / graph.width() as f64;
    let (mut counts, mut added_to_a_run) = ([0; 2], 0.0);
    for (scenario, calls) in graph.calls() {
        let [before, now] = [pair.baseline, pair.candidate].map(|side| side.requests(scenario, Way::Matched));
        let [then, own] = [&before, &now].map(|requests| stalls(requests, least_ms));
        let share = |count: usize, of: usize| count as f64 / of.max(1) as f64;
        added_to_a_run += calls as f64 * (share(own, now.len()) - STALL_FACTOR * share(then, before.len()));
        counts = [counts[0] + then, counts[1] + own];
    }
    (added_to_a_run > tail_share / 2.0).then_some(Finding::MoreStalls { baseline: counts[0], candidate: counts[1] })
}

/// The first tokens and gaps that took far longer than their like, and by at least `least_ms`.
fn stalls(requests: &[&Record], least_ms: f64) -> usize {
    let among = |times: &[f64]| {
        let usual = if times.is_empty() { 0.0 } else { median(times) };
        times.iter().filter(|&&time| time > STALL_FACTOR * usual && time - usual > least_ms).count()
    };
    let mut ttfts = BTreeMap::<_, Vec<f64>>::new();
    requests.iter().for_each(|record| ttfts.entry(record.class()).or_default().extend(record.ttft_ms));
    ttfts.values().chain(requests.iter().map(|record| &record.gaps_ms)).map(|times| among(times)).sum()
}

/// Calls that begin together may miss each other by chance, so it takes most passes to show another order.
fn other_graph(side: Observations, route: Subject) -> Option<Finding> {
    let Graph::Call { stated: Some(graph), .. } = side.graphs.get(route.name)? else { return None };
    let (stated, passes) = (graph.extent(), side.passes(route.name));
    let seen = passes.iter().map(|(_, calls)| {
        let answered = Vec::from_iter(calls.iter().filter(|call| !call.failed()).cloned());
        (answered.len(), span::depth(&answered))
    });
    let seen = Vec::from_iter(seen);
    let is_outside = |count: usize, [least, most]: [usize; 2]| !(least..=most).contains(&count);
    let reordered = Vec::from_iter(seen.iter().filter(|&&(_, depth)| is_outside(depth, stated.depth)));
    let &(calls, depth) = seen
        .iter()
        .find(|&&(calls, _)| is_outside(calls, stated.calls))
        .or(reordered.first().copied().filter(|_| 2 * reordered.len() > seen.len()))?;
    Some(Finding::OtherGraph { stated, calls, depth })
}

/// An application that goes on without an answer gets quicker. These are its calls that `failed`, or else those that it cancelled.
fn unanswered(comparison: &Comparison, route: Subject, failed: bool, risk: Risk) -> Option<Finding> {
    let is_meant = |call: &&Span| call.failed() == failed;
    let count = |calls: &[Span]| span::unanswered(calls).filter(is_meant).count() as f64;
    let in_a_pass = |side: Observations| mean(&Vec::from_iter(side.calls_of_passes(route.name).into_iter().map(count)));
    let first =
        comparison.candidate.calls_of_passes(route.name).into_iter().flat_map(span::unanswered).find(is_meant)?;
    let (candidate, first_fault) = (in_a_pass(comparison.candidate), first.fault.clone());
    let baseline = comparison.pair_with(route).map(|pair| in_a_pass(pair.baseline)).filter(|count| count.is_finite());
    let finding = Finding::CallsUnanswered { baseline, candidate, first_fault };
    if baseline.is_some_and(|baseline| candidate > baseline + MORE_FALLBACKS) {
        let (name, of_record) =
            (route::application_name(route.name), |record: &Record| record.calls.as_deref().map(count));
        let more = comparison.difference_of(Subject::scenario(&name), &of_record, &of_record);
        let is_sure = more.is_some_and(|more| comparison.confirms(&more, risk));
        return Some(finding.confirmed_if(is_sure));
    }
    (failed && candidate > FALLS_BACK_OFTEN).then_some(finding)
}

/// An application may do less on purpose. Its target may not, for the same request.
fn cut_short(comparison: &Comparison, pair: Pair, route: Subject, risk: Risk) -> Option<Finding> {
    let asked = |side: Observations<'_>| -> BTreeSet<String> {
        side.calls_of_passes(route.name).into_iter().flatten().filter_map(|call| call.words_hash.clone()).collect()
    };
    let (common, name) = (&asked(pair.baseline) & &asked(pair.candidate), route::application_name(route.name));
    let lost = |count: fn(&Span) -> Option<usize>, finding: fn(f64, f64) -> Finding| {
        let tokens = |record: &Record| {
            let is_common =
                |call: &&Span| call.is_answered() && call.words_hash.as_ref().is_some_and(|hash| common.contains(hash));
            let counts = record.calls.iter().flatten().filter(is_common).filter_map(count);
            let counts = Vec::from_iter(counts.map(|count| count as f64));
            (!counts.is_empty()).then(|| mean(&counts))
        };
        let usual = |side: Observations| {
            let all = Vec::from_iter(side.all_of(&name).filter_map(tokens));
            (!all.is_empty()).then(|| mean(&all))
        };
        let (before, now) = usual(pair.baseline)
            .zip(usual(pair.candidate))
            .filter(|(before, now)| *now < COMPARABLE_OUTPUT * before)?;
        let least = |record: &Record| Some(-COMPARABLE_OUTPUT * tokens(record)?);
        let lost = comparison.difference_of(Subject::scenario(&name), &least, &|record| Some(-tokens(record)?))?;
        Some(finding(before, now).confirmed_if(comparison.confirms(&lost, risk)))
    };
    let output = |baseline_tokens, candidate_tokens| Finding::ShorterOutput { baseline_tokens, candidate_tokens };
    let input = |baseline_tokens, candidate_tokens| Finding::ShorterInput { baseline_tokens, candidate_tokens };
    let has_one_model = !super::answers::has_another_model(pair, &name);
    lost(|call| call.output_tokens, output).or_else(|| lost(|call| call.input_tokens, input)).filter(|_| has_one_model)
}

//! Two sides' samples, matched one to one.

use std::collections::BTreeMap;

use super::{Failures, Observations, Subject, Way};
use crate::metric::{Metric, Unit};
use crate::record::Record;
use crate::stats::describe::{deviation, interquartile_mean, log_ms, sorted};
use crate::stats::paired::Round;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub baseline: Observations<'a>,
    pub candidate: Observations<'a>,
}

impl<'a> Pair<'a> {
    /// What the candidate's failures count as in a comparison: the slowest time of either side.
    ///
    /// The baseline's are left out, or they would hide a slower candidate. So are the candidate's where it fails
    /// about as often, or unchanged code would look slower.
    pub fn failures(self, subject: Subject, metric: Metric) -> Failures {
        let Self { baseline, candidate } = self;
        if !metric.ranks_failures() || candidate.first_failure(subject.name).is_none() {
            return Failures::LeftOut;
        }
        let fails_alone = baseline.first_failure(subject.name).is_none();
        if !fails_alone && !candidate.fails_more_than(baseline, subject.name) {
            return Failures::LeftOut;
        }
        let slowest = [baseline, candidate].into_iter().filter_map(|side| side.slowest(subject, metric));
        slowest.reduce(f64::max).map_or(Failures::LeftOut, Failures::AsSlowAs)
    }

    /// The requests that both sides were sent, as (baseline, candidate). A length is the candidate's.
    pub fn requests(self, scenario: Subject, way: Way) -> Vec<(&'a Record, &'a Record)> {
        let key = |record: &Record| (record.round, record.request);
        let known: BTreeMap<_, _> =
            self.baseline.attempts(scenario.name, way).map(|record| (key(record), record)).collect();
        let candidates = self.candidate.attempts(scenario.name, way).filter(|record| scenario.holds(record));
        candidates.filter_map(|record| Some((*known.get(&key(record))?, record))).collect()
    }

    /// Both sides' samples by round.
    pub fn rounds(self, subject: Subject, metric: Metric, way: Way) -> BTreeMap<usize, Round> {
        if subject.is_route {
            return self.whole_rounds(subject, |side| side.route_rounds(subject, metric, way));
        }
        if metric.unit() == Unit::PerSecond {
            return self.whole_rounds(subject, |side| side.rate_rounds(subject, metric));
        }
        if metric.is_of_process() {
            return self.whole_rounds(subject, |side| side.usage_rounds(subject.name, metric));
        }
        let failures = self.failures(subject, metric);
        let mut rounds = BTreeMap::<usize, Round>::new();
        let mut requests = self.requests(subject, way);
        let is_first_token = metric == Metric::Ttft && way == Way::Matched;
        // The first token is one turn, paced or not.
        if is_first_token && self.candidate.has_paced(subject.name) {
            requests.extend(self.requests(subject, Way::Straight));
        }
        for &(before, after) in &requests {
            // Later tokens are slower, so rates are compared over the tokens that both sides produced.
            let is_cut = metric.needs_two_tokens() && before.succeeded() && after.succeeded();
            let tokens = if is_cut { before.tokens().min(after.tokens()) } else { usize::MAX };
            let (before, after) = (before.cut_to(tokens), after.cut_to(tokens));
            for (earlier, later) in
                matched(before.samples(metric).collect(), failures.samples(&after, metric).collect())
            {
                let round = rounds.entry(after.round).or_default();
                round.baseline.push(earlier);
                round.candidate.push(later);
                round.candidate_first = after.loaded_first;
            }
        }
        if is_first_token {
            add_first_tokens(&mut rounds, &requests);
        }
        rounds
    }

    /// For samples that belong to a round and not to one of its requests.
    fn whole_rounds(
        self,
        subject: Subject,
        samples: impl Fn(Observations) -> BTreeMap<usize, Vec<f64>>,
    ) -> BTreeMap<usize, Round> {
        let scenarios = self.candidate.scenarios_in(subject);
        let called = scenarios.iter().flat_map(|scenario| self.candidate.all_of(scenario));
        let order: BTreeMap<usize, bool> =
            called.filter_map(|record| Some((record.round, record.loaded_first?))).collect();
        let mut before = samples(self.baseline);
        let mut rounds = BTreeMap::new();
        for (number, candidate) in samples(self.candidate) {
            let Some(baseline) = before.remove(&number) else { continue };
            rounds.insert(number, Round { baseline, candidate, candidate_first: order.get(&number).copied() });
        }
        rounds
    }
}

/// Adds the requests of one token, unless they tell another story than the whole ones: a cost that follows a
/// long answer, or that a cache spares a repeated prompt, must not drown among them.
fn add_first_tokens(rounds: &mut BTreeMap<usize, Round>, requests: &[(&Record, &Record)]) {
    const LEAST_DISAGREEMENT: f64 = 0.02;
    const STANDARD_ERRORS: f64 = 2.0;
    let mut samples = Vec::new();
    for (before, after) in requests {
        samples.extend(
            matched(before.first_tokens_ms.clone(), after.first_tokens_ms.clone()).map(|times| (after.round, times)),
        );
    }
    let log_ratio = |(before, after): (f64, f64)| log_ms(after) - log_ms(before);
    let short: Vec<f64> = samples.iter().map(|&(_, times)| log_ratio(times)).collect();
    let whole = rounds.values().flat_map(|round| round.baseline.iter().copied().zip(round.candidate.iter().copied()));
    let whole: Vec<f64> = whole.map(log_ratio).collect();
    if short.len() < 2 || whole.is_empty() {
        return;
    }
    let error = deviation(&short) * (1.0 / whole.len() as f64 + 1.0 / short.len() as f64).sqrt();
    if (interquartile_mean(&whole) - interquartile_mean(&short)).abs() > LEAST_DISAGREEMENT.max(STANDARD_ERRORS * error)
    {
        return;
    }
    for (number, (before, after)) in samples {
        let Some(round) = rounds.get_mut(&number) else { continue };
        round.baseline.push(before);
        round.candidate.push(after);
    }
}

/// Chunks of other sizes give other numbers of gaps, which are then matched by rank.
fn matched(mut before: Vec<f64>, mut after: Vec<f64>) -> impl Iterator<Item = (f64, f64)> {
    if before.len() != after.len() {
        (before, after) = (sorted(&before), sorted(&after));
    }
    let count = if before.is_empty() || after.is_empty() { 0 } else { before.len().max(after.len()) };
    (0..count).map(move |index| (before[index * before.len() / count], after[index * after.len() / count]))
}

//! Two sides' samples, matched one to one.

use std::collections::BTreeMap;

use super::{Failures, Observations, Subject, Way};
use crate::metric::{Metric, Unit};
use crate::record::{self, Record};
use crate::stats::describe::sorted;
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
            return self.of_rounds(subject, |side| side.route_rounds(subject, metric, way));
        }
        if metric.unit() == Unit::PerSecond {
            return self.of_rounds(subject, |side| side.rate_rounds(subject, metric, way));
        }
        if metric.is_of_process() {
            return self.of_rounds(subject, |side| side.usage_rounds(subject.name, metric, way));
        }
        let failures = self.failures(subject, metric);
        let mut rounds = BTreeMap::<usize, Round>::new();
        for (before, after) in self.requests(subject, way) {
            // Later tokens are slower, so rates are compared over the tokens that both sides produced.
            let is_cut = metric.needs_two_tokens() && before.succeeded() && after.succeeded();
            let tokens = if is_cut { before.tokens().min(after.tokens()) } else { usize::MAX };
            let (before, after) = (before.cut_to(tokens), after.cut_to(tokens));
            let (earlier, later): (Vec<f64>, Vec<f64>) =
                matched(before.samples(metric).collect(), failures.samples(&after, metric).collect()).unzip();
            if later.is_empty() {
                continue;
            }
            let round = rounds.entry(after.round).or_default();
            round.baseline.extend(earlier);
            round.candidate.extend(later);
            round.requests += 1;
            (round.candidate_first, round.is_confirming) = (after.loaded_first, after.partial);
        }
        rounds
    }

    /// For samples that belong to a round and not to one of its requests.
    fn of_rounds(
        self,
        subject: Subject,
        samples: impl Fn(Observations) -> BTreeMap<usize, Vec<f64>>,
    ) -> BTreeMap<usize, Round> {
        let scenarios = self.candidate.scenarios_in(subject);
        let called = scenarios.iter().flat_map(|scenario| self.candidate.all_of(scenario));
        let called = record::by_round(called);
        let mut before = samples(self.baseline);
        let mut rounds = BTreeMap::new();
        for (number, candidate) in samples(self.candidate) {
            let Some(baseline) = before.remove(&number) else { continue };
            let requests = called.get(&number).map_or(&[][..], Vec::as_slice);
            let candidate_first = requests.iter().find_map(|record| record.loaded_first);
            let is_confirming = requests.iter().any(|record| record.partial);
            rounds.insert(
                number,
                Round { baseline, candidate, requests: requests.len(), candidate_first, is_confirming },
            );
        }
        rounds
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

//! From one side's records to the numbers that a check is about, for scenarios and routes alike.

use std::collections::{BTreeMap, BTreeSet};

use crate::metric::{CheckName, Metric, Statistic};
use crate::record::{self, Length, Record};
use crate::route::{self, Calls, Graph};
use crate::stats::describe::statistic_of;
use crate::stats::unpaired::Run;
use crate::stats::{Estimate, Risk, absolute, paired};

const DRAWS_A_ROUND: usize = 64;
const DRAWS_FOR_VALUE: usize = 4096;

/// One side's records, and the graphs that its routes had.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub records: &'a [Record],
    pub graphs: &'a BTreeMap<String, Graph>,
}

/// Which of a scenario's requests are meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Those that ran straight through, as users meet them.
    Straight,
    /// The most closely matched ones: paced if there are any.
    Matched,
}

/// A scenario or route, or one prompt length of a scenario.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub is_route: bool,
    pub length: Option<Length>,
    pub seed: u64,
}

impl<'a> Subject<'a> {
    pub fn scenario(name: &'a str) -> Self {
        Self { name, is_route: false, length: None, seed: 0 }
    }

    fn holds(self, record: &Record) -> bool {
        self.length.is_none_or(|length| length.holds(record))
    }
}

impl<'a> Side<'a> {
    pub fn all_of(self, scenario: &str) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.scenario == scenario)
    }

    pub fn requests(self, scenario: &str, way: Way) -> Vec<&'a Record> {
        let paced = way == Way::Matched && self.all_of(scenario).any(|record| record.paced);
        self.all_of(scenario).filter(|record| record.paced == paced && record.succeeded()).collect()
    }

    /// The scenarios whose records a subject is made of on this side; none if it does not exist here.
    pub fn scenarios_in<'s>(self, subject: Subject<'s>) -> Vec<&'s str>
    where
        'a: 's,
    {
        match subject.is_route {
            true => self.graphs.get(subject.name).map(|graph| graph.calls().into_keys().collect()).unwrap_or_default(),
            false => vec![subject.name],
        }
    }

    pub fn has(self, subject: Subject) -> bool {
        let scenarios = self.scenarios_in(subject);
        !scenarios.is_empty() && scenarios.iter().all(|scenario| self.all_of(scenario).next().is_some())
    }

    /// The straight-through samples, one list for each independent unit.
    pub fn run(self, subject: Subject, metric: Metric) -> Run {
        if subject.is_route {
            return self.route_rounds(subject, Way::Straight).into_values().collect();
        }
        let requests = self.requests(subject.name, Way::Straight);
        let rounds = record::by_round(requests.into_iter().filter(|record| subject.holds(record)));
        let mut units: Vec<Vec<&Record>> = rounds.into_values().collect();
        if let [only_round] = &units[..] {
            units = only_round.iter().map(|&record| vec![record]).collect();
        }
        units.into_iter().map(|unit| record::pool(unit, metric)).filter(|samples| !samples.is_empty()).collect()
    }

    pub fn absolute(self, subject: Subject, check: CheckName, risk: Risk) -> Estimate {
        let rounds = self.run(subject, check.metric);
        if !subject.is_route {
            return absolute::measured(&rounds, check.statistic, risk);
        }
        let value = self.route_value(subject, check.statistic);
        value.map(|value| absolute::spread_around(value, &rounds, check.statistic, risk)).unwrap_or_default()
    }

    /// A route's simulated totals in each round that measured all its scenarios.
    pub fn route_rounds(self, route: Subject, way: Way) -> BTreeMap<usize, Vec<f64>> {
        let by_round = self.calls_by(route, way, |round| round);
        let draw = |(round, calls)| {
            let seed = route.seed.wrapping_add(round as u64);
            Some((round, route::draw(self.graphs.get(route.name)?, &calls, DRAWS_A_ROUND, seed)?))
        };
        by_round.into_iter().filter_map(draw).collect()
    }

    /// Drawn from blocks of adjacent rounds that hold enough requests for every call to get its own.
    fn route_value(self, route: Subject, statistic: Statistic) -> Option<f64> {
        let graph = self.graphs.get(route.name)?;
        let rounds_needed = |(scenario, calls): (&str, usize)| {
            let requests = self.requests(scenario, Way::Straight);
            (calls * record::by_round(requests.iter().copied()).len()).div_ceil(requests.len().max(1))
        };
        let block = graph.calls().into_iter().map(rounds_needed).max()?.max(1);
        let blocks = self.calls_by(route, Way::Straight, |round| round / block);
        let draws = DRAWS_FOR_VALUE.div_ceil(blocks.len().max(1));
        let draw = |(block, calls)| route::draw(graph, &calls, draws, route.seed.wrapping_add(block as u64));
        let totals: Vec<f64> = blocks.into_iter().filter_map(draw).flatten().collect();
        (!totals.is_empty()).then(|| statistic_of(&totals, statistic))
    }

    fn calls_by(self, route: Subject, way: Way, group_of_round: impl Fn(usize) -> usize) -> BTreeMap<usize, Calls<'a>> {
        let mut groups = BTreeMap::<usize, Calls>::new();
        for scenario in self.scenarios_in(route) {
            let mut requests = self.requests(scenario, way);
            requests.sort_by_key(|record| (record.round, record.request));
            let classes = Length::classes(requests.iter().copied());
            for record in requests {
                let kind = classes.iter().position(|class| class.holds(record)).unwrap_or(0);
                groups.entry(group_of_round(record.round)).or_default().add(record, kind);
            }
        }
        groups
    }
}

/// The requests that both sides answered, as (baseline, candidate). A length is the candidate's.
pub fn pairs<'a>(
    baseline: Side<'a>,
    candidate: Side<'a>,
    scenario: Subject,
    way: Way,
) -> Vec<(&'a Record, &'a Record)> {
    let key = |record: &Record| (record.round, record.request);
    let known: BTreeMap<_, _> =
        baseline.requests(scenario.name, way).into_iter().map(|record| (key(record), record)).collect();
    let candidates = candidate.requests(scenario.name, way).into_iter().filter(|record| scenario.holds(record));
    candidates.filter_map(|record| Some((*known.get(&key(record))?, record))).collect()
}

/// Both sides' samples by round, matched one to one.
pub fn paired_rounds(
    baseline: Side,
    candidate: Side,
    subject: Subject,
    metric: Metric,
    way: Way,
) -> BTreeMap<usize, paired::Round> {
    if subject.is_route {
        let mut before = baseline.route_rounds(subject, way);
        let scenarios: BTreeSet<&str> = candidate.scenarios_in(subject).into_iter().collect();
        let called = candidate.records.iter().filter(|record| scenarios.contains(record.scenario.as_str()));
        let order: BTreeMap<usize, bool> =
            called.filter_map(|record| Some((record.round, record.loaded_first?))).collect();
        let matched = |(round, candidate)| {
            Some((
                round,
                paired::Round {
                    baseline: before.remove(&round)?,
                    candidate,
                    candidate_first: order.get(&round).copied(),
                },
            ))
        };
        return candidate.route_rounds(subject, way).into_iter().filter_map(matched).collect();
    }
    let mut rounds = BTreeMap::<usize, paired::Round>::new();
    for (before, after) in pairs(baseline, candidate, subject, way) {
        // Later tokens are slower, so rates are compared over the tokens that both sides produced.
        let tokens = if metric.needs_two_tokens() { before.tokens().min(after.tokens()) } else { usize::MAX };
        for (a, b) in before.cut_to(tokens).samples(metric).into_iter().zip(after.cut_to(tokens).samples(metric)) {
            let round = rounds.entry(after.round).or_default();
            round.baseline.push(a);
            round.candidate.push(b);
            round.candidate_first = after.loaded_first;
        }
    }
    rounds
}

//! From one side's records to the numbers that a check is about, for scenarios and routes alike.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::metric::{Check, CheckName, Metric, Sla, Unit};
use latency_gate_core::record::{self, Length, Record};
use latency_gate_core::route::{self, Anatomy, Calls, Graph};
use latency_gate_core::stats::describe::{sorted, statistic_of};
use latency_gate_core::stats::unpaired::Run;
use latency_gate_core::stats::{Estimate, Risk, absolute, paired, share};

use super::load;

/// For a route's own value. The luck of the draw is then a quarter of the luck of the requests.
const DRAWS_A_REQUEST: usize = 16;
const DRAWS_FOR_VALUE: std::ops::RangeInclusive<usize> = 2_048..=65_536;
/// A large graph averages over its own calls, and needs fewer draws.
const MOST_NODES_DRAWN: usize = 1_000_000;

/// One of the ways to draw a route's runs.
type Draw = fn(&Graph, &Calls, Metric, usize, u64) -> Option<Vec<f64>>;

/// Enough to meet the rarest branch several times, as far as a graph of that size can afford.
fn draws_a_round(graph: &Graph) -> usize {
    const USUAL: usize = 64;
    const MOST_NODES: usize = 100_000;
    ((8.0 / graph.rarest_chance()) as usize).min(MOST_NODES / graph.expanded_size()).max(USUAL)
}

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
    pub sla: Option<&'a Sla>,
    pub seed: u64,
}

impl<'a> Subject<'a> {
    pub fn scenario(name: &'a str) -> Self {
        Self { name, is_route: false, length: None, sla: None, seed: 0 }
    }

    fn holds(self, record: &Record) -> bool {
        self.length.is_none_or(|length| length.holds(record))
    }
}

impl<'a> Side<'a> {
    pub fn all_of(self, scenario: &str) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.scenario == scenario)
    }

    /// The failed ones too.
    pub fn attempts(self, scenario: &str, way: Way) -> impl Iterator<Item = &'a Record> {
        let paced = way == Way::Matched && self.all_of(scenario).any(|record| record.paced);
        self.all_of(scenario).filter(move |record| record.paced == paced)
    }

    pub fn requests(self, scenario: &str, way: Way) -> Vec<&'a Record> {
        self.attempts(scenario, way).filter(|record| record.succeeded()).collect()
    }

    pub fn failed_share(self, scenario: &str) -> Estimate {
        const RISK: Risk = Risk { false_failure: 0.05, false_pass: 0.05 };
        match self.all_of(scenario).filter(|record| !record.succeeded()).count() {
            0 => Estimate { value: Some(0.0), low: Some(0.0), high: None },
            failed => share::share(failed, self.all_of(scenario).count(), RISK),
        }
    }

    pub fn fails_more_than(self, baseline: Self, scenario: &str) -> bool {
        self.failed_share(scenario)
            .is_over(baseline.failed_share(scenario).value.unwrap_or(0.0) + Check::USUAL_ERROR_RATE)
    }

    fn slowest(self, subject: Subject, metric: Metric) -> Option<f64> {
        self.all_of(subject.name)
            .filter(|record| subject.holds(record))
            .filter_map(|record| record.value(metric))
            .reduce(f64::max)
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
        self.run_with(subject, metric, self.slowest(subject, metric).filter(|_| metric.ranks_failures()))
    }

    /// A failed request counts as `failure`, or without that is left out.
    pub fn run_with(self, subject: Subject, metric: Metric, failure: Option<f64>) -> Run {
        if subject.is_route {
            return self.route_rounds(subject, metric, Way::Straight).into_values().collect();
        } else if metric.unit() == Unit::PerSecond {
            return self.rate_rounds(subject, metric).into_values().collect();
        }
        let rounds =
            record::by_round(self.attempts(subject.name, Way::Straight).filter(|record| subject.holds(record)));
        let mut units: Vec<Vec<&Record>> = rounds.into_values().collect();
        if let [only_round] = &units[..] {
            units = only_round.iter().map(|&record| vec![record]).collect();
        }

        let samples = |unit: Vec<&Record>| {
            unit.into_iter().flat_map(|record| ranked(record, metric, failure)).collect::<Vec<_>>()
        };
        units.into_iter().map(samples).filter(|samples| !samples.is_empty()).collect()
    }

    /// The one time a request of each round.
    fn rate_rounds(self, subject: Subject, metric: Metric) -> BTreeMap<usize, Vec<f64>> {
        let sla = subject.sla.filter(|_| metric == Metric::Goodput);
        let rounds = record::by_round(self.attempts(subject.name, Way::Straight)).into_iter();
        rounds.filter_map(|(number, round)| Some((number, vec![load::time_a_request_ms(&round, sla)?]))).collect()
    }

    pub fn absolute(self, subject: Subject, check: CheckName, risk: Risk) -> Estimate {
        let rounds = self.run(subject, check.metric);
        if !subject.is_route {
            return absolute::measured(&rounds, check.statistic, risk);
        }
        let value = self.route_value(subject, check, route::draw);
        value.map(|value| absolute::spread_around(value, &rounds, check.statistic, risk)).unwrap_or_default()
    }

    /// A route's simulated times in each round that measured all its scenarios.
    pub fn route_rounds(self, route: Subject, metric: Metric, way: Way) -> BTreeMap<usize, Vec<f64>> {
        let draw = |(round, calls)| {
            let seed = route.seed.wrapping_add(round as u64);
            let graph = self.graphs.get(route.name)?;
            Some((round, route::draw(graph, &calls, metric, draws_a_round(graph), seed)?))
        };
        self.calls_by(route, way, |round| round).into_iter().filter_map(draw).collect()
    }

    pub fn route_value(self, route: Subject, check: CheckName, draw: Draw) -> Option<f64> {
        let (graph, blocks, draws) = self.blocks(route, Way::Straight)?;
        let of_block = |(block, calls)| draw(graph, calls, check.metric, draws, route.seed.wrapping_add(block));
        let times: Vec<f64> = (0..).zip(&blocks).filter_map(of_block).flatten().collect();
        (!times.is_empty()).then(|| statistic_of(&times, check.statistic))
    }

    pub fn anatomy(self, route: Subject, share: f64) -> Option<Anatomy> {
        let (graph, blocks, draws) = self.blocks(route, Way::Matched)?;
        route::anatomy(graph, &blocks, share, draws.div_ceil(4), route.seed)
    }

    /// Blocks of adjacent rounds that hold enough requests for every call to get its own, and the draws for each.
    fn blocks(self, route: Subject, way: Way) -> Option<(&'a Graph, Vec<Calls<'a>>, usize)> {
        let graph = self.graphs.get(route.name)?;
        let rounds_needed = |(scenario, calls): (&str, usize)| {
            let requests = self.requests(scenario, way);
            (calls * record::by_round(requests.iter().copied()).len()).div_ceil(requests.len().max(1))
        };
        let rounds = graph.calls().into_iter().map(rounds_needed).max()?.max(1);
        let blocks: Vec<Calls> = self.calls_by(route, way, |round| round / rounds).into_values().collect();
        let draws = (DRAWS_A_REQUEST * self.records.len())
            .min(MOST_NODES_DRAWN / graph.expanded_size())
            .clamp(*DRAWS_FOR_VALUE.start(), *DRAWS_FOR_VALUE.end());
        let each = draws.div_ceil(blocks.len().max(1)).max(draws_a_round(graph) / 2);
        Some((graph, blocks, each))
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

/// What the candidate's failures count as in a comparison: the slowest time of either side.
///
/// The baseline's are left out, or they would hide a slower candidate. So are the candidate's where it fails
/// about as often, or unchanged code would look slower.
pub fn time_of_a_failure(baseline: Side, candidate: Side, subject: Subject, metric: Metric) -> Option<f64> {
    let fails_alone =
        baseline.all_of(subject.name).all(Record::succeeded) && !candidate.all_of(subject.name).all(Record::succeeded);
    let counts = metric.ranks_failures() && (fails_alone || candidate.fails_more_than(baseline, subject.name));
    [baseline, candidate]
        .into_iter()
        .filter(|_| counts)
        .filter_map(|side| side.slowest(subject, metric))
        .reduce(f64::max)
}

/// Chunks of other sizes give other numbers of gaps, which are then matched by rank.
fn matched(mut before: Vec<f64>, mut after: Vec<f64>) -> impl Iterator<Item = (f64, f64)> {
    if before.len() != after.len() {
        (before, after) = (sorted(&before), sorted(&after));
    }
    let count = if before.is_empty() || after.is_empty() { 0 } else { before.len().max(after.len()) };
    (0..count).map(move |index| (before[index * before.len() / count], after[index * after.len() / count]))
}

fn ranked(record: &Record, metric: Metric, time_of_a_failure: Option<f64>) -> impl Iterator<Item = f64> {
    record.samples(metric).chain(time_of_a_failure.filter(|_| !record.succeeded()))
}

/// The requests that both sides were sent, as (baseline, candidate). A length is the candidate's.
pub fn pairs<'a>(
    baseline: Side<'a>,
    candidate: Side<'a>,
    scenario: Subject,
    way: Way,
) -> Vec<(&'a Record, &'a Record)> {
    let key = |record: &Record| (record.round, record.request);
    let known: BTreeMap<_, _> = baseline.attempts(scenario.name, way).map(|record| (key(record), record)).collect();
    let candidates = candidate.attempts(scenario.name, way).filter(|record| scenario.holds(record));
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
    if subject.is_route || metric.unit() == Unit::PerSecond {
        let rounds = |side: Side| {
            if subject.is_route { side.route_rounds(subject, metric, way) } else { side.rate_rounds(subject, metric) }
        };
        let (mut before, after) = (rounds(baseline), rounds(candidate));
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
        return after.into_iter().filter_map(matched).collect();
    }
    let mut rounds = BTreeMap::<usize, paired::Round>::new();
    let failure = time_of_a_failure(baseline, candidate, subject, metric);
    for (before, after) in pairs(baseline, candidate, subject, way) {
        // Later tokens are slower, so rates are compared over the tokens that both sides produced.
        let tokens = if metric.needs_two_tokens() && before.succeeded() && after.succeeded() {
            before.tokens().min(after.tokens())
        } else {
            usize::MAX
        };
        let (before, after) = (before.cut_to(tokens), after.cut_to(tokens));
        for (a, b) in matched(before.samples(metric).collect(), ranked(&after, metric, failure).collect()) {
            let round = rounds.entry(after.round).or_default();
            round.baseline.push(a);
            round.candidate.push(b);
            round.candidate_first = after.loaded_first;
        }
    }
    rounds
}

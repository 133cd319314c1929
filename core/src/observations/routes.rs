//! A route's times, composed from the requests of the scenarios that it calls.

use std::collections::BTreeMap;

use super::{Observations, Subject, Way};
use crate::metric::{CheckName, Metric};
use crate::record::{self, Length, Record};
use crate::route::{self, Anatomy, Calls, Graph, Span, passes};
use crate::stats::describe::{mean, statistic_of};

/// For a route's own value. The draws then add a quarter as much noise as the requests have.
const DRAWS_A_REQUEST: usize = 16;
const DRAWS_FOR_VALUE: std::ops::RangeInclusive<usize> = 2_048..=65_536;
/// A large graph averages over its own calls, and needs fewer draws.
const MOST_NODES_DRAWN: usize = 1_000_000;

/// Of an application, from adjacent rounds, whose steps are mixed with each other.
const PASSES_MIXED: usize = 8;

/// Which of a side's measurements a route is composed from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Composition {
    AsMeasured,
    /// Calls do not slow each other. That is all that can be compared with records that never had them together.
    Apart,
    /// Likewise, and no timeout cuts a call short.
    WithoutTimeouts,
}

/// One of the ways to draw a route's runs.
type Draw = fn(&Graph, &Calls, Metric, usize, u64) -> Option<Vec<f64>>;

/// Enough to meet the rarest branch several times, as far as a graph of that size can afford.
fn draws_a_round(graph: &Graph) -> usize {
    const USUAL: usize = 64;
    const MOST_NODES: usize = 100_000;
    ((8.0 / graph.rarest_chance()) as usize).min(MOST_NODES / graph.expanded_size()).max(USUAL)
}

impl<'a> Observations<'a> {
    /// Each of a route's fan-outs, with the name of its real runs if there are any.
    pub fn fan_outs(self, route: &str) -> Vec<(&'a Graph, Option<&'a str>)> {
        let recorded = |number| Some(self.all_of(&route::fan_out_name(route, number)).next()?.scenario.as_str());
        let all = self.graphs.get(route).map(Graph::fan_outs).unwrap_or_default();
        (1..).zip(all).map(|(number, fan_out)| (fan_out, recorded(number))).collect()
    }

    /// Those that were not run for real, and whose calls are not known to wait for each other.
    pub fn unmeasured_fan_outs(self, route: &str) -> Vec<&'a Graph> {
        let is_serial = |scenario| self.all_of(scenario).any(|record| record.serial_target.is_some());
        let not_run = self.fan_outs(route).into_iter().filter(|(_, name)| name.is_none());
        not_run.map(|(fan_out, _)| fan_out).filter(|fan_out| !fan_out.calls().into_keys().all(is_serial)).collect()
    }

    /// The graph whose calls are drawn from this side's records. A fan-out that was really run is one call in it.
    pub fn composed(self, route: Subject) -> Option<Graph> {
        let graph = self.graphs.get(route.name)?;
        let fan_outs = self.fan_outs(route.name);
        let as_one = |node: &Graph| {
            let scenario = fan_outs.iter().find(|(fan_out, _)| *fan_out == node)?.1?.to_owned();
            let streams = node.has(|inner| matches!(inner, Graph::Call { streams: true, .. }));
            let real = Graph::Call { scenario, output_tokens: None, capacity: None, streams, stated: None };
            // It was run by itself, and a scenario's load may slow its calls more.
            let has_load = |scenario| self.all_of(scenario).any(|record| record.send_lag_ms.is_some());
            Some(if node.calls().into_keys().any(has_load) { Graph::Parallel(vec![real, node.clone()]) } else { real })
        };
        Some(match route.composition {
            Composition::AsMeasured => graph.replaced(&as_one),
            Composition::Apart => graph.clone(),
            Composition::WithoutTimeouts => graph.without_timeouts(),
        })
    }

    /// Those that succeeded, of a route that has an application.
    pub fn passes(self, route: &str) -> Vec<(&'a Record, &'a [Span])> {
        let name = route::application_name(route);
        let records = self.all_of(&name).filter(|record| record.succeeded());
        records.filter_map(|record| Some((record, record.calls.as_deref()?))).collect()
    }

    pub fn calls_of_passes(self, route: &str) -> Vec<&'a [Span]> {
        self.passes(route).into_iter().map(|(_, calls)| calls).collect()
    }

    /// The calls of those whose times count.
    pub fn timed_passes(self, route: &str) -> Vec<&'a [Span]> {
        self.passes(route).into_iter().filter(|(record, _)| !record.repeated).map(|(_, calls)| calls).collect()
    }

    /// A route's simulated times, or its counts, in each round that measured all its scenarios.
    pub fn route_rounds(self, route: Subject, metric: Metric, way: Way) -> BTreeMap<usize, Vec<f64>> {
        if metric.counts_calls() {
            let mut rounds = BTreeMap::<usize, Vec<f64>>::new();
            self.counts(route, metric)
                .into_iter()
                .for_each(|((round, _), count)| rounds.entry(round).or_default().push(count));
            return rounds;
        }
        let Some(graph) = self.composed(route) else { return BTreeMap::new() };
        let draw = |(round, calls)| {
            let seed = route.seed.wrapping_add(round as u64);
            Some((round, route::draw(&graph, &calls, metric, draws_a_round(&graph), seed)?))
        };
        self.calls_by(route, &graph, way, |round| round).into_iter().filter_map(draw).collect()
    }

    /// By round and pass. A route without an application has one a round, the mean over its branches.
    pub fn counts(self, route: Subject, metric: Metric) -> BTreeMap<(usize, usize), f64> {
        let (passes, Some(graph)) = (self.passes(route.name), self.graphs.get(route.name)) else {
            return BTreeMap::new();
        };
        if !passes.is_empty() {
            let of_pass =
                |(record, calls): (&Record, _)| ((record.round, record.request), passes::count(calls, metric));
            return passes.into_iter().map(of_pass).collect();
        }
        let of_round = |(round, records): (usize, Vec<&Record>)| {
            let of_call = |scenario: &str, stated: Option<usize>| {
                let count = |record: &&Record| match metric {
                    Metric::InputTokens => record.input_tokens.or(record.sent_tokens).or(record.planned_tokens),
                    Metric::OutputTokens => stated.or(Some(record.tokens())),
                    _ => Some(1),
                };
                let counts = records.iter().filter(|record| record.scenario == scenario).filter_map(count);
                let counts = Vec::from_iter(counts.map(|count| count as f64));
                (!counts.is_empty()).then(|| mean(&counts))
            };
            let sum = graph.expected(&of_call)?;
            Some(((round, 0), if metric == Metric::SerialCalls { graph.usual_depth() } else { sum }))
        };
        let answered = self.records.iter().filter(|record| record.succeeded() && !record.uncached);
        record::by_round(answered).into_iter().filter_map(of_round).collect()
    }

    pub fn route_value(self, route: Subject, check: CheckName, draw: Draw) -> Option<f64> {
        let (graph, stretches, draws) = self.stretches(route, Way::Straight)?;
        let of_stretch = |(number, calls)| draw(&graph, calls, check.metric, draws, route.seed.wrapping_add(number));
        let times: Vec<f64> = (0..).zip(&stretches).filter_map(of_stretch).flatten().collect();
        (!times.is_empty()).then(|| statistic_of(&times, check.statistic))
    }

    pub fn anatomy(self, route: Subject, share: f64) -> Option<Anatomy> {
        let (graph, stretches, draws) = self.stretches(route, Way::Matched)?;
        route::anatomy(&graph, &stretches, share, draws.div_ceil(4), route.seed)
    }

    /// The share of a route's runs in which a timeout passes, or of a fan-out's real runs if that is larger.
    pub fn fallbacks(self, route: Subject) -> Option<f64> {
        self.graphs.get(route.name).filter(|graph| graph.has(|node| matches!(node, Graph::Timeout { .. })))?;
        let of_real = |name| self.mean_of(name, |record| f64::from(record.fell_back));
        let real = self.fan_outs(route.name).into_iter().filter_map(|(_, name)| of_real(name?));
        real.chain(self.anatomy(route, 0.5).map(|anatomy| anatomy.fallbacks)).reduce(f64::max)
    }

    /// Stretches of adjacent rounds that hold enough requests for every call to get its own, and the draws for each.
    fn stretches(self, route: Subject, way: Way) -> Option<(Graph, Vec<Calls<'a>>, usize)> {
        let graph = self.composed(route)?;
        let rounds_needed = |(scenario, calls): (&str, usize)| {
            let requests = self.drawn_from(scenario, way);
            let calls = if requests.iter().any(|record| record.calls.is_some()) { PASSES_MIXED } else { calls };
            (calls * record::by_round(requests.iter().copied()).len()).div_ceil(requests.len().max(1))
        };
        let rounds = graph.calls().into_iter().map(rounds_needed).max()?.max(1);
        let stretches: Vec<Calls> = self.calls_by(route, &graph, way, |round| round / rounds).into_values().collect();
        let draws = (DRAWS_A_REQUEST * self.records.len())
            .min(MOST_NODES_DRAWN / graph.expanded_size())
            .clamp(*DRAWS_FOR_VALUE.start(), *DRAWS_FOR_VALUE.end());
        let each = draws.div_ceil(stretches.len().max(1)).max(draws_a_round(&graph) / 2);
        Some((graph, stretches, each))
    }

    fn drawn_from(self, scenario: &str, way: Way) -> Vec<&'a Record> {
        let mut requests = self.requests(scenario, way);
        requests.retain(|record| !record.uncached && !record.repeated);
        requests.sort_by_key(|record| (record.round, record.request));
        requests
    }

    fn calls_by(
        self,
        route: Subject,
        graph: &Graph,
        way: Way,
        group_of_round: impl Fn(usize) -> usize,
    ) -> BTreeMap<usize, Calls<'a>> {
        let mut groups = BTreeMap::<usize, Calls>::new();
        for scenario in graph.calls().into_keys() {
            let requests = self.drawn_from(scenario, way);
            let classes = Length::classes(requests.iter().copied());
            for record in requests {
                let kind = classes.iter().position(|class| class.holds(record)).unwrap_or(0);
                groups.entry(group_of_round(record.round)).or_default().add(record, kind);
            }
        }
        groups.values_mut().for_each(|calls| calls.are_apart = route.composition != Composition::AsMeasured);
        groups
    }
}

//! A route's times, composed from the requests of the scenarios that it calls.

use std::collections::BTreeMap;

use super::{Observations, Subject, Way};
use crate::metric::{CheckName, Metric};
use crate::record::{self, Length};
use crate::route::{self, Anatomy, Calls, Graph};
use crate::stats::describe::statistic_of;

/// For a route's own value. The draws then add a quarter as much noise as the requests have.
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

impl<'a> Observations<'a> {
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
        let (graph, stretches, draws) = self.stretches(route, Way::Straight)?;
        let of_stretch = |(number, calls)| draw(graph, calls, check.metric, draws, route.seed.wrapping_add(number));
        let times: Vec<f64> = (0..).zip(&stretches).filter_map(of_stretch).flatten().collect();
        (!times.is_empty()).then(|| statistic_of(&times, check.statistic))
    }

    pub fn anatomy(self, route: Subject, share: f64) -> Option<Anatomy> {
        let (graph, stretches, draws) = self.stretches(route, Way::Matched)?;
        route::anatomy(graph, &stretches, share, draws.div_ceil(4), route.seed)
    }

    /// Stretches of adjacent rounds that hold enough requests for every call to get its own, and the draws for each.
    fn stretches(self, route: Subject, way: Way) -> Option<(&'a Graph, Vec<Calls<'a>>, usize)> {
        let graph = self.graphs.get(route.name)?;
        let rounds_needed = |(scenario, calls): (&str, usize)| {
            let requests = self.requests(scenario, way);
            (calls * record::by_round(requests.iter().copied()).len()).div_ceil(requests.len().max(1))
        };
        let rounds = graph.calls().into_iter().map(rounds_needed).max()?.max(1);
        let stretches: Vec<Calls> = self.calls_by(route, way, |round| round / rounds).into_values().collect();
        let draws = (DRAWS_A_REQUEST * self.records.len())
            .min(MOST_NODES_DRAWN / graph.expanded_size())
            .clamp(*DRAWS_FOR_VALUE.start(), *DRAWS_FOR_VALUE.end());
        let each = draws.div_ceil(stretches.len().max(1)).max(draws_a_round(graph) / 2);
        Some((graph, stretches, each))
    }

    fn calls_by(self, route: Subject, way: Way, group_of_round: impl Fn(usize) -> usize) -> BTreeMap<usize, Calls<'a>> {
        let mut groups = BTreeMap::<usize, Calls>::new();
        for scenario in self.scenarios_in(route) {
            let mut requests = self.requests(scenario, way);
            requests.retain(|record| !record.uncached);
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

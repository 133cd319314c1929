//! Simulated runs of a route.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Graph;
use crate::metric::Metric;
use crate::record::Record;

/// A request that a call can be answered with. Both sides must give it the same `kind` and place.
#[derive(Clone, Copy)]
struct Request<'a> {
    record: &'a Record,
    kind: usize,
}

/// The requests that calls are drawn from, by scenario.
///
/// They should be close in time: real calls share the machine's speed of the moment, and mixing
/// far-apart rounds would average that away and understate the tail.
#[derive(Default)]
pub struct Calls<'a>(BTreeMap<&'a str, Vec<Request<'a>>>);

impl<'a> Calls<'a> {
    /// Requests of one `kind` are repeats of one prompt length. Those without a total are left out.
    pub fn add(&mut self, record: &'a Record, kind: usize) {
        if !record.samples(Metric::Total).is_empty() {
            self.0.entry(&record.scenario).or_default().push(Request { record, kind });
        }
    }
}

/// The totals in ms of `count` runs, or `None` if a called scenario has no requests.
///
/// With one seed, equal graphs pick the same places, so the luck of the draw cancels between sides.
pub fn draw(graph: &Graph, calls: &Calls, count: usize, seed: u64) -> Option<Vec<f64>> {
    let deck = |name| Some((name, Deck::new(calls.0.get(name)?)));
    let mut decks = graph.calls().into_keys().map(deck).collect::<Option<BTreeMap<_, _>>>()?;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut one_run = || {
        decks.values_mut().for_each(Deck::put_all_back);
        total(graph, &mut decks, &mut random)
    };
    (0..count).map(|_| one_run()).collect()
}

fn total(graph: &Graph, decks: &mut BTreeMap<&str, Deck>, random: &mut ChaCha8Rng) -> Option<f64> {
    match graph {
        Graph::Call { scenario, output_tokens } => {
            let record = decks.get_mut(scenario.as_str())?.deal(random);
            let gaps = output_tokens.map_or(usize::MAX, |tokens| tokens.saturating_sub(1));
            Some(record.ttft_ms? + record.gaps_ms.iter().take(gaps).sum::<f64>())
        }
        Graph::Sequence(parts) => parts.iter().map(|part| total(part, decks, random)).sum(),
        Graph::Parallel(parts) => {
            parts.iter().try_fold(0.0, |slowest, part| Some(total(part, decks, random)?.max(slowest)))
        }
        Graph::Repeat { times, each } => (0..*times).map(|_| total(each, decks, random)).sum(),
        Graph::DelayMs(delay) => Some(*delay),
    }
}

/// Picks a prompt length freely, as traffic does, then a request of that length that this run has
/// not used. Using one request twice would understate the slowest of several calls.
struct Deck<'a> {
    /// For each request, the pile of its kind.
    pile_of: Vec<usize>,
    piles: Vec<Pile<'a>>,
}

struct Pile<'a> {
    records: Vec<&'a Record>,
    dealt: usize,
}

impl<'a> Deck<'a> {
    fn new(requests: &[Request<'a>]) -> Self {
        let mut kinds = BTreeMap::<usize, Vec<&Record>>::new();
        for request in requests {
            kinds.entry(request.kind).or_default().push(request.record);
        }
        let piles: Vec<Pile> = kinds.into_values().map(|records| Pile { records, dealt: 0 }).collect();
        let pile_of = piles.iter().enumerate().flat_map(|(index, pile)| vec![index; pile.records.len()]).collect();
        Self { pile_of, piles }
    }

    fn put_all_back(&mut self) {
        self.piles.iter_mut().for_each(|pile| pile.dealt = 0);
    }

    fn deal(&mut self, random: &mut ChaCha8Rng) -> &'a Record {
        let pile = &mut self.piles[self.pile_of[random.random_range(0..self.pile_of.len())]];
        let place = pile.dealt % pile.records.len();
        let pick = random.random_range(place..pile.records.len());
        pile.records.swap(place, pick);
        pile.dealt += 1;
        pile.records[place]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::sample_record;
    use crate::stats::describe::quantile;

    fn call(output_tokens: Option<usize>) -> Graph {
        Graph::Call { scenario: "chat".into(), output_tokens }
    }

    fn totals(graph: &Graph, records: &[Record], count: usize) -> Option<Vec<f64>> {
        let mut calls = Calls::default();
        records.iter().for_each(|record| calls.add(record, record.input_tokens.unwrap()));
        draw(graph, &calls, count, 1)
    }

    #[test]
    fn steady_calls_add_up_exactly() {
        let graph = Graph::Sequence(vec![
            call(None),
            Graph::Parallel(vec![call(None), call(Some(1))]),
            Graph::Repeat { times: 3, each: Box::new(call(Some(2))) },
            Graph::DelayMs(40.0),
        ]);
        assert_eq!(graph.calls()["chat"], 6);
        assert_eq!(totals(&graph, &[sample_record(100.0, &[10.0, 20.0])], 1).unwrap(), [130.0 + 130.0 + 330.0 + 40.0]);
        assert_eq!(totals(&graph, &[], 1), None);
    }

    #[test]
    fn sums_and_maxima_of_exponentials_match_their_closed_forms() {
        let exponential = |index| sample_record(-100.0 * (1.0 - (f64::from(index) + 0.5) / 5000.0).ln(), &[]);
        let records: Vec<Record> = (0..5000).map(exponential).collect();
        let p95 = |graph| quantile(&totals(&graph, &records, 100_000).unwrap(), 0.95);
        // Adding the calls' own p95s would give 899 ms.
        let erlang = p95(Graph::Repeat { times: 3, each: Box::new(call(None)) });
        assert!((erlang / 629.58 - 1.0).abs() < 0.01, "{erlang}");
        let slowest = p95(Graph::Parallel(vec![call(None); 5]));
        assert!((slowest / (-100.0 * (1.0 - 0.95_f64.powf(0.2)).ln()) - 1.0).abs() < 0.01, "{slowest}");
    }

    #[test]
    fn every_call_can_get_the_long_prompt() {
        let records = [sample_record(1.0, &[]), Record { input_tokens: Some(64), ..sample_record(10.0, &[]) }];
        assert!(totals(&Graph::Sequence(vec![call(None); 2]), &records, 50).unwrap().contains(&20.0));
    }
}

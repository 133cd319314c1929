//! Simulated runs of a route, whose calls are answered with measured requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::run::Spent;
use super::{Circuit, Graph, Run, Span, World, passes};
use crate::metric::Metric;
use crate::record::Record;
use crate::stats::describe::quantile;

/// A call is dealt again when its request ended before the length that it states.
const MOST_DEALS: usize = 64;

/// The requests that calls are drawn from, by scenario, each with its kind.
///
/// They should be close in time: real calls share the machine's speed of the moment, and mixing
/// far-apart rounds would average that away and understate the tail.
#[derive(Default)]
pub struct Calls<'a> {
    requests: BTreeMap<&'a str, Vec<(&'a Record, usize)>>,
    /// Calls are taken not to wait for each other, even at a worker that takes one request at a time.
    pub are_apart: bool,
}

impl<'a> Calls<'a> {
    /// Requests of one `kind` are repeats of one prompt length. Both sides must add them in the same order.
    pub fn add(&mut self, record: &'a Record, kind: usize) {
        if record.value(Metric::Total).is_some() {
            self.requests.entry(&record.scenario).or_default().push((record, kind));
        }
    }

    /// The calls of each pass of an application.
    pub fn passes(&self) -> Vec<&'a [Span]> {
        self.requests.values().flatten().filter_map(|(record, _)| record.calls.as_deref()).collect()
    }

    fn circuit(&self, graph: &'a Graph) -> Circuit<'a> {
        let worker = |(&scenario, requests): (&&'a str, &Vec<(&'a Record, usize)>)| {
            Some((scenario, requests.first()?.0.serial_target.as_deref().filter(|_| !self.are_apart)?))
        };
        Circuit::with_workers(graph, self.requests.iter().filter_map(worker).collect())
    }
}

/// The TTFTs or totals in ms of `count` runs, or `None` if a call has no request to be answered with.
///
/// With one seed, equal graphs pick the same places, so the luck of the draw cancels between sides.
pub fn draw(graph: &Graph, calls: &Calls, metric: Metric, count: usize, seed: u64) -> Option<Vec<f64>> {
    values(graph, calls, metric, Draws { count, seed, together: false })
}

/// Like [`draw`], but all calls of a run are equally far into their scenarios' tails.
pub fn draw_together(graph: &Graph, calls: &Calls, metric: Metric, count: usize, seed: u64) -> Option<Vec<f64>> {
    values(graph, calls, metric, Draws { count, seed, together: true })
}

#[derive(Clone, Copy)]
struct Draws {
    count: usize,
    seed: u64,
    together: bool,
}

fn values(graph: &Graph, calls: &Calls, metric: Metric, draws: Draws) -> Option<Vec<f64>> {
    let passes = calls.passes();
    if !passes.is_empty() {
        return (!draws.together).then(|| passes::draw(&passes, metric, draws.count, draws.seed));
    }
    let mut values = Vec::with_capacity(draws.count);
    let keep = |run: &Run, total| values.push(if metric == Metric::Ttft { run.ttft_ms() } else { total });
    simulate(&calls.circuit(graph), calls, draws, keep)?;
    Some(values)
}

/// What a route's slowest runs are made of. Times are means over those runs.
#[derive(Default)]
pub struct Anatomy {
    /// Each call's scenario and step, and its time on the critical path.
    pub calls_ms: Vec<((String, String), f64)>,
    pub queueing_ms: f64,
    /// In delays, and before hedges and timeouts.
    pub waiting_ms: f64,
    /// Over all runs.
    pub mean_calls: f64,
    pub p99_chance: f64,
    /// The share of runs in which a timeout passed, outside the fan-outs that were really run.
    pub fallbacks: f64,
}

/// Of the runs at or past the quantile `share`, with `count` runs drawn from each block.
pub fn anatomy(graph: &Graph, blocks: &[Calls], share: f64, count: usize, seed: u64) -> Option<Anatomy> {
    let circuit = blocks.first()?.circuit(graph);
    let over_all = |see: &mut dyn FnMut(&Run, f64)| {
        for (block, calls) in (0..).zip(blocks) {
            simulate(&circuit, calls, Draws { count, seed: seed.wrapping_add(block), together: false }, &mut *see);
        }
    };
    let (mut totals, mut calls, mut chances, mut fallbacks) = (Vec::new(), 0, 0.0, 0.0);
    over_all(&mut |run, total| {
        totals.push(total);
        calls += run.calls_made;
        fallbacks += f64::from(run.fell_back);
        chances += 1.0 - 0.99_f64.powi(run.calls_made as i32);
    });
    let least = (!totals.is_empty()).then(|| quantile(&totals, share))?;
    let weight = (totals.iter().filter(|&&total| total >= least).count() as f64).recip();
    let mut found = Anatomy {
        calls_ms: circuit.places().into_iter().map(|place| (place, 0.0)).collect(),
        queueing_ms: 0.0,
        waiting_ms: 0.0,
        mean_calls: calls as f64 / totals.len() as f64,
        p99_chance: chances / totals.len() as f64,
        fallbacks: fallbacks / totals.len() as f64,
    };
    let mut book = |spent, time: f64| match spent {
        Spent::Call { place } => found.calls_ms[place].1 += time * weight,
        Spent::Queueing => found.queueing_ms += time * weight,
        Spent::Waiting => found.waiting_ms += time * weight,
    };
    over_all(&mut |run, total| {
        if total >= least {
            run.critical_path(0, &mut book);
        }
    });
    Some(found)
}

fn simulate(circuit: &Circuit, calls: &Calls, draws: Draws, mut see: impl FnMut(&Run, f64)) -> Option<()> {
    let mut stock = Stock::new(circuit, calls)?;
    let mut world = Drawn { answers: vec![Answer::default(); circuit.nodes.len()], ..Drawn::default() };
    let (mut run, mut random) = (Run::new(circuit), ChaCha8Rng::seed_from_u64(draws.seed));
    for _ in 0..draws.count {
        stock.decks.iter_mut().for_each(Deck::put_all_back);
        let rank = draws.together.then(|| random.random());
        run.prepare(&mut random, &mut |node, _, random| world.answers[node] = stock.answer(node, rank, random));
        world.events.clear();
        run.begin(&mut world);
        while run.total_ms().is_none() {
            let Reverse((time, is_alarm, node)) = world.events.pop()?;
            match (f64::from_bits(time), world.answers[node]) {
                (now, _) if is_alarm => run.alarm(node, now, &mut world),
                (now, answer) => run.answered(node, now - answer.total_ms + answer.ttft_ms, now, &mut world),
            }
        }
        see(&run, run.total_ms()?);
    }
    Some(())
}

#[derive(Clone, Copy, Default)]
struct Answer {
    ttft_ms: f64,
    total_ms: f64,
}

#[derive(Default)]
struct Drawn {
    /// By node.
    answers: Vec<Answer>,
    /// The bits of times that are not negative sort as the times do. At one time, answers come before alarms.
    events: BinaryHeap<Reverse<(u64, bool, usize)>>,
}

impl World for Drawn {
    fn call(&mut self, node: usize, now: f64) {
        self.events.push(Reverse(((now + self.answers[node].total_ms).to_bits(), false, node)));
    }

    fn set_alarm(&mut self, node: usize, at: f64) {
        self.events.push(Reverse((at.to_bits(), true, node)));
    }
}

/// The answers that each call can get.
#[derive(Default)]
struct Stock {
    /// One for each scenario.
    decks: Vec<Deck>,
    /// One for each scenario and output length.
    tables: Vec<Table>,
    table_of: Vec<usize>,
}

struct Table {
    deck: usize,
    /// By request; `None` for one that ended too early.
    answers: Vec<Option<Answer>>,
    fastest_first: Vec<Answer>,
}

impl Stock {
    fn new(circuit: &Circuit, calls: &Calls) -> Option<Self> {
        let mut stock = Self { table_of: vec![0; circuit.nodes.len()], ..Self::default() };
        let (mut decks, mut tables) = (BTreeMap::new(), BTreeMap::new());
        for (node, call) in (0..circuit.nodes.len()).filter_map(|node| Some((node, circuit.call(node)?))) {
            let requests = calls.requests.get(call.scenario)?;
            let deck = *decks.entry(call.scenario).or_insert_with(|| {
                stock.decks.push(Deck::new(requests));
                stock.decks.len() - 1
            });
            stock.table_of[node] = *tables.entry((call.scenario, call.output_tokens)).or_insert_with(|| {
                let answer = |(record, _): &(&Record, usize)| {
                    let total_ms = call.output_tokens.map_or(record.value(Metric::Total), |tokens| {
                        Some(record.time_to_token(tokens)? + record.finish_ms.unwrap_or(0.0))
                    })?;
                    Some(Answer { ttft_ms: record.ttft_ms.unwrap_or(total_ms), total_ms })
                };
                let answers: Vec<_> = requests.iter().map(answer).collect();
                let mut fastest_first: Vec<Answer> = answers.iter().copied().flatten().collect();
                fastest_first.sort_by(|a, b| a.total_ms.total_cmp(&b.total_ms));
                stock.tables.push(Table { deck, answers, fastest_first });
                stock.tables.len() - 1
            });
        }
        stock.tables.iter().all(|table| !table.fastest_first.is_empty()).then_some(stock)
    }

    /// `rank`, from 0 to 1, asks for the request that is that far towards the slowest.
    fn answer(&mut self, node: usize, rank: Option<f64>, random: &mut ChaCha8Rng) -> Answer {
        let Table { deck, answers, fastest_first } = &self.tables[self.table_of[node]];
        let dealt =
            (0..MOST_DEALS).take_while(|_| rank.is_none()).find_map(|_| answers[self.decks[*deck].deal(random)]);
        dealt.unwrap_or_else(|| {
            fastest_first[(rank.unwrap_or_else(|| random.random()) * fastest_first.len() as f64) as usize]
        })
    }
}

/// Picks a prompt length freely, as traffic does, then a request of that length that this run has
/// not used. Using one request twice would understate the slowest of several calls.
struct Deck {
    /// For each request, the pile of its kind.
    pile_of: Vec<usize>,
    piles: Vec<Pile>,
}

struct Pile {
    requests: Vec<usize>,
    dealt: usize,
}

impl Deck {
    fn new(requests: &[(&Record, usize)]) -> Self {
        let mut kinds = BTreeMap::<usize, Vec<usize>>::new();
        for (index, &(_, kind)) in requests.iter().enumerate() {
            kinds.entry(kind).or_default().push(index);
        }
        let piles: Vec<Pile> = kinds.into_values().map(|requests| Pile { requests, dealt: 0 }).collect();
        let pile_of = piles.iter().enumerate().flat_map(|(index, pile)| vec![index; pile.requests.len()]).collect();
        Self { pile_of, piles }
    }

    fn put_all_back(&mut self) {
        self.piles.iter_mut().for_each(|pile| pile.dealt = 0);
    }

    fn deal(&mut self, random: &mut ChaCha8Rng) -> usize {
        let pile = &mut self.piles[self.pile_of[random.random_range(0..self.pile_of.len())]];
        let place = pile.dealt % pile.requests.len();
        let pick = random.random_range(place..pile.requests.len());
        pile.requests.swap(place, pick);
        pile.dealt += 1;
        pile.requests[place]
    }
}

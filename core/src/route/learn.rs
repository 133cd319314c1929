//! A graph that a person can read, from real runs of a route.
//!
//! The order of a sequence does not change its total, so a run is taken as how often it made each kind of step.

use std::collections::BTreeMap;

use super::Graph;
use super::span::{self, Span, Step};
use crate::stats::describe::{mean, sorted};

/// Rarer ways through a route share one further branch.
const MOST_BRANCHES: usize = 6;
/// The ends of the parts that a distribution is cut into, each of which is then given by its mean.
const CUTS: [f64; 4] = [0.5, 0.9, 0.98, 1.0];
/// Neighbouring parts that are closer than this factor are one.
const DISTINCT: f64 = 1.25;
const SHORTEST_DELAY_MS: f64 = 1.0;
const DISTINCT_MS: f64 = 20.0;

pub struct Run<'a> {
    pub calls: &'a [Span],
    /// It may go on after its last call.
    pub total_ms: f64,
}

impl<'a> From<&'a [Span]> for Run<'a> {
    /// One that ends with its last call.
    fn from(calls: &'a [Span]) -> Self {
        Self { calls, total_ms: span::end_ms(calls) }
    }
}

/// A step's shape, and whether it ends its run. That one gives the route's first token, and so must stay last.
type Kind<'a> = (bool, Vec<Vec<&'a str>>);
/// One run's steps of each kind, with their places in it from 0 to 1.
type Steps<'a> = BTreeMap<Kind<'a>, Vec<(f64, Step<'a>)>>;

/// A call's scenario is what `name` makes of it. There must be a run.
pub fn graph(runs: &[Run], name: &dyn Fn(&Span) -> String) -> Graph {
    let all = Vec::from_iter(runs.iter().map(|run| by_kind(run.calls)));
    let all = Vec::from_iter(&all);
    let (common, others): (Vec<&Kind>, Vec<&Kind>) =
        kinds_in_order(&all).into_iter().partition(|kind| all.iter().all(|run| run.contains_key(*kind)));

    let mut ways = BTreeMap::<Vec<&Kind>, Vec<&Steps>>::new();
    for &run in &all {
        ways.entry(others.iter().copied().filter(|kind| run.contains_key(*kind)).collect()).or_default().push(run);
    }
    let mut ways = Vec::from_iter(ways.into_values());
    ways.sort_by_key(|runs| std::cmp::Reverse(runs.len()));
    let rare = ways.split_off(MOST_BRANCHES.min(ways.len())).concat();
    ways.extend((!rare.is_empty()).then_some(rare));
    let of_way = |runs: &Vec<&Steps>| {
        let kinds = Vec::from_iter(kinds_in_order(runs).into_iter().filter(|kind| others.contains(kind)));
        (runs.len() as f64 / all.len() as f64, sequence(loops(&kinds, runs, name)))
    };

    let is_earlier = |kind: &&Kind| others.first().is_none_or(|other| place(kind, &all) <= place(other, &all));
    let (before, after): (Vec<&Kind>, Vec<&Kind>) = common.into_iter().partition(is_earlier);
    let mut parts = loops(&before, &all, name);
    parts.extend((!others.is_empty()).then(|| Graph::Branch(ways.iter().map(of_way).collect())));
    parts.extend(loops(&after, &all, name));
    parts.extend(delay(runs.iter().map(|run| run.total_ms - span::end_ms(run.calls))));
    sequence(parts)
}

fn by_kind(calls: &[Span]) -> Steps<'_> {
    let (all, mut by_kind) = (span::steps(calls), Steps::new());
    let count = all.len();
    for (number, step) in (1..).zip(all) {
        by_kind.entry((number == count, step.shape())).or_default().push((number as f64 / count as f64, step));
    }
    by_kind
}

fn place(kind: &Kind, runs: &[&Steps]) -> f64 {
    mean(&Vec::from_iter(runs.iter().filter_map(|run| Some(run.get(kind)?[0].0))))
}

fn kinds_in_order<'r, 'a>(runs: &[&'r Steps<'a>]) -> Vec<&'r Kind<'a>> {
    let kinds = std::collections::BTreeSet::from_iter(runs.iter().flat_map(|run| run.keys()));
    let mut placed = Vec::from_iter(kinds.into_iter().map(|kind| (place(kind, runs), kind)));
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    placed.into_iter().map(|(_, kind)| kind).collect()
}

/// Neighbours whose counts rise and fall together make one loop. What a step has more comes after that.
fn loops(kinds: &[&Kind], runs: &[&Steps], name: &dyn Fn(&Span) -> String) -> Vec<Graph> {
    let counts = |kind: &Kind| Vec::from_iter(runs.iter().map(|run| run.get(kind).map_or(0, Vec::len)));
    let fewest = |kind: &Kind| counts(kind).into_iter().min().unwrap_or(0);
    let beyond = |kind: &Kind, least: usize| Vec::from_iter(counts(kind).into_iter().map(|count| count - least));
    let go_together = |a: &&Kind, b: &&Kind| {
        let varies = counts(a).windows(2).any(|pair| pair[0] != pair[1]);
        counts(a) == counts(b) || varies && beyond(a, fewest(a)) == beyond(b, fewest(b))
    };
    let body = |kind: &Kind| {
        let steps = runs.iter().filter_map(|run| run.get(kind)).flatten().map(|(_, step)| step);
        step(&Vec::from_iter(steps), name)
    };
    let mut parts = Vec::new();
    for members in kinds.chunk_by(go_together) {
        let Some(&rarest) = members.iter().min_by_key(|kind| fewest(kind)) else { continue };
        parts.push(repeated(&counts(rarest), sequence(members.iter().map(|kind| body(kind)).collect())));
        let further = members.iter().filter(|kind| fewest(kind) > fewest(rarest));
        parts.extend(further.map(|kind| repeated(&[fewest(kind) - fewest(rarest)], body(kind))));
    }
    parts
}

fn repeated(counts: &[usize], each: Graph) -> Graph {
    let mut shares = BTreeMap::<usize, f64>::new();
    counts.iter().for_each(|&times| *shares.entry(times).or_default() += (counts.len() as f64).recip());
    let is_fixed = shares.len() == 1;
    let repeat = |times| match times {
        0 => Graph::DelayMs(0.0),
        1 if is_fixed => each.clone(),
        _ => Graph::Repeat { times, each: each.clone().into() },
    };
    one_of(shares.into_iter().map(|(times, share)| (share, repeat(times))).collect())
}

/// The steps are of one shape.
fn step(steps: &[&Step], name: &dyn Fn(&Span) -> String) -> Graph {
    let shape = steps[0].shape();
    let chain = |own: &Vec<&str>| {
        let places = Vec::from_iter((0..shape.len()).filter(|&place| shape[place] == *own));
        let chains = Vec::from_iter(steps.iter().flat_map(|step| places.iter().map(|&place| &step.chains[place])));
        let link = |place: usize| {
            let waits =
                chains.iter().filter(|_| place > 0).map(|chain| chain[place].start_ms - chain[place - 1].end_ms);
            delay(waits).into_iter().chain([call(&Vec::from_iter(chains.iter().map(|chain| chain[place])), name)])
        };
        sequence((0..own.len()).flat_map(link).collect())
    };
    let calls = if shape.len() == 1 { chain(&shape[0]) } else { Graph::Parallel(shape.iter().map(chain).collect()) };
    sequence(delay(steps.iter().map(|step| step.wait_ms)).into_iter().chain([calls]).collect())
}

fn call(calls: &[&Span], name: &dyn Fn(&Span) -> String) -> Graph {
    let of_length = |output_tokens| Graph::call(&name(calls[0]), output_tokens);
    let lengths = calls.iter().filter_map(|call| Some(call.output_tokens?.max(1) as f64));
    match distribution(lengths, 0.0) {
        lengths if lengths.is_empty() => of_length(None),
        lengths => {
            one_of(lengths.into_iter().map(|(share, tokens)| (share, of_length(Some(tokens as usize)))).collect())
        }
    }
}

fn delay(waits_ms: impl Iterator<Item = f64>) -> Option<Graph> {
    let parts = distribution(waits_ms.map(|wait| if wait < SHORTEST_DELAY_MS { 0.0 } else { wait }), DISTINCT_MS);
    let is_any = parts.iter().any(|&(_, wait)| wait > 0.0);
    is_any.then(|| one_of(parts.into_iter().map(|(share, wait)| (share, Graph::DelayMs(wait))).collect()))
}

/// A few whole numbers with their shares, from the least.
fn distribution(values: impl Iterator<Item = f64>, least_step: f64) -> Vec<(f64, f64)> {
    let values = sorted(&Vec::from_iter(values));
    let mut parts: Vec<std::ops::Range<usize>> = Vec::new();
    for cut in CUTS {
        let part = parts.last().map_or(0, |last| last.end)..(cut * values.len() as f64).ceil() as usize;
        let is_like = |last: &std::ops::Range<usize>| {
            mean(&values[part.clone()]).round() <= (DISTINCT * mean(&values[last.clone()]) + least_step).ceil()
        };
        match parts.last_mut() {
            _ if part.is_empty() => {}
            Some(last) if is_like(last) => last.end = part.end,
            _ => parts.push(part),
        }
    }
    parts.into_iter().map(|part| (part.len() as f64 / values.len() as f64, mean(&values[part]).round())).collect()
}

fn one_of(mut parts: Vec<(f64, Graph)>) -> Graph {
    if parts.len() == 1 { parts.remove(0).1 } else { Graph::Branch(parts) }
}

fn sequence(parts: Vec<Graph>) -> Graph {
    let flat = |part| if let Graph::Sequence(inner) = part { inner } else { vec![part] };
    let mut parts = Vec::from_iter(parts.into_iter().flat_map(flat));
    match parts.len() {
        0 => Graph::DelayMs(0.0),
        1 => parts.remove(0),
        _ => Graph::Sequence(parts),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::span::sample_calls;

    /// Each call takes 100 ms, and those in one word overlap.
    fn learned(paths: &[&str]) -> Graph {
        let calls = |path: &&str| {
            let step = |(place, word): (usize, &'_ str)| {
                let times = (100.0 * place as f64, 100.0 * (place + 1) as f64);
                sample_calls(&Vec::from_iter(word.split('+').map(|kind| (kind, times.0, times.1))))
            };
            Vec::from_iter(path.split(' ').enumerate().flat_map(step))
        };
        let runs = Vec::from_iter(paths.iter().map(calls));
        let runs = Vec::from_iter(runs.iter().map(|calls| Run { calls, total_ms: span::end_ms(calls) }));
        graph(&runs, &|call| call.kind.clone())
    }

    fn call(name: &str) -> Graph {
        Graph::call(name, Some(10))
    }

    #[test]
    fn steps_that_repeat_together_are_one_loop() {
        let each = Graph::Sequence(vec![call("plan"), Graph::Parallel(vec![call("tool"); 2])]);
        let times = [1, 2].map(|times| (0.5, Graph::Repeat { times, each: each.clone().into() }));
        assert_eq!(
            learned(&["find plan tool+tool plan say", "find plan tool+tool plan tool+tool plan say"]),
            Graph::Sequence(vec![call("find"), Graph::Branch(times.into()), call("plan"), call("say")])
        );
    }

    #[test]
    fn steps_that_exclude_each_other_are_branches() {
        let ways = vec![(0.75, call("small")), (0.25, Graph::Sequence(vec![call("find"), call("large")]))];
        assert_eq!(
            learned(&["pick small", "pick small", "pick find large", "pick small"]),
            Graph::Sequence(vec![call("pick"), Graph::Branch(ways)])
        );
    }

    #[test]
    fn no_run_is_lost_however_many_ways_there_are() {
        let paths = Vec::from_iter((1..=20).map(|width| [vec!["tool"; width].join("+"), "say".into()].join(" ")));
        let graph = learned(&Vec::from_iter(paths.iter().map(String::as_str)));
        assert!((graph.expected(&|_, _| Some(1.0)).unwrap() - 11.5).abs() < 1e-9 && graph.is_sound());
    }

    #[test]
    fn a_distribution_keeps_its_mean_and_its_tail() {
        let values = [[10.0; 90].as_slice(), &[100.0; 8], &[1000.0; 2]].concat();
        assert_eq!(distribution(values.into_iter(), 0.0), [(0.9, 10.0), (0.08, 100.0), (0.02, 1000.0)]);
    }
}

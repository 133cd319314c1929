//! A graph with every copy written out, in a form that is quick to run many times.

use std::collections::BTreeMap;

use super::Graph;

pub struct Circuit<'a> {
    /// Each node comes before its descendants, and the root is first.
    pub(super) nodes: Vec<Node<'a>>,
    /// The capacity of each scenario that has one.
    pub(super) capacities: Vec<usize>,
    /// What a reader would call one call: a scenario, at a step of the sequences around it.
    places: Vec<(&'a str, Vec<usize>)>,
}

pub(super) struct Node<'a> {
    pub kind: Kind<'a>,
    /// The parent, and which of its children this is.
    pub parent: Option<(usize, usize)>,
    pub children: Vec<usize>,
    /// One past its last descendant.
    pub end: usize,
    pub has_call: bool,
    pub streams: bool,
}

pub(super) enum Kind<'a> {
    Call(Call<'a>),
    Delay(f64),
    Sequence,
    Quorum(usize),
    /// The running sum of the weights.
    Branch(Vec<f64>),
    Hedge(f64),
    Timeout(f64),
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub scenario: &'a str,
    pub output_tokens: Option<usize>,
    /// Indexes into `capacities` and `places`.
    pub(super) queue: Option<usize>,
    pub(super) place: usize,
}

#[derive(Default)]
struct Known<'a> {
    /// By scenario, its target where that takes one request at a time.
    workers: BTreeMap<&'a str, &'a str>,
    /// By whether it is a worker's, and its name.
    queues: BTreeMap<(bool, &'a str), usize>,
    places: BTreeMap<(&'a str, Vec<usize>), usize>,
    step: Vec<usize>,
}

impl<'a> Circuit<'a> {
    /// The graph must be sound.
    pub fn new(graph: &'a Graph) -> Self {
        Self::with_workers(graph, BTreeMap::new())
    }

    /// The calls of scenarios that have one of these `workers` wait for each other, whatever capacity is stated.
    pub(super) fn with_workers(graph: &'a Graph, workers: BTreeMap<&'a str, &'a str>) -> Self {
        let mut circuit = Self { nodes: Vec::new(), capacities: Vec::new(), places: Vec::new() };
        circuit.add(graph, None, &mut Known { workers, ..Known::default() });
        circuit
    }

    fn add(&mut self, graph: &'a Graph, parent: Option<(usize, usize)>, known: &mut Known<'a>) -> usize {
        let (index, kind) = (self.nodes.len(), self.kind(graph, known));
        let (has_call, streams) = (matches!(kind, Kind::Call(_)), matches!(graph, Graph::Call { streams: true, .. }));
        self.nodes.push(Node { kind, parent, children: Vec::new(), end: 0, has_call, streams });
        let has_steps = matches!(graph, Graph::Sequence(_) | Graph::Timeout { .. });
        for (step, (part, copies)) in (1..).zip(graph.parts()) {
            known.step.extend(has_steps.then_some(step));
            for _ in 0..copies {
                let child = self.add(part, Some((index, self.nodes[index].children.len())), known);
                self.nodes[index].has_call |= self.nodes[child].has_call;

                self.nodes[index].children.push(child);
            }
            known.step.truncate(known.step.len() - usize::from(has_steps));
        }
        self.nodes[index].end = self.nodes.len();
        index
    }

    fn kind(&mut self, graph: &'a Graph, known: &mut Known<'a>) -> Kind<'a> {
        match graph {
            Graph::Call { scenario, output_tokens, capacity, .. } => {
                let of_worker = known.workers.get(scenario.as_str()).map(|&worker| ((true, worker), 1));
                let queue = of_worker.or(capacity.map(|capacity| ((false, scenario.as_str()), capacity)));
                let queue = queue.map(|(key, capacity)| {
                    *known.queues.entry(key).or_insert_with(|| {
                        self.capacities.push(capacity);
                        self.capacities.len() - 1
                    })
                });
                let place = *known.places.entry((scenario, known.step.clone())).or_insert_with_key(|key| {
                    self.places.push(key.clone());
                    self.places.len() - 1
                });
                Kind::Call(Call { scenario, output_tokens: *output_tokens, queue, place })
            }
            Graph::DelayMs(delay) => Kind::Delay(*delay),
            Graph::Sequence(_) | Graph::Repeat { .. } => Kind::Sequence,
            Graph::Parallel(parts) => Kind::Quorum(parts.len()),
            Graph::Quorum { need, .. } => Kind::Quorum(*need),
            Graph::Branch(parts) => {
                let running = |sum: &mut f64, (weight, _): &(f64, Graph)| {
                    *sum += weight;
                    Some(*sum)
                };
                Kind::Branch(parts.iter().scan(0.0, running).collect())
            }
            Graph::Hedge { after_ms, .. } => Kind::Hedge(*after_ms),
            Graph::Timeout { after_ms, .. } => Kind::Timeout(*after_ms),
        }
    }

    /// `None` for any other kind of node.
    pub fn call(&self, node: usize) -> Option<Call<'a>> {
        if let Kind::Call(call) = self.nodes[node].kind { Some(call) } else { None }
    }

    /// Each place's scenario and step, such as `2.1`. The step is empty where the scenario has only one.
    pub(super) fn places(&self) -> Vec<(String, String)> {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.places.iter().for_each(|(scenario, _)| *counts.entry(scenario).or_default() += 1);
        let named = |(scenario, step): &(&str, Vec<usize>)| {
            let numbers: Vec<String> = step.iter().map(usize::to_string).collect();
            let step = if counts[scenario] > 1 { numbers.join(".") } else { String::new() };
            ((*scenario).to_owned(), step)
        };
        self.places.iter().map(named).collect()
    }
}

//! One run of a route: the one statement of what each node does, whether calls are drawn or really made.

use std::collections::VecDeque;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::circuit::{Call, Circuit, Kind};

/// Whatever answers calls and keeps the time, in ms from the run's start.
pub trait World {
    /// To be followed by [`Run::answered`].
    fn call(&mut self, node: usize, now: f64);
    /// To be followed by [`Run::alarm`].
    fn set_alarm(&mut self, node: usize, at: f64);
    /// The call's answer is no longer wanted.
    fn cancel(&mut self, _node: usize) {}
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Unused,
    Queued,
    Active,
    Done,
}

#[derive(Clone, Copy, Default)]
struct State {
    phase: Phase,
    started: f64,
    /// For a call, when it left the queue.
    sent: f64,
    first_token: f64,
    finished: f64,
    children_done: usize,
    /// The child that was chosen, or that ended the node.
    decider: usize,
}

/// What a stretch of the critical path was spent on.
pub(super) enum Spent {
    Call { place: usize },
    Queueing,
    Waiting,
}

pub struct Run<'c, 'a> {
    circuit: &'c Circuit<'a>,
    states: Vec<State>,
    /// For each scenario with a capacity, the calls in flight and those that wait.
    queues: Vec<(usize, VecDeque<usize>)>,
    pub(super) calls_made: usize,
    /// A timeout has passed.
    pub fell_back: bool,
}

impl<'c, 'a> Run<'c, 'a> {
    pub fn new(circuit: &'c Circuit<'a>) -> Self {
        let queues = vec![Default::default(); circuit.capacities.len()];
        Self { circuit, states: vec![State::default(); circuit.nodes.len()], queues, calls_made: 0, fell_back: false }
    }

    /// Begins anew: chooses the branches, and shows `may_call` each call that could be made.
    ///
    /// The order is the graph's and not the clock's, so that two sides with one seed make the same draws.
    pub fn prepare(&mut self, random: &mut ChaCha8Rng, may_call: &mut impl FnMut(usize, Call<'a>, &mut ChaCha8Rng)) {
        self.states.fill(State::default());
        self.queues.iter_mut().for_each(|(in_flight, waiting)| (*in_flight, ()) = (0, waiting.clear()));
        (self.calls_made, self.fell_back) = (0, false);
        self.choose(0, random, may_call);
    }

    fn choose(
        &mut self,
        node: usize,
        random: &mut ChaCha8Rng,
        may_call: &mut impl FnMut(usize, Call<'a>, &mut ChaCha8Rng),
    ) {
        let circuit = self.circuit;
        let children = &circuit.nodes[node].children;
        match &circuit.nodes[node].kind {
            Kind::Call(call) => may_call(node, *call, random),
            Kind::Branch(sums) => {
                let pick = random.random::<f64>() * sums[sums.len() - 1];
                self.states[node].decider = children[sums.partition_point(|&sum| sum <= pick).min(sums.len() - 1)];
                self.choose(self.states[node].decider, random, may_call);
            }
            _ => children.iter().for_each(|&child| self.choose(child, random, may_call)),
        }
    }

    pub fn begin(&mut self, world: &mut impl World) {
        self.start(0, 0.0, world);
        self.admit(0.0, world);
    }

    pub fn answered(&mut self, node: usize, first_token: f64, now: f64, world: &mut impl World) {
        if self.states[node].phase == Phase::Active {
            self.states[node].first_token = first_token;
            self.release(node);
            self.finish(node, now, world);
            self.admit(now, world);
        }
    }

    pub fn alarm(&mut self, node: usize, now: f64, world: &mut impl World) {
        let children = &self.circuit.nodes[node].children;
        match self.circuit.nodes[node].kind {
            _ if self.states[node].phase != Phase::Active => return,
            Kind::Hedge(_) => self.start(children[1], now, world),
            Kind::Timeout(_) => {
                self.fell_back = true;
                self.cancel(children[0], world);
                self.start(children[1], now, world);
            }
            _ => self.finish(node, now, world),
        }
        self.admit(now, world);
    }

    fn start(&mut self, node: usize, now: f64, world: &mut impl World) {
        (self.states[node].phase, self.states[node].started) = (Phase::Active, now);
        let children = &self.circuit.nodes[node].children;
        match self.circuit.nodes[node].kind {
            Kind::Call(Call { queue: Some(queue), .. }) => {
                self.states[node].phase = Phase::Queued;
                self.queues[queue].1.push_back(node);
            }
            Kind::Call(_) => self.send(node, now, world),
            Kind::Delay(delay) => world.set_alarm(node, now + delay),
            Kind::Sequence => self.start(children[0], now, world),
            Kind::Quorum(_) => children.iter().for_each(|&child| self.start(child, now, world)),
            Kind::Branch(_) => self.start(self.states[node].decider, now, world),
            Kind::Hedge(after) | Kind::Timeout(after) => {
                self.start(children[0], now, world);
                world.set_alarm(node, now + after);
            }
        }
    }

    fn send(&mut self, node: usize, now: f64, world: &mut impl World) {
        (self.states[node].phase, self.states[node].sent) = (Phase::Active, now);
        self.calls_made += 1;
        world.call(node, now);
    }

    fn admit(&mut self, now: f64, world: &mut impl World) {
        for (queue, &capacity) in self.circuit.capacities.iter().enumerate() {
            while self.queues[queue].0 < capacity
                && let Some(node) = self.queues[queue].1.pop_front()
            {
                if self.states[node].phase == Phase::Queued {
                    self.queues[queue].0 += 1;
                    self.send(node, now, world);
                }
            }
        }
    }

    fn release(&mut self, node: usize) {
        if let Some(queue) = self.circuit.call(node).and_then(|call| call.queue) {
            self.queues[queue].0 -= 1;
        }
    }

    fn finish(&mut self, node: usize, now: f64, world: &mut impl World) {
        (self.states[node].phase, self.states[node].finished) = (Phase::Done, now);
        let Some((parent, place)) = self.circuit.nodes[node].parent else { return };
        let siblings = &self.circuit.nodes[parent].children;
        self.states[parent].children_done += 1;
        self.states[parent].decider = node;
        match self.circuit.nodes[parent].kind {
            Kind::Sequence if place + 1 < siblings.len() => self.start(siblings[place + 1], now, world),
            Kind::Quorum(need) if self.states[parent].children_done < need => {}
            _ => {
                siblings.iter().for_each(|&sibling| self.cancel(sibling, world));
                self.finish(parent, now, world);
            }
        }
    }

    fn cancel(&mut self, top: usize, world: &mut impl World) {
        if matches!(self.states[top].phase, Phase::Unused | Phase::Done) {
            return;
        }
        for node in top..self.circuit.nodes[top].end {
            if self.states[node].phase == Phase::Active && self.circuit.call(node).is_some() {
                self.release(node);
                world.cancel(node);
            }
            self.states[node].phase = Phase::Unused;
        }
    }

    /// `None` until the run is over.
    pub fn total_ms(&self) -> Option<f64> {
        (self.states[0].phase == Phase::Done).then_some(self.states[0].finished)
    }

    /// When the user saw the first token, once the run is over.
    pub fn ttft_ms(&self) -> f64 {
        let streamed = self
            .circuit
            .nodes
            .iter()
            .zip(&self.states)
            .filter(|(node, state)| node.streams && state.phase == Phase::Done);
        streamed.map(|(_, state)| state.first_token).reduce(f64::min).unwrap_or_else(|| self.first_token(0))
    }

    fn first_token(&self, index: usize) -> f64 {
        let (nodes, state) = (&self.circuit.nodes, &self.states[index]);
        let node = &nodes[index];
        let done = node.children.iter().copied().filter(|&child| self.states[child].phase == Phase::Done);
        match node.kind {
            Kind::Call(_) => state.first_token,
            _ if !node.has_call => state.finished,
            Kind::Sequence => {
                done.rev().find(|&child| nodes[child].has_call).map_or(state.finished, |last| self.first_token(last))
            }
            Kind::Quorum(_) => done.map(|child| self.first_token(child)).fold(0.0, f64::max),
            _ => self.first_token(state.decider),
        }
    }

    /// Shows `see` the stretches of the finished run's critical path, which add up to its total.
    pub(super) fn critical_path(&self, index: usize, see: &mut impl FnMut(Spent, f64)) {
        let (node, state) = (&self.circuit.nodes[index], &self.states[index]);
        match node.kind {
            Kind::Call(Call { place, .. }) => {
                see(Spent::Queueing, state.sent - state.started);
                see(Spent::Call { place }, state.finished - state.sent);
            }
            Kind::Delay(delay) => see(Spent::Waiting, delay),
            Kind::Sequence => node.children.iter().for_each(|&child| self.critical_path(child, see)),
            _ => {
                see(Spent::Waiting, self.states[state.decider].started - state.started);
                self.critical_path(state.decider, see);
            }
        }
    }
}

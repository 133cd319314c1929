//! One real run of a graph, with its queues, hedges and timeouts.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Instant;

use latency_gate_core::record::Record;
use latency_gate_core::route::{Circuit, Graph, Run, World};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::load::{self, HEAD_START};
use crate::error::Result;
use crate::target::Running;
use crate::target::dispatcher::{Dispatcher, Order, Ticket, after, milliseconds};
use crate::workload::Workload;

/// By scenario, the round's workload and the place of its target.
pub type Called<'a> = BTreeMap<&'a str, (Workload, usize)>;

/// With one `seed`, equal graphs take the same branches and send the same requests. A call that fails fails the run.
pub fn run(graph: &Graph, targets: &mut [&mut dyn Running], called: &Called, seed: u64) -> Result<Record> {
    let circuit = Circuit::new(graph);
    let (mut run, mut tickets) = (Run::new(&circuit), BTreeMap::new());
    run.prepare(&mut ChaCha8Rng::seed_from_u64(seed), &mut |node, call, random| {
        let ((workload, place), now) = (&called[call.scenario], Instant::now());
        // Far past the numbers of a round's own requests.
        let request = workload.cached_request(random.random_range(1 << 16..1 << 26));
        let request = request.cut_to(call.output_tokens.unwrap_or(usize::MAX));
        let ticket = Ticket { id: node, request, batch_size: workload.batch_size, scheduled: now, due: now };
        tickets.insert(node, (*place, ticket));
    });
    let record = std::thread::scope(|scope| {
        let (sender, answers) = mpsc::channel();
        let dispatchers = targets.iter_mut().map(|target| target.open_dispatcher(scope, sender.clone())).collect();
        std::thread::sleep(HEAD_START);
        let mut world = Real { dispatchers, tickets, sent: BTreeMap::new(), alarms: Vec::new(), start: Instant::now() };
        run.begin(&mut world);
        while run.total_ms().is_none() {
            world.alarms.sort_by(|a, b| b.0.total_cmp(&a.0));
            let until = |&(at, _): &(f64, usize)| after(world.start, at).saturating_duration_since(Instant::now());
            let answer = load::receive(&answers, world.alarms.last().map(until))?;
            let now = milliseconds(world.start.elapsed());
            if let Some((node, record)) = answer {
                let Some((_, sent_ms)) = world.sent.remove(&node) else { continue };
                let (Some(ttft_ms), true) = (record.ttft_ms, record.succeeded()) else {
                    return Ok(Record::failure("error", record.fault()));
                };
                run.answered(node, (sent_ms + ttft_ms).min(now), now, &mut world);
            } else if let Some((_, node)) = world.alarms.pop() {
                run.alarm(node, now, &mut world);
            }
        }
        Ok(Record {
            ttft_ms: Some(run.ttft_ms()),
            total_ms: run.total_ms(),
            fell_back: run.fell_back,
            ..Record::success()
        })
    });
    targets.iter_mut().try_for_each(|target| target.require_alive()).and(record)
}

struct Real {
    dispatchers: Vec<Dispatcher>,
    /// By node, each with its dispatcher.
    tickets: BTreeMap<usize, (usize, Ticket)>,
    /// The dispatcher and the time of each call in flight.
    sent: BTreeMap<usize, (usize, f64)>,
    alarms: Vec<(f64, usize)>,
    start: Instant,
}

impl World for Real {
    fn call(&mut self, node: usize, now: f64) {
        let Some((dispatcher, ticket)) = self.tickets.remove(&node) else { return };
        let due = after(self.start, now);
        self.dispatchers[dispatcher].take(Order::Send(Ticket { scheduled: due, due, ..ticket }));
        self.sent.insert(node, (dispatcher, now));
    }

    fn set_alarm(&mut self, node: usize, at: f64) {
        self.alarms.push((at, node));
    }

    fn cancel(&mut self, node: usize) {
        if let Some((dispatcher, _)) = self.sent.remove(&node) {
            self.dispatchers[dispatcher].take(Order::Cancel(node));
        }
    }
}

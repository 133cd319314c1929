//! Routes run for real, in turns with the single requests that they are composed from.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Instant;

use latency_gate_core::record::Record;
use latency_gate_core::route::{Circuit, Graph, Run, World};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::load::{self, HEAD_START};
use super::{CANDIDATE, Session};
use crate::error::{Error, Result};
use crate::target::Running;
use crate::target::desk::{Desk, Order, Ticket, after, milliseconds};
use crate::workload::Workload;

/// Started targets, and for each scenario the round's workload and the place of its target.
struct Stage<'a> {
    targets: Vec<Running>,
    workloads: BTreeMap<&'a str, (Workload, usize)>,
}

impl Session<'_> {
    /// Each of `rounds` rounds sends every scenario's requests singly and runs each route `runs` times.
    /// Gives the runs as records that are named for their routes.
    pub fn execute(
        &mut self,
        routes: &BTreeMap<String, Graph>,
        rounds: usize,
        runs: usize,
        seed: u64,
    ) -> Result<Vec<Record>> {
        let mut targets = Vec::new();
        for pair in &mut self.pairs {
            targets.extend(pair.start_alone(CANDIDATE, &pair.jobs.clone(), &self.conditions)?);
        }
        let jobs =
            self.pairs.iter().enumerate().flat_map(|(place, pair)| {
                pair.jobs.iter().map(move |job| (job.scenario, (job.workload.clone(), place)))
            });
        let mut stage = Stage { targets, workloads: jobs.collect() };
        let (mut executed, mut random) = (Vec::new(), ChaCha8Rng::seed_from_u64(seed));
        for round in 0..rounds {
            for (&scenario, (workload, place)) in &mut stage.workloads {
                // Through the desk, as the route's calls go, and with no other load.
                *workload = workload.for_round(round);
                workload.load = None;
                for (request, record) in load::run(&mut stage.targets[*place], workload)?.into_iter().enumerate() {
                    self.records[CANDIDATE].push(Record {
                        scenario: scenario.into(),
                        round,
                        request,
                        send_lag_ms: None,
                        ..record
                    });
                }
            }
            for (name, graph) in routes {
                let circuit = Circuit::new(graph);
                for request in 0..runs {
                    let record = stage
                        .run(&circuit, &mut random)
                        .map_err(|error| error.during(format!("the route `{name}`")))?;
                    executed.push(Record { scenario: name.clone(), round, request, ..record });
                }
            }
            self.rounds = round + 1;
            self.show_progress(format!("of {rounds}"));
        }
        Ok(executed)
    }
}

impl Stage<'_> {
    fn run(&mut self, circuit: &Circuit, random: &mut ChaCha8Rng) -> Result<Record> {
        let (mut run, mut tickets) = (Run::new(circuit), BTreeMap::new());
        run.prepare(random, &mut |node, call, random| {
            let (ref workload, place) = self.workloads[call.scenario];
            let mut request = workload.request(random.random_range(0..workload.requests.len())).clone();
            request.output_tokens = call.output_tokens.unwrap_or(request.output_tokens);
            let now = Instant::now();
            tickets.insert(
                node,
                (place, Ticket { id: node, request, batch_size: workload.batch_size, scheduled: now, due: now }),
            );
        });
        std::thread::scope(|scope| {
            let (sender, answers) = mpsc::channel();
            let desks = self.targets.iter_mut().map(|target| target.open_desk(scope, sender.clone())).collect();
            std::thread::sleep(HEAD_START);
            let mut world = Real { desks, tickets, sent: BTreeMap::new(), alarms: Vec::new(), start: Instant::now() };
            run.begin(&mut world);
            while run.total_ms().is_none() {
                world.alarms.sort_by(|a, b| b.0.total_cmp(&a.0));
                let answer = load::receive(&answers, world.alarms.last().map(|&(at, _)| after(world.start, at)))?;
                let now = milliseconds(world.start.elapsed());
                if let Some((node, record)) = answer {
                    let Some((_, sent_ms)) = world.sent.remove(&node) else { continue };
                    let failed = || {
                        Error::measure(format!("a call failed: {}", record.fault()))
                            .next("a route is executed only with calls that succeed; mend that")
                    };
                    let ttft_ms = record.ttft_ms.filter(|_| record.succeeded()).ok_or_else(failed)?;
                    run.answered(node, sent_ms + ttft_ms, now, &mut world);
                } else if let Some((_, node)) = world.alarms.pop() {
                    run.alarm(node, now, &mut world);
                }
            }
            Ok(Record {
                ttft_ms: Some(run.ttft_ms()),
                total_ms: run.total_ms(),
                length_unknown: true,
                ..Record::success()
            })
        })
    }
}

struct Real {
    desks: Vec<Desk>,
    /// By node, each with its desk.
    tickets: BTreeMap<usize, (usize, Ticket)>,
    /// The desk and the time of each call in flight.
    sent: BTreeMap<usize, (usize, f64)>,
    alarms: Vec<(f64, usize)>,
    start: Instant,
}

impl World for Real {
    fn call(&mut self, node: usize, now: f64) {
        let Some((desk, ticket)) = self.tickets.remove(&node) else { return };
        let due = after(self.start, now);
        self.desks[desk].take(Order::Send(Ticket { scheduled: due, due, ..ticket }));
        self.sent.insert(node, (desk, now));
    }

    fn set_alarm(&mut self, node: usize, at: f64) {
        self.alarms.push((at, node));
    }

    fn cancel(&mut self, node: usize) {
        if let Some((desk, _)) = self.sent.remove(&node) {
            self.desks[desk].take(Order::Cancel(node));
        }
    }
}

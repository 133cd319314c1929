//! Routes run for real, in turns with the single requests that they are composed from.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Instant;

use latency_gate_core::record::Record;
use latency_gate_core::route::{Circuit, Run, World};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Progress;
use super::load::{self, HEAD_START};
use crate::error::{Error, Result};
use crate::target::Running;
use crate::target::dispatcher::{Dispatcher, Order, Ticket, after, milliseconds};
use crate::workload::Workload;

/// Started targets, and for each scenario the round's workload and the place of its target.
struct Stage {
    targets: Vec<Box<dyn Running>>,
    workloads: BTreeMap<String, (Workload, usize)>,
}

impl super::Run<'_> {
    /// Each of `rounds` rounds sends every scenario's requests singly and runs each route `runs` times, all on one
    /// start of the run's only side. Gives the routes' runs as records that are named for them.
    pub fn execute(&mut self, rounds: usize, runs: usize, seed: u64) -> Result<Vec<Record>> {
        let mut stage = self.set_the_stage()?;
        let (mut executed, mut random) = (Vec::new(), ChaCha8Rng::seed_from_u64(seed));
        for round in 0..rounds {
            let start = self.conditions.host.now();
            self.records[0].requests.extend(stage.send_singly(round)?);
            for (name, graph) in &self.sides[0].recipe.routes {
                let circuit = Circuit::new(graph);
                for request in 0..runs {
                    let record = stage
                        .run(&circuit, &mut random)
                        .map_err(|error| error.during(format!("the route `{name}`")))?;
                    executed.push(Record { scenario: name.clone(), round, request, ..record });
                }
            }
            self.count_round(start);
            let left = self.time_for(rounds - self.rounds);
            (self.conditions.show)(Progress::Measured { round: self.rounds, of: rounds, left });
        }
        Ok(executed)
    }

    fn set_the_stage(&mut self) -> Result<Stage> {
        let mut stage = Stage { targets: Vec::new(), workloads: BTreeMap::new() };
        while stage.targets.len() < self.groups.len() {
            let place = stage.targets.len();
            let jobs = self.groups[place].jobs.clone();
            match self.groups[place].start(&[0], &jobs) {
                Ok((started, _)) => stage.targets.extend(started.into_iter().map(|process| process.running)),
                Err(error) => self.overcome(place, error)?,
            }
            stage.workloads.extend(jobs.into_iter().map(|job| (job.scenario, (job.workload, place))));
        }
        Ok(stage)
    }
}

impl Stage {
    /// Through the dispatcher, as the routes' calls go, and with no other load.
    fn send_singly(&mut self, round: usize) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for (scenario, (workload, place)) in &mut self.workloads {
            *workload = workload.for_round(round);
            workload.load = None;
            for (request, record) in
                load::run(self.targets[*place].as_mut(), workload, round * workload.requests.len(), false)?
                    .into_iter()
                    .enumerate()
            {
                let scenario = scenario.clone();
                let (process, block) = (Some(0), Some(round));
                records.push(Record { scenario, round, request, process, block, send_lag_ms: None, ..record });
            }
        }
        Ok(records)
    }

    fn run(&mut self, circuit: &Circuit, random: &mut ChaCha8Rng) -> Result<Record> {
        let (mut run, mut tickets) = (Run::new(circuit), BTreeMap::new());
        run.prepare(random, &mut |node, call, random| {
            let (ref workload, place) = self.workloads[call.scenario];
            let mut request = workload.request(
                random.random_range(0..workload.requests.len())
                    + workload.requests.len() * random.random_range(1 << 10..1 << 20),
            );
            request.output_tokens = call.output_tokens.unwrap_or(request.output_tokens);
            let now = Instant::now();
            tickets.insert(
                node,
                (place, Ticket { id: node, request, batch_size: workload.batch_size, scheduled: now, due: now }),
            );
        });
        std::thread::scope(|scope| {
            let (sender, answers) = mpsc::channel();
            let dispatchers =
                self.targets.iter_mut().map(|target| target.open_dispatcher(scope, sender.clone())).collect();
            std::thread::sleep(HEAD_START);
            let mut world =
                Real { dispatchers, tickets, sent: BTreeMap::new(), alarms: Vec::new(), start: Instant::now() };
            run.begin(&mut world);
            while run.total_ms().is_none() {
                world.alarms.sort_by(|a, b| b.0.total_cmp(&a.0));
                let answer = load::receive(
                    &answers,
                    world
                        .alarms
                        .last()
                        .map(|&(at, _)| after(world.start, at).saturating_duration_since(Instant::now())),
                )?;
                let now = milliseconds(world.start.elapsed());
                if let Some((node, record)) = answer {
                    let Some((_, sent_ms)) = world.sent.remove(&node) else { continue };
                    let (Some(ttft_ms), true) = (record.ttft_ms, record.succeeded()) else {
                        return Err(Error::measure(format!("a call failed: {}", record.fault()))
                            .next("a route is executed only with calls that succeed; fix that"));
                    };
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

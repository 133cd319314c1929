//! Workers behind the dynamic batcher, in real time. Without batching that is one worker behind a plain queue.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Scope;

use latency_gate_core::batching::{self, Batcher, Outcome, Settings};
use latency_gate_core::record::Record;
use latency_gate_harness::protocol::{PhaseTime, Ready};

use super::dispatcher::{Answer, Dispatcher, Order, Ticket, after, milliseconds};
use super::worker::{Loading, Worker};
use super::{Launch, Running, Start, Starting, overlap};
use crate::error::Result;
use crate::machine::{Clock, Processes};
use crate::workload::Request;

pub struct LoadingInstances {
    workers: Vec<Loading>,
    processes: Processes,
    settings: Settings,
    has_batcher: bool,
}

impl LoadingInstances {
    pub fn start(launch: &Launch, start: &Start) -> Result<Self> {
        let settings = start.batching.cloned().unwrap_or_default();
        let clock = Clock::default();
        let workers: Vec<Loading> =
            (0..settings.instances).map(|_| Loading::start(launch, start, clock.clone())).collect::<Result<_>>()?;
        let processes = Processes::of(workers.iter().map(Loading::signals).collect(), clock);
        Ok(Self { workers, processes, settings, has_batcher: start.batching.is_some() })
    }
}

impl Starting for LoadingInstances {
    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Running>> {
        let workers = self.workers.into_iter().map(Loading::finish).collect::<Result<_>>()?;
        Ok(Box::new(Instances {
            workers,
            processes: self.processes,
            settings: self.settings,
            has_batcher: self.has_batcher,
        }))
    }
}

struct Instances {
    /// Never empty.
    workers: Vec<Worker>,
    processes: Processes,
    settings: Settings,
    has_batcher: bool,
}

#[expect(clippy::large_enum_variant, reason = "each is handled at once")]
enum Event {
    Order(Order),
    Idle(usize),
}

/// A ticket, and how late it reached the batcher in ms.
type Waiting = (Ticket, f64);

impl Running for Instances {
    fn ready(&self) -> &Ready {
        &self.workers[0].ready
    }

    fn ask(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        Ok(with_a_length(self.workers[0].run(&request.run(batch_size, false))?, request))
    }

    fn take_turn(&mut self, request: &Request, batch_size: usize) -> Result<Option<Record>> {
        let record = self.workers[0].take_turn(|| request.run(batch_size, true))?;
        Ok(record.map(|record| with_a_length(record, request)))
    }

    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn dismiss(&mut self) {
        self.workers.iter_mut().for_each(Worker::dismiss);
    }

    fn load_ms(&self) -> f64 {
        self.workers.iter().map(|worker| worker.load_ms).fold(0.0, f64::max)
    }

    fn preserves_order(&self) -> bool {
        self.settings.preserve_ordering
    }

    /// On every instance, with the first one's record.
    fn warm(&mut self, request: &Request, batch_size: usize) -> Result<Record> {
        for worker in &mut self.workers[1..] {
            worker.run(&request.run(batch_size, false))?;
        }
        self.ask(request, batch_size)
    }

    fn warm_batches(&mut self, request: &Request) -> Result<()> {
        let warm = |worker: &mut Worker| {
            self.settings.warm_up.iter().try_for_each(|&size| worker.run(&request.run(size, false)).map(drop))
        };
        self.workers.iter_mut().try_for_each(warm)
    }

    fn open_dispatcher<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        answers: Sender<Answer>,
    ) -> Dispatcher {
        if !self.has_batcher && self.ready().can_overlap {
            return overlap::open(&mut self.workers[0], self.processes.clock.clone(), scope, answers);
        }
        let ((events, inbox), clock) = (mpsc::channel(), &self.processes.clock);
        let start_instance = |(instance, worker): (usize, &'scope mut Worker)| {
            let (sender, batches) = mpsc::channel::<Vec<Waiting>>();
            let (events, answers) = (events.clone(), answers.clone());
            scope.spawn(move || {
                for batch in batches {
                    // Whoever has stopped listening needs no answer.
                    match execute(worker, batch, clock) {
                        Ok(records) => records.into_iter().for_each(|record| drop(answers.send(Ok(record)))),
                        Err(error) => return drop(answers.send(Err(error))),
                    }
                    let _ = events.send(Event::Idle(instance));
                }
            });
            sender
        };
        let instances: Vec<_> = self.workers.iter_mut().enumerate().map(start_instance).collect();
        let settings = &self.settings;
        scope.spawn(move || dispatch(settings, clock, &inbox, &instances, &answers));
        Dispatcher(Box::new(move |order| drop(events.send(Event::Order(order)))))
    }
}

/// Prompt lengths are judged apart, also where a worker does not count its text's tokens.
fn with_a_length(record: Record, request: &Request) -> Record {
    let planned_tokens = record.input_tokens.is_none().then(|| request.planned_tokens());
    Record { planned_tokens, ..record }
}

fn dispatch(
    settings: &Settings,
    clock: &Clock,
    inbox: &Receiver<Event>,
    instances: &[Sender<Vec<Waiting>>],
    answers: &Sender<Answer>,
) {
    let (mut batcher, mut waiting, start) = (Batcher::new(settings), BTreeMap::new(), clock.now());
    loop {
        let event = match batcher.next_alarm_ms() {
            Some(alarm) => inbox.recv_timeout(clock.until(after(start, alarm))),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        let now = milliseconds(clock.since(start));
        match event {
            Ok(Event::Order(Order::Send(ticket))) => {
                let Ticket { id, batch_size: size, due, .. } = ticket;
                batcher.arrive(batching::Request { id, arrival_ms: now, size, shape: ticket.request.size() });
                waiting.insert(id, (ticket, milliseconds(clock.since(due))));
            }
            Ok(Event::Order(Order::Cancel(id))) => drop(waiting.remove(&id)),
            Ok(Event::Idle(instance)) => batcher.release(instance),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Event::Order(Order::Close)) | Err(RecvTimeoutError::Disconnected) => return,
        }
        while let Some(outcome) = batcher.poll(now) {
            match outcome {
                Outcome::Started { instance, batch } => {
                    let _ = instances[instance]
                        .send(batch.iter().filter_map(|request| waiting.remove(&request.id)).collect());
                }
                Outcome::Rejected { id, why } => {
                    let send_lag_ms = waiting.remove(&id).map(|(_, lag)| lag);
                    let _ = answers.send(Ok((
                        id,
                        Record { send_lag_ms, ..Record::failure("rejected", crate::text::rejection(why)) },
                    )));
                }
            }
        }
    }
}

/// Decodes a batch together, padded to its longest prompt and its longest output.
fn execute(worker: &mut Worker, batch: Vec<Waiting>, clock: &Clock) -> Result<Vec<(usize, Record)>> {
    let requests = || batch.iter().map(|(ticket, _)| &ticket.request);
    let Some(longest) = requests().max_by_key(|request| (request.sent_tokens(), request.size())) else {
        return Ok(Vec::new());
    };
    let items = batch.iter().map(|(ticket, _)| ticket.batch_size).sum();
    let mut run = longest.run(items, false);
    run.output_tokens = requests().map(|request| request.output_tokens).max().unwrap_or(1);
    let started = clock.now();
    let whole = worker.run(&run)?;
    let own = |(ticket, lag): &Waiting| {
        let queue_ms = milliseconds(started.saturating_duration_since(ticket.scheduled));
        let mut record = Record {
            ttft_ms: whole.ttft_ms.map(|ttft| queue_ms + ttft),
            queue_ms: Some(queue_ms),
            send_lag_ms: Some(*lag),
            batch_size: Some(items),
            // Which prompt a batch decodes depends on who else is in it.
            output_hash: None,
            output: whole.output.clone().filter(|_| batch.len() == 1),
            ..whole.cut_to(ticket.request.output_tokens).into_owned()
        };
        if !record.phases.is_empty() {
            record.phases.insert("queue".into(), PhaseTime { ttft_ms: queue_ms, gaps_ms: 0.0 });
        }
        (ticket.id, record)
    };
    Ok(batch.iter().map(own).collect())
}

//! The gate's side of the worker protocol.

use std::sync::mpsc::Sender;
use std::time::Instant;

use latency_gate_core::record::{Output, Record};
use latency_gate_harness::protocol::{self, FromWorker, Ready, Run, Timings, ToWorker};
use serde_json::json;

use super::dispatcher::milliseconds;
use super::link::{Link, write};
use super::{Launch, Start};
use crate::error::{Error, Result};
use crate::machine::Clock;
use crate::process::Signals;
use crate::{files, secrets};

pub struct Worker {
    pub ready: Ready,
    /// The gate also sees what a worker does before it starts its own clock.
    pub load_ms: f64,
    link: Link,
    paced: Option<Paced>,
}

/// A paced request in progress.
struct Paced {
    run: Run,
    steps_left: usize,
}

/// A worker that has been started and has not yet said that it is ready.
pub struct Loading(Link);

impl Loading {
    pub fn start(launch: &Launch, start: &Start, clock: Clock) -> Result<Self> {
        Link::open(launch, start, clock).map(Self)
    }

    pub fn signals(&self) -> Signals {
        self.0.group.signals.clone()
    }

    pub fn finish(self) -> Result<Worker> {
        let Self(mut link) = self;
        match link.receive("loading")? {
            FromWorker::Ready(mut ready) if (1..=protocol::VERSION).contains(&ready.protocol) => {
                (ready.device, ready.dtype) = (secrets::hide(&ready.device), ready.dtype.as_deref().map(secrets::hide));
                let seen_ms = milliseconds(link.last_heard.duration_since(link.started));
                let stops = link.clock.stops_in(link.started..link.last_heard);
                stops.take_out_of(std::slice::from_mut(&mut ready.load_ms), seen_ms);
                Ok(Worker { load_ms: stops.own_ms(seen_ms).max(ready.load_ms), ready, link, paced: None })
            }
            FromWorker::Ready(ready) => Err(link
                .error(format!("speaks protocol {}, and this gate knows up to {}", ready.protocol, protocol::VERSION))
                .next("upgrade cargo-latency-gate")),
            _ => Err(link.broke_protocol("did not begin with `ready`")),
        }
    }
}

impl Worker {
    /// A whole request, which the gate times as well. The times are without those in which the worker was stopped.
    pub fn run(&mut self, run: &Run) -> Result<Record> {
        let message = self.message(run)?;
        let sent = Instant::now();
        let FromWorker::Done(timings) = self.link.exchange(&message)? else { return Err(self.not_done()) };
        self.just_answered(run, sent, timings)
    }

    /// Writes runs while another thread waits for their answers.
    pub fn outbox(&self) -> Outbox {
        Outbox { ready: self.ready.clone(), label: self.link.label.clone(), lines: self.link.outbox.clone() }
    }

    /// The next answer to a run that went through its [`Outbox`]. `sent` gives that run, and when it was written.
    pub fn next_answer<T>(&mut self, sent: impl FnOnce(u64) -> Option<(Run, Instant, T)>) -> Result<(Record, T)> {
        let FromWorker::Done(timings) = self.link.receive("decoding")? else { return Err(self.not_done()) };
        let (run, sent, more) = timings
            .id
            .and_then(sent)
            .ok_or_else(|| self.link.broke_protocol("sent a `done` without its run's `id`"))?;
        Ok((self.just_answered(&run, sent, timings)?, more))
    }

    fn just_answered(&self, run: &Run, sent: Instant, mut timings: Timings) -> Result<Record> {
        self.require_possible(&timings, run.output_tokens)?;
        let (stops, seen_ms) = (
            self.link.clock.stops_in(sent..self.link.last_heard),
            milliseconds(self.link.last_heard.saturating_duration_since(sent)),
        );
        let mut spans_ms = [&[timings.ttft_ms], &timings.gaps_ms[..], timings.reset_ms.as_slice()].concat();
        stops.take_out_of(&mut spans_ms, seen_ms);
        let reset_ms = timings.reset_ms.and_then(|_| spans_ms.pop());
        shorten(&mut timings, &spans_ms);
        let untimed_ms = Some(stops.own_ms(seen_ms) - spans_ms.iter().sum::<f64>());
        Ok(Record { untimed_ms, reset_ms, ..record(run, timings) })
    }

    /// Goes on with the paced request in progress, or else begins `run`.
    pub fn take_turn(&mut self, run: impl FnOnce() -> Run) -> Result<Option<Record>> {
        let (message, paced) = match self.paced.take() {
            Some(paced) => (ToWorker::Step, Paced { steps_left: paced.steps_left - 1, ..paced }),
            None => {
                let run = run();
                (self.message(&run)?, Paced { steps_left: run.output_tokens, run })
            }
        };
        match self.link.exchange(&message)? {
            FromWorker::Waiting if paced.steps_left > 0 => {
                self.paced = Some(paced);
                Ok(None)
            }
            FromWorker::Done(timings) => {
                self.require_possible(&timings, paced.run.output_tokens)?;
                if paced.steps_left > 0 {
                    return Err(self.link.broke_protocol("did not wait for `step` before every token"));
                }
                Ok(Some(record(&paced.run, timings)))
            }
            _ => Err(self.not_done()),
        }
    }

    fn message(&self, run: &Run) -> Result<ToWorker> {
        message(&self.ready, &self.link.label, run)
    }

    fn not_done(&self) -> Error {
        self.link.broke_protocol("answered a request with something other than `done`")
    }

    fn require_possible(&self, timings: &Timings, asked: usize) -> Result<()> {
        let tokens = timings.gaps_ms.len() + 1;
        if tokens != asked {
            let cause = format!("produced {tokens} tokens where {asked} were asked, so its times cannot be compared");
            let next_step = "make it decode exactly `output_tokens` tokens, ignoring end-of-sequence";
            return Err(self.link.error(cause).next(next_step));
        }
        let mut times = timings.gaps_ms.iter().chain([&timings.ttft_ms]).chain(&timings.reset_ms);
        if timings.ttft_ms == 0.0 || !times.all(|time| (0.0..=1e9).contains(time)) {
            return Err(self.link.broke_protocol("reported a time that is not possible"));
        }
        Ok(())
    }

    pub fn dismiss(&mut self) {
        self.link.dismiss();
    }
}

pub struct Outbox {
    ready: Ready,
    label: String,
    lines: Option<Sender<String>>,
}

impl Outbox {
    /// Calls `before` if the run can be sent.
    pub fn send(&self, run: &Run, before: impl FnOnce()) -> Result<()> {
        let message = message(&self.ready, &self.label, run)?;
        before();
        write(self.lines.as_ref(), &message);
        Ok(())
    }
}

/// A worker ignores the fields that it does not know, and would decode greedily.
fn message(ready: &Ready, label: &str, run: &Run) -> Result<ToWorker> {
    if run.sampling.is_some() && !ready.can_sample {
        return Err(Error::measure(format!("{label} cannot sample: its `ready` message lacks `can_sample`")).next(
            "update its latency-gate-harness, or see docs/protocol.md for a worker of your own, or remove the scenario's `sampling`",
        ));
    }
    Ok(ToWorker::Run(Run { conversation: run.conversation.filter(|_| ready.keeps_cache), ..run.clone() }))
}

/// To these times of its tokens. A phase is taken to have had its share of the stops.
fn shorten(timings: &mut Timings, times_ms: &[f64]) {
    let share = |own: &[f64], whole: &[f64]| own.iter().sum::<f64>() / whole.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let (of_prefill, of_decoding) =
        (share(&times_ms[..1], &[timings.ttft_ms]), share(&times_ms[1..], &timings.gaps_ms));
    for phase in timings.phases.values_mut() {
        (phase.ttft_ms, phase.gaps_ms) = (phase.ttft_ms * of_prefill, phase.gaps_ms * of_decoding);
    }
    (timings.ttft_ms, timings.gaps_ms) = (times_ms[0], times_ms[1..].to_vec());
}

fn record(run: &Run, timings: Timings) -> Record {
    let prompt = if timings.read_as_text { json!(run.as_text) } else { json!(run.prompt) };
    let has_an_answer = !timings.tokens.is_empty() || !timings.text.is_empty();
    let output: Vec<u8> = timings.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    Record {
        input_tokens: timings.input_tokens,
        output_tokens: Some(timings.gaps_ms.len() + 1),
        ttft_ms: Some(timings.ttft_ms),
        gaps_ms: timings.gaps_ms,
        output_hash: (!output.is_empty()).then(|| files::hash_bytes(output)),
        output: has_an_answer.then(|| {
            let (prompt, text) = (files::hash_bytes(prompt.to_string()), secrets::hide(&timings.text));
            Output { prompt, tokens: timings.tokens, text }.into()
        }),
        phases: timings.phases,
        ..Record::success()
    }
}

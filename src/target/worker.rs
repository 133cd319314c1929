//! The gate's side of the worker protocol, and the supervision of one worker process.

use std::io::Write;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use latency_gate_core::record::Record;
use latency_gate_harness::protocol::{self, FromWorker, Ready, Run, Timings, ToWorker};

use super::dispatcher::milliseconds;
use super::log::Log;
use super::{Launch, Start, out_of_memory};
use crate::error::{Error, Result};
use crate::machine::Clock;
use crate::process::{Group, Signals};
use crate::{files, secrets};

const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// How often a silent worker is checked for having died while a child of its own holds its pipes open.
const PULSE: Duration = Duration::from_millis(500);
const BEYOND_CANDLE: &str =
    "check the model's files and `dtype`; one that Candle cannot run needs a `cargo` or `command` target";

pub struct Worker {
    pub ready: Ready,
    /// The gate also sees what a worker does before it starts its own clock.
    pub load_ms: f64,
    link: Link,
    paced: Option<Paced>,
}

/// A paced request in progress.
#[derive(Clone, Copy)]
struct Paced {
    output_tokens: usize,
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
        self.require_able(run)?;
        let message = ToWorker::Run(run.clone());
        let sent = Instant::now();
        let FromWorker::Done(mut timings) = self.link.exchange(&message)? else { return Err(self.not_done()) };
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
        Ok(Record { untimed_ms, reset_ms, ..record(timings) })
    }

    /// Goes on with the paced request in progress, or else begins `run`.
    pub fn take_turn(&mut self, run: impl FnOnce() -> Run) -> Result<Option<Record>> {
        let (message, paced) = match self.paced.take() {
            Some(paced) => (ToWorker::Step, Paced { steps_left: paced.steps_left - 1, ..paced }),
            None => {
                let run = run();
                self.require_able(&run)?;
                let paced = Paced { output_tokens: run.output_tokens, steps_left: run.output_tokens };
                (ToWorker::Run(run), paced)
            }
        };
        match self.link.exchange(&message)? {
            FromWorker::Waiting if paced.steps_left > 0 => {
                self.paced = Some(paced);
                Ok(None)
            }
            FromWorker::Done(timings) => {
                self.require_possible(&timings, paced.output_tokens)?;
                if paced.steps_left > 0 {
                    return Err(self.link.broke_protocol("did not wait for `step` before every token"));
                }
                Ok(Some(record(timings)))
            }
            _ => Err(self.not_done()),
        }
    }

    /// A worker ignores the fields that it does not know, and would decode greedily.
    fn require_able(&self, run: &Run) -> Result<()> {
        if run.sampling.is_none() || self.ready.can_sample {
            return Ok(());
        }
        Err(self.link.error("cannot sample: its `ready` message lacks `can_sample`").next(
            "update its latency-gate-harness, or see docs/protocol.md for a worker of your own, or remove the scenario's `sampling`",
        ))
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

fn record(timings: Timings) -> Record {
    let output: Vec<u8> = timings.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    Record {
        input_tokens: timings.input_tokens,
        output_tokens: Some(timings.gaps_ms.len() + 1),
        ttft_ms: Some(timings.ttft_ms),
        gaps_ms: timings.gaps_ms,
        output_hash: (!output.is_empty()).then(|| files::hash_bytes(output)),
        phases: timings.phases,
        ..Record::success()
    }
}

/// A message, and when it came.
type Heard = (String, Instant);

struct Link {
    label: String,
    is_built_in: bool,
    group: Group,
    clock: Clock,
    timeout: Duration,
    /// `None` once the worker has been told to leave.
    outbox: Option<Sender<String>>,
    inbox: Receiver<Heard>,
    started: Instant,
    last_heard: Instant,
    log: Log,
}

impl Link {
    fn open(launch: &Launch, start: &Start, clock: Clock) -> Result<Self> {
        let Start { label, cores, timeout, .. } = *start;
        let started = Instant::now();
        let mut group = launch.spawn(label, cores, |command| {
            command.stdin(Stdio::piped()).env(protocol::VERSION_VARIABLE, protocol::VERSION.to_string());
        })?;
        // Each pipe has a thread, so that a worker which neither reads nor writes cannot block the gate.
        let (outbox, to_write) = mpsc::channel::<String>();
        let (messages, inbox) = mpsc::channel();
        let log = Log::default();
        if let Some(mut stdin) = group.leader.stdin.take() {
            std::thread::spawn(move || to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes())));
        }
        log.follow(group.leader.stdout.take(), sorter(messages.clone()));
        log.follow(group.leader.stderr.take(), sorter(messages));
        Ok(Self {
            label: label.into(),
            is_built_in: launch.is_built_in,
            group,
            clock,
            timeout,
            outbox: Some(outbox),
            inbox,
            started,
            last_heard: started,
            log,
        })
    }

    fn exchange(&mut self, message: &ToWorker) -> Result<FromWorker> {
        if let (Some(outbox), Ok(json)) = (&self.outbox, serde_json::to_string(message)) {
            // A worker that is gone shows in the answer.
            let _ = outbox.send(json + "\n");
        }
        self.receive("decoding")
    }

    fn receive(&mut self, activity: &str) -> Result<FromWorker> {
        let start = self.clock.now();
        let line = loop {
            match self.inbox.recv_timeout(PULSE.min(self.timeout)) {
                Ok((line, heard)) => {
                    self.last_heard = heard;
                    break line;
                }
                Err(RecvTimeoutError::Timeout) if self.group.exit_within(Duration::ZERO).is_none() => {}
                Err(_) => return Err(self.died(activity)),
            }
            if self.clock.since(start) >= self.timeout {
                self.group.ask_to_end();
                let cause = format!("gave no answer for {} while {activity}", humantime::format_duration(self.timeout));
                return Err(self
                    .error_with_log(&cause)
                    .next("look for a hang, or raise `measure.timeout` if it is only slow"));
            }
        };
        // Reads one value and ignores the rest, which can be another thread's print.
        match serde_json::Deserializer::from_str(&line).into_iter().next() {
            Some(Ok(FromWorker::Error { message })) => Err(self.reported(activity, &message)),
            Some(Ok(message)) => Ok(message),
            Some(Err(error)) => Err(self.broke_protocol(&format!("sent a message that cannot be read ({error})"))),
            None => Err(self.broke_protocol("sent an empty message")),
        }
    }

    /// Closing stdin lets a wrapper such as `docker run` clean up before the group is ended.
    fn dismiss(&mut self) {
        self.outbox = None;
        self.group.signals.resume();
    }

    fn died(&mut self, activity: &str) -> Error {
        let status = self.group.exit_within(TIME_TO_EXIT);
        let ending = status.map_or("closed its output".into(), |status| format!("ended ({status})"));
        let error = self.error_with_log(&format!("{ending} while {activity}"));
        if let Some(error) = out_of_memory(&error, status) {
            return error;
        }
        match status {
            Some(status) if status.success() => error.next("it must call `latency_gate_harness::serve` or speak the worker protocol; a bench needs `harness = false`"),
            _ if self.is_built_in => error.next(BEYOND_CANDLE),
            _ => error.next("fix the crash; `env: { RUST_BACKTRACE: 1 }` on the target shows where a Rust worker panicked"),
        }
    }

    fn reported(&self, activity: &str, message: &str) -> Error {
        let error = Error::crash(format!("{} failed while {activity}: {message}", self.label));
        match out_of_memory(&error, None) {
            Some(error) => error,
            None if message.contains("\nhelp: ") => error,
            None if self.is_built_in => error.next(BEYOND_CANDLE),
            None => error.next("fix that in the worker or in the target's settings"),
        }
    }

    fn broke_protocol(&self, how: &str) -> Error {
        self.error(how).next("see docs/protocol.md for what a worker must send")
    }

    fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::measure(format!("{} {what}", self.label))
    }

    fn error_with_log(&self, what: &str) -> Error {
        Error::crash(format!("{} {}", self.label, self.log.after(what)))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.dismiss();
        self.group.exit_within(TIME_TO_EXIT);
    }
}

/// Passes protocol messages on, and leaves the other lines for the log.
fn sorter(messages: Sender<Heard>) -> impl Fn(&str) -> Option<String> {
    // Anywhere in the line, because the user's last print may have had no newline.
    move |line| match line.rsplit_once(protocol::MARKER) {
        Some((_, message)) => messages.send((message.to_owned(), Instant::now())).ok().and(None),
        None => (!line.contains("RUST_BACKTRACE=1")).then(|| line.to_owned()),
    }
}

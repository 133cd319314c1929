//! The gate's side of the worker protocol, and the supervision of one worker process.

use std::io::Write;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use latency_gate_core::record::Record;
use latency_gate_harness::protocol::{self, FromWorker, Ready, Run, Timings, ToWorker};
use nix::sys::signal::Signal;

use super::log::Log;
use super::{Launch, out_of_memory};
use crate::error::{Error, Result};
use crate::files;
use crate::machine::Cores;
use crate::process::Group;

const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// How often a silent worker is checked for having died while a child of its own holds its pipes open.
const PULSE: Duration = Duration::from_millis(500);

pub struct Worker {
    pub ready: Ready,
    link: Link,
}

/// A worker that has been started and has not yet said that it is ready.
pub struct Loading(Link);

impl Loading {
    /// `label` opens the worker's errors.
    pub fn start(launch: &Launch, label: String, cores: Option<&Cores>, timeout: Duration) -> Result<Self> {
        Link::open(launch, label, cores, timeout).map(Self)
    }

    pub fn finish(self) -> Result<Worker> {
        let Self(mut link) = self;
        match link.receive("loading")? {
            FromWorker::Ready(ready) if (1..=protocol::VERSION).contains(&ready.protocol) => Ok(Worker { ready, link }),
            FromWorker::Ready(ready) => Err(link
                .error(format!("speaks protocol {}, and this gate knows up to {}", ready.protocol, protocol::VERSION))
                .next("upgrade cargo-latency-gate")),
            _ => Err(link.broke_protocol("did not begin with `ready`")),
        }
    }
}

impl Worker {
    pub fn run(&mut self, run: &Run) -> Result<Timings> {
        let mut answer = self.begin(run)?;
        loop {
            match answer {
                Some(timings) => return Ok(timings),
                None => answer = self.step(run)?,
            }
        }
    }

    /// Sends a request. `None` means that the worker waits for a [`Self::step`].
    pub fn begin(&mut self, run: &Run) -> Result<Option<Timings>> {
        self.link.steps_left = if run.paced { run.output_tokens } else { 0 };
        self.exchange(&ToWorker::Run(run.clone()), run)
    }

    pub fn step(&mut self, run: &Run) -> Result<Option<Timings>> {
        self.link.steps_left -= 1;
        self.exchange(&ToWorker::Step, run)
    }

    fn exchange(&mut self, message: &ToWorker, run: &Run) -> Result<Option<Timings>> {
        self.link.send(message);
        self.link.group.resume();
        match self.link.receive("decoding")? {
            FromWorker::Waiting if self.link.steps_left > 0 => Ok(None),
            FromWorker::Done(timings) => self.accept(timings, run).map(Some),
            _ => Err(self.link.broke_protocol("answered a request with something other than `done`")),
        }
    }

    fn accept(&self, timings: Timings, run: &Run) -> Result<Timings> {
        let tokens = timings.gaps_ms.len() + 1;
        if tokens != run.output_tokens {
            return Err(self
                .link
                .error(format!(
                    "produced {tokens} tokens where {} were asked, so its times cannot be compared",
                    run.output_tokens
                ))
                .next("make it decode exactly `output_tokens` tokens, ignoring end-of-sequence"));
        }
        if self.link.steps_left > 0 {
            return Err(self.link.broke_protocol("did not wait for `step` before every token"));
        }
        let possible = |time: &f64| (0.0..=1e9).contains(time);
        if !(timings.gaps_ms.iter().chain([&timings.ttft_ms]).all(possible) && timings.ttft_ms > 0.0) {
            return Err(self.link.broke_protocol("reported a time that is not possible"));
        }
        Ok(timings)
    }

    pub fn group(&self) -> &Group {
        &self.link.group
    }
}

pub fn record(timings: Timings) -> Record {
    let output: Vec<u8> = timings.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    Record {
        input_tokens: Some(timings.input_tokens),
        output_tokens: Some(timings.gaps_ms.len() + 1),
        ttft_ms: Some(timings.ttft_ms),
        gaps_ms: timings.gaps_ms,
        output_hash: (!output.is_empty()).then(|| files::hash_bytes(output)),
        phases: timings.phases,
        ..Record::success()
    }
}

struct Link {
    label: String,
    group: Group,
    timeout: Duration,
    /// `None` once the worker has been told to leave.
    outbox: Option<Sender<String>>,
    inbox: Receiver<String>,
    log: Log,
    steps_left: usize,
}

impl Link {
    fn open(launch: &Launch, label: String, cores: Option<&Cores>, timeout: Duration) -> Result<Self> {
        let mut group = launch.spawn(&label, cores, |command| {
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
        Ok(Self { label, group, timeout, outbox: Some(outbox), inbox, log, steps_left: 0 })
    }

    fn send(&self, message: &ToWorker) {
        if let (Some(outbox), Ok(json)) = (&self.outbox, serde_json::to_string(message)) {
            // A worker that is gone shows in the answer.
            let _ = outbox.send(json + "\n");
        }
    }

    fn receive(&mut self, activity: &str) -> Result<FromWorker> {
        let start = Instant::now();
        let line = loop {
            match self.inbox.recv_timeout(PULSE.min(self.timeout)) {
                Ok(line) => break line,
                Err(RecvTimeoutError::Timeout) if self.group.exit_within(Duration::ZERO).is_none() => {}
                Err(_) => return Err(self.died(activity)),
            }
            if start.elapsed() >= self.timeout {
                self.group.signal(Signal::SIGKILL);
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

    fn died(&mut self, activity: &str) -> Error {
        let status = self.group.exit_within(TIME_TO_EXIT);
        let ending = status.map_or("closed its output".into(), |status| format!("ended ({status})"));
        let error = self.error_with_log(&format!("{ending} while {activity}"));
        if let Some(error) = out_of_memory(&error, status) {
            return error;
        }
        match status {
            Some(status) if status.success() => error.next("it must call `latency_gate_harness::serve` or speak the worker protocol; a bench needs `harness = false`"),
            _ => error.next("mend the crash; `env: { RUST_BACKTRACE: 1 }` on the target shows where a Rust worker panicked"),
        }
    }

    fn reported(&self, activity: &str, message: &str) -> Error {
        let error = self.error(format!("failed while {activity}: {message}"));
        match out_of_memory(&error, None) {
            Some(error) => error,
            None if message.contains("\nhelp: ") => error,
            None => error.next("mend that in the worker or in the target's settings"),
        }
    }

    fn broke_protocol(&self, how: &str) -> Error {
        self.error(how).next("see docs/protocol.md for what a worker must send")
    }

    fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::measure(format!("{} {what}", self.label))
    }

    fn error_with_log(&self, what: &str) -> Error {
        self.error(self.log.after(what))
    }
}

impl Drop for Link {
    /// Closing stdin lets a wrapper such as `docker run` clean up before the group is killed.
    fn drop(&mut self) {
        self.outbox = None;
        self.group.resume();
        self.group.exit_within(TIME_TO_EXIT);
    }
}

/// Passes protocol messages on, and leaves the other lines for the log.
fn sorter(messages: Sender<String>) -> impl Fn(&str) -> Option<String> {
    // Anywhere in the line, because the user's last print may have had no newline.
    move |line| match line.rsplit_once(protocol::MARKER) {
        Some((_, message)) => messages.send(message.to_owned()).ok().and(None),
        None => (!line.contains("RUST_BACKTRACE=1")).then(|| line.to_owned()),
    }
}

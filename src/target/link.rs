//! The pipes to one worker, and the supervision of its process.

use std::io::Write;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use latency_gate_harness::protocol::{self, FromWorker, ToWorker};

use super::log::Log;
use super::{Launch, Start, out_of_memory};
use crate::error::{Error, Result};
use crate::machine::Clock;
use crate::process::Group;

const TIME_TO_EXIT: Duration = Duration::from_secs(2);
/// How often a silent worker is checked for having died while a child of its own holds its pipes open.
const PULSE: Duration = Duration::from_millis(500);
const BEYOND_CANDLE: &str =
    "check the model's files and `dtype`; one that Candle cannot run needs a `cargo` or `command` target";

/// A message, and when it came.
type Heard = (String, Instant);

pub struct Link {
    pub label: String,
    is_built_in: bool,
    pub group: Group,
    pub clock: Clock,
    timeout: Duration,
    /// `None` once the worker has been told to leave.
    pub outbox: Option<Sender<String>>,
    inbox: Receiver<Heard>,
    pub started: Instant,
    pub last_heard: Instant,
    log: Log,
}

impl Link {
    pub fn open(launch: &Launch, start: &Start, clock: Clock) -> Result<Self> {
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

    pub fn exchange(&mut self, message: &ToWorker) -> Result<FromWorker> {
        write(self.outbox.as_ref(), message);
        self.receive("decoding")
    }

    pub fn receive(&mut self, activity: &str) -> Result<FromWorker> {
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
    pub fn dismiss(&mut self) {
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

    pub fn broke_protocol(&self, how: &str) -> Error {
        self.error(how).next("see docs/protocol.md for what a worker must send")
    }

    pub fn error(&self, what: impl std::fmt::Display) -> Error {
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

pub fn write(outbox: Option<&Sender<String>>, message: &ToWorker) {
    if let (Some(outbox), Ok(json)) = (outbox, serde_json::to_string(message)) {
        // A worker that is gone shows in the answer.
        let _ = outbox.send(json + "\n");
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

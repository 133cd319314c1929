//! One pass of a route's application, as a process.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::Launch;
use super::command::program_path;
use super::log::Log;
use crate::error::{Error, Result};
use crate::process::Group;
use crate::secrets;

/// A client refuses to start without a key, although its target may need none.
const KEYS: [&str; 2] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
const PULSE: Duration = Duration::from_millis(5);

pub struct Pass<'a> {
    pub command: &'a [String],
    /// Its target's, which gives it the same folder, variables and view of the files.
    pub launch: &'a Launch,
    /// The same on every side. The application may choose its input by it.
    pub number: usize,
    pub timeout: Duration,
}

/// An application that did not end well.
pub struct Failure {
    pub what: String,
    /// The same with its last output, which may hold a prompt and so goes into no record.
    pub in_full: String,
}

impl Pass<'_> {
    pub(super) async fn run(&self, proxy: SocketAddr) -> Result<Option<Failure>> {
        let (program, args) = self.command.split_first().ok_or_else(|| Error::input("the route's `run` is empty"))?;
        let mut command = self.launch.command(program_path(program, &self.launch.folder));
        let variable = |name: &str| self.launch.env.get(name).cloned().or_else(|| std::env::var(name).ok());
        for name in KEYS {
            match variable(name).filter(|key| !key.is_empty()) {
                Some(key) => secrets::add_variable(name, &key),
                None => drop(command.env(name, "unused")),
            }
        }
        for name in ["NO_PROXY", "no_proxy"] {
            command.env(name, Vec::from_iter(variable(name).into_iter().chain([proxy.ip().to_string()])).join(","));
        }
        command
            .args(args)
            .env("OPENAI_BASE_URL", format!("http://{proxy}/v1"))
            .env("ANTHROPIC_BASE_URL", format!("http://{proxy}"))
            .env("LATENCY_GATE_PASS", self.number.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut group = match Group::spawn(&mut command) {
            Ok(group) => group,
            Err(error) => {
                let what = format!("the application could not be started: {program}: {error}");
                return Ok(Some(Failure { in_full: what.clone(), what }));
            }
        };
        let (log, started) = (Log::default(), Instant::now());
        log.follow(group.leader.stderr.take(), |line| Some(line.to_owned()));
        let what = loop {
            tokio::time::sleep(PULSE).await;
            match group.exit_within(Duration::ZERO) {
                Some(status) if status.success() => return Ok(None),
                Some(status) => break format!("the application ended with {status}"),
                None if started.elapsed() < self.timeout => {}
                None => {
                    break format!("the application had not ended after {}", humantime::format_duration(self.timeout));
                }
            }
        };
        // Its last lines may still be in the pipe.
        tokio::time::sleep(10 * PULSE).await;
        Ok(Some(Failure { in_full: log.after(&what), what }))
    }
}

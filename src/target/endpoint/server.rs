//! A server that the gate starts on a free port, and stops with everything that it started.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use latency_gate_core::plan::PORT;

use crate::error::{Error, Result};
use crate::machine::Cores;
use crate::process::Group;
use crate::target::Launch;
use crate::target::log::Log;

pub struct Server {
    pub port: u16,
    pub group: Group,
    label: String,
    log: Log,
}

impl Server {
    pub fn start(launch: &Launch, label: &str, cores: Option<&Cores>) -> Result<Self> {
        let port =
            free_port().map_err(|error| Error::measure(format!("there is no free port for {label}: {error}")))?;
        let with_port = |text: &String| text.replace(PORT, &port.to_string());
        let launch = Launch {
            args: launch.args.iter().map(with_port).collect(),
            env: launch.env.iter().map(|(name, value)| (name.clone(), with_port(value))).collect(),
            ..launch.clone()
        };
        let (mut group, log) = (launch.spawn(label, cores, |_| {})?, Log::default());
        log.follow(group.leader.stdout.take(), |line| Some(line.to_owned()));
        log.follow(group.leader.stderr.take(), |line| Some(line.to_owned()));
        Ok(Self { port, group, label: label.into(), log })
    }

    pub fn require_alive(&mut self, when: &str) -> Result<()> {
        let Some(status) = self.group.exit_within(Duration::ZERO) else { return Ok(()) };
        // Its last lines may still be in the pipe.
        std::thread::sleep(Duration::from_millis(100));
        let error = self.error(&format!("ended ({status}) {when}"));
        Err(crate::target::out_of_memory(&error, Some(status))
            .unwrap_or(error.next("fix that; `start` must stay in the foreground")))
    }

    pub fn dismiss(&mut self) {
        self.group.ask_to_end();
    }

    pub fn error(&self, what: &str) -> Error {
        Error::crash(format!("{} {}", self.label, self.log.after(what)))
    }
}

/// Never one that was just given out: its server may not have bound it yet, and both sides would be that server.
pub fn free_port() -> std::io::Result<u16> {
    const REMEMBERED: usize = 64;
    static GIVEN: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut held = Vec::new();
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        if !given.contains(&port) {
            given.truncate(REMEMBERED);
            given.push_front(port);
            return Ok(port);
        }
        held.push(listener);
    }
}

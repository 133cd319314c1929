//! A child and everything that it starts.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::GRACE;
use super::family::{Family, Mark};
use super::watchdog::register;

/// Dropping it ends them all.
pub struct Group {
    pub leader: Child,
    pub signals: Signals,
    was_asked_to_end: bool,
}

/// Stops and continues a [`Group`] from any thread.
#[derive(Clone)]
pub struct Signals {
    group: Pid,
    mark: Mark,
    /// The process groups that its descendants have made, as launchers do.
    strays: Arc<Mutex<BTreeSet<Pid>>>,
}

impl Signals {
    pub fn leader(&self) -> u32 {
        self.group.as_raw().cast_unsigned()
    }

    fn family(&self) -> Family {
        Family { groups: vec![self.group], marks: self.mark..=self.mark }
    }

    pub fn find_strays(&self) {
        *self.strays.lock().unwrap_or_else(PoisonError::into_inner) = self.family().other_groups();
    }

    fn send(&self, signal: Signal) {
        let _unless_interrupted = register();
        let strays = self.strays.lock().unwrap_or_else(PoisonError::into_inner);
        for &group in [&self.group].into_iter().chain(&*strays) {
            // A group that is already gone shows when its output ends.
            let _ = killpg(group, signal);
        }
    }

    pub fn pause(&self) {
        self.send(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.send(Signal::SIGCONT);
    }
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut register = register();
        let mark = register.new_mark()?;
        // SAFETY: the closure allocates nothing and makes only system calls.
        unsafe {
            command.pre_exec(move || {
                mark.put_on_this_process();
                Ok(())
            });
        }
        let leader = command.process_group(0).spawn()?;
        let signals = Signals { group: Pid::from_raw(leader.id().cast_signed()), mark, strays: Arc::default() };
        register.add(signals.group);
        Ok(Self { leader, signals, was_asked_to_end: false })
    }

    /// Sends SIGTERM, once: a second would make many servers skip their clean-up.
    pub fn ask_to_end(&mut self) {
        if !std::mem::replace(&mut self.was_asked_to_end, true) {
            let unless_interrupted = register();
            let _ = killpg(self.signals.group, Signal::SIGTERM);
            drop(unless_interrupted);
            self.signals.resume();
        }
    }

    pub fn exit_within(&mut self, time: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let pause = (start.elapsed() / 16).clamp(Duration::from_millis(2), Duration::from_millis(100));
            match self.leader.try_wait() {
                Ok(None) if start.elapsed() < time => std::thread::sleep(pause),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.ask_to_end();
        self.signals.family().end_the_rest(GRACE);
        let mut register = register();
        let _ = self.leader.kill();
        let _ = self.leader.wait();
        register.remove(self.signals.group);
    }
}

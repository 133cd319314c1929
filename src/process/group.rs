//! A child and everything that it starts.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::GRACE;
use super::family::{Family, Mark};
use super::watchdog::register;

/// Dropping it ends them all.
pub struct Group {
    pub leader: Child,
    mark: Mark,
    was_asked_to_end: bool,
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
        let group = Self { leader: command.process_group(0).spawn()?, mark, was_asked_to_end: false };
        register.add(group.id());
        Ok(group)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id().cast_signed())
    }

    fn signal(&self, signal: Signal) {
        let _unless_interrupted = register();
        // A group that is already gone shows when its output ends.
        let _ = killpg(self.id(), signal);
    }

    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Sends SIGTERM, once: a second would make many servers skip their clean-up.
    pub fn ask_to_end(&mut self) {
        if !std::mem::replace(&mut self.was_asked_to_end, true) {
            self.signal(Signal::SIGTERM);
            self.resume();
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
        Family { groups: vec![self.id()], marks: self.mark..=self.mark }.end_the_rest(GRACE);
        let mut register = register();
        let _ = self.leader.kill();
        let _ = self.leader.wait();
        register.remove(self.id());
    }
}

//! A child and everything that it starts.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};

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

    fn send(&self, signal: Signal, threads: &[Thread]) {
        let _unless_interrupted = register();
        let strays = self.strays.lock().unwrap_or_else(PoisonError::into_inner);
        let groups = || [&self.group].into_iter().chain(&*strays);
        for &group in groups() {
            // A group that is already gone shows when its output ends.
            let _ = killpg(group, signal);
        }
        // Nothing would continue a process of another group.
        let is_member = |thread: &&Thread| thread.group().is_some_and(|found| groups().any(|&group| group == found));
        threads.iter().filter(is_member).for_each(|thread| thread.send(signal));
    }

    /// The `threads` stop at once. Others run on until their process's main thread gets a core, which can take a
    /// whole tick of the scheduler: longer than a turn.
    pub fn pause(&self, threads: &[Thread]) {
        self.send(Signal::SIGSTOP, threads);
    }

    pub fn resume(&self) {
        self.send(Signal::SIGCONT, &[]);
    }
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub process: u32,
    pub id: u32,
}

impl Thread {
    fn group(self) -> Option<Pid> {
        getpgid(Some(Pid::from_raw(self.process.cast_signed()))).ok()
    }

    /// It may have ended.
    #[cfg(target_os = "linux")]
    fn send(self, signal: Signal) {
        // SAFETY: the call takes only numbers.
        unsafe { nix::libc::syscall(nix::libc::SYS_tgkill, self.process, self.id, signal as i32) };
    }

    #[cfg(not(target_os = "linux"))]
    fn send(self, _: Signal) {}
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use nix::sys::wait::{WaitPidFlag, waitpid};
    use procfs_core::FromRead;
    use procfs_core::process::Status;

    use super::*;

    #[test]
    fn each_thread_of_a_group_gets_a_stop_of_its_own_and_no_other_does() {
        let mut children = [0, 1].map(|_| Command::new("sleep").arg("60").process_group(0).spawn().unwrap());
        let threads = children.each_ref().map(|child| Thread { process: child.id(), id: child.id() });
        let groups = threads.map(|thread| thread.group().unwrap());
        // A stopped thread keeps what it is sent, where that can be read.
        for group in groups {
            killpg(group, Signal::SIGSTOP).unwrap();
            waitpid(group, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
        let have_a_signal =
            || threads.map(|thread| Status::from_file(format!("/proc/{}/status", thread.id)).unwrap().sigpnd != 0);

        let signals = Signals { group: groups[0], mark: Mark(0), strays: Arc::default() };
        signals.pause(&threads);
        let when_paused = have_a_signal();
        signals.resume();
        let when_resumed = have_a_signal();
        for child in &mut children {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        assert_eq!([when_paused, when_resumed], [[true, false], [false, false]]);
    }
}

//! Finding and ending everything that some children started, wherever it has gone since.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgrp};
use procfs_core::FromRead;
use procfs_core::process::{LimitValue, Limits, Stat, StatFlags};

/// For what is killed to be gone, and for what it started meanwhile to be found.
const TIME_TO_DIE: Duration = Duration::from_secs(1);
const PULSE: Duration = Duration::from_millis(5);

/// A number that a process hands down to all that it starts.
///
/// It is kept in the limit on file locks, which Linux no longer uses. Unlike a process group, a parent or a
/// variable, that survives `setsid`, a double fork and `env -i`.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Mark(pub u64);

impl Mark {
    /// Without it, only process groups are found.
    pub fn put_on_this_process(self) {
        #[cfg(target_os = "linux")]
        {
            use nix::sys::resource::{Resource, getrlimit, setrlimit};
            let locks = Resource::RLIMIT_LOCKS;
            let _ = getrlimit(locks).and_then(|(_, hard)| setrlimit(locks, self.0, hard));
        }
    }

    fn of(process: Pid) -> Option<Self> {
        match Limits::from_file(format!("/proc/{process}/limits")).ok()?.max_file_locks.soft_limit {
            LimitValue::Value(mark) => Some(Self(mark)),
            LimitValue::Unlimited => None,
        }
    }
}

/// The members of some process groups, and whatever else bears one of some marks.
pub struct Family {
    pub groups: Vec<Pid>,
    pub marks: RangeInclusive<Mark>,
}

struct Member {
    id: Pid,
    group: Pid,
    has_left_its_group: bool,
}

impl Family {
    /// SIGTERM, and after `grace` SIGKILL.
    pub fn end(&self, grace: Duration) {
        self.signal_groups(Signal::SIGTERM);
        self.end_the_rest(grace);
    }

    /// For groups that have had their SIGTERM: a second would make many servers skip their clean-up.
    pub fn end_the_rest(&self, grace: Duration) {
        if !self.is_alive() {
            return;
        }
        self.signal_strays(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        self.wait(grace, || {});
        self.wait(TIME_TO_DIE, || self.signal(Signal::SIGKILL));
    }

    /// The process groups that members have moved to.
    pub fn other_groups(&self) -> BTreeSet<Pid> {
        let strays = self.members().filter(|member| member.has_left_its_group && member.group != getpgrp());
        strays.map(|member| member.group).collect()
    }

    fn wait(&self, most: Duration, meanwhile: impl Fn()) {
        let start = Instant::now();
        while self.is_alive() && start.elapsed() < most {
            meanwhile();
            std::thread::sleep(PULSE);
        }
    }

    fn signal(&self, signal: Signal) {
        self.signal_groups(signal);
        self.signal_strays(signal);
    }

    fn signal_groups(&self, signal: Signal) {
        for &group in &self.groups {
            let _ = killpg(group, signal);
        }
    }

    fn signal_strays(&self, signal: Signal) {
        for member in self.members().filter(|member| member.has_left_its_group) {
            let _ = kill(member.id, signal);
        }
    }

    fn is_alive(&self) -> bool {
        if cfg!(target_os = "linux") {
            return self.members().next().is_some();
        }
        self.groups.iter().any(|&group| {
            // An ended leader counts as a member until it has been waited for.
            let _ = waitpid(group, Some(WaitPidFlag::WNOHANG));
            killpg(group, None).is_ok()
        })
    }

    fn members(&self) -> impl Iterator<Item = Member> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        ids.filter(|&id| id != Pid::this()).filter_map(|id| {
            let group = group_of_living(id)?;
            let has_left_its_group = !self.groups.contains(&group);
            let belongs = !has_left_its_group || self.marks.contains(&Mark::of(id)?);
            belongs.then_some(Member { id, group, has_left_its_group })
        })
    }
}

/// `None` for a process that has ended, whether or not it was waited for, and for the kernel's many threads.
fn group_of_living(process: Pid) -> Option<Pid> {
    let stat = Stat::from_file(format!("/proc/{process}/stat")).ok()?;
    // The first thread is a zombie while the others still free the memory and the GPU.
    let has_ended = stat.state == 'Z' && stat.num_threads == 1;
    (!has_ended && stat.flags & StatFlags::PF_KTHREAD.bits() == 0).then(|| Pid::from_raw(stat.pgrp))
}

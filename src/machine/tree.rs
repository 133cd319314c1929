//! A target's processes, with all that they started, as `/proc` shows them. Elsewhere a tree is empty.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{MMapPath, MemoryMaps, Schedstat, Stat, Status};

use crate::process::Thread;

/// `/proc` counts in these on every architecture that runs models.
const TICK: Duration = Duration::from_millis(10);
/// A thread that runs for less of the time is a helper, which can share a core.
const BUSY_SHARE: f64 = 0.01;

#[derive(Debug, Clone, Default)]
pub struct Tree(BTreeSet<u32>);

/// The CPU time that a tree has used so far.
#[derive(Default)]
pub struct Usage {
    /// How long each has run, and how long it has waited for a core.
    by_thread: BTreeMap<u32, [Duration; 2]>,
    /// Threads and children that have ended too.
    total: Duration,
}

/// How a tree has used the cores for a while.
#[derive(Debug, Clone)]
pub struct Threads {
    /// Those that ran for at least half as long as the busiest come first. Otherwise they are in the order of their starts.
    pub busy: Vec<u32>,
    /// One for each, or one for all if they only hand their work to each other, as to a pool of one.
    pub cores: usize,
    /// With the idle ones.
    pub all: usize,
}

impl Tree {
    /// The members of the `leaders`' process groups, and their descendants that have left those.
    pub fn of(leaders: &[u32]) -> Self {
        if leaders.is_empty() {
            return Self::default();
        }
        let (mut members, mut parents) = (BTreeSet::new(), BTreeMap::new());
        for id in numbered_in("/proc".into()) {
            let Some(Stat { ppid, pgrp, .. }) = stat(id) else { continue };
            parents.insert(id, ppid.cast_unsigned());
            if leaders.contains(&pgrp.cast_unsigned()) {
                members.insert(id);
            }
        }
        while let Some((&id, _)) =
            parents.iter().find(|(id, parent)| members.contains(*parent) && !members.contains(*id))
        {
            members.insert(id);
        }
        Self(members)
    }

    /// The `leaders` and their descendants. It misses orphans, and is far quicker than [`Self::of`].
    pub(super) fn below(leaders: &[u32]) -> Self {
        let (mut members, mut unseen) = (BTreeSet::new(), leaders.to_vec());
        while let Some(id) = unseen.pop() {
            members.insert(id);
            for thread in numbered_in(format!("/proc/{id}/task").into()) {
                let children =
                    std::fs::read_to_string(format!("/proc/{id}/task/{thread}/children")).unwrap_or_default();
                unseen.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            }
        }
        Self(members)
    }

    /// Gives whether there were new ones.
    pub(super) fn take_in_children(&mut self) -> bool {
        let count = self.0.len();
        self.0.extend(Self::below(&Vec::from_iter(self.0.iter().copied())).0);
        self.0.len() > count
    }

    pub(super) fn shared_with(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn holds(&self, id: u32) -> bool {
        self.0.contains(&id)
    }

    /// The sum of each member's peak resident memory.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.memory(|status| status.vmhwm)
    }

    /// From now on [`Self::peak_bytes`] leaves out what came before. Gives whether the kernel allowed that.
    pub(super) fn restart_peaks(&self) -> bool {
        const RESET_PEAK: &str = "5";
        let has_ended = |id: u32| Self([id].into()).peak_bytes().is_none();
        let refusals = self.0.iter().filter(|id| std::fs::write(format!("/proc/{id}/clear_refs"), RESET_PEAK).is_err());
        refusals.filter(|&&id| !has_ended(id)).count() == 0
    }

    /// What they hold now, apart from files such as weights, whose pages come in as they are first read.
    pub fn held_bytes(&self) -> Option<u64> {
        self.memory(|status| {
            [status.rssanon, status.rssshmem, status.vmswap].into_iter().flatten().reduce(u64::saturating_add)
        })
    }

    fn memory(&self, kilobytes: impl Fn(Status) -> Option<u64>) -> Option<u64> {
        let statuses = self.0.iter().filter_map(|id| Status::from_file(format!("/proc/{id}/status")).ok());
        statuses.filter_map(kilobytes).map(|kilobytes| kilobytes * 1024).reduce(u64::saturating_add)
    }

    /// The files on disk that they have mapped, or open only for reading.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        const WRITABLE: u32 = 0o200;
        let mut files = BTreeSet::new();
        for id in &self.0 {
            let maps = MemoryMaps::from_file(format!("/proc/{id}/maps")).into_iter().flatten();
            files
                .extend(maps.filter_map(|map| if let MMapPath::Path(file) = map.pathname { Some(file) } else { None }));
            let open = PathBuf::from(format!("/proc/{id}/fd")).read_dir().into_iter().flatten().flatten();
            let for_reading = open.filter(|link| link.metadata().is_ok_and(|found| found.mode() & WRITABLE == 0));
            files.extend(for_reading.filter_map(|link| link.path().read_link().ok()));
        }
        files.retain(|file| !["/proc", "/sys", "/dev"].iter().any(|kernels| file.starts_with(kernels)));
        files
    }

    pub fn has_a_gpu_open(&self) -> bool {
        let links = self.0.iter().flat_map(|id| PathBuf::from(format!("/proc/{id}/fd")).read_dir()).flatten().flatten();
        let is_gpu = |file: PathBuf| {
            ["/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg"]
                .iter()
                .any(|gpu| file.to_string_lossy().starts_with(gpu))
        };
        links.filter_map(|link| link.path().read_link().ok()).any(is_gpu)
    }

    /// Whether a thread is on a core, or ready for one.
    pub(super) fn is_running(&self) -> bool {
        let stat = |Thread { process, id }| Stat::from_file(format!("/proc/{process}/task/{id}/stat")).ok();
        self.threads().filter_map(stat).any(|stat| stat.state == 'R')
    }

    /// Of its living members. It is cheap enough for every turn.
    pub(super) fn cpu_time(&self) -> Duration {
        #[cfg(target_os = "linux")]
        let of_process = |id: &u32| {
            let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(id.cast_signed())).ok()?;
            clock.now().ok().map(Duration::from)
        };
        #[cfg(not(target_os = "linux"))]
        let of_process = |_: &u32| None::<Duration>;
        self.0.iter().filter_map(of_process).sum()
    }

    pub(super) fn threads(&self) -> impl Iterator<Item = Thread> {
        let of_process =
            |&process: &u32| numbered_in(format!("/proc/{process}/task").into()).map(move |id| Thread { process, id });
        self.0.iter().flat_map(of_process)
    }

    pub fn thread_ids(&self) -> Vec<u32> {
        self.threads().map(|thread| thread.id).collect()
    }

    pub fn usage(&self) -> Usage {
        // In user and system mode, its own and its ended children's.
        let ticks = |stat: Stat| (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
        let ticks: u64 = self.0.iter().filter_map(|&id| stat(id)).map(ticks).sum();
        let mut usage = Usage { total: TICK.mul_f64(ticks as f64), ..Usage::default() };
        for Thread { process, id } in self.threads() {
            let Ok(times) = Schedstat::from_file(format!("/proc/{process}/task/{id}/schedstat")) else { continue };
            usage.by_thread.insert(id, [times.sum_exec_runtime, times.run_delay].map(Duration::from_nanos));
        }
        usage
    }
}

impl Usage {
    /// In the `time` since `earlier`. `None` where threads that came and went did part of the work, since nothing says
    /// how many ran at once.
    pub fn threads_since(&self, earlier: &Self, time: Duration) -> Option<Threads> {
        let since = |thread: &u32, place: usize| {
            let before = earlier.by_thread.get(thread).copied().unwrap_or_default();
            self.by_thread[thread][place].saturating_sub(before[place])
        };
        let ran: Duration = self.by_thread.keys().map(|thread| since(thread, 0)).sum();
        if self.total.saturating_sub(earlier.total).saturating_sub(ran) > (3 * TICK).max(time / 10) {
            return None;
        }
        let busiest = self.by_thread.keys().max_by_key(|thread| since(thread, 0))?;
        let is_busy = |thread: &u32| since(thread, 0) >= time.mul_f64(BUSY_SHARE) || thread == busiest;
        let mut busy = Vec::from_iter(self.by_thread.keys().copied().filter(is_busy));
        // Cores are dealt out in this order, which must keep the main threads apart and be the same on every side.
        busy.sort_by_key(|thread| 2 * since(thread, 0) < since(busiest, 0));
        // An idle pool's thread that yields to another process also counts as waiting.
        let waited: Duration = busy.iter().map(|thread| since(thread, 1).min(since(thread, 0))).sum();
        let fill_one_core = (0.85..1.02).contains(&ran.div_duration_f64(time)) && waited < time / 6;
        Some(Threads { cores: if fill_one_core { 1 } else { busy.len() }, busy, all: self.by_thread.len() })
    }
}

/// `None` for a process that has just ended.
fn stat(id: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{id}/stat")).ok()
}

pub(super) fn numbered_in(folder: PathBuf) -> impl Iterator<Item = u32> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over a second, from each thread's ms of running and of waiting.
    fn threads(times_ms: &[[u64; 2]], total_ms: u64) -> Option<(Vec<u32>, usize)> {
        let by_thread = (0..).zip(times_ms.iter().map(|times| times.map(Duration::from_millis))).collect();
        let usage = Usage { by_thread, total: Duration::from_millis(total_ms) };
        usage.threads_since(&Usage::default(), Duration::from_secs(1)).map(|found| (found.busy, found.cores))
    }

    #[test]
    fn each_busy_thread_needs_a_core_and_work_that_no_thread_shows_is_not_guessed_at() {
        assert_eq!(threads(&[[990, 0], [2, 0]], 1000), Some((vec![0], 1)));
        assert_eq!(threads(&[[3, 0]], 0), Some((vec![0], 1)));
        assert_eq!(threads(&[[30, 0], [700, 0], [1, 0], [30, 0]], 760), Some((vec![1, 0, 3], 3)));
        for [first, last] in [[900, 910], [910, 900]] {
            assert_eq!(threads(&[[first, 0], [15, 0], [last, 0]], 1825).unwrap().0, [0, 2, 1]);
        }
        assert_eq!([threads(&[[100, 0]], 3000), threads(&[], 0)], [None, None]);
    }

    /// As Candle's threads were recorded, alone and beside a busy process.
    #[test]
    fn threads_that_hand_over_share_a_core_and_those_that_run_at_once_do_not() {
        let cores = |times_ms: &[[u64; 2]]| threads(times_ms, 1000).unwrap().1;
        assert_eq!([cores(&[[860, 0], [140, 4]]), cores(&[[910, 13], [60, 919]])], [1, 1]);
        assert_eq!([cores(&[[810, 0], [185, 0]]), cores(&[[900, 0], [185, 0]])], [1, 2]);
        assert_eq!(cores(&[[640, 6], [270, 55], [260, 524]]), 3);
        assert_eq!(cores(&[[570, 24], [190, 752], [180, 760]]), 3);
    }
}

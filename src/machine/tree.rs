//! A target's processes, with all that they started, as `/proc` shows them. Elsewhere a tree is empty.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::Cores;

/// `/proc` counts in these on every architecture that runs models.
const TICK: Duration = Duration::from_millis(10);
/// A thread that runs for less of the time is a helper, which can share a core.
const BUSY_SHARE: f64 = 0.01;

#[derive(Debug, Clone, Default)]
pub struct Tree(BTreeSet<u32>);

/// The CPU time that a tree has used so far.
#[derive(Default)]
pub struct Usage {
    by_thread: BTreeMap<u32, Duration>,
    /// Threads and children that have ended too.
    total: Duration,
}

/// The peak resident memory that each process had when its count was restarted. `None` where the kernel refused that.
#[derive(Default)]
pub struct EarlierPeaks(BTreeMap<u32, Option<u64>>);

impl Tree {
    /// The members of the `leaders`' process groups, and their descendants that have left those.
    pub fn of(leaders: &[u32]) -> Self {
        if leaders.is_empty() {
            return Self::default();
        }
        let (mut members, mut parents) = (BTreeSet::new(), BTreeMap::new());
        for id in numbered_in("/proc".into()) {
            let [_, parent, group, ..] = stat(id)[..] else { continue };
            parents.insert(id, parent as u32);
            if leaders.contains(&(group as u32)) {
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

    pub fn holds(&self, id: u32) -> bool {
        self.0.contains(&id)
    }

    /// The sum of each member's peak resident memory.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.memory(&["VmHWM:"])
    }

    /// From now on [`Self::peak_bytes`] leaves out what came before.
    pub fn restart_peaks(&self) -> EarlierPeaks {
        const RESET_PEAK: &str = "5";
        let restart = |id: u32| {
            let peak = Self([id].into()).peak_bytes();
            peak.filter(|_| std::fs::write(format!("/proc/{id}/clear_refs"), RESET_PEAK).is_ok())
        };
        EarlierPeaks(self.0.iter().map(|&id| (id, restart(id))).collect())
    }

    /// The sum of each member's peak over its whole life.
    pub fn lifelong_peak_bytes(&self, earlier: &EarlierPeaks) -> Option<u64> {
        let peak = |&id: &u32| Self([id].into()).peak_bytes().max(earlier.0.get(&id).copied().flatten());
        self.0.iter().filter_map(peak).reduce(u64::saturating_add)
    }

    /// The same since the restart. `None` if a member's peak could not be restarted.
    pub fn later_peak_bytes(&self, earlier: &EarlierPeaks) -> Option<u64> {
        let kept_its_peak = |&id: &u32| earlier.0.get(&id) == Some(&None) && Self([id].into()).peak_bytes().is_some();
        self.peak_bytes().filter(|_| !self.0.iter().any(kept_its_peak))
    }

    /// What they hold now, apart from files such as weights, whose pages come in as they are first read.
    pub fn held_bytes(&self) -> Option<u64> {
        self.memory(&["RssAnon:", "RssShmem:", "VmSwap:"])
    }

    fn memory(&self, labels: &[&str]) -> Option<u64> {
        let kilobytes = |line: &str| {
            let rest = labels.iter().find_map(|label| line.strip_prefix(label))?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        let statuses: Vec<String> = self.0.iter().map(|id| read(format!("/proc/{id}/status"))).collect();
        let sizes = statuses.iter().flat_map(|status| status.lines()).filter_map(kilobytes);
        sizes.map(|kilobytes| kilobytes * 1024).reduce(u64::saturating_add)
    }

    /// The files on disk that they have mapped, or open only for reading.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        const WRITABLE: u32 = 0o200;
        let mut files = BTreeSet::new();
        for id in &self.0 {
            let maps = read(format!("/proc/{id}/maps"));
            files.extend(maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))));
            let open = PathBuf::from(format!("/proc/{id}/fd")).read_dir().into_iter().flatten().flatten();
            let for_reading = open.filter(|link| link.metadata().is_ok_and(|found| found.mode() & WRITABLE == 0));
            files.extend(for_reading.filter_map(|link| link.path().read_link().ok()));
        }
        files.retain(|file| !["/proc", "/sys", "/dev"].iter().any(|kernels| file.starts_with(kernels)));
        files
    }

    fn threads(&self) -> impl Iterator<Item = (u32, u32)> {
        let of_process = |&id: &u32| numbered_in(format!("/proc/{id}/task").into()).map(move |thread| (id, thread));
        self.0.iter().flat_map(of_process)
    }

    pub fn usage(&self) -> Usage {
        let time = |(id, thread): (u32, u32)| {
            let nanoseconds = read(format!("/proc/{id}/task/{thread}/schedstat")).split(' ').next()?.parse().ok()?;
            Some((thread, Duration::from_nanos(nanoseconds)))
        };
        // In user and system mode, its own and its ended children's.
        let ticks: u64 = self.0.iter().flat_map(|&id| stat(id).into_iter().skip(11).take(4)).sum();
        Usage { by_thread: self.threads().filter_map(time).collect(), total: TICK.mul_f64(ticks as f64) }
    }

    /// Threads that they start later inherit it.
    pub fn confine(&self, cores: &Cores) {
        // A thread may have ended since it was listed.
        self.threads().for_each(|(_, thread)| drop(cores.confine_thread(thread)));
    }
}

impl Usage {
    /// A core for each thread that was busy in the `time` since `earlier`. `None` where threads that came and
    /// went did part of the work, since nothing says how many ran at once.
    pub fn cores_needed(&self, earlier: &Self, time: Duration) -> Option<usize> {
        let used = |(thread, now): (&u32, &Duration)| {
            now.saturating_sub(earlier.by_thread.get(thread).copied().unwrap_or_default())
        };
        let by_thread: Vec<Duration> = self.by_thread.iter().map(used).collect();
        let unseen = self.total.saturating_sub(earlier.total).saturating_sub(by_thread.iter().sum());
        if by_thread.is_empty() || unseen > (3 * TICK).max(time / 10) {
            return None;
        }
        Some(by_thread.iter().filter(|used| **used > time.mul_f64(BUSY_SHARE)).count().max(1))
    }
}

/// Empty for a process that has just ended.
fn read(path: String) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The fields after the name, which may hold anything. Those that are no count are zero.
fn stat(id: u32) -> Vec<u64> {
    let text = read(format!("/proc/{id}/stat"));
    let fields = text.rsplit_once(')').unwrap_or_default().1.split_whitespace();
    fields.map(|field| field.parse().unwrap_or(0)).collect()
}

pub(super) fn numbered_in(folder: PathBuf) -> impl Iterator<Item = u32> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_busy_thread_needs_a_core_and_work_that_no_thread_shows_is_not_guessed_at() {
        let needed = |threads_ms: &[u64], total_ms| {
            let by_thread = (0..).zip(threads_ms.iter().map(|&time| Duration::from_millis(time))).collect();
            Usage { by_thread, total: Duration::from_millis(total_ms) }
                .cores_needed(&Usage::default(), Duration::from_secs(1))
        };
        assert_eq!(needed(&[990, 2, 0], 1000), Some(1));
        assert_eq!(needed(&[3], 0), Some(1));
        assert_eq!(needed(&[700, 30, 30, 30], 790), Some(4));
        assert_eq!(needed(&[100], 3000), None);
        assert_eq!(needed(&[], 0), None);
    }
}

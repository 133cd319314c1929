//! Holding both sides to the same cores, whose speeds can differ by more than any tolerance.

use std::process::Command;

#[derive(Debug, Clone)]
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn available() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// The last `count` of the cores that the gate may use; the first ones serve most interrupts.
    pub fn last(count: usize) -> Self {
        let allowed = affinity::allowed();
        Self(allowed[allowed.len().saturating_sub(count)..].to_vec())
    }

    pub fn confine(&self, command: &mut Command) {
        // These libraries count the machine's cores, not the allowed ones, and their spare threads spin.
        for name in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"] {
            command.env(name, self.0.len().to_string());
        }
        let cores = self.clone();
        // SAFETY: the closure allocates nothing and makes one system call.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, move || cores.confine_this_thread());
        }
    }

    pub fn confine_this_thread(&self) -> std::io::Result<()> {
        affinity::set(&self.0)
    }
}

#[cfg(target_os = "linux")]
mod affinity {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::Pid;

    const THIS_THREAD: Pid = Pid::from_raw(0);

    pub fn allowed() -> Vec<usize> {
        let Ok(set) = sched_getaffinity(THIS_THREAD) else { return vec![0] };
        (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).collect()
    }

    pub fn set(cores: &[usize]) -> std::io::Result<()> {
        let mut set = CpuSet::new();
        cores.iter().try_for_each(|&core| set.set(core))?;
        Ok(sched_setaffinity(THIS_THREAD, &set)?)
    }
}

/// Other systems cannot pin a process, so only the thread counts are set there.
#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn allowed() -> Vec<usize> {
        (0..super::Cores::available()).collect()
    }

    pub fn set(_: &[usize]) -> std::io::Result<()> {
        Ok(())
    }
}

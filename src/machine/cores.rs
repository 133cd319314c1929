//! Holding all sides to the same cores, whose speeds can differ by more than any tolerance.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use super::tree::numbered_in;

/// As it was before the gate moved itself.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| affinity::get(0));

/// The allowed halves of each physical core. Two halves of one are much slower than two cores.
static PHYSICAL: LazyLock<Vec<Vec<usize>>> = LazyLock::new(|| {
    let mut by_first_half = BTreeMap::<usize, Vec<usize>>::new();
    for &core in &*ALLOWED {
        let halves =
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"));
        let first = halves.unwrap_or_default().split(['-', ',', '\n']).next().and_then(|first| first.parse().ok());
        by_first_half.entry(first.unwrap_or(core)).or_default().push(core);
    }
    by_first_half.into_values().collect()
});

#[derive(Debug, Clone, PartialEq)]
pub struct Cores {
    workers: Vec<usize>,
    /// Where the gate runs meanwhile. Empty if the workers have all.
    gate: Vec<usize>,
}

/// One of the equal parts of the cores near some cards, which go to those cards.
#[derive(Default)]
pub struct Part {
    pub number: usize,
    pub of: usize,
    /// Empty where all are as near.
    pub near: Vec<usize>,
}

/// While it lives, the gate's threads stay off the workers' cores.
pub struct Aside;

impl Cores {
    pub const CAN_BE_HELD: bool = cfg!(target_os = "linux");

    pub fn available() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// Those that the gate may use, whatever its quota of time.
    pub fn allowed() -> usize {
        ALLOWED.len()
    }

    pub fn allowed_numbers() -> &'static [usize] {
        &ALLOWED
    }

    pub fn choose(count: usize, part: Part) -> Self {
        Self::among(&PHYSICAL, count, &part)
    }

    /// From the end, since the first cores serve most interrupts. An engine that outgrows its part may use the near ones, or any.
    fn among(physical: &[Vec<usize>], count: usize, part: &Part) -> Self {
        let all = Vec::from_iter(physical.iter().map(Vec::as_slice));
        let near = Vec::from_iter(all.iter().copied().filter(|halves| part.near.contains(&halves[0])));
        let near = if near.is_empty() { &all } else { &near };
        let own = near.rchunks_exact((near.len() / part.of.max(1)).max(1)).cycle().nth(part.number).unwrap_or_default();
        let pool = [own, near].into_iter().find(|cores| cores.len() >= count).unwrap_or(&all);
        let second_halves = pool.iter().flat_map(|halves| &halves[1..]);
        let in_order = Vec::from_iter(second_halves.chain(pool.iter().map(|halves| &halves[0])).copied());
        let workers = in_order[in_order.len().saturating_sub(count)..].to_vec();

        let is_free = |halves: &&&[usize]| !workers.contains(&halves[0]);
        let whole_cores =
            [pool, near, &all].map(|cores| cores.iter().filter(is_free).copied().flatten().copied().collect());
        let halves = || all.concat().into_iter().filter(|core| !workers.contains(core)).collect();
        Self {
            gate: whole_cores.into_iter().find(|cores: &Vec<usize>| !cores.is_empty()).unwrap_or_else(halves),
            workers,
        }
    }

    pub fn count(&self) -> usize {
        self.workers.len()
    }

    pub fn confine(&self, command: &mut Command) {
        // These libraries count the machine's cores, not the allowed ones, and their spare threads spin.
        for name in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"] {
            command.env(name, self.count().to_string());
        }
        let cores = self.clone();
        // SAFETY: the closure allocates nothing and makes one system call.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, move || cores.confine_this_thread());
        }
    }

    pub fn confine_this_thread(&self) -> std::io::Result<()> {
        affinity::set(0, &self.workers)
    }

    /// One core to each thread, for as far as they go. The rest may use them all, since two threads that are held to
    /// one core can no longer run at once. A thread that has chosen other cores keeps those.
    pub fn deal(&self, threads: &[u32]) -> Vec<Held> {
        let mut held = Vec::new();
        let shares = self.workers.rchunks(1).chain(std::iter::repeat(&self.workers[..]));
        for (&thread, share) in threads.iter().zip(shares) {
            let before = affinity::get(thread);
            let cores = Vec::from_iter(share.iter().copied().filter(|core| before.contains(core)));
            // It may have ended since it was listed.
            if !cores.is_empty() && affinity::set(thread, &cores).is_ok() {
                held.push(Held { thread, before });
            }
        }
        held
    }

    /// Nothing may be started meanwhile, as it would inherit the gate's cores.
    pub(super) fn step_aside(&self) -> Aside {
        if !self.gate.is_empty() {
            move_the_gate(&self.gate);
        }
        Aside
    }
}

/// A thread that was given its cores.
pub struct Held {
    thread: u32,
    before: Vec<usize>,
}

impl Held {
    pub fn release(&self) {
        // It may have ended.
        let _ = affinity::set(self.thread, &self.before);
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        move_the_gate(&ALLOWED);
    }
}

fn move_the_gate(cores: &[usize]) {
    for thread in numbered_in("/proc/self/task".into()) {
        // A thread may have ended since it was listed.
        let _ = affinity::set(thread, cores);
    }
}

#[cfg(target_os = "linux")]
mod affinity {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::Pid;

    /// Thread 0 is the calling one.
    pub fn get(thread: u32) -> Vec<usize> {
        let Ok(set) = sched_getaffinity(Pid::from_raw(thread.cast_signed())) else { return vec![0] };
        (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).collect()
    }

    pub fn set(thread: u32, cores: &[usize]) -> std::io::Result<()> {
        let mut set = CpuSet::new();
        cores.iter().try_for_each(|&core| set.set(core))?;
        Ok(sched_setaffinity(Pid::from_raw(thread.cast_signed()), &set)?)
    }
}

/// Other systems cannot pin a process, so only the thread counts are set there.
#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn get(_: u32) -> Vec<usize> {
        (0..super::Cores::available()).collect()
    }

    pub fn set(_: u32, _: &[usize]) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_on_different_cards_take_different_cores_and_none_is_starved() {
        let of = |cores: usize, count, number, cards| {
            let physical = Vec::from_iter((0..cores).map(|core| vec![core]));
            let Cores { workers, gate } = Cores::among(&physical, count, &Part { number, of: cards, near: Vec::new() });
            (workers, gate)
        };
        assert_eq!(of(4, 1, 0, 1), (vec![3], vec![0, 1, 2]));
        assert_eq!([0, 1].map(|card| of(8, 2, card, 2)), [(vec![6, 7], vec![4, 5]), (vec![2, 3], vec![0, 1])]);
        assert_eq!([0, 1, 2].map(|card| of(2, 1, card, 4).0), [[1], [0], [1]]);
        assert_eq!(of(4, 3, 1, 2), (vec![1, 2, 3], vec![0]));
        assert_eq!(of(2, 9, 0, 1), (vec![0, 1], vec![]));
    }

    #[test]
    fn on_a_dgx_each_card_gets_whole_cores_of_its_own_socket() {
        let physical = Vec::from_iter((0..112).map(|core| vec![core, core + 112]));
        let mut taken = std::collections::BTreeSet::new();
        for card in 0..8 {
            let socket = card / 4 * 56..card / 4 * 56 + 56;
            let near = socket.clone().flat_map(|core| [core, core + 112]).collect();
            let Cores { workers, gate } = Cores::among(&physical, 4, &Part { number: card % 4, of: 4, near });
            let [workers, gate] =
                [workers, gate].map(|cores| std::collections::BTreeSet::from_iter(cores.iter().map(|core| core % 112)));
            assert_eq!((workers.len(), gate.len()), (4, 10));
            assert!(workers.into_iter().chain(gate).all(|core| socket.contains(&core) && taken.insert(core)), "{card}");
        }
        let Cores { workers, gate } = Cores::among(&[vec![0, 1]], 1, &Part::default());
        assert_eq!((workers, gate), (vec![0], vec![1]));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn threads_get_a_core_each_the_rest_get_all_and_one_that_has_chosen_its_own_keeps_it() {
        let dealt = |cores: Vec<usize>, place: usize, own: Option<usize>| {
            let on_a_thread = move || {
                own.into_iter().for_each(|core| affinity::set(0, &[core]).unwrap());
                let mut threads = vec![i32::MAX.cast_unsigned(); place];
                threads.push(0);
                Cores { workers: cores, gate: Vec::new() }.deal(&threads);
                affinity::get(0)
            };
            std::thread::spawn(on_a_thread).join().unwrap()
        };
        let (first, last) = (ALLOWED[0], ALLOWED[ALLOWED.len() - 1]);
        assert_eq!([0, 1].map(|place| dealt(vec![first, last], place, None)), [[last], [first]]);
        let both = Vec::from_iter(std::collections::BTreeSet::from([first, last]));
        assert_eq!([2, 3].map(|place| dealt(vec![first, last], place, None)), [&both[..]; 2]);
        assert_eq!(dealt(vec![last], 1, None), [last]);
        assert_eq!(dealt(vec![first, last], 0, Some(first)), [first]);
    }
}

//! The machine: what it is, what state it is in, and having it to ourselves.

mod clock;
mod cores;
mod cuda;
pub mod gpu;
pub mod health;
mod host;
mod memory;
pub mod probe;
mod processes;
mod time_turns;
mod tree;
mod watch;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

pub use clock::Clock;
pub use cores::{Cores, Held, Part};
pub use cuda::View;
pub use gpu::Gpu;
pub use host::{Host, Whereabouts};
use latency_gate_core::note::Difference;
pub use memory::Memory;
pub use processes::Processes;
use sysinfo::{CpuRefreshKind, System};
pub use time_turns::Task;
pub use tree::{Threads, Tree};
pub use watch::Watch;

use crate::error::Result;
use crate::{console, files};

/// Facts by name, in words for people.
pub type Facts = BTreeMap<String, String>;

pub struct Machine {
    /// By UUID: those that the config points to, until a started target is found on another.
    gpus: RefCell<BTreeMap<&'static str, &'static Gpu>>,
    /// The UUIDs of those that targets were found on.
    in_use: RefCell<BTreeSet<&'static str>>,
    cpu: String,
}

/// A CUDA device, as a target names it.
#[derive(Debug, Clone)]
pub struct Claim {
    pub view: View,
    pub ordinal: usize,
}

impl Claim {
    pub fn first_of_the_gate() -> Self {
        Self { view: View::of_the_gate(), ordinal: 0 }
    }

    /// From what a worker calls its device, such as `cuda:1`.
    pub fn of_device(device: &str, view: View) -> Option<Self> {
        let rest = device.to_ascii_lowercase().strip_prefix("cuda")?.to_owned();
        Some(Self { view, ordinal: rest.trim_start_matches(':').parse().unwrap_or(0) })
    }

    pub fn gpu(&self) -> Option<&'static Gpu> {
        Gpu::at(&self.view, self.ordinal)
    }
}

/// Of what a worker calls its device.
pub fn is_cpu(device: &str) -> bool {
    device.eq_ignore_ascii_case("cpu")
}

impl Machine {
    /// `claims` are the GPUs that the targets may use.
    pub fn inspect(claims: &[Claim]) -> Self {
        let mut system = System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        let gpus = claims.iter().filter_map(Claim::gpu).map(|gpu| (gpu.listing.uuid.as_str(), gpu));
        Self {
            gpus: RefCell::new(gpus.collect()),
            in_use: RefCell::default(),
            cpu: brand.map_or_else(System::cpu_arch, str::to_owned),
        }
    }

    /// Those that are measured on, in the order of their slots.
    pub fn gpus(&self) -> Vec<&'static Gpu> {
        let mut gpus: Vec<&Gpu> = self.gpus.borrow().values().copied().collect();
        gpus.sort_by_key(|gpu| gpu.listing.slot);
        gpus
    }

    /// The class of machine: its GPU's model, or else its CPU's. A new driver is drift, not a new class.
    pub fn testbed(&self) -> String {
        slug(&self.gpus().first().map_or(self.cpu.clone(), |gpu| gpu.name()))
    }

    fn follow(&self, tree: &Tree, claim: Option<&Claim>) -> Result<Whereabouts> {
        // Another card's trouble is not this run's.
        let runs_it = |gpu: &&Gpu| gpu.sample().is_ok_and(|sample| sample.processes.keys().any(|&id| tree.holds(id)));
        let mut found: Vec<&Gpu> = Gpu::all().iter().filter(runs_it).collect();
        if let (Some(claim), true) = (claim, found.is_empty()) {
            // Inside a container, NVML's process ids are not the gate's.
            match (claim.gpu(), Gpu::fault()) {
                (None, Some(fault)) => return Err(fault),
                (gpu, _) => found.extend(gpu),
            }
        }
        let (mut gpus, mut in_use) = (self.gpus.borrow_mut(), self.in_use.borrow_mut());
        in_use.extend(found.iter().map(|gpu| gpu.listing.uuid.as_str()));
        if in_use.iter().all(|uuid| gpus.contains_key(uuid)) {
            return Ok(Whereabouts::Reserved(found.iter().map(|gpu| gpu.name()).collect()));
        }
        gpus.retain(|uuid, _| in_use.contains(uuid));
        gpus.extend(found.into_iter().map(|gpu| (gpu.listing.uuid.as_str(), gpu)));
        Ok(Whereabouts::Elsewhere)
    }

    /// Each MIG instance can have a gate of its own, and so counts as a card.
    fn part_of_the_cores(&self) -> Part {
        let Some(own) = self.gpus().first().copied() else { return Part::default() };
        let neighbours = Vec::from_iter(Gpu::all().iter().filter(|gpu| gpu.near_cores == own.near_cores));
        let number = neighbours.iter().position(|gpu| gpu.listing.uuid == own.listing.uuid).unwrap_or(0);
        Part { number, of: neighbours.len(), near: own.near_cores.clone() }
    }

    /// What stays the same from run to run, and explains drift when it does not.
    pub fn fingerprint(&self) -> Facts {
        let mut system = System::new();
        system.refresh_memory();
        let mut facts = Facts::from([
            (
                "gate".into(),
                format!("{}{}", env!("CARGO_PKG_VERSION"), if cfg!(feature = "cuda") { " with CUDA" } else { "" }),
            ),
            ("cpu".into(), self.cpu.clone()),
            ("cores".into(), Cores::available().to_string()),
            ("memory".into(), format!("{} GiB", system.total_memory().div_ceil(1 << 30))),
        ]);
        facts.extend(System::long_os_version().map(|os| ("os".into(), os)));
        facts.extend(System::kernel_version().map(|kernel| ("kernel".into(), kernel)));
        let governor = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
        facts.extend(governor.map(|governor| ("governor".into(), governor.trim().to_owned())));
        facts.extend(self.gpus().first().into_iter().flat_map(|gpu| gpu.fingerprint()));
        let tunes_kernels =
            |name: &str| name.starts_with("CANDLE_") || ["RAYON_NUM_THREADS", "OMP_NUM_THREADS"].contains(&name);
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        facts.extend(variables.filter(|(name, _)| tunes_kernels(name)));
        facts
    }

    /// In the order of the UUIDs, so that two gates never wait for each other.
    fn lock(&self) -> Result<Vec<File>> {
        let mut devices: Vec<String> = self.gpus.borrow().keys().map(|uuid| slug(uuid)).collect();
        if devices.is_empty() {
            devices.push("cpu".into());
        }
        // Not TMPDIR, which differs between the runners of one machine.
        let folder = std::env::var_os("LATENCY_GATE_LOCK_DIR").map_or(PathBuf::from("/tmp"), PathBuf::from);
        let lock = |device: &String| {
            let waiting = || console::status("Waiting", format!("for another gate to finish with the {device}"));
            files::lock(&folder.join(format!("cargo-latency-gate-{device}.lock")), waiting)
        };
        let locks: Result<_> = devices.iter().map(lock).collect();
        locks.map_err(|error| {
            error.next("set LATENCY_GATE_LOCK_DIR to a folder that all gates on this machine can write")
        })
    }
}

pub fn differences(old: &Facts, new: &Facts) -> Vec<Difference> {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let of =
        |name: &String| Difference { name: name.clone(), before: old.get(name).cloned(), now: new.get(name).cloned() };
    names.into_iter().map(of).filter(|fact| fact.before != fact.now).collect()
}

fn slug(name: &str) -> String {
    let name = name.to_lowercase().replace("(r)", "").replace("(tm)", "");
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    words.filter(|word| !["", "cpu", "processor"].contains(word)).collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn testbed_names_are_plain_file_names() {
        assert_eq!(slug("Intel(R) Xeon(R) CPU E5-2686 v4 @ 2.30GHz"), "intel-xeon-e5-2686-v4-2.30ghz");
        assert_eq!(slug("NVIDIA H100 80GB HBM3"), "nvidia-h100-80gb-hbm3");
    }

    #[test]
    fn differences_cover_changed_new_and_lost_facts() {
        let facts = |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let found = differences(
            &facts(&[("cpu", "x"), ("driver", "1"), ("os", "a")]),
            &facts(&[("cpu", "x"), ("driver", "2")]),
        );
        let found: Vec<_> =
            found.iter().map(|fact| (&*fact.name, fact.before.as_deref(), fact.now.as_deref())).collect();
        assert_eq!(found, [("driver", Some("1"), Some("2")), ("os", Some("a"), None)]);
    }
}

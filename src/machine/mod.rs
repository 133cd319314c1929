//! The machine: what it is, what state it is in, and having it to ourselves.

mod cores;
mod gpu;
pub mod health;
mod host;
pub mod probe;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

pub use cores::Cores;
pub use gpu::Gpu;
pub use host::{Host, Memory};
use latency_gate_core::note::Difference;
use sysinfo::{CpuRefreshKind, System};

use crate::error::Result;
use crate::{console, files};

/// Facts by name, in words for people.
pub type Facts = BTreeMap<String, String>;

pub struct Machine {
    /// The GPU that is measured on, if any.
    pub gpu: Option<Gpu>,
    cpu: String,
}

impl Machine {
    /// `gpu_ordinal` is the CUDA device that the targets may use, or `None` if they use none.
    pub fn inspect(gpu_ordinal: Option<usize>) -> Self {
        let mut system = System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        Self { gpu: gpu_ordinal.and_then(Gpu::at), cpu: brand.map_or_else(System::cpu_arch, str::to_owned) }
    }

    /// The class of machine: its GPU's model, or else its CPU's. A new driver is drift, not a new class.
    pub fn testbed(&self) -> String {
        slug(&self.gpu.as_ref().map_or(self.cpu.clone(), Gpu::name))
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
        facts.extend(self.gpu.iter().flat_map(Gpu::fingerprint));
        let tunes_kernels =
            |name: &str| name.starts_with("CANDLE_") || ["RAYON_NUM_THREADS", "OMP_NUM_THREADS"].contains(&name);
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        facts.extend(variables.filter(|(name, _)| tunes_kernels(name)));
        facts
    }

    fn lock(&self) -> Result<File> {
        let device = self.gpu.as_ref().map_or("cpu".into(), |gpu| slug(&gpu.id()));
        // Not TMPDIR, which differs between the runners of one machine.
        let folder = std::env::var_os("LATENCY_GATE_LOCK_DIR").map_or(PathBuf::from("/tmp"), PathBuf::from);
        files::lock(&folder.join(format!("cargo-latency-gate-{device}.lock")), || {
            console::status("Waiting", format!("for another gate to finish with the {device}"));
        })
        .map_err(|error| error.next("set LATENCY_GATE_LOCK_DIR to a folder that all gates on this machine can write"))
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

//! The machine's state now, and evidence that something disturbed a round.
//!
//! Timings are never evidence: dropping rounds for being slow would drop real stalls too.

use std::path::{Path, PathBuf};

use latency_gate_core::note::{Concern, Disturbance};
use procfs_core::{FromRead, LoadAverage};
use sysinfo::System;

use super::gpu::sample_all;
use super::{Cores, Facts, Machine};
use crate::error::Result;

/// Of all cores' time. A hypervisor that takes more than this was not just housekeeping.
const STOLEN_SHARE: f64 = 0.1;
/// In ticks of 10 ms: a shorter round cannot tell a share.
const LEAST_TICKS: u64 = 100;
const SWAPPED_PAGES: u64 = 2_500;

/// Counters to compare before and after a round, taken while none of the gate's workers runs.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub cpu_ticks: u64,
    pub stolen_ticks: u64,
    pub pages_swapped_in: u64,
    pub thermal_events: u64,
    pub gpu_throttling: Option<&'static str>,
    pub gpu_processes: usize,
}

impl Reading {
    pub(super) fn take(machine: &Machine) -> Result<Self> {
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let counters = std::env::var_os("LATENCY_GATE_COUNTERS").map_or_else(|| "/proc".into(), PathBuf::from);
        let numbers_after = |text: &str, label: &str| -> Vec<u64> {
            let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        let ticks = numbers_after(&read(&counters.join("stat")), "cpu ");
        let thermal_events = read("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count".as_ref());
        let gpus = sample_all(&machine.gpus())?;
        Ok(Self {
            cpu_ticks: ticks.iter().take(8).sum(),
            stolen_ticks: ticks.get(7).copied().unwrap_or(0),
            pages_swapped_in: numbers_after(&read(&counters.join("vmstat")), "pswpin ").iter().sum(),
            thermal_events: thermal_events.trim().parse().unwrap_or(0),
            gpu_throttling: gpus.throttling,
            gpu_processes: gpus.processes.len(),
        })
    }

    /// What happened between this reading and a later one, if anything did.
    pub fn disturbance_until(&self, later: &Self) -> Option<Disturbance> {
        let ticks = later.cpu_ticks.saturating_sub(self.cpu_ticks);
        let share = later.stolen_ticks.saturating_sub(self.stolen_ticks) as f64 / ticks.max(LEAST_TICKS) as f64;
        if let (None, Some(reason)) = (self.gpu_throttling, later.gpu_throttling) {
            Some(Disturbance::GpuThrottled(reason))
        } else if later.gpu_processes != self.gpu_processes {
            Some(Disturbance::GpuShared)
        } else if later.thermal_events > self.thermal_events {
            Some(Disturbance::CpuThrottled)
        } else if later.pages_swapped_in > self.pages_swapped_in + SWAPPED_PAGES {
            Some(Disturbance::Swapped)
        } else {
            (share > STOLEN_SHARE).then_some(Disturbance::Stolen { share })
        }
    }
}

pub(super) fn state(machine: &Machine) -> Facts {
    let mut facts = Facts::from([("load".into(), format!("{:.2}", System::load_average().one))]);
    let gpus = machine.gpus();
    if let Some(first) = gpus.first() {
        facts.extend(first.state());
        facts.insert("gpu uuid".into(), Vec::from_iter(gpus.iter().map(|gpu| gpu.listing.uuid.as_str())).join(" and "));
    }
    facts
}

pub(super) fn concerns(machine: &Machine) -> Vec<Concern> {
    let mut concerns = Vec::new();
    let load = System::load_average().one;
    // The average also remembers the gate's own builds, so something else must be running now.
    let running = LoadAverage::from_file("/proc/loadavg").ok().map(|load| load.cur);
    if load > 0.75 * Cores::available() as f64 && running.is_none_or(|count| count > 1) {
        concerns.push(Concern::Busy { load, cores: Cores::available() });
    }
    if let Some(governor) = machine.fingerprint().remove("governor").filter(|governor| governor != "performance") {
        concerns.push(Concern::Governor(governor));
    }
    // A GPU that does not answer ends the run at its first reading.
    let gpus = sample_all(&machine.gpus()).unwrap_or_default();
    concerns.extend(gpus.throttling.map(Concern::GpuThrottled));
    if let processes @ 1.. = gpus.processes.len() {
        concerns.push(Concern::GpuShared { processes });
    }
    concerns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_state_is_a_disturbance_and_a_steady_state_is_not() {
        let quiet = Reading { cpu_ticks: 1000, gpu_processes: 1, ..Reading::default() };
        let later = Reading { cpu_ticks: 2000, stolen_ticks: 20, ..quiet.clone() };
        assert_eq!(quiet.disturbance_until(&later), None);
        let hot = Reading { gpu_throttling: Some("power brake"), ..later.clone() };
        assert_eq!(hot.disturbance_until(&hot), None);
        for (reading, cause) in [
            (hot, Disturbance::GpuThrottled("power brake")),
            (Reading { gpu_processes: 2, ..later.clone() }, Disturbance::GpuShared),
            (Reading { thermal_events: 1, ..later.clone() }, Disturbance::CpuThrottled),
            (Reading { pages_swapped_in: 10_000, ..later.clone() }, Disturbance::Swapped),
            (Reading { stolen_ticks: 300, ..later }, Disturbance::Stolen { share: 0.3 }),
        ] {
            assert_eq!(quiet.disturbance_until(&reading), Some(cause));
        }
    }
}

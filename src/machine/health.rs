//! The machine's state now, and evidence that something disturbed a round.
//!
//! Timings are never evidence: dropping rounds for being slow would drop real stalls too.

use serde::Serialize;
use sysinfo::System;

use super::{Cores, Facts, Machine};

/// Of all cores' time. A hypervisor that takes more than this was not just housekeeping.
const STOLEN_SHARE: f64 = 0.1;
/// In ticks of 10 ms: a shorter round cannot tell a share.
const LEAST_TICKS: u64 = 100;
const SWAPPED_PAGES: u64 = 2_500;

/// Counters to compare before and after a round, taken while none of the gate's workers runs.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    cpu_ticks: u64,
    stolen_ticks: u64,
    pages_swapped_in: u64,
    thermal_events: u64,
    gpu_throttling: Option<&'static str>,
    gpu_processes: usize,
}

impl Reading {
    pub fn take(machine: &Machine) -> Self {
        let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
        let numbers_after = |text: &str, label: &str| -> Vec<u64> {
            let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        let ticks = numbers_after(&read("/proc/stat"), "cpu ");
        let thermal_events = read("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count");
        Self {
            cpu_ticks: ticks.iter().take(8).sum(),
            stolen_ticks: ticks.get(7).copied().unwrap_or(0),
            pages_swapped_in: numbers_after(&read("/proc/vmstat"), "pswpin ").iter().sum(),
            thermal_events: thermal_events.trim().parse().unwrap_or(0),
            gpu_throttling: machine.gpu.as_ref().and_then(|gpu| gpu.throttling()),
            gpu_processes: machine.gpu.as_ref().map_or(0, |gpu| gpu.processes()),
        }
    }

    /// What happened between this reading and a later one, if anything did.
    pub fn disturbance_until(&self, later: &Self) -> Option<String> {
        let ticks = later.cpu_ticks.saturating_sub(self.cpu_ticks);
        let stolen = later.stolen_ticks.saturating_sub(self.stolen_ticks) as f64 / ticks.max(LEAST_TICKS) as f64;
        if let Some(reason) = later.gpu_throttling.filter(|_| self.gpu_throttling.is_none()) {
            Some(format!("the GPU began to throttle ({reason})"))
        } else if later.gpu_processes != self.gpu_processes {
            Some("another process came to or left the GPU".into())
        } else if later.thermal_events > self.thermal_events {
            Some("the CPU was throttled for heat".into())
        } else if later.pages_swapped_in > self.pages_swapped_in + SWAPPED_PAGES {
            Some("memory was swapped".into())
        } else {
            (stolen > STOLEN_SHARE).then(|| format!("the hypervisor took {:.0}% of the CPU", stolen * 100.0))
        }
    }
}

/// What `doctor` says.
#[derive(Serialize)]
pub struct Diagnosis {
    pub testbed: String,
    pub machine: Facts,
    pub health: Facts,
    pub concerns: Vec<String>,
}

/// What changes from minute to minute.
pub fn state(machine: &Machine) -> Facts {
    let mut facts = Facts::from([("load".into(), format!("{:.2}", System::load_average().one))]);
    facts.extend(machine.gpu.iter().flat_map(|gpu| gpu.state()));
    facts
}

/// What would make timings noisier than they need be, each with its remedy.
pub fn concerns(machine: &Machine) -> Vec<String> {
    let mut concerns = Vec::new();
    let load = System::load_average().one;
    // The average also remembers the gate's own builds, so something else must be running now.
    let running = std::fs::read_to_string("/proc/loadavg")
        .ok()
        .and_then(|text| text.split([' ', '/']).nth(3)?.parse::<usize>().ok());
    if load > 0.75 * Cores::available() as f64 && running.is_none_or(|count| count > 1) {
        concerns.push(format!(
            "The load is {load:.1} on {} cores; stop other work for a quicker verdict.",
            Cores::available()
        ));
    }
    if let Some(governor) = machine.fingerprint().get("governor").filter(|governor| *governor != "performance") {
        concerns.push(format!(
            "The CPU governor is `{governor}`; `cpupower frequency-set -g performance` steadies the clock."
        ));
    }
    if let Some(gpu) = &machine.gpu {
        concerns.extend(
            gpu.throttling().map(|reason| format!("The GPU is throttled ({reason}); check its cooling and power.")),
        );
        if let count @ 1.. = gpu.processes() {
            concerns.push(format!("The GPU runs {count} other process(es); give the gate the GPU to itself."));
        }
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
        for (reading, word) in [
            (hot, "power brake"),
            (Reading { gpu_processes: 2, ..later.clone() }, "another process"),
            (Reading { thermal_events: 1, ..later.clone() }, "heat"),
            (Reading { pages_swapped_in: 10_000, ..later.clone() }, "swapped"),
            (Reading { stolen_ticks: 300, ..later }, "30%"),
        ] {
            assert!(quiet.disturbance_until(&reading).unwrap().contains(word), "{word}");
        }
    }
}

//! The state of the machine, and how the sides came to share it.

use latency_gate_core::note::{Concern, Disturbance, Switch};

use super::finding;

pub fn concern(concern: &Concern) -> String {
    match concern {
        Concern::Busy { load, cores } => {
            format!("The load is {load:.1} on {cores} cores; stop other work for a quicker verdict.")
        }
        Concern::Governor(governor) => {
            format!("The CPU governor is `{governor}`; `cpupower frequency-set -g performance` steadies the clock.")
        }
        Concern::GpuThrottled(reason) => format!("The GPU is throttled ({reason}); check its cooling and power."),
        Concern::GpuShared { processes } => {
            format!("The GPU runs {processes} other process(es); give the gate the GPU to itself.")
        }
    }
}

pub fn disturbance(cause: Disturbance) -> String {
    match cause {
        Disturbance::GpuThrottled(reason) => format!("the GPU began to throttle ({reason})"),
        Disturbance::GpuShared => "another process came to or left the GPU".into(),
        Disturbance::CpuThrottled => "the CPU was throttled for heat".into(),
        Disturbance::Swapped => "memory was swapped".into(),
        Disturbance::Stolen { share } => format!("the hypervisor took {:.0}% of the CPU", share * 100.0),
    }
}

pub fn switch(why: &Switch) -> String {
    match why {
        Switch::OutOfMemory => "a side ran out of memory, and was tried again alone".into(),
        Switch::DoNotFit => "the sides do not fit in memory together".into(),
        Switch::FailedBesideAnother { cause } => {
            format!("a side failed beside another, and was tried again alone ({cause})")
        }
        Switch::SteadyWithoutTurns => "its tokens come steadily, so token turns would only make the GPU wait".into(),
        Switch::TurnsChangeItsSpeed { factor } => {
            format!("in turns, a request took {factor:.1} times as long as straight through")
        }
        Switch::GpuMemoryNotByProcess => "NVML does not say here which side holds which GPU memory".into(),
        Switch::CannotPace => "a target cannot take the turns that `measure.turns` names".into(),
        Switch::TurnsDisagree { scenario, found } => format!("for `{scenario}`, {}", finding::disagreement(*found)),
    }
}

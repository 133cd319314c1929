//! The machine's memory and GPUs in the course of one life of some processes.

use std::collections::BTreeSet;

use latency_gate_core::note::Disturbance;

use super::turns::Process;
use crate::error::Result;
use crate::machine::gpu::Sample;
use crate::machine::{Host, Tree, Watch};

/// A later round may need a little more than the first.
const MEMORY_MARGIN: f64 = 1.1;

pub struct Vitals {
    watch: Watch,
    free_bytes: u64,
    before_start: Sample,
    when_warm: Sample,
    /// There is one process, so whatever the card has gained is its own.
    is_alone: bool,
    starting: Vec<Sample>,
    /// Since they were warm.
    measured: Vec<Sample>,
}

impl Vitals {
    pub fn before_start(host: &dyn Host, processes: usize) -> Result<Self> {
        let watch = host.watch();
        Ok(Self {
            before_start: watch.now()?,
            watch,
            free_bytes: host.free_bytes(),
            when_warm: Sample::default(),
            is_alone: processes == 1,
            starting: Vec::new(),
            measured: Vec::new(),
        })
    }

    pub fn when_warm(&mut self) -> Result<()> {
        self.starting = self.watch.samples()?;
        self.when_warm = self.starting.last().cloned().unwrap_or_default();
        Ok(())
    }

    pub fn when_measured(&mut self) -> Result<()> {
        self.measured = self.watch.samples()?;
        Ok(())
    }

    pub fn peak_gpu_bytes(&self, process: &Process) -> Option<u64> {
        self.starting.iter().chain(&self.measured).filter_map(|sample| self.gpu_bytes(sample, process)).max()
    }

    pub fn card_now(&self) -> Result<Sample> {
        self.watch.now()
    }

    /// Whether processes came to the card that NVML gives no memory for under the gate's ids, as in a container.
    pub fn cannot_tell_apart(&self, processes: &[Process]) -> bool {
        let has_grown = self.when_warm.used_bytes > self.before_start.used_bytes;
        has_grown && processes.iter().any(|process| own_bytes(&self.when_warm, process).is_none())
    }

    fn gpu_bytes(&self, sample: &Sample, process: &Process) -> Option<u64> {
        if own_bytes(&self.when_warm, process).is_some() || !self.is_alone {
            return own_bytes(sample, process);
        }
        sample.used_bytes?.checked_sub(self.before_start.used_bytes?).filter(|&gained| gained > 0)
    }

    /// An engine that sizes itself by what is free does not fail on a full card; it gets slower.
    pub fn leaves_room(&self, processes: &[Process], most_bytes: Option<u64>) -> bool {
        let fits = |needed: u64, free: u64| needed as f64 * MEMORY_MARGIN <= free as f64;
        let on_host: u64 = processes.iter().filter_map(|process| process.tree.peak_bytes()).sum();
        let fits_on_gpu = match (self.before_start.free_bytes, self.when_warm.free_bytes) {
            (Some(before), Some(now)) => fits(before.saturating_sub(now), before),
            _ => true,
        };
        fits(on_host, self.free_bytes.min(most_bytes.unwrap_or(u64::MAX))) && fits_on_gpu
    }

    /// What happened on the GPUs while the processes were measured.
    pub fn disturbance(&self, processes: &[Process]) -> Option<Disturbance> {
        let throttling = self.measured.iter().find_map(|sample| sample.throttling);
        if let (None, Some(reason)) = (self.before_start.throttling, throttling) {
            return Some(Disturbance::GpuThrottled(reason));
        }
        let listed = |sample: &Sample| -> BTreeSet<u32> { sample.processes.keys().copied().collect() };
        let usual = listed(&self.when_warm);
        let changed: BTreeSet<u32> = self.measured.iter().flat_map(|sample| &listed(sample) ^ &usual).collect();
        if changed.is_empty() {
            return None;
        }
        let trees: Vec<Tree> = processes.iter().map(|process| process.running.processes().tree()).collect();
        let is_ours = |&id: &u32| trees.iter().any(|tree| tree.holds(id));
        (!changed.iter().all(is_ours)).then_some(Disturbance::GpuShared)
    }
}

pub fn own_bytes(sample: &Sample, process: &Process) -> Option<u64> {
    let own = sample.processes.iter().filter(|&(&id, _)| process.tree.holds(id));
    own.filter_map(|(_, &bytes)| bytes).reduce(u64::saturating_add)
}

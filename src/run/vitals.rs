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
    /// Since they were warm.
    measured: Vec<Sample>,
}

impl Vitals {
    pub fn before_start(host: &dyn Host) -> Result<Self> {
        let watch = host.watch();
        let before_start = watch.now()?;
        Ok(Self {
            watch,
            free_bytes: host.free_bytes(),
            before_start,
            when_warm: Sample::default(),
            measured: Vec::new(),
        })
    }

    pub fn when_warm(&mut self, _processes: &[Process]) -> Result<()> {
        self.when_warm = self.watch.samples()?.pop().unwrap_or_default();
        Ok(())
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
    pub fn disturbance(&mut self, processes: &[Process]) -> Result<Option<Disturbance>> {
        self.measured.extend(self.watch.samples()?);
        let throttling = self.measured.iter().find_map(|sample| sample.throttling);
        if let (None, Some(reason)) = (self.before_start.throttling, throttling) {
            return Ok(Some(Disturbance::GpuThrottled(reason)));
        }
        let listed = |sample: &Sample| -> BTreeSet<u32> { sample.processes.keys().copied().collect() };
        let usual = listed(&self.when_warm);
        let changed: BTreeSet<u32> = self.measured.iter().flat_map(|sample| &listed(sample) ^ &usual).collect();
        if changed.is_empty() {
            return Ok(None);
        }
        let trees: Vec<Tree> = processes.iter().map(|process| Tree::of(&process.running.leaders())).collect();
        let is_ours = |&id: &u32| trees.iter().any(|tree| tree.holds(id));
        Ok((!changed.iter().all(is_ours)).then_some(Disturbance::GpuShared))
    }
}

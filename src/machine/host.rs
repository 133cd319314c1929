//! What the run loop asks of the machine that it runs on.

use std::any::Any;
use std::time::Instant;

use latency_gate_core::note::Concern;
use sysinfo::System;

use super::health::{self, Reading};
use super::probe::Probe;
use super::{Cores, Facts, Gpu, Machine};
use crate::error::Result;

pub trait Host {
    fn now(&self) -> Instant;

    /// Waits until no other gate measures on the device, and keeps others off it until the result is dropped.
    fn reserve(&self) -> Result<Box<dyn Any>>;

    /// The cores that all sides share.
    fn cores(&self, count: usize) -> Cores;

    fn free_memory(&self) -> Memory;

    /// What changes from minute to minute, for the report.
    fn state(&self) -> Facts;

    fn concerns(&self) -> Vec<Concern>;

    fn reading(&self) -> Reading;

    fn probe(&self, cores: Option<&Cores>) -> Option<Probe>;
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub host_bytes: u64,
    pub gpu_bytes: u64,
}

impl Host for Machine {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn reserve(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(self.lock()?))
    }

    fn cores(&self, count: usize) -> Cores {
        Cores::last(count)
    }

    /// What a new process could use without swapping or meeting its container's limit.
    fn free_memory(&self) -> Memory {
        let mut system = System::new();
        system.refresh_memory();
        let in_container =
            system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
        Memory {
            host_bytes: system.available_memory().min(in_container),
            gpu_bytes: self.gpu.as_ref().and_then(Gpu::free_memory_bytes).unwrap_or(u64::MAX),
        }
    }

    fn state(&self) -> Facts {
        health::state(self)
    }

    fn concerns(&self) -> Vec<Concern> {
        health::concerns(self)
    }

    fn reading(&self) -> Reading {
        Reading::take(self)
    }

    fn probe(&self, cores: Option<&Cores>) -> Option<Probe> {
        Probe::take(cores)
    }
}

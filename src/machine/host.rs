//! What the run loop asks of the machine that it runs on.

use std::any::Any;
use std::collections::BTreeSet;
use std::time::Instant;

use latency_gate_core::note::Concern;
use sysinfo::System;

use super::health::{self, Reading};
use super::probe::Probe;
use super::{Claim, Cores, Facts, Machine, Task, Tree, Watch, time_turns};
use crate::error::Result;

pub trait Host {
    fn now(&self) -> Instant;

    /// Waits until no other gate measures on the devices, and keeps others off them until the result is dropped.
    fn reserve(&self) -> Result<Box<dyn Any>>;

    /// Finds the GPUs that a started target is on, and makes them the machine's.
    fn locate(&self, tree: &Tree, claim: Option<&Claim>) -> Result<Whereabouts>;

    /// The cores that all sides share.
    fn cores(&self, count: usize) -> Cores;

    /// Keeps the gate off those cores until the result is dropped.
    fn step_aside(&self, cores: &Cores) -> Box<dyn Any>;

    /// Runs all the tasks to their ends, one at a time and for a few milliseconds each.
    fn take_time_turns(&self, tasks: Vec<Task>);

    /// What new processes could use without swapping or meeting their container's limit.
    fn free_bytes(&self) -> u64;

    fn watch(&self) -> Watch;

    /// What changes from minute to minute, for the report.
    fn state(&self) -> Facts;

    fn concerns(&self) -> Vec<Concern>;

    fn reading(&self) -> Result<Reading>;

    fn probe(&self, cores: Option<&Cores>) -> Option<Probe>;
}

#[derive(Debug, Clone, PartialEq)]
pub enum Whereabouts {
    /// With the models of its GPUs, where it was found on any.
    Reserved(BTreeSet<String>),
    /// It is on a GPU that has yet to be reserved.
    Elsewhere,
}

impl Host for Machine {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn reserve(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(self.lock()?))
    }

    fn locate(&self, tree: &Tree, claim: Option<&Claim>) -> Result<Whereabouts> {
        self.follow(tree, claim)
    }

    fn cores(&self, count: usize) -> Cores {
        Cores::choose(count, self.part_of_the_cores())
    }

    fn step_aside(&self, cores: &Cores) -> Box<dyn Any> {
        Box::new(cores.step_aside())
    }

    fn take_time_turns(&self, tasks: Vec<Task>) {
        time_turns::take(tasks);
    }

    fn free_bytes(&self) -> u64 {
        let mut system = System::new();
        system.refresh_memory();
        let in_container =
            system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
        system.available_memory().min(in_container)
    }

    fn watch(&self) -> Watch {
        Watch::of(self.gpus())
    }

    fn state(&self) -> Facts {
        health::state(self)
    }

    fn concerns(&self) -> Vec<Concern> {
        health::concerns(self)
    }

    fn reading(&self) -> Result<Reading> {
        Reading::take(self)
    }

    fn probe(&self, cores: Option<&Cores>) -> Option<Probe> {
        Probe::take(cores)
    }
}

//! What a finished run offers to the untimed pass.

use std::time::Duration;

use latency_gate_core::note::InspectionError;

use super::{Inspection, Traced};
use crate::run::Run;
use crate::workload::Workload;

impl<'a> Run<'a> {
    /// Scenarios with the same number share their processes.
    pub fn group_of(&self, scenario: &str) -> Option<usize> {
        self.groups.iter().position(|group| group.jobs.iter().any(|job| job.scenario == scenario))
    }

    pub fn shapes(&self, scenario: &str) -> usize {
        let mut jobs = self.groups.iter().flat_map(|group| &group.jobs);
        jobs.find(|job| job.scenario == scenario).map_or(0, |job| job.workload.shapes)
    }

    pub fn workload(&self, scenario: &str) -> Option<Workload> {
        self.groups[self.group_of(scenario)?].workload(scenario)
    }

    pub fn inspection(&self, scenario: &str, sides: &[usize]) -> Option<Inspection<'a>> {
        self.groups[self.group_of(scenario)?].inspection(sides)
    }

    pub fn traced(&self, side: usize, scenario: &str, shape: usize) -> Option<&Traced> {
        self.groups[self.group_of(scenario)?].traced(&(side, scenario.to_owned(), shape))
    }

    /// The shapes are of scenarios that share their processes.
    pub fn trace(&mut self, side: usize, shapes: &[(&str, usize)], timeout: Duration) -> Result<(), InspectionError> {
        let Some(group) = shapes.first().and_then(|(scenario, _)| self.group_of(scenario)) else { return Ok(()) };
        let keys = shapes.iter().map(|&(scenario, shape)| (side, scenario.to_owned(), shape));
        self.groups[group].trace_missing(keys.collect(), timeout)
    }
}

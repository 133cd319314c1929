//! What a finished run offers to the untimed pass.

use std::time::Duration;

use latency_gate_core::note::Obstacle;

use super::Run;
use super::inspection::{Traced, Visit};
use crate::workload::Request;

impl<'a> Run<'a> {
    /// Scenarios with the same number share their processes.
    pub fn lineup_of(&self, scenario: &str) -> Option<usize> {
        self.lineups.iter().position(|lineup| lineup.jobs.iter().any(|job| job.scenario == scenario))
    }

    pub fn shapes(&self, scenario: &str) -> usize {
        let mut jobs = self.lineups.iter().flat_map(|lineup| &lineup.jobs);
        jobs.find(|job| job.scenario == scenario).map_or(0, |job| job.workload.shapes)
    }

    /// With its batch size.
    pub fn request(&self, scenario: &str, shape: usize) -> Option<(Request, usize)> {
        self.lineups[self.lineup_of(scenario)?].request(scenario, shape)
    }

    pub fn visit(&self, scenario: &str, sides: &[usize]) -> Option<Visit<'a>> {
        self.lineups[self.lineup_of(scenario)?].visit(sides)
    }

    pub fn traced(&self, side: usize, scenario: &str, shape: usize) -> Option<&Traced> {
        self.lineups[self.lineup_of(scenario)?].traced(&(side, scenario.to_owned(), shape))
    }

    /// The shapes are of scenarios that share their processes.
    pub fn trace(&mut self, side: usize, shapes: &[(&str, usize)], timeout: Duration) -> Result<(), Obstacle> {
        let Some(lineup) = shapes.first().and_then(|(scenario, _)| self.lineup_of(scenario)) else { return Ok(()) };
        let keys = shapes.iter().map(|&(scenario, shape)| (side, scenario.to_owned(), shape));
        self.lineups[lineup].trace_missing(keys.collect(), timeout)
    }
}

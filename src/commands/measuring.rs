//! What every command that measures has in common: opening a run, and telling what it saw.

use latency_gate_core::describe::{self, Details, Sides};
use latency_gate_core::judge::{Baseline, Comparison};
use latency_gate_core::note::Note;
use latency_gate_core::record::{Record, Records};
use latency_gate_core::stats::looks::Looks;

use super::Gate;
use crate::error::Result;
use crate::report::progress;
use crate::run::{Conditions, Job, Run, Side, job};

impl Gate {
    pub(super) fn conditions(&self) -> Conditions<'_> {
        Conditions::new(&self.plan.measure, &self.machine, progress::show)
    }

    pub(super) fn jobs(&self, sides: &[&Side]) -> Result<Vec<Job>> {
        job::jobs(&self.plan, &self.workloads, sides, self.seed)
    }

    /// Of every scenario. The last side is the candidate.
    pub(super) fn open<'a>(&'a self, sides: &[&'a Side], conditions: Conditions<'a>) -> Result<Run<'a>> {
        Run::open(sides, self.jobs(sides)?, conditions)
    }

    /// A run's candidate under the gate's own rules.
    pub(super) fn comparison<'a>(&'a self, run: &'a Run, baseline: Baseline<'a>, looks: Looks) -> Comparison<'a> {
        Comparison::new(&self.plan, baseline, run.candidate(), looks, self.seed)
    }

    /// What the run and its records show, apart from any verdict.
    pub(super) fn describe(&self, run: &Run, comparison: &Comparison) -> (Details, Vec<Note>) {
        let details = self.with_circumstances(describe::details(comparison), run);
        let notes = [self.notes(run), describe::notes(comparison, &details)].concat();
        (details, notes)
    }

    pub(super) fn with_circumstances(&self, details: Details, run: &Run) -> Details {
        Details {
            testbed: Some(self.testbed.clone()),
            seconds: Some(run.elapsed().as_secs_f64()),
            targets: run.targets(),
            machine: self.machine.fingerprint(),
            health: run.health.clone(),
            ..details
        }
    }

    pub(super) fn notes(&self, run: &Run) -> Vec<Note> {
        let mut notes: Vec<Note> = run.sides.iter().flat_map(|side| side.notes.clone()).collect();
        notes.extend(self.notes_on_workloads(run.rounds));
        notes.extend(run.notes().cloned());
        notes
    }
}

/// Of the sides that were measured in this run.
pub(super) fn records(comparison: &Comparison) -> Sides<Vec<Record>> {
    let baseline = comparison.pair_in_turns().map(|pair| Records::from(pair.baseline).into());
    Sides { baseline, candidate: Some(Records::from(comparison.candidate).into()) }
}

//! The candidate against one reference: the sides, the question, and the run that answers it.

use std::collections::BTreeSet;

use latency_gate_core::judge::{Case, Trial};
use latency_gate_core::note::Note;
use latency_gate_core::shard::RouteTrial;
use latency_gate_core::stats::looks::ROUNDS_TO_FAIL;

use super::reference::Reference;
use crate::error::Result;
use crate::gate::Gate;
use crate::gate::decide::{self, Minimum, Question};
use crate::report::model::Comparison;
use crate::run::{self, Conditions, Run, Side};

/// A smaller change of the probe is its own noise, and not worth a word.
const NOTABLE_MACHINE_CHANGE: f64 = 0.03;

pub struct Contest<'a> {
    pub gate: &'a Gate,
    pub replayed: Option<&'a Side>,
    pub candidate: &'a Side,
    pub question: Question<'a>,
}

impl<'a> Contest<'a> {
    pub fn comparison(&self) -> Comparison {
        match (self.replayed, self.question.stored) {
            (Some(_), _) => Comparison::Replay,
            (None, Some(_)) => Comparison::Stored,
            (None, None) => Comparison::None,
        }
    }

    pub fn decide(&self) -> Result<(Vec<Case>, Run<'a>)> {
        let sides: Vec<&Side> = self.replayed.into_iter().chain([self.candidate]).collect();
        let conditions = Conditions {
            needs_probe: self.comparison() == Comparison::Stored,
            lives_long: true,
            as_blessed: self.question.plan.fail_on_drift,
            ..self.gate.conditions()
        };
        let mut run = self.gate.open(&sides, conditions)?;
        let [cases] = decide::decide(&mut run, [&self.question], &self.minimum_for_merge(&sides))?;
        Ok((cases, run))
    }

    /// No shard can tell when a route is decided, so the scenarios of routes run for a fixed number of rounds.
    fn minimum_for_merge(&self, sides: &[&'a Side]) -> Minimum<'a> {
        if self.gate.shard.is_none() {
            return Minimum::default();
        }
        let checked = self.question.plan.routes.iter().filter(|route| !route.checks.is_empty());
        let routes: BTreeSet<&str> = checked.map(|route| route.name.as_str()).collect();
        let called = sides.iter().flat_map(|side| side.scenarios_in(&routes));
        Minimum {
            scenarios: called.filter(|scenario| self.gate.runs(scenario)).collect(),
            rounds: self.rounds_for_merge(),
        }
    }

    fn rounds_for_merge(&self) -> usize {
        self.question.plan.measure.rounds.max(ROUNDS_TO_FAIL).next_multiple_of(2)
    }

    /// `None` unless this is a shard.
    pub fn routes_for_merge(&self, trial: &Trial) -> Option<RouteTrial> {
        self.gate.shard.map(|_| RouteTrial::of(trial, self.rounds_for_merge()))
    }

    pub fn remark_on_machine(&self) -> Option<Note> {
        let differences = self.question.stored?.differences();
        (!differences.is_empty()).then_some(Note::EnvironmentChanged(differences))
    }

    /// What limits the worth of the reference. Stored numbers of another device are worth nothing.
    pub fn remark_on_reference(&self, run: &Run, reference: Option<&Reference>) -> Result<Option<Note>> {
        if let Some(replayed) = self.replayed {
            return Ok(replayed.is_same_stock_model_as(self.candidate).then_some(Note::NoRepositoryCode));
        }
        let found = reference.and_then(|reference| reference.found.as_ref());
        let (Some(stored), Some(found)) = (self.question.stored, found) else { return Ok(None) };
        for (scenario, now) in run.devices() {
            let Some(then) = found.file.newest().devices.get(&scenario) else { continue };
            if *then != now {
                return Err(run::devices_differ(&scenario, then, &now));
            }
        }
        if stored.gpu_changed() {
            return Ok(Some(Note::DriverChanged));
        }
        let probe_change = stored.machine_change(run);
        Ok((probe_change.abs() >= NOTABLE_MACHINE_CHANGE).then_some(Note::MachineChanged { probe_change }))
    }
}

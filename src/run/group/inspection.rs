//! A group's untimed starts: how they run, and the traces that its `gpu_` checks need.

use std::time::Duration;

use latency_gate_core::explain::functions::Likeness;
use latency_gate_core::note::InspectionError;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Records, SharedCores};
use latency_gate_core::schedule::RoundPlan;

use super::{GroupSide, WorkerGroup};
use crate::run::Job;
use crate::run::inspection::{Inspection, Traced};
use crate::target::Form;
use crate::workload::Workload;

/// A side, a scenario, and one of its shapes.
pub type TraceKey = (usize, String, usize);

impl<'a> WorkerGroup<'a> {
    /// `None` unless each of the sides has a target here that the gate starts.
    pub fn inspection(&self, sides: &[usize]) -> Option<Inspection<'a>> {
        let of_place = |&side: &usize| self.sides.iter().chain(&self.left_out).find(|own| own.side == side);
        let sides: Vec<&GroupSide> = sides.iter().map(of_place).collect::<Option<_>>()?;
        let launch =
            |side: &&GroupSide| side.target.launch().filter(|_| side.target.form() != Form::RemoteService).cloned();
        let uses_a_gpu = |side: &&GroupSide| match side.target.form() {
            // A server does not say, and in a container NVML cannot.
            Form::StartedServer => !side.cards.is_empty() || self.jobs.iter().any(Job::checks_gpu_work),
            _ => side.names_a_gpu(),
        };
        let likeness = match (self.turns, self.shared_cores()) {
            (Some(Turns::Process), _) => Likeness::OneAfterAnother,
            (_, Some(SharedCores::Same)) => Likeness::SameCore,
            _ => Likeness::FreeCores,
        };
        Some(Inspection {
            launches: sides.iter().map(launch).collect::<Option<_>>()?,
            sides: sides.iter().map(|side| side.side).collect(),
            conditions: self.conditions,
            cores: self.cores.clone(),
            likeness,
            may_shorten: self.takes_short_requests != Some(false),
            start_time: self.start_time,
            timeout: self.conditions.settings.timeout,
            is_on_gpu: sides.iter().all(uses_a_gpu),
        })
    }

    /// After a round whose `records` are kept.
    pub(super) fn trace_gpu_work(&mut self, plan: &RoundPlan, records: &mut [Records]) {
        let starts_of =
            |job: &Job| plan.get(&job.scenario).filter(|_| job.checks_gpu_work()).map_or(0, |work| work.traces);
        let starts = self.jobs.iter().map(starts_of).max().unwrap_or(0);
        let jobs = self.jobs.iter().filter(|job| starts_of(job) > 0);
        let shapes: Vec<(String, usize)> =
            jobs.flat_map(|job| (0..job.workload.shapes).map(|shape| (job.scenario.clone(), shape))).collect();
        for side in self.sides.iter().map(|own| own.side).collect::<Vec<_>>() {
            let keys: Vec<TraceKey> = shapes.iter().map(|(scenario, shape)| (side, scenario.clone(), *shape)).collect();
            for start in 0..starts {
                let untraced = self.trace(&keys, self.conditions.settings.timeout).err();
                for key in &keys {
                    let Some(process) = records[side].processes.iter_mut().find(|process| process.scenario == key.1)
                    else {
                        continue;
                    };
                    let token =
                        self.traces.get(key).filter(|_| untraced.is_none()).and_then(|traced| traced.token(start));
                    process.usage.gpu_tokens.extend(token);
                    process.usage.untraced.clone_from(&untraced);
                }
                if untraced.is_some() {
                    break;
                }
            }
        }
    }

    /// In one start. The keys are of one side.
    fn trace(&mut self, keys: &[TraceKey], timeout: Duration) -> Result<(), String> {
        let Some((side, ..)) = keys.first() else { return Ok(()) };
        let inspection =
            Inspection { timeout, ..self.inspection(&[*side]).ok_or("the gate does not start the target")? };
        let requests: Vec<_> =
            keys.iter().filter_map(|(_, scenario, shape)| Some((self.workload(scenario)?, *shape))).collect();
        self.traces.extend(keys.iter().cloned().zip(inspection.trace(0, &requests)?));
        Ok(())
    }

    /// Traces those of one side's keys that have not been.
    pub fn trace_missing(&mut self, mut keys: Vec<TraceKey>, timeout: Duration) -> Result<(), InspectionError> {
        keys.retain(|key| !self.traces.contains_key(key));
        self.trace(&keys, timeout).map_err(|cause| InspectionError::Tracing { cause })
    }

    pub fn traced(&self, key: &TraceKey) -> Option<&Traced> {
        self.traces.get(key)
    }

    /// As it was in the first round.
    pub fn workload(&self, scenario: &str) -> Option<Workload> {
        Some(self.jobs.iter().find(|job| job.scenario == scenario)?.workload.for_round(0))
    }
}

//! A group's untimed starts: the terms that they run on, and the traces that its `gpu_` checks need.

use std::time::Duration;

use latency_gate_core::demand::Demand;
use latency_gate_core::explain::functions::Likeness;
use latency_gate_core::judge::gpu::STARTS_TO_FAIL;
use latency_gate_core::note::InspectionError;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, SharedCores};

use super::shortening::Shortening;
use super::{Member, WorkerGroup};
use crate::machine::is_cpu;
use crate::run::Job;
use crate::run::inspection::{Inspection, Traced};
use crate::target::Form;
use crate::workload::Request;

/// A side, a scenario, and one of its shapes.
pub type TraceKey = (usize, String, usize);

impl<'a> WorkerGroup<'a> {
    /// `None` unless each of the sides has a target here that the gate starts.
    pub fn inspection(&self, sides: &[usize]) -> Option<Inspection<'a>> {
        let member = |&side: &usize| self.members.iter().chain(&self.excused).find(|member| member.side == side);
        let members: Vec<&Member> = sides.iter().map(member).collect::<Option<_>>()?;
        let launch =
            |member: &&Member| member.target.launch().filter(|_| member.target.form() != Form::RemoteService).cloned();
        let uses_a_gpu = |member: &&Member| match member.target.form() {
            // A server does not say, and in a container NVML cannot.
            Form::StartedServer => !member.cards.is_empty() || self.jobs.iter().any(Job::checks_gpu_work),
            _ => member.facts.as_ref().is_some_and(|facts| !is_cpu(&facts.device)),
        };
        let likeness = match (self.turns, self.shared_cores()) {
            (Some(Turns::Process), _) => Likeness::OneAfterAnother,
            (_, Some(SharedCores::Same)) => Likeness::SameCore,
            _ => Likeness::FreeCores,
        };
        Some(Inspection {
            launches: members.iter().map(launch).collect::<Option<_>>()?,
            conditions: self.conditions,
            cores: self.cores.clone(),
            likeness,
            may_shorten: self.shortening != Shortening::Nothing,
            start_time: self.start_time,
            timeout: self.conditions.settings.timeout,
            is_on_gpu: members.iter().all(uses_a_gpu),
        })
    }

    /// After a round whose `records` are kept. Adds to each job's first record.
    pub fn trace_gpu_work(&mut self, demand: &Demand, records: &mut [Vec<Record>]) {
        let is_open = |job: &Job| demand.of(&job.scenario).is_some_and(|need| need.gpu_work || self.rounds == 0);
        let jobs = self.jobs.iter().filter(|job| job.checks_gpu_work() && is_open(job));
        let shapes: Vec<(String, usize)> =
            jobs.flat_map(|job| (0..job.workload.shapes).map(|shape| (job.scenario.clone(), shape))).collect();
        let starts = match (self.rounds, self.members.len()) {
            _ if shapes.is_empty() => return,
            // A side alone may be stored, and cannot be given more starts then.
            (0, 1) => STARTS_TO_FAIL,
            (0, _) => 1,
            _ => STARTS_TO_FAIL - 1,
        };
        for side in self.members.iter().map(|member| member.side).collect::<Vec<_>>() {
            let keys: Vec<TraceKey> = shapes.iter().map(|(scenario, shape)| (side, scenario.clone(), *shape)).collect();
            for start in 0..starts {
                let untraced = self.trace(&keys, self.conditions.settings.timeout).err();
                for key in &keys {
                    let Some(first) = records[side].iter_mut().find(|record| record.scenario == key.1) else {
                        continue;
                    };
                    let usage = first.process_usage.get_or_insert_default();
                    let token =
                        self.traces.get(key).filter(|_| untraced.is_none()).and_then(|traced| traced.token(start));
                    usage.gpu_tokens.extend(token);
                    usage.untraced.clone_from(&untraced);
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
        let requests: Vec<_> = keys.iter().filter_map(|(_, scenario, shape)| self.request(scenario, *shape)).collect();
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

    /// The first round's request of that shape, with its batch size.
    pub fn request(&self, scenario: &str, shape: usize) -> Option<(Request, usize)> {
        let workload = self.jobs.iter().find(|job| job.scenario == scenario)?.workload.for_round(0);
        Some((workload.request(shape).clone(), workload.batch_size))
    }
}

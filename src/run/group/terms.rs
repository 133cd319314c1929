//! What the first round settles: whether the sides fit together, their turns, and their cores.

use latency_gate_core::judge::cross_check;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Switch;
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, SharedCores};

use super::{Attempt, Setback, WorkerGroup};
use crate::machine::{Cores, is_cpu};
use crate::run::Job;
use crate::run::turns::{Pace, Process};
use crate::run::vitals::Vitals;
use crate::target::Form;

/// An engine with more busy threads is left to the scheduler, which knows which cores are halves of one.
const MOST_CORES_FOR_A_GPU: usize = 4;

impl WorkerGroup<'_> {
    pub(super) fn pace(&self, job: &Job) -> Pace {
        // A batcher's delay is met even by requests that come one at a time.
        let has_batcher = self.members.iter().any(|member| member.batching.is_some());
        if job.workload.load.is_some() || has_batcher {
            Pace::Load
        } else if self.turns == Some(Turns::Token) {
            Pace::Token
        } else {
            Pace::Request
        }
    }

    /// A remote service's luck is not its processes'.
    pub(super) fn shared_cores(&self) -> Option<SharedCores> {
        let is_started = self.members.iter().all(|member| member.target.form() != Form::RemoteService);
        let has_one_core =
            Cores::CAN_BE_HELD && (self.cores.as_ref().map(Cores::count) == Some(1) || Cores::allowed() == 1);
        (self.runs_together() && is_started).then_some(if has_one_core { SharedCores::Same } else { SharedCores::Free })
    }

    /// With the sides started and warm.
    pub(super) fn settle(&mut self, processes: &[Process], vitals: &Vitals) -> Attempt<()> {
        if self.rounds > 0 || !self.runs_together() {
            return Ok(());
        }
        let is_free_to_choose = self.conditions.settings.turns.is_none();
        if is_free_to_choose && !vitals.leaves_room(processes, self.conditions.settings.memory_bytes) {
            return Err(Setback::Crowded(Switch::DoNotFit));
        }
        if self.jobs.iter().any(|job| job.checks(Metric::GpuMemory)) && vitals.cannot_tell_apart(processes) {
            return Err(Setback::Crowded(Switch::GpuMemoryNotByProcess));
        }
        self.settle_turns(processes);
        if let Some(cores) = self.enough_cores() {
            processes.iter().for_each(|process| process.tree.confine(&cores));
            self.cores = Some(cores);
        }
        Ok(())
    }

    fn settle_turns(&mut self, processes: &[Process]) {
        let can_pace = processes.iter().all(|process| process.running.ready().can_pace);
        // One token is one turn either way.
        let gains = |job: &Job| self.pace(job) != Pace::Load && job.workload.output_tokens > 1;
        match self.turns {
            None if can_pace && self.jobs.iter().any(gains) => self.turns = Some(Turns::Token),
            None => self.turns = Some(Turns::Request),
            Some(Turns::Token) if !can_pace => self.switch(Turns::Request, Switch::CannotPace),
            Some(_) => {}
        }
    }

    /// The cores that the busiest side needs, where that leaves one for the gate or there is only one.
    fn enough_cores(&self) -> Option<Cores> {
        let is_one_at_a_time = self.jobs.iter().all(|job| self.pace(job) != Pace::Load);
        let are_workers = self.members.iter().all(|member| member.target.form() == Form::Worker);
        if self.cores.is_some() || self.conditions.as_blessed || !is_one_at_a_time || !are_workers {
            return None;
        }
        let needs: Option<Vec<usize>> = self.members.iter().map(|member| member.cores_needed).collect();
        let needed = needs?.into_iter().max()?;
        let is_few = needed <= if self.is_on_cpu() { 1 } else { MOST_CORES_FOR_A_GPU };
        let leaves_one = needed < Cores::allowed() || Cores::allowed() == 1;
        (is_few && leaves_one).then(|| self.conditions.host.cores(needed))
    }

    fn is_on_cpu(&self) -> bool {
        let mut facts = self.members.iter().filter_map(|member| member.facts.as_ref());
        facts.all(|facts| is_cpu(&facts.device))
    }

    /// A GPU that is kept busy is steady without token turns, and they make it wait.
    pub(super) fn review_first_round(&mut self, records: &[Vec<Record>]) {
        if self.is_on_cpu() || self.turns != Some(Turns::Token) || self.conditions.settings.turns.is_some() {
            return;
        }
        let requests: Vec<&Record> = records.iter().flatten().filter(|record| self.serves(record)).collect();
        if let Some(why) = cross_check::against_token_turns(&requests) {
            self.switch(Turns::Request, why);
        }
    }
}

//! What the first round settles: whether the sides fit together, their turns, and their cores.

use latency_gate_core::judge::cross_check;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::{Note, Switch};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, Records, SharedCores};

use super::{Attempt, RoundError, WorkerGroup};
use crate::machine::{Cores, is_cpu};
use crate::run::Job;
use crate::run::turns::Process;
use crate::run::vitals::Vitals;
use crate::target::Form;

/// An engine with more busy threads is left to the scheduler, which knows which cores are halves of one.
const MOST_CORES_FOR_A_GPU: usize = 4;

impl WorkerGroup<'_> {
    /// A remote service's variance is not its processes'.
    pub(super) fn shared_cores(&self) -> Option<SharedCores> {
        let is_started = self.sides.iter().all(|side| side.target.form() != Form::RemoteService);
        let cores = self.cores.as_ref().map_or(Cores::allowed(), Cores::count);
        let fill_them = self.sides.iter().all(|side| side.threads.is_some_and(|threads| threads.fill(cores)));
        let are_the_same = Cores::CAN_BE_HELD && (cores == 1 || self.turns == Some(Turns::Time) && fill_them);
        (self.runs_together() && is_started).then_some(if are_the_same { SharedCores::Same } else { SharedCores::Free })
    }

    /// With the sides started and warm.
    pub(super) fn settle(&mut self, processes: &[Process], vitals: &Vitals) -> Attempt<()> {
        if self.rounds > 0 || processes.len() < 2 {
            return Ok(());
        }
        let is_free_to_choose = self.conditions.settings.turns.is_none();
        if is_free_to_choose && !vitals.leaves_room(processes, self.conditions.settings.memory_bytes) {
            return Err(RoundError::Crowded(Switch::DoNotFit));
        }
        if self.jobs.iter().any(|job| job.checks(Metric::GpuMemory)) && vitals.cannot_tell_apart(processes) {
            return Err(RoundError::Crowded(Switch::GpuMemoryNotByProcess));
        }
        self.settle_turns(processes);
        let threads: Option<Vec<usize>> = self.sides.iter().map(|side| Some(side.threads?.busy)).collect();
        let Some(threads) = threads.and_then(|threads| threads.into_iter().max()) else { return Ok(()) };
        match self.cores.as_ref().map(Cores::count) {
            Some(cores) if threads > cores => {
                self.notes.push(Note::TooFewCores { target: self.name(), threads, cores })
            }
            None if self.may_be_held_to(threads) => {
                let cores = self.conditions.host.cores(threads);
                processes.iter().for_each(|process| process.tree.confine(&cores));
                self.cores = Some(cores);
            }
            _ => {}
        }
        Ok(())
    }

    fn settle_turns(&mut self, processes: &[Process]) {
        let can_pace = processes.iter().all(|process| process.running.ready().can_pace);
        // One token is one turn either way.
        let gains = |job: &Job| !self.is_under_load(job) && job.workload.output_tokens > 1;
        // A server does not say where it runs, and in a container NVML cannot.
        let is_on_cpu = self.is_on_cpu() && !processes.iter().any(|process| process.tree.has_a_gpu_open());
        let can_slice = Cores::CAN_BE_HELD && self.are_requests_free();
        match self.turns {
            None if is_on_cpu && can_slice => self.turns = Some(Turns::Time),
            None if can_pace && self.jobs.iter().any(gains) => self.turns = Some(Turns::Token),
            None => self.turns = Some(Turns::Request),
            Some(Turns::Token) if !can_pace => self.switch(Turns::Request, Switch::CannotPace),
            Some(Turns::Time) if !can_slice => self.switch(Turns::Request, Switch::CannotPace),
            Some(_) => {}
        }
    }

    /// Whether that many cores are all that any side will use, and leave one for the gate unless there is only one.
    fn may_be_held_to(&self, cores: usize) -> bool {
        // Requests that overlap may wake threads that the warm-up did not.
        let is_one_at_a_time = !self.jobs.iter().any(|job| self.is_under_load(job));
        let are_workers = self.sides.iter().all(|side| side.target.form() == Form::Worker);
        let is_few = cores <= if self.is_on_cpu() { 1 } else { MOST_CORES_FOR_A_GPU };
        let leaves_one = cores < Cores::allowed() || Cores::allowed() == 1;
        let is_seen = are_workers || self.turns == Some(Turns::Time);
        !self.conditions.as_blessed && is_one_at_a_time && is_seen && is_few && leaves_one
    }

    fn is_on_cpu(&self) -> bool {
        self.sides.iter().all(|side| match side.target.form() {
            Form::Worker => side.facts.as_ref().is_none_or(|facts| is_cpu(&facts.device)),
            Form::StartedServer | Form::RemoteService => side.cards.is_empty(),
        })
    }

    /// A GPU that is kept busy is steady without turns, and turns that change a side's speed measure something else.
    pub(super) fn review_turns(&mut self, records: &[Records]) {
        if !self.turns.is_some_and(Turns::are_paced) || self.conditions.settings.turns.is_some() {
            return;
        }
        let own = |side: &Records| {
            Vec::from_iter(side.requests.iter().filter(|record| self.serves(&record.scenario)).cloned())
        };
        let sides: Vec<Vec<Record>> = records.iter().map(own).collect();
        if let Some(why) = cross_check::against_paced_turns(&sides, !self.is_on_cpu()) {
            self.switch(Turns::Request, why);
        }
    }
}

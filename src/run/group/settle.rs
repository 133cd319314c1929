//! What the first round settles: whether the sides fit together, their turns, and their cores.

use latency_gate_core::judge::cross_check;
use latency_gate_core::metric::Metric;
use latency_gate_core::note::{Note, Switch};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::{Record, Records, SharedCores};

use super::{Attempt, GroupSide, RoundError, WorkerGroup};
use crate::machine::{Cores, Held, Threads, is_cpu};
use crate::run::Job;
use crate::run::turns::Process;
use crate::run::vitals::Vitals;
use crate::target::Form;

impl WorkerGroup<'_> {
    /// A remote service's variance is not its processes'.
    pub(super) fn shared_cores(&self) -> Option<SharedCores> {
        let is_started = self.sides.iter().all(|side| side.target.form() != Form::RemoteService);
        let is_on_a_gpu =
            |side: &GroupSide| !side.cards.is_empty() || side.target.form() == Form::Worker && side.names_a_gpu();
        // In the first round, only the sides that have run have shown where.
        if self.turns == Some(Turns::Process) && self.sides.iter().any(is_on_a_gpu) {
            return Some(SharedCores::Apart);
        }
        let are_the_same = Cores::CAN_BE_HELD && (self.are_threads_held || self.conditions.settings.cores == Some(1));
        (self.runs_together() && is_started).then_some(if are_the_same { SharedCores::Same } else { SharedCores::Free })
    }

    /// With the sides started and warm.
    pub(super) fn settle(&mut self, processes: &[Process], vitals: &Vitals) -> Attempt<()> {
        self.note_what_it_cannot_do(processes);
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
        let turns = self.turns_for(processes);
        if self.turns.replace(turns).is_some_and(|asked| asked != turns) {
            self.switch(turns, Switch::CannotPace);
        }
        self.loads_in_turns &= turns == Turns::Time;
        Ok(())
    }

    fn note_what_it_cannot_do(&mut self, processes: &[Process]) {
        let Some(candidate) = processes.iter().find(|process| self.sides[process.place].is_candidate) else { return };
        let (ready, side) = (candidate.running.ready(), &self.sides[candidate.place]);
        let shares = self.jobs.iter().any(|job| job.workload.shares_anything());
        let overlaps = side.batching.is_none() && self.jobs.iter().any(|job| job.workload.load.is_some());
        let notes = [
            (shares && !ready.keeps_cache).then(|| Note::NoCacheKept { target: side.name.into() }),
            (overlaps && !ready.can_overlap).then(|| Note::NoOverlap { target: side.name.into() }),
        ];
        self.notes.extend(Vec::from_iter(notes.into_iter().flatten().filter(|note| !self.notes.contains(note))));
    }

    /// Cores differ in speed, so the threads that were busy in the warm-up get the same ones on every side.
    pub(super) fn hold_threads(&mut self, processes: &[Process], jobs: &[Job]) -> Vec<Held> {
        (self.cores, self.are_threads_held) = (self.conditions.cores(), false);
        let sides: Option<Vec<&Threads>> = processes.iter().map(|process| process.threads.as_ref()).collect();
        let Some(sides) = sides.filter(|sides| sides.len() > 1) else { return Vec::new() };
        let threads = sides.iter().map(|side| side.cores).max().unwrap_or(1);
        if let Some(cores) = self.conditions.settings.cores
            && self.rounds == 0
            && threads > cores
        {
            self.notes.push(Note::TooFewCores { target: self.name(), threads, cores });
        }
        if self.conditions.as_blessed || jobs.iter().all(|job| self.is_under_load(job)) {
            return Vec::new();
        }
        self.are_threads_held = true;
        let cores = self.cores.get_or_insert_with(|| self.conditions.host.cores(threads));
        sides.iter().flat_map(|side| cores.deal(&side.busy)).collect()
    }

    /// The config's where those are possible, or else the best.
    pub(super) fn turns_for(&self, processes: &[Process]) -> Turns {
        let can_pace = processes.iter().all(|process| process.running.ready().can_pace);
        // One token is one turn either way.
        let gains = |job: &Job| !self.is_under_load(job) && job.workload.output_tokens > 1;
        let has_requests = self.jobs.iter().any(|job| !job.is_an_application);
        let can_slice = Cores::CAN_BE_HELD && self.are_requests_free() && has_requests;
        match self.turns {
            None if can_slice && self.is_on_cpu(processes) => Turns::Time,
            None if can_pace && self.jobs.iter().any(gains) => Turns::Token,
            Some(Turns::Token) if can_pace => Turns::Token,
            Some(Turns::Time) if can_slice => Turns::Time,
            Some(Turns::Process) => Turns::Process,
            _ => Turns::Request,
        }
    }

    /// A server does not say where it runs, and in a container NVML cannot.
    fn is_on_cpu(&self, processes: &[Process]) -> bool {
        processes.iter().all(|process| {
            let side = &self.sides[process.place];
            let says_so = side.target.form() != Form::Worker || is_cpu(&process.running.ready().device);
            says_so && side.cards.is_empty() && !process.tree.has_a_gpu_open()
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
        let mut workers = self.sides.iter().filter(|side| side.target.form() == Form::Worker);
        let is_on_gpu = workers.any(GroupSide::names_a_gpu);
        if let Some(why) = cross_check::against_paced_turns(&sides, is_on_gpu) {
            self.switch(Turns::Request, why);
        }
    }
}

//! A baseline's target and a candidate's, started afresh for every round.

use std::collections::BTreeSet;

use super::turns::{self, Runner};
use super::{BASELINE, CANDIDATE, Conditions, Entrant, Job, warm_up};
use crate::config::Turns;
use crate::console;
use crate::error::{Error, Result};
use crate::machine::{self, Gpu};
use crate::record::Record;
use crate::stats::describe::median;
use crate::target::worker::{Loading, Worker};
use crate::verdict::{Note, Sides, TargetFacts, WorkerFacts};

/// A later round may need a little more than the first.
const MEMORY_MARGIN: f64 = 1.1;

pub struct Pair<'a> {
    /// Never empty, and all with the same targets.
    pub jobs: Vec<Job<'a>>,
    /// Settled in the first round, and `None` for one side alone.
    pub turns: Option<Turns>,
    pub notes: Vec<Note>,
    targets: [Option<Entrant<'a>>; 2],
    facts: [Option<WorkerFacts>; 2],
    loads_ms: [Vec<f64>; 2],
}

impl<'a> Pair<'a> {
    pub fn new(jobs: Vec<Job<'a>>, turns: Option<Turns>) -> Self {
        let targets = jobs[0].targets;
        let turns = turns.filter(|_| targets.iter().all(Option::is_some));
        Self { jobs, turns, notes: Vec::new(), targets, facts: Default::default(), loads_ms: Default::default() }
    }

    pub fn name(&self) -> String {
        let mut names: Vec<&str> = self.targets.iter().flatten().map(|entrant| entrant.name).collect();
        names.dedup();
        names.join(" -> ")
    }

    fn has_both_sides(&self) -> bool {
        self.targets.iter().all(Option::is_some)
    }

    pub fn shares_memory(&self) -> bool {
        self.has_both_sides() && self.turns != Some(Turns::Process)
    }

    pub fn move_to(&mut self, turns: Turns, why: &str) {
        let message = format!("`{}` took turns by {turns}: {why}.", self.name());
        console::status("Switching", format!("to {turns} turns: {why}"));
        self.notes.push(Note::info("turns_changed", message));
        self.turns = Some(turns);
    }

    pub fn facts(&self) -> TargetFacts {
        let side = |side: usize| {
            self.facts[side].clone().map(|facts| WorkerFacts { load_ms: median(&self.loads_ms[side]), ..facts })
        };
        TargetFacts { turns: self.turns, sides: Sides { baseline: side(BASELINE), candidate: side(CANDIDATE) } }
    }

    /// Adds one round of the wanted scenarios to `records`.
    pub fn round(
        &mut self,
        round: usize,
        wanted: Option<&BTreeSet<&str>>,
        conditions: &Conditions,
        records: &mut [Vec<Record>; 2],
    ) -> Result<()> {
        let mut jobs = self.jobs.clone();
        jobs.retain(|job| wanted.is_none_or(|wanted| wanted.contains(job.scenario)));
        if jobs.is_empty() {
            return Ok(());
        }
        if self.shares_memory() && self.facts.iter().any(Option::is_none) {
            self.try_each_alone(&jobs, conditions)?;
        }
        let order = if round.is_multiple_of(2) { [BASELINE, CANDIDATE] } else { [CANDIDATE, BASELINE] };
        let has_both_sides = self.has_both_sides();
        let runner =
            |side, worker| Runner { worker, side, round, loaded_first: has_both_sides.then_some(side == order[0]) };
        if !self.shares_memory() {
            for side in order {
                let Some(worker) = self.start_alone(side, &jobs, conditions)? else { continue };
                let mut alone = [runner(side, worker)];
                jobs.iter().try_for_each(|job| turns::by_request(&mut alone, job, records))?;
            }
            return Ok(());
        }

        // Both load at once. In turn, the first would get the system's scattered free pages and the second
        // whole blocks, which has made the same code 9% faster.
        let loading = order.map(|side| self.load(side, conditions));
        let mut runners = Vec::new();
        for (side, loading) in order.into_iter().zip(loading) {
            runners.extend(
                loading.map(|loading| self.finish_loading(loading?)).transpose()?.map(|worker| runner(side, worker)),
            );
        }
        runners.iter().for_each(|runner| runner.worker.pause());
        for Runner { worker, .. } in &mut runners {
            self.repeat_warm_up(worker, &jobs)?;
            worker.pause();
        }
        let take_turns = if self.settle_turns(&runners) == Turns::Token { turns::by_token } else { turns::by_request };
        jobs.iter().try_for_each(|job| take_turns(&mut runners, job, records))
    }

    /// Finds each side's load time, warm-up and memory, undisturbed by the other.
    fn try_each_alone(&mut self, jobs: &[Job], conditions: &Conditions) -> Result<()> {
        let gpu_free = || conditions.machine.gpu.as_ref().and_then(Gpu::free_memory_bytes).unwrap_or(u64::MAX);
        let (mut host_needed, mut gpu_needed) = (0, 0);
        for side in [BASELINE, CANDIDATE] {
            let before = gpu_free();
            let worker = self.start_alone(side, jobs, conditions);
            // It had the memory to itself, so there is nothing to try again.
            let worker = worker.map_err(|error| Error { out_of_memory: false, ..error })?;
            host_needed += worker.as_ref().and_then(Worker::peak_memory_bytes).unwrap_or(0);
            gpu_needed = before.saturating_sub(gpu_free()).saturating_add(gpu_needed);
        }
        let fits = |needed: u64, free: u64| needed as f64 * MEMORY_MARGIN <= free as f64;
        let host_free = machine::available_memory_bytes().min(conditions.settings.memory_bytes.unwrap_or(u64::MAX));
        if self.turns.is_none() && !(fits(host_needed, host_free) && fits(gpu_needed, gpu_free())) {
            self.move_to(Turns::Process, "the two sides do not fit in memory together");
        }
        Ok(())
    }

    fn settle_turns(&mut self, runners: &[Runner]) -> Turns {
        let can_pace = runners.iter().all(|runner| runner.worker.ready.can_pace);
        if self.turns == Some(Turns::Token) && !can_pace {
            self.move_to(Turns::Request, "a worker cannot wait between tokens");
        }
        // A GPU may overlap one token's work with the next, and token turns are unproven there.
        let on_cpu = runners.iter().all(|runner| runner.worker.ready.device.eq_ignore_ascii_case("cpu"));
        *self.turns.get_or_insert(if can_pace && on_cpu { Turns::Token } else { Turns::Request })
    }

    /// `None` if this pair has no such side.
    fn load(&self, side: usize, conditions: &Conditions) -> Option<Result<Loading>> {
        let Entrant { name, launch } = self.targets[side]?;
        let label = format!("the {} `{name}`", if side == BASELINE { "baseline's target" } else { "target" });
        Some(Loading::start(launch, label, conditions.cores.as_ref(), conditions.settings.timeout))
    }

    fn finish_loading(&self, loading: Loading) -> Result<Worker> {
        let worker = loading.finish()?;
        match self.facts.iter().flatten().find(|facts| facts.device != worker.ready.device) {
            Some(other) => Err(devices_differ(&self.name(), &other.device, &worker.ready.device)),
            None => Ok(worker),
        }
    }

    /// As many passes on both sides, or one would be the warmer.
    fn repeat_warm_up(&self, worker: &mut Worker, jobs: &[Job]) -> Result<()> {
        let passes = self.facts.iter().flatten().map(|facts| warm_up::passes_needed(&facts.warm_up)).max();
        (0..passes.unwrap_or(1)).try_for_each(|_| warm_up::pass(worker, jobs).map(drop))
    }

    /// A loaded and warm worker, if this pair has such a side.
    fn start_alone(&mut self, side: usize, jobs: &[Job], conditions: &Conditions) -> Result<Option<Worker>> {
        let Some((Entrant { name, launch }, loading)) = self.targets[side].zip(self.load(side, conditions)) else {
            return Ok(None);
        };
        let mut worker = self.finish_loading(loading?)?;
        self.loads_ms[side].push(worker.ready.load_ms);
        if self.facts[side].is_some() {
            return self.repeat_warm_up(&mut worker, jobs).map(|()| Some(worker));
        }
        let most = conditions.settings.max_warm_up;
        let warm_up = warm_up::until_settled(most, || warm_up::pass(&mut worker, jobs))?;
        if !warm_up.settled && most > 1 {
            let message =
                format!("`{name}` was still getting faster after {most} warm-up passes; raise `measure.max_warm_up`.");
            self.notes.push(Note::warning("warm_up_unsettled", message));
        }
        self.facts[side] = Some(WorkerFacts {
            description: launch.description.clone(),
            commit: launch.commit.clone(),
            binary_hash: launch.binary_hash.clone(),
            device: worker.ready.device.clone(),
            dtype: worker.ready.dtype.clone(),
            load_ms: worker.ready.load_ms,
            warm_up,
            peak_memory_bytes: worker.peak_memory_bytes(),
        });
        Ok(Some(worker))
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}

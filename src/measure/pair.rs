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
use crate::target::worker::Worker;
use crate::verdict::{Note, Sides, TargetFacts, WorkerFacts};

/// The candidate may need a little more than the side that was measured.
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
        // The side that loads second can run a percent or two faster, so each does so equally often.
        let order = if round.is_multiple_of(2) { [BASELINE, CANDIDATE] } else { [CANDIDATE, BASELINE] };
        let mut runners = Vec::new();
        for side in order {
            let Some(entrant) = self.targets[side] else { continue };
            let gpu_free_before = conditions.machine.gpu.as_ref().and_then(Gpu::free_memory_bytes);
            let worker = self.start(side, entrant, &jobs, conditions)?;
            let loaded_first = self.has_both_sides().then_some(side == order[0]);
            if self.turns.is_none() && loaded_first == Some(true) && !fits_twice(&worker, gpu_free_before, conditions) {
                self.move_to(Turns::Process, "the two sides do not fit in memory together");
            }
            let mut runner = Runner { worker, side, round, loaded_first };
            if self.shares_memory() {
                runner.worker.pause();
                runners.push(runner);
            } else {
                jobs.iter().try_for_each(|job| turns::by_request(std::slice::from_mut(&mut runner), job, records))?;
            }
        }
        if runners.is_empty() {
            return Ok(());
        }
        let take_turns = if self.settle_turns(&runners) == Turns::Token { turns::by_token } else { turns::by_request };
        jobs.iter().try_for_each(|job| take_turns(&mut runners, job, records))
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

    /// A loaded and warm worker.
    fn start(&mut self, side: usize, entrant: Entrant, jobs: &[Job], conditions: &Conditions) -> Result<Worker> {
        let Entrant { name, launch } = entrant;
        let label = format!("the {} `{name}`", if side == BASELINE { "baseline's target" } else { "target" });
        let mut worker = Worker::start(launch, label, conditions.cores.as_ref(), conditions.settings.timeout)?;
        self.require_same_device(&worker.ready.device)?;
        self.loads_ms[side].push(worker.ready.load_ms);

        if self.facts[side].is_some() {
            // As many on both sides, or one would be the warmer.
            let passes = self.facts.iter().flatten().map(|facts| warm_up::passes_needed(&facts.warm_up)).max();
            (0..passes.unwrap_or(1)).try_for_each(|_| warm_up::pass(&mut worker, jobs).map(drop))?;
            return Ok(worker);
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
        Ok(worker)
    }

    fn require_same_device(&self, device: &str) -> Result<()> {
        let other = self.facts.iter().flatten().find(|facts| facts.device != device);
        other.map_or(Ok(()), |other| Err(devices_differ(&self.name(), &other.device, device)))
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}

/// Whether a second worker like this warm one has room.
fn fits_twice(worker: &Worker, gpu_free_before: Option<u64>, conditions: &Conditions) -> bool {
    let fits = |needed: u64, free: u64| needed as f64 * MEMORY_MARGIN <= free as f64;
    let peak = worker.peak_memory_bytes().unwrap_or(0);
    let allowed = conditions.settings.memory_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(peak));
    let gpu_free = conditions.machine.gpu.as_ref().and_then(Gpu::free_memory_bytes);
    fits(peak, machine::available_memory_bytes().min(allowed))
        && gpu_free_before.zip(gpu_free).is_none_or(|(before, now)| fits(before.saturating_sub(now), now))
}

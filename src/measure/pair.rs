//! A baseline's target and a candidate's, started afresh for every round.

use std::collections::BTreeSet;

use latency_gate_core::plan::Turns;
use latency_gate_core::record::Record;
use latency_gate_core::stats::describe::median;

use super::turns::{self, Runner};
use super::{BASELINE, CANDIDATE, Conditions, Entrant, Job, warm_up};
use crate::console;
use crate::error::{Error, Result};
use crate::machine::{self, Gpu};
use crate::target::{Running, Starting};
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
        let jobs = self.jobs.iter().filter(|job| wanted.is_none_or(|wanted| wanted.contains(job.scenario)));
        let jobs: Vec<Job> = jobs.map(|job| Job { workload: job.workload.for_round(round), ..*job }).collect();
        if jobs.is_empty() {
            return Ok(());
        }
        let limit_ms = conditions.settings.time_limit.as_secs_f64() * 1e3;
        if let Some(job) = jobs.iter().find(|job| job.workload.starts_ms.last().is_some_and(|&last| last > limit_ms)) {
            return Err(Error::input(format!(
                "one round of `{}` is scheduled over more than `measure.time_limit`",
                job.scenario
            ))
            .next("raise its rate or `scale`, lower its `requests`, or raise the limit"));
        }
        if self.shares_memory() && self.facts.iter().any(Option::is_none) {
            self.try_each_alone(&jobs, conditions)?;
        }
        let order = if round.is_multiple_of(2) { [BASELINE, CANDIDATE] } else { [CANDIDATE, BASELINE] };
        let has_both_sides = self.has_both_sides();
        let runner =
            |side, running| Runner { running, side, round, loaded_first: has_both_sides.then_some(side == order[0]) };
        if !self.shares_memory() {
            for side in order {
                let Some(running) = self.start_alone(side, &jobs, conditions)? else { continue };
                let mut alone = [runner(side, running)];
                jobs.iter().try_for_each(|job| turns::take(&mut alone, job, false, records))?;
            }
            return Ok(());
        }

        // Both load at once. In turn, the first would get the system's scattered free pages and the second
        // whole blocks, which has made the same code 9% faster.
        let loading = order.map(|side| self.load(side, conditions));
        let mut runners = Vec::new();
        for (side, loading) in order.into_iter().zip(loading) {
            let Some(loading) = loading else { continue };
            runners.push(runner(side, self.finish_loading(loading?, conditions)?));
        }
        runners.iter().for_each(|runner| runner.running.pause());
        for Runner { running, side, .. } in &mut runners {
            self.repeat_warm_up(running, *side, &jobs)?;
            running.pause();
        }
        let by_token = self.settle_turns(&runners) == Turns::Token;
        jobs.iter().try_for_each(|job| turns::take(&mut runners, job, by_token, records))
    }

    /// Whether an endpoint would pass its `max_requests` in that many more rounds.
    pub fn lacks_requests_for(&self, rounds: usize, so_far: usize) -> bool {
        let mut services = self.targets.iter().flatten().filter_map(|entrant| entrant.launch.service.as_ref());
        services.any(|service| {
            service
                .target
                .max_requests
                .is_some_and(|most| service.requests_sent() * (so_far + rounds) > most * so_far.max(1))
        })
    }

    /// Refuses a run of fixed length that an endpoint's `max_requests` would end before it had anything to show.
    pub fn require_requests_for(&self, rounds: usize) -> Result<()> {
        let sent = |job: &Job| {
            (0..rounds).map(|round| job.workload.count_in(round)).sum::<usize>()
                + warm_up::SHAPES_FOR_AN_ENDPOINT.min(job.workload.shapes)
        };
        let planned: usize = self.jobs.iter().map(sent).sum();
        let cap = |entrant: &Entrant<'a>| {
            Some((entrant.name, entrant.launch.service.as_ref()?.target.max_requests.filter(|&most| most < planned)?))
        };
        self.targets.iter().flatten().find_map(cap).map_or(Ok(()), |(name, most)| {
            Err(Error::input(format!("this would send `{name}` {planned} requests, and it may be sent {most}"))
                .next("raise the endpoint's `max_requests`, or lower the scenario's `requests`"))
        })
    }

    pub fn is_remote(&self) -> bool {
        self.targets.iter().flatten().all(|entrant| entrant.launch.is_remote())
    }

    /// Finds each side's load time, warm-up and memory, undisturbed by the other.
    fn try_each_alone(&mut self, jobs: &[Job], conditions: &Conditions) -> Result<()> {
        let gpu_free = || conditions.machine.gpu.as_ref().and_then(Gpu::free_memory_bytes).unwrap_or(u64::MAX);
        let (mut host_needed, mut gpu_needed) = (0, 0);
        for side in [BASELINE, CANDIDATE] {
            let before = gpu_free();
            let running = self.start_alone(side, jobs, conditions);
            // It had the memory to itself, so there is nothing to try again.
            let running = running.map_err(|error| Error { out_of_memory: false, ..error })?;
            host_needed += running.as_ref().and_then(Running::peak_memory_bytes).unwrap_or(0);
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
        let can_pace = runners.iter().all(|runner| runner.running.ready().can_pace);
        if self.turns == Some(Turns::Token) && !can_pace {
            self.move_to(Turns::Request, "a target cannot wait between tokens");
        }
        // A GPU may overlap one token's work with the next, and token turns are unproven there.
        let on_cpu = runners.iter().all(|runner| runner.running.ready().device.eq_ignore_ascii_case("cpu"));
        *self.turns.get_or_insert(if can_pace && on_cpu && !self.jobs.iter().all(Job::is_under_load) {
            Turns::Token
        } else {
            Turns::Request
        })
    }

    /// `None` if this pair has no such side.
    fn load(&self, side: usize, conditions: &Conditions) -> Option<Result<Starting>> {
        let Entrant { name, launch, batching } = self.targets[side]?;
        let label = format!("the {} `{name}`", if side == BASELINE { "baseline's target" } else { "target" });
        Some(Starting::new(launch, batching, &label, conditions.cores.as_ref(), conditions.settings.timeout))
    }

    fn finish_loading(&self, starting: Starting, conditions: &Conditions) -> Result<Running> {
        let running = starting.finish()?;
        let device = &running.ready().device;
        match self.facts.iter().flatten().find(|facts| facts.device != *device && conditions.one_device) {
            Some(other) => Err(devices_differ(&self.name(), &other.device, device)),
            None => Ok(running),
        }
    }

    /// As many passes on both sides, or one would be the warmer. A remote service has not been started again.
    fn repeat_warm_up(&self, running: &mut Running, side: usize, jobs: &[Job]) -> Result<()> {
        if self.targets[side].is_some_and(|entrant| entrant.launch.is_remote()) {
            return Ok(());
        }
        running.warm_batches(jobs[0].workload.request(0))?;
        let passes = self.facts.iter().flatten().map(|facts| warm_up::passes_needed(&facts.warm_up)).max();
        (0..passes.unwrap_or(1)).try_for_each(|_| warm_up::pass(running, jobs).map(drop))
    }

    /// A loaded and warm target, if this pair has such a side.
    pub fn start_alone(&mut self, side: usize, jobs: &[Job], conditions: &Conditions) -> Result<Option<Running>> {
        let Some((Entrant { name, launch, .. }, loading)) = self.targets[side].zip(self.load(side, conditions)) else {
            return Ok(None);
        };
        let mut running = self.finish_loading(loading?, conditions)?;
        self.loads_ms[side].push(running.ready().load_ms);
        if self.facts[side].is_some() {
            return self.repeat_warm_up(&mut running, side, jobs).map(|()| Some(running));
        }
        running.warm_batches(jobs[0].workload.request(0))?;
        let most = if launch.is_remote() { 1 } else { conditions.settings.max_warm_up };
        let warm_up = warm_up::until_settled(most, || warm_up::pass(&mut running, jobs))?;
        if !warm_up.settled && most > 1 {
            let message =
                format!("`{name}` was still getting faster after {most} warm-up passes; raise `measure.max_warm_up`.");
            self.notes.push(Note::warning("warm_up_unsettled", message));
        }
        let ready = running.ready();
        self.facts[side] = Some(WorkerFacts {
            description: launch.description.clone(),
            commit: launch.commit.clone(),
            binary_hash: launch.binary_hash.clone(),
            device: ready.device.clone(),
            dtype: ready.dtype.clone(),
            load_ms: ready.load_ms,
            warm_up,
            peak_memory_bytes: running.peak_memory_bytes(),
        });
        Ok(Some(running))
    }
}

pub fn devices_differ(name: &str, before: &str, now: &str) -> Error {
    Error::measure(format!("`{name}` ran on {before} and then on {now}, so its timings say nothing about the code"))
        .next("give both sides one device; if the move is intended, run `cargo latency-gate bless`")
}

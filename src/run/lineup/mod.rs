//! The targets, one from each side, that serve the same scenarios and take turns.

mod start;

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::batching;
use latency_gate_core::describe::{Sides, TargetFacts, WorkerFacts};
use latency_gate_core::note::{Note, Switch};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::Record;
use latency_gate_core::stats::describe::median;
pub use start::devices_differ;

use super::turns::{self, Pace, Process};
use super::{Conditions, Job, Progress, Side, warm_up};
use crate::error::{Error, Result};
use crate::target::{Form, Target};

pub struct Lineup<'a> {
    /// Never empty.
    pub jobs: Vec<Job>,
    /// Settled in the first round, and `None` for one side alone.
    pub turns: Option<Turns>,
    pub notes: Vec<Note>,
    members: Vec<Member<'a>>,
    conditions: Conditions<'a>,
}

/// One side's target, and what its starts have shown.
struct Member<'a> {
    side: usize,
    is_candidate: bool,
    name: &'a str,
    target: &'a dyn Target,
    batching: Option<&'a batching::Settings>,
    /// `None` until it has been started alone.
    facts: Option<WorkerFacts>,
    loads_ms: Vec<f64>,
}

impl Member<'_> {
    fn facts(&self) -> Option<WorkerFacts> {
        let facts = self.facts.clone()?;
        Some(WorkerFacts { load_ms: median(&self.loads_ms), ..facts })
    }
}

impl<'a> Lineup<'a> {
    /// Scenarios that share their targets share their processes, but a batcher has instances of its own.
    pub fn all(sides: &[&'a Side], jobs: Vec<Job>, conditions: Conditions<'a>) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<Job>>::new();
        for job in jobs {
            let targets: Vec<Option<&str>> = sides.iter().map(|side| side.target_name(&job.scenario)).collect();
            let has_batcher = sides.iter().any(|side| side.recipe.batchers.contains_key(&job.scenario));
            groups.entry((targets, has_batcher.then(|| job.scenario.clone()))).or_default().push(job);
        }
        groups.into_values().map(|jobs| Self::new(sides, jobs, conditions)).collect()
    }

    fn new(sides: &[&'a Side], jobs: Vec<Job>, conditions: Conditions<'a>) -> Self {
        let scenario = &jobs[0].scenario;
        let member = |(place, side): (usize, &&'a Side)| {
            let (name, target) = side.targets.get_key_value(side.target_name(scenario)?)?;
            Some(Member {
                side: place,
                is_candidate: place + 1 == sides.len(),
                name,
                target: target.as_ref(),
                batching: side.recipe.batchers.get(scenario),
                facts: None,
                loads_ms: Vec::new(),
            })
        };
        let members: Vec<Member> = sides.iter().enumerate().filter_map(member).collect();
        let turns = if members.len() > 1 { conditions.settings.turns } else { None };
        Self { jobs, turns, notes: Vec::new(), members, conditions }
    }

    pub fn name(&self) -> String {
        let mut names: Vec<&str> = self.members.iter().map(|member| member.name).collect();
        names.dedup();
        names.join(" -> ")
    }

    pub fn facts(&self) -> TargetFacts {
        let baseline = self.members.iter().find(|member| !member.is_candidate).and_then(Member::facts);
        let candidate = self.members.iter().find(|member| member.is_candidate).and_then(Member::facts);
        TargetFacts { turns: self.turns, sides: Sides { baseline, candidate } }
    }

    pub fn is_remote(&self) -> bool {
        self.members.iter().all(|member| member.target.form() == Form::RemoteService)
    }

    pub fn shares_memory(&self) -> bool {
        self.members.len() > 1 && self.turns != Some(Turns::Process)
    }

    pub fn switch(&mut self, turns: Turns, why: Switch) {
        (self.conditions.show)(Progress::Switching { turns, why: &why });
        self.notes.push(Note::TurnsChanged { target: self.name(), turns, why });
        self.turns = Some(turns);
    }

    /// Adds one round of the wanted scenarios to each side's `records`.
    pub fn round(&mut self, round: usize, wanted: Option<&BTreeSet<&str>>, records: &mut [Vec<Record>]) -> Result<()> {
        let jobs = self.jobs_of(round, wanted)?;
        if jobs.is_empty() {
            return Ok(());
        }
        if self.shares_memory() && self.members.iter().any(|member| member.facts.is_none()) {
            self.try_each_alone(&jobs)?;
        }
        // Of any two sides, each is then first in every other round.
        let mut order: Vec<usize> = (0..self.members.len()).collect();
        if !round.is_multiple_of(2) {
            order.reverse();
        }

        if self.shares_memory() {
            let mut processes = self.start_together(&order, round, &jobs)?;
            self.settle_turns(&processes);
            return jobs.iter().try_for_each(|job| turns::take(&mut processes, job, self.pace(job), records));
        }
        for member in order {
            let running = self.start_alone(member, &jobs)?;
            let mut alone = [self.process(member, round, running)];
            jobs.iter().try_for_each(|job| turns::take(&mut alone, job, self.pace(job), records))?;
        }
        Ok(())
    }

    fn jobs_of(&self, round: usize, wanted: Option<&BTreeSet<&str>>) -> Result<Vec<Job>> {
        let limit_ms = self.conditions.settings.time_limit.as_secs_f64() * 1e3;
        let mut jobs = Vec::new();
        for job in self.jobs.iter().filter(|job| wanted.is_none_or(|wanted| wanted.contains(job.scenario.as_str()))) {
            let workload = job.workload.for_round(round);
            if workload.starts_ms.last().is_some_and(|&last| last > limit_ms) {
                let cause = format!("one round of `{}` is scheduled over more than `measure.time_limit`", job.scenario);
                return Err(
                    Error::input(cause).next("raise its rate or `scale`, lower its `requests`, or raise the limit")
                );
            }
            jobs.push(Job { scenario: job.scenario.clone(), workload, all_straight: job.all_straight });
        }
        Ok(jobs)
    }

    fn pace(&self, job: &Job) -> Pace {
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

    fn settle_turns(&mut self, processes: &[Process]) {
        let can_pace = processes.iter().all(|process| process.running.ready().can_pace);
        // A GPU may overlap one token's work with the next, and token turns are unproven there.
        let is_on_cpu = processes.iter().all(|process| process.running.ready().device.eq_ignore_ascii_case("cpu"));
        let is_all_load = self.jobs.iter().all(|job| self.pace(job) == Pace::Load);
        match self.turns {
            None if can_pace && is_on_cpu && !is_all_load => self.turns = Some(Turns::Token),
            None => self.turns = Some(Turns::Request),
            Some(Turns::Token) if !can_pace => self.switch(Turns::Request, Switch::CannotPace),
            Some(_) => {}
        }
    }

    /// Whether an endpoint would pass its `max_requests` in that many more rounds.
    pub fn lacks_requests_for(&self, rounds: usize, so_far: usize) -> bool {
        let mut quotas = self.members.iter().filter_map(|member| member.target.quota());
        quotas.any(|quota| quota.sent * (so_far + rounds) > quota.most * so_far.max(1))
    }

    /// Refuses a run of fixed length that an endpoint's `max_requests` would end before it had anything to show.
    pub fn require_requests_for(&self, rounds: usize) -> Result<()> {
        let of_job = |Job { workload, .. }: &Job| {
            let measured: usize = (0..rounds).map(|round| workload.count_in(round)).sum();
            measured + warm_up::SHAPES_FOR_AN_ENDPOINT.min(workload.shapes)
        };
        let planned: usize = self.jobs.iter().map(of_job).sum();
        for Member { name, target, .. } in &self.members {
            let most = target.quota().map_or(usize::MAX, |quota| quota.most);
            if planned > most {
                return Err(Error::input(format!(
                    "this would send `{name}` {planned} requests, and it may be sent {most}"
                ))
                .next("raise the endpoint's `max_requests`, or lower the scenario's `requests`"));
            }
        }
        Ok(())
    }
}

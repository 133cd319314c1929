//! The targets, one from each side, that serve the same scenarios and take turns.

mod portion;
mod shortening;
mod start;
mod terms;
mod usage;
mod visits;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use latency_gate_core::batching;
use latency_gate_core::demand::{Demand, Need};
use latency_gate_core::describe::{Sides, TargetFacts, WorkerFacts};
use latency_gate_core::note::{Disturbance, Note, Switch};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::Record;
use latency_gate_core::stats::describe::median;
use shortening::Shortening;
pub use start::devices_differ;

use super::inspection::Traced;
use super::turns;
use super::vitals::Vitals;
use super::warm_up::Cost;
use super::{Conditions, Job, Progress, Side, warm_up};
use crate::error::{Error, Result};
use crate::machine::Cores;
use crate::target::{Form, Target};

pub struct WorkerGroup<'a> {
    /// Never empty.
    pub jobs: Vec<Job>,
    /// Settled in the first round, and `None` for one side alone.
    pub turns: Option<Turns>,
    pub notes: Vec<Note>,
    /// What the candidate had open once it was first warm.
    pub candidates_files: BTreeSet<PathBuf>,
    /// In the order of their sides.
    members: Vec<Member<'a>>,
    /// Those that sit the next round out.
    excused: Vec<Member<'a>>,
    conditions: Conditions<'a>,
    /// The config's, or those that the first round showed to be enough.
    cores: Option<Cores>,
    rounds: usize,
    /// What the latest start took to load.
    start_time: Duration,
    /// By scenario, on the first side that was warm.
    costs: BTreeMap<String, Cost>,
    shortening: Shortening,
    /// The latest of each.
    traces: BTreeMap<visits::TraceKey, Traced>,
}

/// One side's target, and what its starts have shown.
struct Member<'a> {
    side: usize,
    is_candidate: bool,
    name: &'a str,
    target: &'a dyn Target,
    batching: Option<&'a batching::Settings>,
    /// `None` until it has been warmed up.
    facts: Option<WorkerFacts>,
    loads_ms: Vec<f64>,
    /// The models of the GPUs that it was found on.
    cards: BTreeSet<String>,
    cores_needed: Option<usize>,
    only_the_opening_is_cold: bool,
}

impl Member<'_> {
    fn facts(&self) -> Option<WorkerFacts> {
        let facts = self.facts.clone()?;
        Some(WorkerFacts { load_ms: median(&self.loads_ms), ..facts })
    }
}

/// What one round is to hold.
struct Round {
    number: usize,
    jobs: Vec<Job>,
    /// By job.
    needs: Vec<Need>,
    is_filled: bool,
}

/// Why a round was given up.
pub enum Setback {
    Failed(Error),
    /// The sides cannot run beside each other.
    Crowded(Switch),
    /// A target is on a GPU that has yet to be reserved.
    OtherGpu,
    /// A target has refused a shortened request, and will be sent no more of them.
    TooShort,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Attempt<T> = std::result::Result<T, Setback>;

impl<'a> WorkerGroup<'a> {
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
                cards: BTreeSet::new(),
                cores_needed: None,
                only_the_opening_is_cold: false,
            })
        };
        let members: Vec<Member> = sides.iter().enumerate().filter_map(member).collect();
        let turns = if members.len() > 1 { conditions.settings.turns } else { None };
        Self {
            jobs,
            turns,
            notes: Vec::new(),
            candidates_files: BTreeSet::new(),
            members,
            excused: Vec::new(),
            conditions,
            cores: None,
            rounds: 0,
            start_time: Duration::ZERO,
            costs: BTreeMap::new(),
            shortening: Shortening::PromptsAndAnswers,
            traces: BTreeMap::new(),
        }
    }

    pub fn has_side(&self, side: usize) -> bool {
        self.members.iter().any(|member| member.side == side)
    }

    pub fn excuse(&mut self, is_excused: impl Fn(usize) -> bool) {
        self.excused.extend(self.members.extract_if(.., |member| is_excused(member.side)));
    }

    pub fn recall_all(&mut self) {
        self.members.append(&mut self.excused);
        self.members.sort_by_key(|member| member.side);
    }

    pub fn name(&self) -> String {
        let mut names: Vec<&str> = self.members.iter().map(|member| member.name).collect();
        names.dedup();
        names.join(" -> ")
    }

    pub fn facts(&self) -> TargetFacts {
        let baseline = self.members.iter().find(|member| !member.is_candidate).and_then(Member::facts);
        let candidate = self.members.iter().find(|member| member.is_candidate).and_then(Member::facts);
        let cores = self.cores.as_ref().map(Cores::count);
        TargetFacts { turns: self.turns, cores, sides: Sides { baseline, candidate } }
    }

    pub fn is_remote(&self) -> bool {
        self.members.iter().all(|member| member.target.form() == Form::RemoteService)
    }

    fn are_requests_free(&self) -> bool {
        self.members
            .iter()
            .all(|Member { target, .. }| target.form() != Form::RemoteService && target.quota().is_none())
    }

    fn serves(&self, record: &Record) -> bool {
        self.jobs.iter().any(|job| job.scenario == record.scenario)
    }

    fn cost(&self, job: &Job) -> Cost {
        self.costs.get(&job.scenario).copied().unwrap_or_default()
    }

    /// The round's job whose first token comes soonest.
    fn cheapest<'r>(&self, round: &'r Round) -> Option<&'r Job> {
        round.jobs.iter().min_by(|a, b| self.cost(a).ttft_ms.total_cmp(&self.cost(b).ttft_ms))
    }

    fn runs_together(&self) -> bool {
        self.members.len() > 1 && self.turns != Some(Turns::Process)
    }

    pub fn switch(&mut self, turns: Turns, why: Switch) {
        (self.conditions.show)(Progress::Switching { turns, why: &why });
        self.notes.push(Note::TurnsChanged { target: self.name(), turns, why });
        self.turns = Some(turns);
    }

    /// Adds one round to each side's `records`. `earlier` are the candidate's so far.
    pub fn round(
        &mut self,
        number: usize,
        demand: &Demand,
        earlier: &[Record],
        records: &mut [Vec<Record>],
    ) -> Attempt<Option<Disturbance>> {
        let mut round = self.plan_round(number, demand, earlier)?;
        if round.jobs.is_empty() || self.members.is_empty() {
            return Ok(None);
        }
        let is_free_to_choose = self.conditions.settings.turns.is_none();
        if self.turns == Some(Turns::Token) && is_free_to_choose && round.needs.iter().any(Need::weighs_stalls) {
            self.switch(Turns::Request, Switch::StallsNowAndThen);
        }
        // Of any two sides, each is then first in every other round.
        let mut order: Vec<usize> = (0..self.members.len()).collect();
        if !number.is_multiple_of(2) {
            order.reverse();
        }
        let mut disturbance = None;
        for group in order.chunks(if self.runs_together() { order.len() } else { 1 }) {
            let found = self.serve(group, &mut round, records).map_err(|setback| self.reconsider(setback))?;
            disturbance = disturbance.or(found);
        }
        self.time_loads_alone(&order, &round.jobs, records)?;
        Ok(disturbance)
    }

    /// Takes in a round that the run has kept.
    pub fn keep_round(&mut self, records: &[Vec<Record>]) {
        if !records.iter().flatten().any(|record| self.serves(record)) {
            return;
        }
        if self.rounds == 0 {
            self.review_first_round(records);
        }
        self.rounds += 1;
    }

    /// One life of a group of members.
    fn serve(
        &mut self,
        group: &[usize],
        round: &mut Round,
        records: &mut [Vec<Record>],
    ) -> Attempt<Option<Disturbance>> {
        let host = self.conditions.host;
        let mut vitals = Vitals::before_start(host, group.len())?;
        let mut processes = self.start(group, round.number, &round.jobs)?;
        vitals.when_warm()?;
        self.settle(&processes, &vitals)?;
        for process in &mut processes {
            process.cores = self.shared_cores();
            process.earlier_peaks = process.tree.restart_peaks();
        }
        // Sides that run one after another must be sent the same.
        if !std::mem::replace(&mut round.is_filled, true) {
            let count = round.jobs.len();
            round.jobs.iter_mut().zip(&round.needs).for_each(|(job, need)| self.fill(job, need, count));
        }

        let _aside = self.cores.as_ref().map(|cores| host.step_aside(cores));
        for job in &round.jobs {
            turns::take(&mut processes, job, self.pace(job), records)?;
        }
        self.try_short_answers(&mut processes, round)?;
        for job in &round.jobs {
            turns::time_first_tokens(&mut processes, job, records)?;
        }
        vitals.when_measured()?;
        let disturbance = vitals.disturbance(&processes);
        self.record_usage(&mut processes, round, &vitals, records)?;
        processes.iter_mut().for_each(|process| process.running.dismiss());
        Ok(disturbance)
    }

    /// Memory that ran out may be enough for one side at a time.
    fn reconsider(&self, setback: Setback) -> Setback {
        match setback {
            Setback::Failed(error) if error.out_of_memory && self.runs_together() => {
                Setback::Crowded(Switch::OutOfMemory)
            }
            other => other,
        }
    }

    fn plan_round(&self, number: usize, demand: &Demand, earlier: &[Record]) -> Result<Round> {
        let limit_ms = self.conditions.settings.time_limit.as_secs_f64() * 1e3;
        // A process's peak comes from all that it serves.
        let needs_peaks = self.jobs.iter().any(|job| demand.of(&job.scenario).is_some_and(|need| need.peaks));
        let mut round = Round { number, jobs: Vec::new(), needs: Vec::new(), is_filled: false };
        for job in &self.jobs {
            let need = match demand.of(&job.scenario) {
                need if needs_peaks => need.unwrap_or_default().made_whole(),
                Some(need) => need,
                None => continue,
            };
            let mut job = Job { workload: job.workload.for_round(number), ..job.clone() };
            if job.workload.starts_ms.last().is_some_and(|&last| last > limit_ms) {
                let cause = format!("one round of `{}` is scheduled over more than `measure.time_limit`", job.scenario);
                return Err(
                    Error::input(cause).next("raise its rate or `scale`, lower its `requests`, or raise the limit")
                );
            }
            self.trim(&mut job, &need, earlier);
            round.jobs.push(job);
            round.needs.push(need);
        }
        Ok(round)
    }

    /// Whether an endpoint would pass its `max_requests` in that many more rounds.
    pub fn lacks_requests_for(&self, rounds: usize, so_far: usize) -> bool {
        let mut quotas = self.members.iter().filter_map(|member| member.target.quota());
        quotas.any(|quota| quota.sent * (so_far + rounds) > quota.most * so_far.max(1))
    }

    /// Refuses a run of fixed length that an endpoint's `max_requests` would end before it had anything to show.
    pub fn require_requests_for(&self, rounds: usize) -> Result<()> {
        for Member { name, target, .. } in &self.members {
            let of_job = |Job { workload, .. }: &Job| {
                let measured: usize = (0..rounds).map(|round| workload.count_in(round)).sum();
                measured + warm_up::shapes(target.form(), workload)
            };
            let planned: usize = self.jobs.iter().map(of_job).sum();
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

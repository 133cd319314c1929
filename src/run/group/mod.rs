//! The targets, one from each side, that serve the same scenarios and take turns.

mod inspection;
mod requests;
mod routes;
mod settle;
mod start;
mod usage;
mod warm_up;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use latency_gate_core::batching;
use latency_gate_core::describe::{Sides, TargetFacts, WorkerFacts};
use latency_gate_core::note::{Disturbance, Note, Switch};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::Records;
use latency_gate_core::schedule::{self, Cost, Costs, RoundPlan};
use latency_gate_core::stats::describe::median;
pub use start::devices_differ;

use super::inspection::Traced;
use super::vitals::Vitals;
use super::{Conditions, Job, Progress, Side};
use crate::error::{Error, Result};
use crate::machine::{Cores, Held, is_cpu};
use crate::target::{Form, Target};
use crate::workload::Workload;

pub struct WorkerGroup<'a> {
    /// Never empty.
    pub jobs: Vec<Job>,
    /// Settled in the first round, and `None` for one side alone.
    pub turns: Option<Turns>,
    pub notes: Vec<Note>,
    /// What the candidate had open once it was first warm.
    pub candidates_files: BTreeSet<PathBuf>,
    /// Of every group's scenarios, which a route may call beside this one's.
    workloads: Rc<BTreeMap<String, Workload>>,
    /// In their order in the run.
    sides: Vec<GroupSide<'a>>,
    /// The one that did not fit.
    left_out: Option<GroupSide<'a>>,
    conditions: Conditions<'a>,
    /// The config's, or those of the latest start's busy threads.
    cores: Option<Cores>,
    are_threads_held: bool,
    loads_in_turns: bool,
    /// No side kept more than one busy while it loaded.
    loads_on_one_core: bool,
    /// Nor in the latest whole round. One scenario alone may need fewer than all do.
    serves_on_one_core: bool,
    rounds: usize,
    /// What the latest start took to load.
    start_time: Duration,
    /// By scenario, on all sides together.
    pass_times: BTreeMap<String, Duration>,
    /// Whether the baseline takes shorter requests than its scenarios', once a soak has tried. Nothing obliges it to.
    takes_short_requests: Option<bool>,
    /// By scenario, the mean time of its very first requests.
    first_pass_ms: BTreeMap<String, f64>,
    never_cold: BTreeSet<String>,
    /// The latest soak was refused, and the next round makes up for it.
    owes_a_soak: bool,
    /// By scenario, the latest round whose answers were kept, and the number of its requests.
    answered_in: BTreeMap<String, (usize, usize)>,
    /// By side, scenario and shape, the length that a text had when it was first timed.
    lengths: BTreeMap<(usize, String, usize), usize>,
    /// The latest of each.
    traces: BTreeMap<inspection::TraceKey, Traced>,
}

/// One side's target, and what its starts have shown.
struct GroupSide<'a> {
    /// Its place in the run.
    side: usize,
    is_candidate: bool,
    whole: &'a Side,
    name: &'a str,
    target: &'a dyn Target,
    batching: Option<&'a batching::Settings>,
    model_hash: String,
    /// `None` until it has been warmed up.
    facts: Option<WorkerFacts>,
    loads_ms: Vec<f64>,
    /// The models of the GPUs that it was found on.
    cards: BTreeSet<String>,
}

impl GroupSide<'_> {
    fn facts(&self) -> Option<WorkerFacts> {
        let facts = self.facts.clone()?;
        Some(WorkerFacts { load_ms: median(&self.loads_ms), ..facts })
    }

    /// Only a worker says which device it is on.
    fn names_a_gpu(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| !is_cpu(&facts.device))
    }
}

/// A group's part of a round.
struct Round<'p> {
    number: usize,
    jobs: Vec<Job>,
    plan: RoundPlan,
    /// Plans it again from the group's own costs, once its first warm-up has shown them.
    replan: Option<&'p dyn Fn(Costs) -> RoundPlan>,
    /// It has only some of the group's scenarios.
    is_confirming: bool,
}

/// Why a round was given up.
pub enum RoundError {
    Failed(Error),
    /// The candidate crashed, and the other sides then served the same round.
    Crashed(Error),
    /// The sides cannot run beside each other.
    Crowded(Switch),
    /// A target is on a GPU that has yet to be reserved.
    OtherGpu,
}

impl From<Error> for RoundError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Attempt<T> = std::result::Result<T, RoundError>;

impl<'a> WorkerGroup<'a> {
    /// Scenarios that share their targets share their processes, but a batcher has instances of its own.
    pub fn all(sides: &[&'a Side], jobs: Vec<Job>, conditions: Conditions<'a>) -> Vec<Self> {
        let called = jobs.iter().filter(|job| !job.routes.is_empty());
        let workloads = Rc::new(BTreeMap::from_iter(called.map(|job| (job.scenario.clone(), job.workload.clone()))));
        let mut groups = BTreeMap::<_, Vec<Job>>::new();
        for job in jobs {
            let targets: Vec<Option<&str>> = sides.iter().map(|side| side.target_name(&job.scenario)).collect();
            let has_batcher = sides.iter().any(|side| side.recipe.batchers.contains_key(&job.scenario));
            groups.entry((targets, has_batcher.then(|| job.scenario.clone()))).or_default().push(job);
        }
        groups.into_values().map(|jobs| Self::new(sides, jobs, Rc::clone(&workloads), conditions)).collect()
    }

    fn new(
        all: &[&'a Side],
        mut jobs: Vec<Job>,
        workloads: Rc<BTreeMap<String, Workload>>,
        conditions: Conditions<'a>,
    ) -> Self {
        let scenario = &jobs[0].scenario;
        let of_side = |(place, side): (usize, &&'a Side)| {
            let (name, target) = side.targets.get_key_value(side.target_name(scenario)?)?;
            Some(GroupSide {
                side: place,
                is_candidate: place + 1 == all.len(),
                whole: side,
                name,
                target: target.as_ref(),
                batching: side.recipe.batchers.get(scenario),
                model_hash: side.recipe.targets.get(name)?.model_hash(),
                facts: None,
                loads_ms: Vec::new(),
                cards: BTreeSet::new(),
            })
        };
        let sides: Vec<GroupSide> = all.iter().enumerate().filter_map(of_side).collect();
        crate::workload::never_repeat(jobs.iter_mut().map(|job| (job.scenario.as_str(), &mut job.workload)).collect());
        // Threads are held only until the first load, and short answers are the quickest to show a process warm.
        jobs.sort_by_key(|job| (job.workload.load.is_some() || job.is_an_application, job.workload.output_tokens));
        Self {
            jobs,
            turns: if sides.len() > 1 { conditions.settings.turns } else { None },
            notes: Vec::new(),
            candidates_files: BTreeSet::new(),
            workloads,
            sides,
            left_out: None,
            conditions,
            cores: None,
            are_threads_held: false,
            loads_in_turns: false,
            loads_on_one_core: false,
            serves_on_one_core: false,
            rounds: 0,
            start_time: Duration::ZERO,
            pass_times: BTreeMap::new(),
            takes_short_requests: None,
            first_pass_ms: BTreeMap::new(),
            never_cold: BTreeSet::new(),
            owes_a_soak: false,
            answered_in: BTreeMap::new(),
            lengths: BTreeMap::new(),
            traces: BTreeMap::new(),
        }
    }

    pub fn has_side(&self, side: usize) -> bool {
        self.sides.iter().any(|own| own.side == side)
    }

    pub fn leave_out(&mut self, side: usize) {
        self.left_out = self.sides.extract_if(.., |own| own.side == side).next();
    }

    pub fn name(&self) -> String {
        let mut names: Vec<&str> = self.sides.iter().map(|side| side.name).collect();
        names.dedup();
        names.join(" -> ")
    }

    pub fn facts(&self) -> TargetFacts {
        let baseline = self.sides.iter().find(|side| !side.is_candidate).and_then(GroupSide::facts);
        let candidate = self.sides.iter().find(|side| side.is_candidate).and_then(GroupSide::facts);
        let cores = self.cores.as_ref().map(Cores::count);
        TargetFacts { turns: self.turns, cores, sides: Sides { baseline, candidate } }
    }

    pub fn costs(&self) -> Costs {
        // Numbers that may be stored or held to stored ones must always be of the same work.
        let is_fixed = self.sides.len() == 1 || self.conditions.as_blessed || !self.are_requests_free();
        let cost = |job: &Job| Cost {
            start: self.start_time * if self.runs_together() { 1 } else { self.sides.len() as u32 },
            pass: self.pass_times.get(&job.scenario).copied().unwrap_or_default(),
            usual_passes: job.workload.repeats * job.workload.requests.len() / self.pass_size(job),
            requests: self.pass_size(job),
            is_fixed: is_fixed || self.is_under_load(job),
            in_time_turns: self.turns == Some(Turns::Time),
            group: self.jobs[0].scenario.clone(),
            routes: job.routes.clone(),
        };
        self.jobs.iter().map(|job| (job.scenario.clone(), cost(job))).collect()
    }

    pub fn is_remote(&self) -> bool {
        self.sides.iter().all(|side| side.target.form() == Form::RemoteService)
    }

    fn are_requests_free(&self) -> bool {
        self.sides.iter().all(|side| side.target.form() != Form::RemoteService && side.target.quota().is_none())
    }

    fn runs_together(&self) -> bool {
        self.sides.len() > 1 && self.turns != Some(Turns::Process)
    }

    pub fn switch(&mut self, turns: Turns, why: Switch) {
        (self.conditions.show)(Progress::Switching { turns, why: &why });
        self.notes.push(Note::TurnsChanged { target: self.name(), turns, why });
        (self.turns, self.loads_in_turns) = (Some(turns), false);
    }

    /// Adds its part of a round to each side's `records`.
    pub fn round(
        &mut self,
        number: usize,
        plan: &RoundPlan,
        replan: &dyn Fn(Costs) -> RoundPlan,
        records: &mut [Records],
    ) -> Attempt<Option<Disturbance>> {
        let jobs = self.jobs_of(number, plan)?;
        if jobs.is_empty() || self.sides.is_empty() {
            return Ok(None);
        }
        let disagreement = jobs.iter().find_map(|job| Some((job, plan[&job.scenario].needs_request_turns?)));
        if let (Some((job, found)), true) = (disagreement, self.turns.is_some_and(Turns::are_paced)) {
            self.switch(Turns::Request, Switch::TurnsDisagree { scenario: job.scenario.clone(), found });
        }
        let (is_confirming, replan) = (jobs.len() < self.jobs.len(), (self.rounds == 0).then_some(replan));
        let mut round = Round { number, jobs, plan: plan.clone(), replan, is_confirming };
        // Of any two sides, each is then first in every other round.
        let mut order: Vec<usize> = (0..self.sides.len()).collect();
        if !number.is_multiple_of(2) {
            order.reverse();
        }
        match self.serve_all(&order, &mut round, records) {
            Err(RoundError::Failed(error)) => Err(self.reconsider(error, &mut round, records.len())),
            other => other,
        }
    }

    fn jobs_of(&self, round: usize, plan: &RoundPlan) -> Result<Vec<Job>> {
        let limit_ms = self.conditions.settings.time_limit.as_secs_f64() * 1e3;
        let of_round = |job: &Job| {
            let workload = job.workload.for_round(round);
            if workload.starts_ms.last().is_some_and(|&last| last > limit_ms) {
                let cause = format!("one round of `{}` is scheduled over more than `measure.time_limit`", job.scenario);
                return Err(
                    Error::input(cause).next("raise its rate or `scale`, lower its `requests`, or raise the limit")
                );
            }
            Ok(Job { workload, ..job.clone() })
        };
        self.jobs.iter().filter(|job| plan.contains_key(&job.scenario)).map(of_round).collect()
    }

    fn serve_all(
        &mut self,
        order: &[usize],
        round: &mut Round,
        records: &mut [Records],
    ) -> Attempt<Option<Disturbance>> {
        let mut disturbance = None;
        for places in order.chunks(if self.runs_together() { order.len() } else { 1 }) {
            disturbance = disturbance.or(self.serve(places, round, records)?);
        }
        self.time_loads_alone(order, round, records)?;
        Ok(disturbance)
    }

    /// Starts some of the sides' processes, measures them, and ends them.
    fn serve(&mut self, places: &[usize], round: &mut Round, records: &mut [Records]) -> Attempt<Option<Disturbance>> {
        let host = self.conditions.host;
        let mut vitals = Vitals::before_start(host, places.len())?;
        let (mut processes, mut last_pass) = self.start(places, &round.jobs)?;
        vitals.when_warm()?;
        self.settle(&processes, &vitals)?;
        let held = self.hold_threads(&processes, &round.jobs);
        if !round.is_confirming {
            let has_load = self.jobs.iter().any(|job| self.is_under_load(job));
            self.serves_on_one_core = !has_load && self.cores.as_ref().is_some_and(|cores| cores.count() == 1);
        }
        // Sides that run one after another must be sent the same.
        if let Some(replan) = round.replan.take() {
            round.plan.extend(replan(self.costs()));
        }
        processes.iter().for_each(|process| process.running.processes().begin_serving());

        let mut aside = self.cores.as_ref().map(|cores| host.step_aside(cores));
        // Overlapping requests may need more cores, and threads that are started for them would inherit one.
        let mut release = || {
            held.iter().for_each(Held::release);
            drop(aside.take_if(|_| self.conditions.settings.cores.is_none()));
        };
        for (place, job) in round.jobs.iter().enumerate() {
            if self.is_under_load(job) {
                release();
            }
            let warm = last_pass.as_mut().map(|pass| std::mem::take(&mut pass[place]));
            if job.is_an_application {
                self.send_passes(&mut processes, job, round, records)?;
                continue;
            }
            self.send(&mut processes, job, round, warm, records)?;
            self.repeat_answers(&mut processes, job, round, records)?;
        }
        if round.jobs.iter().any(|job| !job.routes.is_empty()) {
            release();
        }
        self.execute(&mut processes, round, records)?;
        vitals.when_measured()?;
        let disturbance = vitals.disturbance(&processes);
        self.record_usage(&mut processes, round, &vitals, records)?;
        round.jobs.iter().try_for_each(|job| self.answer_like_the_first(&mut processes, job, records))?;
        processes.iter_mut().for_each(|process| process.running.dismiss());
        Ok(disturbance)
    }

    /// Memory that ran out may be enough for one side at a time, and a crash may be the candidate's alone.
    fn reconsider(&mut self, error: Error, round: &mut Round, sides: usize) -> RoundError {
        if error.out_of_memory && self.runs_together() {
            return RoundError::Crowded(Switch::OutOfMemory);
        }
        let others: Vec<usize> = (0..self.sides.len()).filter(|&place| !self.sides[place].is_candidate).collect();
        let is_the_candidates = error.crashed && error.side == Some(sides - 1);
        if !self.conditions.blames_crashes || !is_the_candidates || others.is_empty() {
            return error.into();
        }
        (self.conditions.show)(Progress::TryingTheBaseline);
        self.serve_all(&others, round, &mut vec![Records::default(); sides]).err().unwrap_or(RoundError::Crashed(error))
    }

    /// Takes in a round that the run has kept.
    pub fn keep_round(&mut self, plan: &RoundPlan, records: &mut [Records]) {
        if !self.jobs.iter().any(|job| plan.contains_key(&job.scenario)) {
            return;
        }
        self.keep_requests(records);
        self.trace_gpu_work(plan, records);
        if self.rounds == 0 {
            self.find_what_was_never_cold(records);
            self.review_turns(records);
        }
        self.rounds += 1;
    }

    /// Whether an endpoint would pass its `max_requests` in one more round.
    pub fn lacks_requests(&self) -> bool {
        let mut quotas = self.sides.iter().filter_map(|side| side.target.quota());
        quotas.any(|quota| quota.sent * (self.rounds + 1) > quota.most * self.rounds.max(1))
    }

    /// Refuses a run of fixed length that an endpoint's `max_requests` would end before it had anything to show.
    pub fn require_requests_for(&self, rounds: usize) -> Result<()> {
        let of_job = |job @ Job { workload, .. }: &Job| {
            (0..rounds).map(|round| workload.count_in(round)).sum::<usize>() + self.shapes_to_warm(job)
        };
        let singly: usize = self.jobs.iter().map(of_job).sum();
        let runs = schedule::usual_round(&self.costs(), 0).values().map(|work| work.real_runs).max().unwrap_or(0);
        for side @ GroupSide { name, target, .. } in &self.sides {
            let planned = singly + rounds * self.requests_in_executions(side, runs);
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

//! What the commands do: get the sides ready, measure them, and have them judged.

mod blame;
pub mod bless;
pub mod calibrate;
pub mod check;
mod contender;
pub mod costs;
mod decide;
pub mod execute;
pub mod history;
pub mod migrate;
pub mod pull_request;
pub mod recorded;
mod reference;
pub mod sweep;
mod terms;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use contender::Contender;
use latency_gate_core::metric::{Check, Metric, Statistic};
use latency_gate_core::plan::{Device, Plan, Target, TargetKind};
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::Looks;

use crate::baseline::{self, Recipe};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::measure::{CANDIDATE, Job, Session};
use crate::replay::{Cache, Checkout, Repository};
use crate::verdict::shard::Shard;
use crate::verdict::{Baseline, Details, Note, Overview, Side, Trial};
use crate::workload::Workload;

pub struct Gate {
    pub plan: Plan,
    pub machine: Machine,
    pub testbed: String,
    pub repository: Option<Repository>,
    /// Set where other machines run some of the scenarios.
    shard: Option<Shard>,
    seed: u64,
    workloads: BTreeMap<String, Workload>,
    /// Each holds a lock, so a commit is opened only once.
    checkouts: RefCell<BTreeMap<String, Rc<Checkout>>>,
}

impl Gate {
    /// Reads the prompts, so that wrong input shows before anything is downloaded or built.
    pub fn new(plan: Plan, seed: u64) -> Result<Self> {
        let workload = |(name, requests)| Ok((name, Workload::new(&requests, plan.folder(), seed)?));
        let workloads = plan.requests().into_iter().map(workload).collect::<Result<_>>()?;
        let machine = Machine::inspect(gpu_ordinal(&plan));
        Ok(Self {
            testbed: plan.testbed.clone().unwrap_or_else(|| machine.testbed()),
            repository: Repository::around(plan.folder()).ok(),
            checkouts: RefCell::default(),
            shard: None,
            plan,
            machine,
            seed,
            workloads,
        })
    }

    pub fn on_shard(self, shard: Option<Shard>) -> Self {
        Self { shard, ..self }
    }

    /// Measures the working tree alone.
    pub fn profile(&self) -> Result<(Overview, Vec<Record>)> {
        let candidate = Contender::working_tree(self)?;
        let mut session = Session::open(self.jobs(None, &candidate)?, &self.plan.measure, &self.machine, false)?;
        session.run_for(self.plan.measure.rounds)?;
        let overview = self.overview(&session, &candidate, Baseline::None);
        Ok((overview, std::mem::take(&mut session.records[CANDIDATE])))
    }

    fn overview(&self, session: &Session, candidate: &Contender, baseline: Baseline) -> Overview {
        let looks = Looks::once();
        let side = Side { records: &session.records[CANDIDATE], graphs: &candidate.recipe.routes };
        let mut overview = self.trial(side, baseline, &looks).overview(self.notes(session, &[candidate]));
        self.add_details(&mut overview.details, session);
        overview
    }

    fn trial<'a>(&'a self, candidate: Side<'a>, baseline: Baseline<'a>, looks: &'a Looks) -> Trial<'a> {
        Trial { plan: &self.plan, candidate, baseline, stored: None, looks, enforce_budgets: true, seed: self.seed }
    }

    /// The config's scenarios on each side that has them, and whatever else a side's own routes call.
    fn jobs<'a>(&'a self, baseline: Option<&'a Contender>, candidate: &'a Contender) -> Result<Vec<Job<'a>>> {
        let sides = [baseline, Some(candidate)];
        let mut workloads: BTreeMap<&str, Workload> =
            self.workloads.iter().map(|(name, workload)| (name.as_str(), workload.clone())).collect();
        for side in sides.into_iter().flatten() {
            for (name, requests) in side.recipe.scenarios.iter().filter(|(name, _)| !self.workloads.contains_key(*name))
            {
                workloads.insert(name, Workload::new(requests, &side.folder, self.seed)?);
            }
        }
        let job = |(scenario, workload): (&'a str, Workload)| {
            // A budget is held against requests that ran straight through, and a far percentile needs many.
            let needs_many = |check: &Check| {
                check.name.metric == Metric::Sla
                    || check.budget.is_some() && ![Statistic::MEDIAN, Statistic::Mean].contains(&check.name.statistic)
            };
            let all_straight = self.plan.scenario(scenario).is_some_and(|found| found.checks.iter().any(needs_many));
            Job { scenario, workload, targets: sides.map(|side| side?.entrant(scenario)), all_straight }
        };
        Ok(workloads.into_iter().map(job).filter(|job| job.targets.iter().any(Option::is_some)).collect())
    }

    fn notes(&self, session: &Session, sides: &[&Contender]) -> Vec<Note> {
        let sampled = self.workloads.iter().filter(|(_, workload)| workload.shapes < workload.offered);
        let sampled = sampled.map(|(name, Workload { shapes, offered, .. })| {
            Note::info(
                "prompts_sampled",
                format!("`{name}` uses {shapes} of its {offered} prompts, spread by length; `requests` sets how many."),
            )
        });
        let played = self
            .workloads
            .iter()
            .map(|(name, workload)| (name, session.rounds * workload.requests.len(), workload.traced()));
        let played = played.filter(|(_, sent, all)| sent < all).map(|(name, sent, all)| {
            let message = format!(
                "`{name}` played at most {sent} of its trace's {all} arrivals, in stretches spread over it; \
                 `requests` sets their length."
            );
            Note::info("trace_sampled", message)
        });
        let mut notes = Vec::new();
        for note in sides.iter().flat_map(|side| side.notes()).chain(sampled).chain(played).chain(session.notes()) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        notes
    }

    fn add_details(&self, details: &mut Details, session: &Session) {
        details.testbed = Some(self.testbed.clone());
        details.seconds = Some(session.elapsed().as_secs_f64());
        details.targets = session.targets();
        details.machine = self.machine.fingerprint();
        details.health.clone_from(&session.health);
    }

    fn runs(&self, scenario: &str) -> bool {
        self.shard.is_none_or(|shard| shard.runs(&self.plan, scenario))
    }

    fn require_repository(&self) -> Result<&Repository> {
        self.repository.as_ref().ok_or_else(|| {
            Error::measure("replaying a commit needs a git repository, and git finds none around the config")
                .next("run the gate in a clone (`git status` shows what git objects to), or set `reference: stored`")
        })
    }

    fn checkout(&self, commit: &str) -> Result<Rc<Checkout>> {
        let mut checkouts = self.checkouts.borrow_mut();
        if !checkouts.contains_key(commit) {
            let checkout = Cache::from_environment()?.checkout(self.require_repository()?, commit)?;
            checkouts.insert(commit.to_owned(), Rc::new(checkout));
        }
        Ok(Rc::clone(&checkouts[commit]))
    }

    /// The gate's own files, which say how sources are judged and are not sources themselves.
    fn own_files(&self) -> Vec<PathBuf> {
        vec![baseline::folder(&self.plan), self.plan.file.clone()]
    }

    /// Whether a scenario's stored numbers are of the work that it does now.
    fn has_blessed_workload(&self, scenario: &str, recipe: &Recipe) -> bool {
        let same = |workload: &Workload| recipe.workloads.get(scenario) == Some(&workload.fingerprint());
        recipe.cores == self.plan.measure.cores && self.workloads.get(scenario).is_none_or(same)
    }
}

/// The GPU that the config may measure on. The user's own code may use any, so it is taken to use the first.
pub fn gpu_ordinal(plan: &Plan) -> Option<usize> {
    let ordinal = |target: &Target| match &target.kind {
        TargetKind::Candle(candle) if candle.device == Device::Cpu => None,
        TargetKind::Candle(latency_gate_core::plan::CandleTarget { device: Device::Cuda(ordinal), .. }) => {
            Some(*ordinal)
        }
        _ => (!target.is_remote()).then_some(0),
    };
    Recipe::of(plan).targets.values().find_map(|pinned| ordinal(&pinned.target))
}

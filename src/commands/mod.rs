//! What the commands do: get the sides ready, measure them, and have them judged.

pub mod abilities;
pub mod accept;
pub mod audit;
pub mod bisect;
pub mod bless;
pub mod calibrate;
mod causes;
pub mod check;
mod commit_checks;
pub mod costs;
mod decide;
pub mod execute;
mod explain;
pub mod gpus;
pub mod history;
mod measuring;
pub mod merge;
pub mod migrate;
pub mod profile;
pub mod record;
pub mod recorded;
mod sides;
mod snapshot;
pub mod sweep;
mod workloads;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use latency_gate_core::describe::Sides;
use latency_gate_core::note::Note;
use latency_gate_core::plan::{Plan, Target};
use latency_gate_core::record::Record;
use latency_gate_core::route;
use latency_gate_core::shard::Shard;

use crate::baseline::{self, Recipe, Testbed};
use crate::checkout::{Cache, Checkout, Inputs, Repository};
use crate::config::Select;
use crate::error::{Error, Result};
use crate::files;
use crate::machine::Machine;
use crate::report::model::Report;
use crate::workload::Workload;

/// A report, and the records that it was made from.
pub struct Measured {
    pub report: Report,
    pub records: Sides<Vec<Record>>,
}

pub struct Gate {
    pub plan: Plan,
    pub machine: Machine,
    pub testbed: String,
    pub repository: Option<Repository>,
    /// Set where other machines run some of the scenarios.
    shard: Option<Shard>,
    /// Set where only these scenarios are wanted.
    chosen: Option<BTreeSet<String>>,
    seed: u64,
    workloads: BTreeMap<String, Workload>,
    notes_on_files: Vec<Note>,
    /// By commit, or none for the working tree's. Each holds a lock, and so is opened only once.
    checkouts: RefCell<BTreeMap<Option<String>, Rc<Checkout>>>,
}

impl Gate {
    /// Reads the prompts, so that wrong input shows before anything is downloaded or built.
    pub fn new(plan: Plan, seed: u64) -> Result<Self> {
        let repository = Repository::around(plan.folder()).ok();
        let (workloads, notes_on_files) = workloads::read(&plan, repository.as_ref(), seed)?;
        let machine = Machine::inspect(&gpus::claims(&plan));
        Ok(Self {
            testbed: plan.testbed.clone().unwrap_or_else(|| machine.testbed()),
            repository,
            checkouts: RefCell::default(),
            shard: None,
            chosen: None,
            plan,
            machine,
            seed,
            workloads,
            notes_on_files,
        })
    }

    pub fn on_shard(self, shard: Option<Shard>) -> Self {
        Self { shard, ..self }
    }

    /// With all scenarios, if none is named.
    pub fn with_only(self, scenarios: &[String]) -> Result<Self> {
        let meant = |name: &String| match self.plan.scenario(&route::application_name(name)) {
            Some(application) => Ok(application.name.clone()),
            None => Ok(self.plan.scenario_meant(Some(name))?.name.clone()),
        };
        let chosen: BTreeSet<String> = scenarios.iter().map(meant).collect::<Result<_>>()?;
        let is_a_part = (1..self.plan.scenarios.len()).contains(&chosen.len());
        let gate = Self { chosen: is_a_part.then_some(chosen), ..self };
        if is_a_part && !gate.plan.checks().any(|(subject, _)| gate.reports(subject)) {
            return Err(Error::input("the chosen scenarios have no checks, so there is nothing to pass or fail")
                .next("for a route, give `--scenario` once for each scenario that it calls"));
        }
        Ok(gate)
    }

    fn is_chosen(&self, subject: &str) -> bool {
        let Some(chosen) = &self.chosen else { return true };
        match self.plan.routes.iter().find(|route| route.name == subject) {
            Some(route) => route.graph.calls().into_keys().all(|called| chosen.contains(called)),
            None => chosen.contains(subject),
        }
    }

    fn note_of_choice(&self) -> Option<Note> {
        Some(Note::Partial { scenarios: self.chosen.clone()?.into_iter().collect(), of: self.plan.scenarios.len() })
    }

    fn baselines(&self) -> Testbed<'_> {
        Testbed { name: &self.testbed, plan: &self.plan, machine: &self.machine }
    }

    fn runs(&self, scenario: &str) -> bool {
        self.is_chosen(scenario) && self.shard.is_none_or(|shard| shard.runs(&self.plan, scenario))
    }

    /// Whether this machine's report has a subject's entry. The merge gives the routes theirs.
    fn reports(&self, subject: &str) -> bool {
        match self.shard {
            Some(_) => self.plan.scenario(subject).is_some() && self.runs(subject),
            None => self.is_chosen(subject),
        }
    }

    fn require_repository(&self) -> Result<&Repository> {
        self.repository.as_ref().ok_or_else(|| {
            let why = Repository::around(self.plan.folder()).err().map(|error| error.cause).unwrap_or_default();
            Error::measure(format!("replaying a commit needs a git repository around the config, and {why}"))
                .next("run the gate in a clone that git accepts, or set `reference: stored`")
        })
    }

    fn head(&self) -> Option<String> {
        self.repository.as_ref()?.local_commit("HEAD")
    }

    /// Whether the working tree's sources have that hash.
    fn has_the_sources(&self, hash: &str, weights: &[PathBuf]) -> Result<bool> {
        let (repository, own_files) = (self.require_repository()?, self.own_files());
        Ok(repository.sources_hash("HEAD", &own_files)? == hash
            && repository.uncommitted(&own_files, weights)?.is_empty())
    }

    /// As a target's `lend` would name it.
    fn shown_from_config(&self, path: &Path) -> String {
        files::relative(path, self.plan.folder()).display().to_string()
    }

    /// From the repository's root.
    fn config_in_repository(&self) -> Option<String> {
        Some(self.repository.as_ref()?.inside(&self.plan.file).display().to_string())
    }

    /// A fingerprint of the requests that each scenario and route is made of.
    fn workloads_by_subject(&self) -> BTreeMap<String, String> {
        let mut all: BTreeMap<String, String> =
            self.workloads.iter().map(|(name, workload)| (name.clone(), workload.fingerprint())).collect();
        for route in &self.plan.routes {
            let called = route.graph.calls().into_keys().filter_map(|scenario| all.get(scenario).cloned());
            all.insert(route.name.clone(), files::hash_bytes(called.collect::<String>()));
        }
        all
    }

    fn checkout(&self, commit: Option<&str>, inputs: &Inputs) -> Result<Rc<Checkout>> {
        let (mut checkouts, key) = (self.checkouts.borrow_mut(), commit.map(str::to_owned));
        if !checkouts.contains_key(&key) {
            let checkout =
                Cache::from_environment()?.checkout(self.require_repository()?, &self.plan.file, commit, inputs)?;
            checkouts.insert(key.clone(), Rc::new(checkout));
        }
        Ok(Rc::clone(&checkouts[&key]))
    }

    /// Once all the sides of a run are built, since only a checkout that is open is safe from it.
    fn trim_cache(&self) -> Result<()> {
        if !self.checkouts.borrow().is_empty() {
            Cache::from_environment()?.trim();
        }
        Ok(())
    }

    /// The gate's own files, which say how sources are judged and are not sources themselves.
    fn own_files(&self) -> Vec<PathBuf> {
        vec![baseline::folder(&self.plan), self.plan.file.clone()]
    }

    /// Whether a scenario's stored numbers are of the work that it does now.
    fn has_blessed_workload(&self, scenario: &str, recipe: &Recipe) -> bool {
        let same = |workload: &Workload| recipe.workloads.get(scenario) == Some(&workload.fingerprint());
        let endpoints = recipe.endpoint_of(scenario).zip(self.plan.target_of(scenario).and_then(Target::endpoint));
        let is_asked_alike = endpoints.is_none_or(|(then, now)| then.is_asked_like(now));
        is_asked_alike && recipe.cores == self.plan.measure.cores && self.workloads.get(scenario).is_none_or(same)
    }
}

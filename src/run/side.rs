//! One version of the code in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use latency_gate_core::note::Note;
use latency_gate_core::record::Record;

use crate::baseline::Recipe;
use crate::checkout::{Checkout, Maker, redirect};
use crate::error::Error;
use crate::files;
use crate::target::{Pass, Prepared, Running, Target};
use crate::workload::Applications;

#[derive(Default)]
pub struct Side {
    /// Pinned, and holding only the scenarios and routes that this side runs.
    pub recipe: Recipe,
    /// The config's folder: in the working tree, or in a replayed commit's checkout.
    pub folder: PathBuf,
    /// One for each of the recipe's.
    pub targets: BTreeMap<String, Box<dyn Target>>,
    pub notes: Vec<Note>,
    /// `None` where its targets run in the working tree itself, or need no files.
    pub checkout: Option<Rc<Checkout>>,
    /// The candidate's scenarios that its commit never had, and may be unable to run.
    pub adopted: BTreeSet<String>,
    /// By scenario, where they may not be those of the working tree.
    pub applications: BTreeMap<String, Applications>,
    /// When its builds began.
    pub built_at: Option<SystemTime>,
}

impl Side {
    /// With no target prepared yet.
    pub fn new(recipe: Recipe, folder: PathBuf) -> Self {
        Self { recipe, folder, ..Self::default() }
    }

    pub fn add(&mut self, prepared: Prepared, name: String) {
        self.notes.extend(prepared.notes);
        self.recipe.targets.insert(name.clone(), prepared.pinned);
        self.targets.insert(name, Box::new(prepared.launch));
    }

    /// Goes on without an adopted scenario, and without the routes that call it.
    pub fn give_up(&mut self, scenario: &str, why: &Error) {
        self.adopted.remove(scenario);
        self.recipe.scenarios.remove(scenario);
        self.recipe.batchers.remove(scenario);
        self.recipe.routes.retain(|_, graph| !graph.calls().contains_key(scenario));
        self.notes.push(Note::CannotRunNewScenario { scenario: scenario.into(), cause: why.first_line().into() });
    }

    pub fn why_it_gave_up(&self) -> Option<&str> {
        self.notes.iter().find_map(|note| match note {
            Note::CannotRunNewScenario { cause, .. } => Some(cause.as_str()),
            _ => None,
        })
    }

    /// `None` if this side does not run the scenario.
    pub fn target_name(&self, scenario: &str) -> Option<&str> {
        Some(&self.recipe.scenarios.get(scenario)?.target)
    }

    /// The scenarios that these subjects are made of on this side.
    pub fn scenarios_in(&self, subjects: &BTreeSet<&str>) -> BTreeSet<&str> {
        let routes = self.recipe.routes.iter().filter(|(name, _)| subjects.contains(name.as_str()));
        let called = routes.flat_map(|(_, graph)| graph.calls().into_keys());
        let scenarios = self.recipe.scenarios.keys().map(String::as_str);
        scenarios.filter(|name| subjects.contains(name)).chain(called).collect()
    }

    /// One pass of a scenario's application. `running` is a start of `target`.
    pub fn run_application(
        &self,
        scenario: &str,
        target: &dyn Target,
        running: &mut dyn Running,
        number: usize,
        timeout: Duration,
    ) -> Result<Record, Error> {
        let own = |word: &String| match &self.checkout {
            Some(checkout) => redirect(word, &checkout.working_tree, &checkout.root),
            None => word.clone(),
        };
        let command = Vec::from_iter(self.recipe.scenarios[scenario].run.iter().map(own));
        let launch =
            target.launch().ok_or_else(|| Error::input("a route's `run` needs a target that is an endpoint"))?;
        running.serve_pass(&Pass { command: &command, launch, number, timeout })
    }

    /// Keeps what it compiled or unpacked since then for its next runs.
    pub fn keep_caches(&self, since: SystemTime) -> Result<(), Error> {
        self.checkout.as_ref().map_or(Ok(()), |checkout| checkout.keep(Maker::Start, since))
    }

    pub fn weights(&self) -> Vec<PathBuf> {
        let weights = self.recipe.targets.values().flat_map(|pinned| pinned.local_weights(&self.folder));
        weights.map(|path| files::normalize(&self.folder.join(path))).collect()
    }
}

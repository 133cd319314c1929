//! One version of the code in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use latency_gate_core::note::Note;

use crate::baseline::Recipe;
use crate::checkout::Checkout;
use crate::error::Error;
use crate::files;
use crate::target::{Prepared, Target, cargo};

#[derive(Default)]
pub struct Side {
    /// Pinned, and holding only the scenarios and routes that this side runs.
    pub recipe: Recipe,
    /// The config's folder on this side.
    pub folder: PathBuf,
    /// One for each of the recipe's.
    pub targets: BTreeMap<String, Box<dyn Target>>,
    /// By target.
    pub builds: BTreeMap<String, cargo::Build>,
    pub notes: Vec<Note>,
    /// `None` for the working tree, and where no target needs a commit's files.
    pub checkout: Option<Rc<Checkout>>,
    /// The candidate's scenarios that its commit never had, and may be unable to run.
    pub adopted: BTreeSet<String>,
    /// The working tree's files that it uses, although they are not lent to it.
    pub trespasses: BTreeSet<PathBuf>,
    /// When a replayed side's own `build` commands ran.
    pub built_during: Option<Range<SystemTime>>,
}

impl Side {
    /// With no target prepared yet.
    pub fn new(recipe: Recipe, folder: PathBuf) -> Self {
        Self { recipe, folder, ..Self::default() }
    }

    pub fn add(&mut self, prepared: Prepared, name: String) {
        self.notes.extend(prepared.notes);
        self.trespasses.extend(prepared.trespasses);
        self.builds.extend(prepared.build.map(|build| (name.clone(), build)));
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

    /// Whether a file dates from this side's build.
    pub fn has_written(&self, file: &Path) -> bool {
        let (Some(build), Ok(found)) = (&self.built_during, file.metadata()) else { return false };
        found.is_file() && [found.modified(), found.created()].iter().flatten().any(|time| build.contains(time))
    }

    pub fn weights(&self) -> Vec<PathBuf> {
        let weights = self.recipe.targets.values().flat_map(|pinned| pinned.local_weights(&self.folder));
        weights.map(|path| files::normalize(&self.folder.join(path))).collect()
    }

    /// What building and running may leave in the repository without being its sources.
    pub fn by_products(&self) -> Vec<PathBuf> {
        let builds = self.builds.values().map(|build| build.target_dir.clone());
        self.weights().into_iter().chain(builds).collect()
    }
}

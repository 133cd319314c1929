//! One version of the code in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use latency_gate_core::note::Note;
use latency_gate_core::plan::TargetKind;

use crate::baseline::Recipe;
use crate::files;
use crate::target::{Pinned, Prepared, Target, cargo};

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
}

impl Side {
    /// With no target prepared yet.
    pub fn new(recipe: Recipe, folder: PathBuf) -> Self {
        Self { recipe, folder, targets: BTreeMap::new(), builds: BTreeMap::new(), notes: Vec::new() }
    }

    pub fn add(&mut self, prepared: Prepared, name: String) {
        self.notes.extend(prepared.notes);
        self.builds.extend(prepared.build.map(|build| (name.clone(), build)));
        self.recipe.targets.insert(name.clone(), prepared.pinned);
        self.targets.insert(name, Box::new(prepared.launch));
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

    pub fn weights(&self) -> Vec<PathBuf> {
        let weights = self.recipe.targets.values().flat_map(|pinned| pinned.local_weights(&self.folder));
        weights.map(|path| files::normalize(&self.folder.join(path))).collect()
    }

    /// What building and running may leave in the repository without being its sources.
    pub fn by_products(&self) -> Vec<PathBuf> {
        let builds = self.builds.values().map(|build| build.target_dir.clone());
        self.weights().into_iter().chain(builds).collect()
    }

    /// Whether both sides run one and the same built-in model in every scenario.
    pub fn is_same_stock_model_as(&self, other: &Self) -> bool {
        let is_same = |scenario: &String| {
            self.stock_model(scenario).is_some_and(|model| Some(model) == other.stock_model(scenario))
        };
        self.recipe.batchers == other.recipe.batchers
            && !self.recipe.scenarios.is_empty()
            && self.recipe.scenarios.keys().all(is_same)
    }

    fn stock_model(&self, scenario: &str) -> Option<&Pinned> {
        let pinned = self.recipe.targets.get(self.target_name(scenario)?)?;
        matches!(pinned.target.kind, TargetKind::Candle(_)).then_some(pinned)
    }
}

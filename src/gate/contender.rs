//! One side, downloaded and built: the working tree, or a recipe replayed from its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use latency_gate_core::plan::{Plan, Prompts, TargetKind};

use super::Gate;
use crate::baseline::Recipe;
use crate::config::{self, Purpose};
use crate::error::{Error, Exit, Result};
use crate::measure::Entrant;
use crate::replay::Cache;
use crate::target::{self, Pinned, Prepared, Site};
use crate::verdict::Note;
use crate::{files, input};

pub struct Contender {
    /// Pinned, and holding only the scenarios and routes that this side runs.
    pub recipe: Recipe,
    /// The config's folder on this side.
    pub folder: PathBuf,
    targets: BTreeMap<String, Prepared>,
    notes: Vec<Note>,
}

impl Contender {
    pub fn working_tree(gate: &Gate) -> Result<Self> {
        Self::of_plan(gate, &gate.plan)
    }

    /// The working tree under a plan that may name other targets than the gate's.
    pub fn of_plan(gate: &Gate, plan: &Plan) -> Result<Self> {
        let (mut whole, mut notes) = (Recipe::of(plan), Vec::new());
        for (scenario, path) in whole.batching_files(plan.folder()) {
            let (settings, warnings) = input::batching::settings(&path)?;
            notes
                .extend(warnings.into_iter().map(|warning| Note::info("batching", format!("`{scenario}`: {warning}"))));
            whole.batchers.insert(scenario, settings);
        }
        let mut recipe = still_in_use(gate, &whole);
        recipe.workloads =
            gate.workloads.iter().map(|(name, workload)| (name.clone(), workload.fingerprint())).collect();
        let mut targets = BTreeMap::new();
        for (name, pinned) in &mut recipe.targets {
            let prepared = target::prepare(pinned, working_site(gate))
                .map_err(|error| error.during(format!("the target `{name}`")))?;
            *pinned = prepared.pinned.clone();
            targets.insert(name.clone(), prepared);
        }
        Ok(Self { recipe, folder: gate.plan.folder().to_owned(), targets, notes })
    }

    /// `commit` is asked only if a target needs the repository's files.
    pub fn replayed(
        gate: &Gate,
        recipe: &Recipe,
        candidate: &Self,
        commit: impl FnOnce() -> Result<String>,
    ) -> Result<Self> {
        let recipe = still_in_use(gate, recipe);
        require_two_services(&recipe, &candidate.recipe)?;
        let folder = gate.plan.folder();
        let needs_checkout = |pinned: &Pinned| {
            // A folder that has since been moved looks like a hub name.
            let was_local = |commit: &str| match (&pinned.target.kind, &gate.repository) {
                (TargetKind::Candle(candle), Some(repository)) => {
                    repository.holds(commit, &files::normalize(&folder.join(&candle.model)))
                }
                _ => false,
            };
            let reads_files = |commit: &str| {
                !pinned.local_weights(folder).is_empty() || pinned.model_config.is_none() && was_local(commit)
            };
            pinned.target.runs_sources()
                || recipe.commit.as_deref().is_some_and(reads_files) && !pinned.has_its_weights_in(folder)
        };
        let from_commit: BTreeSet<&String> =
            recipe.targets.iter().filter(|(_, pinned)| needs_checkout(pinned)).map(|(name, _)| name).collect();
        let checkout = if from_commit.is_empty() { None } else { Some(gate.checkout(&commit()?)?) };
        let own_folder = checkout.as_ref().map_or(folder.to_owned(), |checkout| checkout.mirrored(folder));

        let mut targets = BTreeMap::new();
        for (name, pinned) in &recipe.targets {
            let mut site = working_site(gate);
            if let Some(checkout) = checkout.as_deref().filter(|_| from_commit.contains(name)) {
                std::fs::create_dir_all(&own_folder).map_err(|error| Error::writing(&own_folder, error))?;
                let mut inputs = untracked_inputs(gate, &recipe, pinned);
                // Where git holds all the blessed weights, newer files beside them must stay out.
                if pinned.has_its_weights_in(&own_folder) {
                    inputs.retain(|path| !pinned.local_weights(&own_folder).contains(path));
                }
                for path in inputs {
                    checkout.link_missing(&files::normalize(&folder.join(path)))?;
                }
                let like = candidate.targets.get(name).into_iter().chain(candidate.targets.values());
                let working_build = like.filter_map(|prepared| prepared.build.as_ref()).next();
                site = Site { folder: &own_folder, checkout: Some(checkout), working_build, ..site };
            }
            let prepared = target::prepare(pinned, site).map_err(|error| cannot_replay(error, name, site))?;
            targets.insert(name.clone(), prepared);
        }
        if checkout.is_some() {
            Cache::from_environment()?.trim();
        }
        Ok(Self { recipe, folder: own_folder, targets, notes: Vec::new() })
    }

    pub fn entrant(&self, scenario: &str) -> Option<Entrant<'_>> {
        let (name, prepared) = self.targets.get_key_value(&self.recipe.scenarios.get(scenario)?.target)?;
        Some(Entrant { name, launch: &prepared.launch, batching: self.recipe.batchers.get(scenario) })
    }

    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.targets.values().flat_map(|prepared| prepared.notes.clone()).chain(self.notes.clone())
    }

    /// What building and running may leave in the repository without being its sources.
    pub fn by_products(&self) -> Vec<PathBuf> {
        let weights = self.recipe.targets.values().flat_map(|pinned| pinned.local_weights(&self.folder));
        let builds = self.targets.values().filter_map(|prepared| Some(prepared.build.as_ref()?.target_dir.clone()));
        weights.map(|path| files::normalize(&self.folder.join(path))).chain(builds).collect()
    }

    /// The scenarios that a subject is made of on this side.
    pub fn scenarios_in<'a>(&'a self, subject: &str) -> Vec<&'a str> {
        match self.recipe.routes.get(subject) {
            Some(graph) => graph.calls().into_keys().collect(),
            None => self.recipe.scenarios.get_key_value(subject).map(|(name, _)| name.as_str()).into_iter().collect(),
        }
    }

    /// Whether both sides run one and the same built-in model in every scenario that they share.
    pub fn is_same_stock_model_as(&self, other: &Self) -> bool {
        let stock = |side: &Self, scenario: &str| {
            let pinned = side.targets.get(&side.recipe.scenarios.get(scenario)?.target)?.pinned.clone();
            matches!(pinned.target.kind, TargetKind::Candle(_)).then_some(pinned)
        };
        let is_same = |name: &String| stock(self, name).is_some_and(|pinned| Some(pinned) == stock(other, name));
        self.recipe.batchers == other.recipe.batchers
            && !self.recipe.scenarios.is_empty()
            && self.recipe.scenarios.keys().all(is_same)
    }
}

/// What the config said at a commit. One from before the config existed is run as the config says now.
pub fn recipe_at(gate: &Gate, commit: &str) -> Result<Recipe> {
    let repository = gate.require_repository()?;
    let then =
        repository.text_at(commit, &gate.plan.file).map(|text| config::parse(&text, &gate.plan.file, Purpose::Measure));
    let then = then.transpose().map_err(|error| Error {
        exit: Exit::CouldNotMeasure,
        ..error.during(format!("the config at {commit:.12}"))
    })?;
    let then = then.map(|plan| Plan { manifest_path: gate.plan.manifest_path.clone(), ..plan });
    let mut recipe = Recipe::of(then.as_ref().unwrap_or(&gate.plan));
    for (scenario, path) in recipe.batching_files(gate.plan.folder()) {
        // A file that git does not hold is the same on both sides.
        let settings = repository
            .text_at(commit, &path)
            .map_or_else(|| input::batching::settings(&path), |text| crate::batching::parse(&text, &path));
        let settings = settings
            .map_err(|error| Error { exit: Exit::CouldNotMeasure, ..error.during(format!("at {commit:.12}")) })?;
        recipe.batchers.insert(scenario, settings.0);
    }
    Ok(Recipe {
        commit: Some(commit.to_owned()),
        sources_hash: Some(repository.sources_hash(commit, &gate.own_files())?),
        ..recipe
    })
}

/// A remote service has no old self, and against itself it would always pass.
fn require_two_services(baseline: &Recipe, candidate: &Recipe) -> Result<()> {
    let endpoint = |recipe: &Recipe, scenario: &str| {
        recipe.targets.get(&recipe.scenarios.get(scenario)?.target)?.target.endpoint().cloned()
    };
    let is_one = |scenario: &&String| {
        endpoint(baseline, scenario).zip(endpoint(candidate, scenario)).is_some_and(|(a, b)| a.is_same_service_as(&b))
    };
    baseline.scenarios.keys().find(is_one).map_or(Ok(()), |scenario| {
        Err(Error::measure(format!("`{scenario}` is served by a remote service, which cannot be replayed as it was"))
            .next("use `check --stored` or `reference: stored`; local targets that are to be replayed need a config of their own"))
    })
}

fn working_site(gate: &Gate) -> Site<'_> {
    let repository = gate.repository.as_ref().map(|repository| repository.root.as_path());
    Site { folder: gate.plan.folder(), repository, checkout: None, working_build: None }
}

/// The part of a recipe that today's scenarios and routes are compared with.
fn still_in_use(gate: &Gate, recipe: &Recipe) -> Recipe {
    let mut used = recipe.clone();
    used.routes.retain(|name, _| gate.plan.routes.iter().any(|route| route.name == *name));
    let called: BTreeSet<&str> = used.routes.values().flat_map(|graph| graph.calls().into_keys()).collect();
    used.scenarios
        .retain(|name, _| gate.runs(name) && (gate.plan.scenario(name).is_some() || called.contains(name.as_str())));
    used.batchers.retain(|name, _| used.scenarios.contains_key(name));
    used.targets.retain(|name, _| used.scenarios.values().any(|requests| requests.target == *name));
    used
}

/// Files that a side reads and git may not hold, relative to the config.
fn untracked_inputs(gate: &Gate, recipe: &Recipe, pinned: &Pinned) -> Vec<PathBuf> {
    let mut paths = pinned.local_weights(gate.plan.folder());
    if let TargetKind::Candle(candle) = &pinned.target.kind {
        paths.extend([&candle.model].into_iter().chain(&candle.tokenizer).map(PathBuf::from));
    }
    let dropped = recipe.scenarios.iter().filter(|(name, _)| gate.plan.scenario(name).is_none());
    paths.extend(dropped.filter_map(|(_, requests)| {
        if let Prompts::File(path) = &requests.prompts { Some(path.clone()) } else { None }
    }));
    paths
}

/// Nothing that is wrong in an old commit is the user's input of today.
fn cannot_replay(error: Error, name: &str, site: Site) -> Error {
    let Some(checkout) = site.checkout else { return error.during(format!("the baseline's target `{name}`")) };
    let ways_out = "name another commit with `check --base REF`, use `check --stored`, or `bless` again";
    Error::measure(format!("the baseline's target `{name}` at {}: {}", checkout.short_commit(), error.cause))
        .next(ways_out)
}

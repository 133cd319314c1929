//! Downloading and building a side: the working tree, or a recipe replayed from its commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::note::Note;
use latency_gate_core::plan::{Plan, Prompts, TargetKind};

use super::Gate;
use crate::baseline::Recipe;
use crate::config::{self, Purpose};
use crate::error::{Error, Exit, Result};
use crate::replay::{Cache, Checkout, Repository};
use crate::run::Side;
use crate::target::{self, Pinned, Site};
use crate::{files, input};

pub fn working_tree(gate: &Gate) -> Result<Side> {
    working_tree_under(gate, &gate.plan)
}

/// The plan may name other targets than the gate's.
pub fn working_tree_under(gate: &Gate, plan: &Plan) -> Result<Side> {
    let (mut whole, mut remarks) = (Recipe::of(plan), Vec::new());
    for (scenario, path) in whole.batching_files(plan.folder()) {
        let (settings, warnings) = input::batching::settings(&path)?;
        remarks.extend(warnings.into_iter().map(|remark| Note::Batching { scenario: scenario.clone(), remark }));
        whole.batchers.insert(scenario, settings);
    }
    whole.workloads = gate.workloads.iter().map(|(name, workload)| (name.clone(), workload.fingerprint())).collect();

    let mut side = Side::new(still_in_use(gate, &whole), gate.plan.folder().to_owned());
    for (name, pinned) in side.recipe.targets.clone() {
        let prepared = target::prepare(&pinned, working_site(gate));
        side.add(prepared.map_err(|error| error.during(format!("the target `{name}`")))?, name);
    }
    side.notes.extend(remarks);
    Ok(side)
}

/// `commit` is asked only if a target needs the repository's files.
pub fn replayed(
    gate: &Gate,
    recipe: &Recipe,
    candidate: &Side,
    commit: impl FnOnce() -> Result<String>,
) -> Result<Side> {
    let recipe = still_in_use(gate, recipe);
    require_two_services(&recipe, &candidate.recipe)?;
    let from_commit: BTreeSet<&String> = recipe
        .targets
        .iter()
        .filter(|(_, pinned)| needs_checkout(gate, &recipe, pinned))
        .map(|(name, _)| name)
        .collect();
    let checkout = if from_commit.is_empty() { None } else { Some(gate.checkout(&commit()?)?) };
    let folder =
        checkout.as_ref().map_or(gate.plan.folder().to_owned(), |checkout| checkout.mirrored(gate.plan.folder()));

    let mut side = Side::new(recipe.clone(), folder.clone());
    for (name, pinned) in &recipe.targets {
        let mut site = working_site(gate);
        if let (Some(checkout), true) = (checkout.as_deref(), from_commit.contains(name)) {
            link_inputs(gate, &recipe, pinned, checkout)?;
            let working_build = candidate.builds.get(name).or(candidate.builds.values().next());
            site = Site { folder: &folder, checkout: Some(checkout), working_build, ..site };
        }
        side.add(target::prepare(pinned, site).map_err(|error| cannot_replay(error, name, site))?, name.clone());
    }
    if checkout.is_some() {
        Cache::from_environment()?.trim();
    }
    Ok(side)
}

fn needs_checkout(gate: &Gate, recipe: &Recipe, pinned: &Pinned) -> bool {
    if pinned.target.runs_sources() {
        return true;
    }
    let Some(commit) = &recipe.commit else { return false };
    let folder = gate.plan.folder();
    // A folder that has since been moved looks like a hub name.
    let was_local = || match (&pinned.target.kind, &gate.repository) {
        (TargetKind::Candle(candle), Some(repository)) if pinned.model_config.is_none() => {
            repository.holds(commit, &files::normalize(&folder.join(&candle.model)))
        }
        _ => false,
    };
    let reads_files = !pinned.local_weights(folder).is_empty() || was_local();
    reads_files && !pinned.has_its_weights_in(folder)
}

/// Gives a checkout the files that a target reads and git does not hold.
fn link_inputs(gate: &Gate, recipe: &Recipe, pinned: &Pinned, checkout: &Checkout) -> Result<()> {
    let own_folder = checkout.mirrored(gate.plan.folder());
    std::fs::create_dir_all(&own_folder).map_err(|error| Error::writing(&own_folder, error))?;
    let mut inputs = untracked_inputs(gate, recipe, pinned);
    // Where git holds all the blessed weights, newer files beside them must stay out.
    if pinned.has_its_weights_in(&own_folder) {
        inputs.retain(|path| !pinned.local_weights(&own_folder).contains(path));
    }
    inputs.iter().try_for_each(|path| checkout.link_missing(&files::normalize(&gate.plan.folder().join(path))))
}

/// `None` only where the commit has no such file.
pub fn config_at(repository: &Repository, commit: &str, file: &Path) -> Result<Option<Plan>> {
    let Some(text) = repository.text_at(commit, file, files::LARGEST_CONFIG)? else { return Ok(None) };
    let unreadable = |error: Error| Error {
        exit: Exit::CouldNotMeasure,
        ..error.during(format!("the config at {commit:.12} cannot be read"))
    };
    config::parse(&text, file, Purpose::Measure).map(Some).map_err(unreadable)
}

/// What the config said at a commit. One from before the config existed is run as the config says now.
pub fn recipe_at(gate: &Gate, commit: &str) -> Result<Recipe> {
    let repository = gate.require_repository()?;
    let then = config_at(repository, commit, &gate.plan.file)?;
    let then = then.map(|plan| Plan { manifest_path: gate.plan.manifest_path.clone(), ..plan });
    let mut recipe = Recipe::of(then.as_ref().unwrap_or(&gate.plan));
    for (scenario, path) in recipe.batching_files(gate.plan.folder()) {
        // A file that git does not hold is the same on both sides.
        let settings = repository
            .text_at(commit, &path, files::LARGEST_CONFIG)?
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

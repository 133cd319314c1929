//! Downloading and building a side: the working tree, or a recipe replayed from its commit.

mod checked_out;
pub mod commits;
pub mod coverage;
mod replayed;
pub mod sharing;
pub mod vetting;

use std::collections::BTreeSet;
use std::path::Path;

use checked_out::CheckedOut;
use latency_gate_core::note::Note;
use latency_gate_core::plan::Plan;
pub use replayed::replayed;

use super::Gate;
use crate::baseline::Recipe;
use crate::checkout::Repository;
use crate::config::{self, Purpose};
use crate::error::{Error, Exit, Result};
use crate::run::Side;
use crate::target::{self, Site};
use crate::{files, input};

/// In place, for a command that holds it against no commit.
pub fn working_tree(gate: &Gate) -> Result<Side> {
    working_tree_under(gate, &gate.plan)
}

/// The plan may name other targets than the gate's.
pub fn working_tree_under(gate: &Gate, plan: &Plan) -> Result<Side> {
    prepare(gate, unprepared(gate, plan)?, None)
}

/// In a checkout of its own, like every commit that it is held against.
pub fn candidate(gate: &Gate) -> Result<Side> {
    let side = unprepared(gate, &gate.plan)?;
    let needs_one = gate.repository.is_some() && side.recipe.runs_sources();
    let checked_out = needs_one.then(|| CheckedOut::open(gate, &side.recipe, None)).transpose()?;
    prepare(gate, side, checked_out)
}

fn prepare(gate: &Gate, mut side: Side, checked_out: Option<CheckedOut>) -> Result<Side> {
    for (name, pinned) in side.recipe.targets.clone() {
        let prepared = match checked_out.as_ref().filter(|_| pinned.target.runs_sources()) {
            Some(own) => own.prepare(gate, &name, &pinned).map_err(|error| vetting::with_what_is_lacking(gate, error)),
            None => target::prepare(&pinned, working_site(gate)),
        };
        side.add(prepared.map_err(|error| error.during(format!("the target `{name}`")))?, name);
    }
    Ok(Side { checkout: checked_out.map(|own| own.checkout), ..side })
}

/// The working tree's recipe, with no target built.
pub fn unprepared(gate: &Gate, plan: &Plan) -> Result<Side> {
    let (mut whole, mut remarks) = (Recipe::of(plan), Vec::new());
    for (scenario, path) in whole.batching_files(plan.folder()) {
        let (settings, warnings) = input::batching::settings(&path)?;
        remarks.extend(warnings.into_iter().map(|remark| Note::Batching { scenario: scenario.clone(), remark }));
        whole.batchers.insert(scenario, settings);
    }
    whole.workloads = gate.workloads.iter().map(|(name, workload)| (name.clone(), workload.fingerprint())).collect();

    Ok(Side { notes: remarks, ..Side::new(still_in_use(gate, &whole), gate.plan.folder().to_owned()) })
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

fn working_site(gate: &Gate) -> Site<'_> {
    let repository = gate.repository.as_ref().map(|repository| repository.root.as_path());
    let build_timeout = gate.plan.measure.build_timeout;
    Site { folder: gate.plan.folder(), repository, checkout: None, working_program: None, build_timeout }
}

/// The part of a recipe that today's scenarios and routes are compared with.
pub fn still_in_use(gate: &Gate, recipe: &Recipe) -> Recipe {
    let mut used = recipe.clone();
    used.routes.retain(|name, _| gate.plan.routes.iter().any(|route| route.name == *name));
    let called: BTreeSet<&str> = used.routes.values().flat_map(|graph| graph.calls().into_keys()).collect();
    used.scenarios
        .retain(|name, _| gate.runs(name) && (gate.plan.scenario(name).is_some() || called.contains(name.as_str())));
    used.batchers.retain(|name, _| used.scenarios.contains_key(name));
    used.targets.retain(|name, _| used.scenarios.values().any(|requests| requests.target == *name));
    used
}

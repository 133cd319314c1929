//! A recipe, built from its commit.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use latency_gate_core::note::Note;
use latency_gate_core::plan::{EndpointTarget, Prompts, TargetKind};

use super::{still_in_use, vetting, working_site};
use crate::baseline::Recipe;
use crate::checkout::{Cache, Checkout};
use crate::commands::Gate;
use crate::error::{Error, Result};
use crate::files;
use crate::run::Side;
use crate::target::{self, Pinned, Prepared, Site};

/// With those of the candidate's scenarios and routes that the recipe lacks, as far as its commit can run them.
///
/// `commit` is asked only if a target needs the repository's files.
pub fn replayed(
    gate: &Gate,
    whole: &Recipe,
    candidate: &Side,
    commit: impl FnOnce() -> Result<String>,
) -> Result<Side> {
    let mut recipe = still_in_use(gate, whole);
    require_two_services(&recipe, &candidate.recipe)?;
    let adopted = adopt(gate, &mut recipe, whole, &candidate.recipe);
    recipe.change_endpoints(&candidate.recipe, EndpointTarget::ask_like);

    let mut side = Side { adopted, ..Side::new(recipe.clone(), gate.plan.folder().to_owned()) };
    if recipe.targets.values().any(|pinned| needs_checkout(gate, &recipe, pinned)) {
        let checkout = gate.checkout(&commit()?)?;
        side.folder = checkout.mirrored(gate.plan.folder());
        side.checkout = Some(checkout);
    }
    let started = SystemTime::now();
    for (name, pinned) in &recipe.targets {
        let prepared = match side.checkout.as_deref().filter(|_| needs_checkout(gate, &recipe, pinned)) {
            Some(checkout) => build(gate, &recipe, name, checkout, candidate),
            None => target::prepare(pinned, working_site(gate))
                .map_err(|error| error.during(format!("the baseline's target `{name}`"))),
        };
        let served: BTreeSet<String> = recipe.scenarios_of(name).map(str::to_owned).collect();
        match prepared {
            Ok(prepared) => side.add(prepared, name.clone()),
            Err(error) if served.is_subset(&side.adopted) => served.iter().for_each(|name| side.give_up(name, &error)),
            Err(error) => return Err(error),
        }
    }
    if recipe.targets.values().any(|pinned| !pinned.target.build.is_empty()) {
        side.built_during = Some(started..SystemTime::now());
    }
    if let Some(checkout) = side.checkout.clone() {
        Cache::from_environment()?.trim();
        if side.recipe.runs_sources() {
            vetting::verify(gate, &mut side, &checkout, checkout.borrow_mentioned()?)?;
        }
    }
    Ok(side)
}

/// Adds the candidate's new scenarios and routes. Gives the scenarios.
fn adopt(gate: &Gate, recipe: &mut Recipe, whole: &Recipe, candidate: &Recipe) -> BTreeSet<String> {
    let configured = Recipe::of(&gate.plan);
    let mut adopted = BTreeSet::new();
    for (scenario, requests) in &candidate.scenarios {
        // The commit's own target of that name, where it has one.
        let Some(pinned) = whole.targets.get(&requests.target).or(configured.targets.get(&requests.target)).cloned()
        else {
            continue;
        };
        let has_an_old_self = !pinned.target.is_remote() && (recipe.commit.is_some() || !pinned.target.runs_sources());
        if recipe.scenarios.contains_key(scenario) || !has_an_old_self {
            continue;
        }
        recipe.targets.insert(requests.target.clone(), pinned);
        recipe.scenarios.insert(scenario.clone(), requests.clone());
        recipe.batchers.extend(candidate.batchers.get(scenario).map(|settings| (scenario.clone(), settings.clone())));
        adopted.insert(scenario.clone());
    }
    for (route, graph) in &candidate.routes {
        recipe.routes.entry(route.clone()).or_insert_with(|| graph.clone());
    }
    adopted
}

fn build(gate: &Gate, recipe: &Recipe, name: &str, checkout: &Checkout, candidate: &Side) -> Result<Prepared> {
    let folder = checkout.mirrored(gate.plan.folder());
    let working_build = candidate.builds.get(name).or(candidate.builds.values().next());
    let targets = [&recipe.targets[name].target].into_iter().chain(gate.plan.targets.get(name));
    let lent: Vec<PathBuf> =
        targets.flat_map(|target| &target.lend).map(|path| files::normalize(&gate.plan.folder().join(path))).collect();
    let site = Site { folder: &folder, checkout: Some(checkout), working_build, lent: &lent, ..working_site(gate) };

    let build = checkout.begin_build()?;
    working_build.map_or(Ok(()), |working| working.program.make_room(checkout, &lent))?;
    lend_inputs(gate, recipe, name, checkout)?;
    let mut prepared =
        target::prepare(&recipe.targets[name], site).map_err(|error| cannot_replay(error, name, checkout))?;
    require_weights_kept(gate, &prepared.pinned, candidate.recipe.targets.get(name))?;
    prepared.notes.extend(note_of_lending(gate, checkout, &lent, &prepared));
    // Otherwise it is built again, or the next run would not see what it was made from.
    if prepared.trespasses.is_empty() {
        build.keep();
    }
    Ok(prepared)
}

fn note_of_lending(gate: &Gate, checkout: &Checkout, declared: &[PathBuf], prepared: &Prepared) -> Option<Note> {
    let is_needed = |path: &&PathBuf| checkout.has_linked_under(path);
    let paths: BTreeSet<String> = declared.iter().filter(is_needed).map(|path| gate.shown_from_config(path)).collect();
    let (commit, entries) = (checkout.commit.clone(), prepared.lent_entries.clone());
    (!paths.is_empty()).then(|| Note::Lent { commit, paths: paths.into_iter().collect(), entries })
}

/// A build that converts the weights may have done so through their link.
fn require_weights_kept(gate: &Gate, built: &Pinned, candidates: Option<&Pinned>) -> Result<()> {
    let Some(candidates) = candidates.filter(|_| !built.target.build.is_empty()) else { return Ok(()) };
    let may_have_changed = candidates.weights_hash.is_some() && candidates.weights_hash != built.weights_hash;
    if !may_have_changed || candidates.has_its_weights_in(gate.plan.folder()) {
        return Ok(());
    }
    Err(Error::measure("the baseline's `build` has replaced the working tree's weights")
        .next("take what the build makes out of the target's `weights`, so that each side makes its own"))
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
fn lend_inputs(gate: &Gate, recipe: &Recipe, name: &str, checkout: &Checkout) -> Result<()> {
    let (pinned, own_folder) = (&recipe.targets[name], checkout.mirrored(gate.plan.folder()));
    std::fs::create_dir_all(&own_folder).map_err(|error| Error::writing(&own_folder, error))?;
    let mut inputs = untracked_inputs(gate, recipe, pinned);
    // Declaring one takes no new `bless`.
    if let Some(today) = gate.plan.targets.get(name) {
        inputs.extend(today.weights.iter().chain(&today.lend).cloned());
    }
    // Where git holds all the blessed weights, newer files beside them must stay out.
    if pinned.has_its_weights_in(&own_folder) {
        inputs.retain(|path| !pinned.local_weights(&own_folder).contains(path));
    }
    inputs.iter().try_for_each(|path| checkout.lend(&files::normalize(&gate.plan.folder().join(path))))
}

/// Files that a side reads and git may not hold, relative to the config.
fn untracked_inputs(gate: &Gate, recipe: &Recipe, pinned: &Pinned) -> Vec<PathBuf> {
    let mut paths = [pinned.local_weights(gate.plan.folder()), pinned.target.lend.clone()].concat();
    if let TargetKind::Candle(candle) = &pinned.target.kind {
        paths.extend([&candle.model].into_iter().chain(&candle.tokenizer).map(PathBuf::from));
    }
    let dropped = recipe.scenarios.iter().filter(|(name, _)| gate.plan.scenario(name).is_none());
    paths.extend(dropped.filter_map(|(_, requests)| {
        if let Prompts::File(path) = &requests.prompts { Some(path.clone()) } else { None }
    }));
    paths
}

/// A remote service has no old self, and against itself it would always pass.
fn require_two_services(baseline: &Recipe, candidate: &Recipe) -> Result<()> {
    let is_one = |scenario: &&String| match (baseline.endpoint_of(scenario), candidate.endpoint_of(scenario)) {
        (Some(then), Some(now)) => then.is_same_service_as(now),
        _ => false,
    };
    let Some(scenario) = baseline.scenarios.keys().find(is_one) else { return Ok(()) };
    Err(Error::measure(format!("`{scenario}` is served by a remote service, which cannot be replayed as it was")).next(
        "use `check --stored` or `reference: stored`; local targets that are to be replayed need a config of their own",
    ))
}

/// Nothing that is wrong in an old commit is the user's input of today.
fn cannot_replay(error: Error, name: &str, checkout: &Checkout) -> Error {
    let ways_out = "if it needs a model that git does not hold, name that in the target's `weights`, \
                    and a worker that is newer than the commit, or other files, in its `lend`; \
                    or name another commit with `check --base REF`, use `check --stored`, or `bless` again";
    Error::measure(format!("the baseline's target `{name}` at {}: {}", checkout.short_commit(), error.cause))
        .next(ways_out)
}

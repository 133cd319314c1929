//! A recipe, built from its commit.

use std::collections::BTreeSet;

use latency_gate_core::plan::{EndpointTarget, TargetKind};

use super::checked_out::CheckedOut;
use super::{still_in_use, vetting, working_site};
use crate::baseline::Recipe;
use crate::commands::Gate;
use crate::error::{Error, Exit, Result};
use crate::files;
use crate::run::Side;
use crate::target::{self, Pinned};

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

    let mut side = Side {
        adopted,
        built_at: Some(files::time_of_files()),
        ..Side::new(recipe.clone(), gate.plan.folder().to_owned())
    };
    let is_checked_out = recipe.targets.values().any(|pinned| needs_checkout(gate, &recipe, pinned));
    let reads_files = recipe.commit.is_some() && gate.has_application_files(&recipe.scenarios);
    let commit = (is_checked_out || reads_files).then(commit).transpose()?;
    gate.read_applications(&mut side, commit.as_deref());
    let checked_out = commit.as_deref().filter(|_| is_checked_out);
    let checked_out = checked_out.map(|commit| CheckedOut::open(gate, &recipe, Some(commit))).transpose()?;
    for (name, pinned) in &recipe.targets {
        let prepared = match checked_out.as_ref().zip(commit.as_ref()).filter(|_| needs_checkout(gate, &recipe, pinned))
        {
            Some((own, commit)) => {
                own.prepare(gate, name, pinned).map_err(|error| cannot_replay(gate, error, name, commit))
            }
            None => target::prepare(pinned, working_site(gate))
                .map_err(|error| error.during(format!("the baseline's target `{name}`"))),
        };
        let served: BTreeSet<String> = recipe.scenarios_of(name).map(str::to_owned).collect();
        match prepared {
            Ok(prepared) => side.add(prepared, name.clone()),
            Err(error) if served.is_subset(&side.adopted) && !error.is_the_runners() => {
                served.iter().for_each(|name| side.give_up(name, &error))
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(own) = checked_out {
        side.folder.clone_from(&own.folder);
        side.checkout = Some(own.checkout);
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

/// A remote service has no old self, and against itself it would always pass. An application before it has one.
fn require_two_services(baseline: &Recipe, candidate: &Recipe) -> Result<()> {
    let is_one = |scenario: &&String| match (baseline.endpoint_of(scenario), candidate.endpoint_of(scenario)) {
        (Some(then), Some(now)) => then.is_same_service_as(now) && baseline.scenarios[*scenario].run.is_empty(),
        _ => false,
    };
    let Some(scenario) = baseline.scenarios.keys().find(is_one) else { return Ok(()) };
    Err(Error::measure(format!("`{scenario}` is served by a remote service, which cannot be replayed as it was")).next(
        "use `check --stored` or `reference: stored`; local targets that are to be replayed need a config of their own",
    ))
}

/// Nothing that is wrong in an old commit is the user's input of today.
fn cannot_replay(gate: &Gate, error: Error, name: &str, commit: &str) -> Error {
    let ways_out = "if it needs a model that git does not hold, name that in the target's `weights`, \
                    and a worker that is newer than the commit, or other files, in its `lend`; \
                    or name another commit with `check --base REF`, use `check --stored`, or `bless` again";
    let error = Error {
        exit: Exit::CouldNotMeasure,
        ..error.during(format!("the baseline's target `{name}` at {commit:.12}"))
    };
    if error.is_the_runners() { error } else { vetting::with_lfs_object_lacking(gate, commit, error.next(ways_out)) }
}

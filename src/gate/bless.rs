//! `bless`: the working tree becomes this testbed's baseline.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use latency_gate_core::plan::{Plan, Reference};
use latency_gate_core::record::Record;

use super::Gate;
use super::contender::Contender;
use crate::baseline::{self, BaselineFile, Recipe, Run};
use crate::error::{Error, Result};
use crate::measure::{CANDIDATE, Session};
use crate::verdict::feasibility::{self, RoundSize};
use crate::verdict::{self, Baseline, Note, Overview, Runs, Side};
use crate::{console, files};

/// Older runs are dropped, which keeps the file small and the machine in it recent.
const MOST_RUNS: usize = 10;
const FILES_NAMED: usize = 5;

/// A round of `check` has two sides, and in token turns repeats some requests straight through.
const CHECK_ROUND_FACTOR: f64 = 2.4;

/// With `append`, the new run joins the earlier ones. Returns old against new, and the file written.
pub fn bless(gate: &Gate, append: bool, reason: Option<String>) -> Result<(Overview, PathBuf)> {
    let path = baseline::path(&gate.plan, &gate.testbed);
    let read_old = || path.exists().then(|| BaselineFile::parse(&files::read_text(&path)?, &path)).transpose();
    let mut old = match read_old() {
        Err(error) if !append => {
            console::warn(format!("{}; it will be replaced", error.cause));
            None
        }
        old => old?,
    };
    let candidate = Contender::working_tree(gate)?;
    let recipe = committed_recipe(gate, &candidate)?;
    let require_like = |old: &Option<BaselineFile>| match old
        .as_ref()
        .filter(|old| append && !measures_the_same(&old.recipe, &recipe))
    {
        Some(_) => Err(Error::input(format!(
            "{} is of other sources, targets or workloads, so this run cannot join it",
            files::shown(&path)
        ))
        .next("run `bless` without `--append`, or check out the blessed sources")),
        None => Ok(()),
    };
    require_like(&old)?;

    let mut session = Session::open(gate.jobs(None, &candidate)?, &gate.plan.measure, &gate.machine, true)?;
    if append {
        // Another `bless` may have written while this one waited for the device.
        old = read_old()?;
        require_like(&old)?;
    }
    let kept = old.as_ref().filter(|_| append);
    session.run_for(gate.plan.measure.rounds)?;
    let measured = Side { records: &session.records[CANDIDATE], graphs: &recipe.routes };
    verdict::require_sound(&gate.plan, measured).map_err(|error| error.during("this cannot be a baseline"))?;
    let mut runs = kept.map_or_else(Vec::new, |old| old.runs[old.runs.len().saturating_sub(MOST_RUNS - 1)..].to_vec());
    runs.push(Run {
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine: gate.machine.fingerprint(),
        probe: session.probe(),
        devices: session.devices(),
        records: session.records[CANDIDATE].iter().map(baseline::compact).collect(),
    });

    let old_records: Vec<Vec<Record>> = old.iter().map(|old| old.newest().records.clone()).collect();
    let against = old.as_ref().map_or(Baseline::None, |old| Baseline::Unpaired {
        runs: Runs { records: &old_records, graphs: &old.recipe.routes },
        machine_change: 0.0,
    });
    let mut overview = gate.overview(&session, &candidate, against);
    let round_time =
        session.time_for(1).mul_f64(if gate.plan.reference == Reference::Replay { CHECK_ROUND_FACTOR } else { 1.0 });
    overview
        .notes
        .extend(undecidable(gate, Some(round_time)).into_iter().map(|warning| Note::warning("undecidable", warning)));
    overview.notes.extend(over_budget(&overview));

    let reason = reason.or_else(|| kept?.reason.clone());
    BaselineFile { version: baseline::VERSION, testbed: gate.testbed.clone(), reason, recipe, runs }.write(&path)?;
    Ok((overview, path))
}

/// Warnings about checks that the config's limits leave no room to decide.
pub fn undecidable(gate: &Gate, round_time: Option<Duration>) -> Vec<String> {
    let size = |name: &str| {
        let workload = gate.workloads.get(name)?;
        Some(RoundSize {
            requests: workload.requests.len(),
            lengths: workload.shapes,
            output_tokens: workload.output_tokens,
        })
    };
    feasibility::warnings(&gate.plan, size, round_time)
}

fn over_budget(overview: &Overview) -> Vec<Note> {
    let note = |value: &crate::verdict::CheckedValue| {
        let over = value.figures.candidate_ms?.value? > value.budget_ms?;
        over.then(|| {
            Note::warning(
                "over_budget",
                format!("`{}` {} is over its budget, which `bless` does not change.", value.subject, value.check),
            )
        })
    };
    overview.values.iter().filter_map(note).collect()
}

fn measures_the_same(old: &Recipe, new: &Recipe) -> bool {
    old.runs_the_same_as(new) && (&old.targets, &old.workloads, old.cores) == (&new.targets, &new.workloads, new.cores)
}

/// The candidate's recipe with the commit that holds its sources.
fn committed_recipe(gate: &Gate, candidate: &Contender) -> Result<Recipe> {
    let mut recipe = candidate.recipe.clone();
    let has_local_weights = recipe.targets.values().any(|pinned| pinned.weights_hash.is_some());
    if !recipe.runs_sources() && !has_local_weights {
        return Ok(recipe);
    }
    let head = gate.repository.as_ref().and_then(|repository| Some((repository, repository.local_commit("HEAD")?)));
    let Some((repository, commit)) = head else {
        return if needs_commit(&gate.plan, &recipe) { Err(no_commit()) } else { Ok(recipe) };
    };
    let uncommitted = repository.uncommitted(&gate.own_files(), &candidate.by_products())?;
    if recipe.runs_sources() && !uncommitted.is_empty() {
        let mut named: Vec<String> =
            uncommitted.iter().take(FILES_NAMED).map(|path| path.display().to_string()).collect();
        named.extend((uncommitted.len() > FILES_NAMED).then(|| format!("{} more", uncommitted.len() - FILES_NAMED)));
        return Err(Error::input(format!(
            "`check` replays a commit, and these changes are not in one: {}",
            named.join(", ")
        ))
        .next("commit, stash or ignore them, then `bless` again"));
    }
    recipe.sources_hash = Some(repository.sources_hash(&commit, &gate.own_files())?);
    recipe.commit = Some(commit);
    Ok(recipe)
}

fn needs_commit(plan: &Plan, recipe: &Recipe) -> bool {
    recipe.runs_sources() && plan.reference == Reference::Replay
}

fn no_commit() -> Error {
    Error::input("`check` replays the blessed commit, and the config is not in a git repository that has one")
        .next("commit the sources first, or set `reference: stored`")
}

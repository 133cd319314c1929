//! `bless`: the working tree becomes this testbed's baseline.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use latency_gate_core::describe::{self, CheckedValue};
use latency_gate_core::judge::{self, Acceptance, Baseline, Comparison};
use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::{Plan, Reference};
use latency_gate_core::sizing;
use latency_gate_core::stats::looks::Looks;

use super::snapshot::Snapshot;
use super::{Gate, gpus, sides};
use crate::baseline::acceptance::{self, AcceptanceFile};
use crate::baseline::{self, BaselineFile, Recipe};
use crate::checkout::Repository;
use crate::error::{Error, Result};
use crate::machine::probe::Probe;
use crate::report::model::Overview;
use crate::run::{Conditions, Run, Side};
use crate::{console, files};

/// Older runs are dropped, which keeps the file small and the machine in it recent.
const MOST_RUNS: usize = 10;
const FILES_NAMED: usize = 5;

/// A round of `check` has two sides, and now and then repeats some requests straight through.
const CHECK_ROUND_FACTOR: f64 = 2.4;

/// With `append`, the new run joins the earlier ones. Returns old against new, and the files written.
pub fn bless(gate: &Gate, append: bool, reason: Option<String>) -> Result<(Overview, Vec<PathBuf>)> {
    gpus::require_for_bless(gate)?;
    let path = baseline::path(&gate.plan, &gate.testbed);
    let load = || -> Result<BaselineFile> { Ok(gate.baselines().load(&files::read_text(&path)?, &path)?.file) };
    let read_old = || path.exists().then(load).transpose();
    let mut old = match read_old() {
        Err(error) if !append => {
            console::warn(format!("{}; it will be replaced", error.cause));
            None
        }
        old => old?,
    };
    let head = gate.head();
    // Before the builds, which take long, and are of the files as they are now.
    committed_recipe(gate, &sides::unprepared(gate, &gate.plan)?)?;
    let is_replayed = gate.plan.reference == Reference::Replay;
    let candidate = if is_replayed { sides::candidate(gate)? } else { sides::working_tree(gate)? };
    gate.trim_cache()?;
    // One side has no other to be kept apart from, and may need `sudo`.
    candidate.checkout.iter().for_each(|checkout| checkout.isolation.lift());
    let recipe = committed_recipe(gate, &candidate)?;
    let inputs = Snapshot::of(gate, &candidate)?;
    if append {
        require_like(old.as_ref(), &recipe, &path)?;
    }

    let mut run = gate.open(&[&candidate], Conditions { needs_probe: true, soaks: true, ..gate.conditions() })?;
    if append {
        // Another `bless` may have written while this one waited for the device.
        old = read_old()?;
        require_like(old.as_ref(), &recipe, &path)?;
    }
    run.measure(gate.plan.measure.rounds).map_err(|error| sides::vetting::with_what_is_lacking(gate, error))?;
    require_unchanged(gate, &recipe, head, &inputs)?;
    gpus::require_kept(gate, &run)?;
    judge::require_sound(&gate.plan, run.candidate())
        .map_err(|refusal| Error::from(refusal).during("this cannot be a baseline"))?;
    let overview = overview(gate, &run, old.as_ref());

    let (mut runs, old_reason) = match old {
        Some(old) if append => (old.runs, old.reason),
        _ => (Vec::new(), None),
    };
    runs.push(baseline::Run {
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine: gate.machine.fingerprint(),
        probe: Probe::median(run.probes()),
        devices: run.devices(),
        records: baseline::compact(run.candidate().into()),
    });
    runs.drain(..runs.len().saturating_sub(MOST_RUNS));
    let accept =
        |reason| AcceptanceFile::new(Acceptance::of_everything(reason), Some(gate.testbed.clone())).write(&gate.plan);
    let acceptance_file = reason.map(accept).transpose()?;
    let accepted = acceptance::listed(&gate.plan).iter().map(|path| acceptance::name(path)).collect();
    BaselineFile {
        version: baseline::VERSION,
        testbed: gate.testbed.clone(),
        reason: old_reason,
        accepted,
        recipe,
        runs,
    }
    .write(&path)?;
    Ok((overview, [path].into_iter().chain(acceptance_file).collect()))
}

/// The baseline would name one commit, and hold the numbers of other code.
fn require_unchanged(gate: &Gate, recipe: &Recipe, head: Option<String>, inputs: &Snapshot) -> Result<()> {
    let refuse = |what: String| {
        Err(Error::measure(format!("{what} while `bless` ran, so nothing was written"))
            .next("leave the working tree alone, and `bless` again"))
    };
    if let Some(path) = inputs.first_changed() {
        return refuse(format!("{} changed", files::shown(path)));
    }
    let (Some(repository), true) = (&gate.repository, recipe.runs_sources()) else { return Ok(()) };
    for commit in head.into_iter().chain(gate.head()) {
        if Some(repository.sources_hash(&commit, &gate.own_files())?) != recipe.sources_hash {
            return refuse("another commit was checked out".into());
        }
    }
    Ok(())
}

fn require_like(old: Option<&BaselineFile>, recipe: &Recipe, path: &Path) -> Result<()> {
    if old.is_none_or(|old| measures_the_same(&old.recipe, recipe)) {
        return Ok(());
    }
    let cause = format!("{} is of other sources, targets or workloads, so this run cannot join it", files::shown(path));
    Err(Error::input(cause).next("run `bless` without `--append`, or check out the blessed sources"))
}

/// The old figures against the new.
fn overview(gate: &Gate, run: &Run, old: Option<&BaselineFile>) -> Overview {
    let looks = Looks::once();
    let alone = gate.comparison(run, Baseline::None, looks);
    let baseline = old.map_or(Baseline::None, |old| Baseline::Unpaired {
        runs: Runs { records: std::slice::from_ref(&old.newest().records), graphs: &old.recipe.routes },
        machine_change: 0.0,
    });
    let against_old = Comparison { baseline, ..alone };
    let details = gate.with_circumstances(describe::details(&against_old), run);
    let values = describe::values(&against_old);

    let factor = if gate.plan.reference == Reference::Replay { CHECK_ROUND_FACTOR } else { 1.0 };
    let mut notes = [gate.notes(run), describe::notes(&alone, &details)].concat();
    notes.extend(undecidable(gate, run.time_for(1).map(|time| time.mul_f64(factor))));
    notes.extend(values.iter().filter_map(over_budget));
    Overview::new(values, &notes, details)
}

/// Warnings about checks that the config's limits leave no room to decide.
pub fn undecidable(gate: &Gate, round_time: Option<Duration>) -> Vec<Note> {
    let round_of = |name: &str| gate.workloads.get(name).map(|workload| (workload.size(), workload.repeats));
    sizing::undecidable(&gate.plan, round_of, round_time)
}

fn over_budget(value: &CheckedValue) -> Option<Note> {
    let is_over = value.figures.candidate_ms?.value? > value.budget_ms?;
    is_over.then(|| Note::OverBudget { subject: value.subject.clone(), check: value.check.clone() })
}

fn measures_the_same(old: &Recipe, new: &Recipe) -> bool {
    old.runs_the_same_as(new) && (&old.targets, &old.workloads, old.cores) == (&new.targets, &new.workloads, new.cores)
}

/// The candidate's recipe with the commit that holds its sources.
fn committed_recipe(gate: &Gate, candidate: &Side) -> Result<Recipe> {
    let mut recipe = candidate.recipe.clone();
    let has_local_weights = recipe.targets.values().any(|pinned| pinned.weights_hash.is_some());
    // A replay reads a system prompt from the commit, as it does the sources.
    let is_replayed = gate.plan.reference == Reference::Replay;
    let has_application_files = is_replayed && gate.has_application_files(&recipe.scenarios);
    if !recipe.runs_sources() && !has_local_weights && !has_application_files {
        return Ok(recipe);
    }
    let (Some(repository), Some(commit)) = (&gate.repository, gate.head()) else {
        return if needs_commit(&gate.plan, &recipe) { Err(no_commit(gate)) } else { Ok(recipe) };
    };
    let uncommitted = repository.uncommitted(&gate.own_files(), &candidate.weights())?;
    if (recipe.runs_sources() || has_application_files) && !uncommitted.is_empty() {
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

fn no_commit(gate: &Gate) -> Error {
    let why = Repository::around(gate.plan.folder()).map_or_else(|error| error.cause, |_| "there is none yet".into());
    Error::input(format!("`check` replays the blessed commit, and {why}"))
        .next("commit the sources first, or set `reference: stored`")
}

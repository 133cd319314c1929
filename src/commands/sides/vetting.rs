//! Whether a replayed side runs, and on its own files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::note::Note;

use crate::checkout::Checkout;
use crate::commands::Gate;
use crate::error::{Error, Result};
use crate::machine::Host;
use crate::run::{self, Job, Side};
use crate::{console, files, target};

const FILES_NAMED: usize = 3;

/// Before the run: adds the working tree's files that the side uses to its trespasses.
///
/// In its namespace it can reach only those that it has `borrowed`.
pub fn verify(gate: &Gate, side: &mut Side, checkout: &Checkout, borrowed: BTreeSet<PathBuf>) -> Result<()> {
    if !checkout.isolation.is_in_force() || !borrowed.is_empty() {
        console::status("Verifying", format!("that {} runs on its own files", checkout.short_commit()));
        match watched(gate, side, checkout)? {
            Some(used) => side.trespasses.extend(used),
            None => {
                side.notes.push(Note::FilesUnverified);
                side.trespasses.extend(borrowed);
            }
        }
    }
    require_own_code(side, checkout)
}

/// After a run has failed: fixes what a side is to blame for. Gives whether there was anything.
pub fn fix(gate: &Gate, side: &mut Side) -> Result<bool> {
    let mut is_fixed = false;
    for scenario in side.adopted.clone() {
        if let Err(error) = rehearse(gate, side, |name| name == scenario) {
            side.give_up(&scenario, &error);
            is_fixed = true;
        }
    }
    let Err(error) = rehearse(gate, side, |name| !side.adopted.contains(name)) else { return Ok(is_fixed) };
    let error = with_what_it_may_lack(gate, side, error);

    // It may need a file that its namespace hides, or `sudo`, which a user namespace rules out.
    let checkout = side.checkout.clone().filter(|checkout| checkout.isolation.is_in_force()).ok_or(error.clone())?;
    checkout.isolation.lift();
    verify(gate, side, &checkout, BTreeSet::new())?;
    rehearse(gate, side, |_| true).map_err(|_| error)?;
    Ok(true)
}

/// The same target runs in the working tree, so the likeliest cause is a file that git does not hold.
fn with_what_it_may_lack(gate: &Gate, side: &Side, error: Error) -> Error {
    let (Some(checkout), Some(repository), false) = (&side.checkout, &gate.repository, error.out_of_memory) else {
        return error;
    };
    let is_build = |path: &PathBuf| path.join("CACHEDIR.TAG").exists();
    let mut lacking = repository.untracked().unwrap_or_default();
    lacking.retain(|path| !checkout.mirrored(path).exists() && !is_build(path));
    let shown = |path: &PathBuf| gate.shown_from_config(path);
    let models: Vec<String> = lacking.iter().filter(|path| target::holds_weights(path)).map(shown).collect();
    match (&models[..], &lacking[..]) {
        ([], []) => error,
        ([], _) => error.next(format!(
            "it lacks what git does not hold, such as {}: add a model to the target's `weights`, and other files to its `lend`, \
             which takes no new `bless`",
            lacking.iter().take(FILES_NAMED).map(shown).collect::<Vec<_>>().join(", ")
        )),
        _ => error.next(format!(
            "git does not hold the model, so that commit lacks it: add `weights: [{}]` to the target, which takes no new `bless`",
            models.join(", ")
        )),
    }
}

/// The working tree's files that are opened while the side runs alone. `None` where that cannot be seen.
fn watched(gate: &Gate, side: &Side, checkout: &Checkout) -> Result<Option<BTreeSet<PathBuf>>> {
    let jobs = gate.jobs(&[side])?;
    // Another gate's candidate may be opening the same files.
    let _alone = gate.machine.reserve()?;
    let opened = || {
        let watcher = checkout.watch_working_tree()?;
        for job_list in jobs_by_fate(side, &jobs) {
            // The run will show a failure, and deal with it.
            let _ = run::rehearse(side, &job_list, gate.conditions());
        }
        Some(watcher.sightings().opened)
    };
    let Some(first) = opened() else { return Ok(None) };
    if first.is_empty() {
        return Ok(Some(first));
    }
    // An editor may have opened one by chance, and hardly does so twice.
    Ok(opened().map(|second| &first & &second))
}

/// The side's own jobs together, and each adopted one apart, since it may crash the target.
fn jobs_by_fate(side: &Side, jobs: &[Job]) -> Vec<Vec<Job>> {
    let (adopted, own): (Vec<Job>, _) = jobs.iter().cloned().partition(|job| side.adopted.contains(&job.scenario));
    adopted.into_iter().map(|job| vec![job]).chain([own]).collect()
}

fn rehearse(gate: &Gate, side: &Side, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut jobs = gate.jobs(&[side])?;
    jobs.retain(|job| is_wanted(&job.scenario));
    let _device = gate.machine.reserve()?;
    run::rehearse(side, &jobs, gate.conditions())
}

/// A side that uses the candidate's version of one of its own files would be the candidate.
fn require_own_code(side: &Side, checkout: &Checkout) -> Result<()> {
    let differs = |file: &PathBuf| {
        let own = checkout.mirrored(file);
        own.is_file() && files::hash_path(&own).ok() != files::hash_path(file).ok()
    };
    let Some(file) = side.trespasses.iter().map(|file| source_of(file)).find(differs) else { return Ok(()) };
    let (commit, file) = (checkout.short_commit(), file.display());
    Err(Error::measure(format!("the baseline at {commit} uses the working tree's {file} in place of its own"))
        .next("have the target find its files by paths that are relative to the config"))
}

/// Python opens only `__pycache__/engine.cpython-311.pyc` where that is up to date with `engine.py`.
fn source_of(file: &Path) -> PathBuf {
    match (file.parent(), file.file_prefix()) {
        (Some(cache), Some(module)) if cache.ends_with("__pycache__") => {
            cache.with_file_name(module).with_extension("py")
        }
        _ => file.to_owned(),
    }
}

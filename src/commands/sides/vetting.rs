//! Why a side does not run in its checkout, and what can be done about that.

use std::path::PathBuf;

use crate::commands::Gate;
use crate::error::{Error, Exit, Result};
use crate::machine::Host;
use crate::run::{self, Side};
use crate::{files, target};

const FILES_NAMED: usize = 3;

/// After a run has failed: fixes what a side is to blame for. Gives whether there was anything.
pub fn fix(gate: &Gate, side: &mut Side) -> Result<bool> {
    let mut is_fixed = false;
    for scenario in side.adopted.clone() {
        if let Err(error) = rehearse(gate, side, |name| name == scenario) {
            if error.is_the_runners() {
                return Err(error);
            }
            side.give_up(&scenario, &error);
            is_fixed = true;
        }
    }
    let Err(error) = rehearse(gate, side, |name| !side.adopted.contains(name)) else { return Ok(is_fixed) };
    let Some(checkout) = side.checkout.clone() else { return Err(error) };
    let error = with_lfs_object_lacking(
        gate,
        checkout.commit.as_deref().unwrap_or_default(),
        with_what_is_lacking(gate, error),
    );

    // It may need a file that its namespace hides, or `sudo`, which a user namespace rules out.
    if !checkout.isolation.is_in_force() {
        return Err(error);
    }
    checkout.isolation.lift();
    rehearse(gate, side, |_| true).map_err(|_| error)?;
    gate.checkouts.borrow().values().for_each(|other| other.isolation.lift());
    Ok(true)
}

/// Then it is not the commit that is broken.
pub fn with_lfs_object_lacking(gate: &Gate, commit: &str, error: Error) -> Error {
    let lacking =
        gate.checkouts.borrow().get(&Some(commit.to_owned())).and_then(|checkout| checkout.lacks.borrow().clone());
    let Some(file) = lacking.map(|file| gate.shown_from_config(&file)) else { return error };
    let step =
        format!("this clone lacks that commit's version of {file}; run `git lfs fetch origin {commit:.12}` first");
    Error { of_runner: true, ..error.next(step) }
}

/// For a side that does not build or run, the likeliest cause is a file that git ignores.
pub fn with_what_is_lacking(gate: &Gate, error: Error) -> Error {
    let candidate = gate.checkouts.borrow().values().next().cloned();
    let is_of_a_side = error.exit == Exit::CouldNotMeasure && !error.out_of_memory && !error.is_the_runners();
    let (Some(checkout), Some(repository), true) = (candidate, &gate.repository, is_of_a_side) else { return error };
    let mut lacking = repository.untracked().unwrap_or_default();
    let is_a_build = |path: &PathBuf| {
        repository.is_in_a_cache(path) && !path.join("pyvenv.cfg").exists() || files::is_pythons_cache(path)
    };
    lacking.retain(|path| !checkout.mirrored(path).exists() && !is_a_build(path));
    // What the error names comes first.
    lacking.sort_by_key(|path| !path.file_name().is_some_and(|name| error.cause.contains(&*name.to_string_lossy())));
    let shown = |path: &PathBuf| gate.shown_from_config(path);
    let models: Vec<String> = lacking.iter().filter(|path| target::holds_weights(path)).map(shown).collect();
    let step = match (&models[..], &lacking[..]) {
        ([], []) => return error,
        ([], _) => format!(
            "no side has what git ignores, such as {}: add a model to the target's `weights`, and other files to its `lend`, \
             which takes no new `bless`",
            lacking.iter().take(FILES_NAMED).map(shown).collect::<Vec<_>>().join(", ")
        ),
        _ => format!(
            "git ignores the model, so no side has it: add `weights: [{}]` to the target, which takes no new `bless`",
            models.join(", ")
        ),
    };
    let steps = error.next_step.iter().filter(|earlier| !earlier.contains(&step)).cloned().chain([step.clone()]);
    let steps = Vec::from_iter(steps).join("\nhelp: ");
    error.next(steps)
}

fn rehearse(gate: &Gate, side: &Side, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut jobs = gate.jobs(&[side])?;
    jobs.retain(|job| is_wanted(&job.scenario));
    let _device = gate.machine.reserve()?;
    run::rehearse(side, &jobs, gate.conditions())
}

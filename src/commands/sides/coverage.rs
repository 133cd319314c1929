//! Whether the scenarios ran any of the source files that changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::judge::{CheckResult, Verdict, speed_up};
use latency_gate_core::note::Note;

use super::sharing::{files_used, is_code};
use crate::checkout::{Checkout, Maker};
use crate::commands::Gate;
use crate::error::Result;
use crate::run::{self, Run, Side};
use crate::target::Launch;
use crate::{console, files};

const SOURCES: [&str; 16] =
    ["rs", "py", "pyx", "c", "cc", "cpp", "h", "hpp", "cu", "cuh", "metal", "go", "java", "js", "ts", "sh"];
/// What these start is a daemon's child, whose files no trace sees.
const CONTAINER_TOOLS: [&str; 3] = ["docker", "podman", "nerdctl"];

/// `by_baseline` are the files that the first side is known to open. Where it cannot tell, this says nothing.
pub fn source_not_run(gate: &Gate, run: &Run, by_baseline: &BTreeSet<PathBuf>) -> Result<Option<Note>> {
    let [baseline, .., candidate] = run.sides[..] else { return Ok(None) };
    let (Some(old), Some(new)) = (&baseline.checkout, &candidate.checkout) else { return Ok(None) };
    let all_changed = old.differences(new);
    let mut changed = all_changed.clone();
    changed.retain(|file| new.has_own(file) && is_a_source(&files::relative(file, &new.working_tree)));
    let is_among =
        |used: &BTreeSet<PathBuf>, side: &Checkout| all_changed.iter().any(|file| used.contains(&side.mirrored(file)));
    let builds = candidate.recipe.targets.values().flat_map(|pinned| &pinned.target.build);
    let named_by_builds = builds.map(|word| files::normalize(&new.mirrored(gate.plan.folder()).join(word))).collect();
    if changed.is_empty() || is_among(by_baseline, old) || is_among(&named_by_builds, new) {
        return Ok(None);
    }

    let is_all_rust = changed.iter().all(|file| file.extension() == Some("rs".as_ref()));
    let mut built = launches(candidate).filter_map(|launch| launch.built_from.as_ref());
    let is_a_build_script = |file: &PathBuf| file.ends_with("build.rs");
    if built.any(|built| {
        let sources = built.files.iter().map(|file| new.resolve(file)).collect();
        is_among(&sources, new) || built.has_a_build_script && (!is_all_rust || changed.iter().any(is_a_build_script))
    }) {
        return Ok(None);
    }
    if !is_all_rust
        || launches(candidate).any(|launch| launch.built_from.as_ref().is_none_or(|built| built.has_other_programs))
    {
        console::status("Verifying", "that the scenarios run the changed source");
        let (opened, is_whole) = run::files_opened_by(candidate, &gate.jobs(&[candidate])?, gate.conditions())?;
        let used = files_used(new, &opened);
        let is_a_container_tool = |file: &PathBuf| CONTAINER_TOOLS.iter().any(|tool| file.ends_with(tool));
        let may_hold_it = |file: &PathBuf| is_a_container_tool(file) || is_built_otherwise(file, old, new, candidate);
        if !is_whole || is_among(&used, new) || used.iter().any(may_hold_it) {
            return Ok(None);
        }
    }
    Ok(Some(Note::SourceNotRun { files: changed.iter().map(|file| gate.shown_from_config(file)).collect() }))
}

/// A trace sees only the first requests, so a time that has moved outweighs it.
pub fn has_moved(result: &CheckResult) -> bool {
    result.verdict() >= Verdict::Error
        || result.evidence.changes().any(|change| change.is_over(speed_up::LEAST) || change.is_under(-speed_up::LEAST))
}

/// No scenario is expected to run a test.
fn is_a_source(file: &Path) -> bool {
    let is_of_tests = |part: &str| {
        let stem = part.split('.').next().unwrap_or_default();
        ["test", "tests", "conftest"].contains(&stem) || stem.starts_with("test_") || stem.ends_with("_test")
    };
    file.extension().is_some_and(|end| SOURCES.iter().any(|known| end == *known))
        && !file.iter().any(|part| is_of_tests(&part.to_string_lossy()))
}

fn launches(side: &Side) -> impl Iterator<Item = &Launch> {
    let of_sources = side.recipe.targets.iter().filter(|(_, pinned)| pinned.target.runs_sources());
    of_sources.filter_map(|(name, _)| side.targets.get(name)?.launch())
}

/// What a `build` made, if it is not the same as the baseline's. Nothing says what it was made from.
fn is_built_otherwise(file: &Path, old: &Checkout, new: &Checkout, candidate: &Side) -> bool {
    let Ok(inside) = file.strip_prefix(&new.entry) else { return false };
    let is_cargos = launches(candidate).any(|launch| launch.built_from.is_some() && launch.program == file);
    // An environment's other files hold their own paths.
    let is_of_an_environment = || file.ancestors().any(|folder| folder.join("pyvenv.cfg").exists());
    let is_an_output = match new.maker_of(file) {
        Some(Maker::Checkout) => false,
        Some(Maker::Build) if !is_of_an_environment() => true,
        _ => is_code(file),
    };
    is_an_output && !is_cargos && !files::are_same(file, &old.entry.join(inside))
}

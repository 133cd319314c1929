//! Whether the runs that `compare` is given were set up alike.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::describe::inventory::{Difference, Topic};
use latency_gate_core::note::Note;

use super::runs::Run;
use crate::error::{Error, Result};
use crate::text;

/// Gives the differences that are `varied` on purpose. No setting may differ within a side.
pub fn require_same(sides: [&[Run]; 2], varied: &[String]) -> Result<Vec<Difference>> {
    let runs = Vec::from_iter((0..2).flat_map(|side| sides[side].iter().map(move |run| (side, run))));
    let mut intended = BTreeSet::new();
    for (place, &(side, one)) in runs.iter().enumerate() {
        for &(other_side, other) in &runs[place + 1..] {
            let shared =
                one.imported.settings.iter().filter_map(|(name, own)| Some((own, other.imported.settings.get(name)?)));
            let found = BTreeSet::from_iter(shared.flat_map(|(own, others)| own.differences(others)));
            let is_varied = |[name, ..]: &[&str; 3]| side != other_side && varied.iter().any(|varied| varied == name);
            let (meant, unmeant): (Vec<_>, Vec<_>) = found.into_iter().partition(is_varied);
            if !unmeant.is_empty() {
                return Err(settings_differ([one, other], &unmeant, side == other_side));
            }
            intended.extend(meant);
        }
    }
    let difference = |[name, before, after]: [&str; 3]| Difference {
        topic: Topic::Setting,
        name: name.into(),
        baseline: Some(before.into()),
        candidate: Some(after.into()),
    };
    Ok(intended.into_iter().map(difference).collect())
}

fn settings_differ(runs: [&Run; 2], differences: &[[&str; 3]], are_of_one_side: bool) -> Error {
    let each = differences.iter().map(|[name, one, other]| format!("`{name}` is {one} against {other}"));
    let [one, other] = runs.map(|run| run.file.display());
    let error =
        Error::measure(format!("{one} and {other} were run with other settings: {}", text::listed(each.collect())));
    if are_of_one_side {
        return error.next("give each side only the repeats of one command, and compare other settings apart");
    }
    let names = BTreeSet::from_iter(differences.iter().map(|[name, ..]| *name));
    error.next(format!(
        "run both alike, or add `--varied {}` if that is what you are comparing",
        Vec::from_iter(names).join(",")
    ))
}

/// What [`require_same`] could not hold against anything.
pub fn unstated(sides: [&[Run]; 2]) -> Option<Note> {
    let tests = || {
        let runs = sides.into_iter().flatten();
        runs.flat_map(|run| run.imported.settings.iter().map(move |(scenario, settings)| (run, scenario, settings)))
    };
    let mut stated = BTreeMap::<_, BTreeSet<_>>::new();
    tests().for_each(|(_, scenario, settings)| stated.entry(scenario).or_default().extend(settings.names()));
    let (mut files, mut names) = (BTreeSet::new(), BTreeSet::new());
    for (run, scenario, settings) in tests() {
        let own = BTreeSet::from_iter(settings.names());
        if own.is_empty() || own != stated[scenario] {
            files.insert(run.file.display().to_string());
            names.extend(stated[scenario].difference(&own).map(|name| name.to_string()));
        }
    }
    (!files.is_empty()).then(|| Note::SettingsUnstated { files: Vec::from_iter(files), names: Vec::from_iter(names) })
}

pub fn not_varied(varied: &[String], differences: &[Difference]) -> Option<Note> {
    let is_the_same = |name: &&String| differences.iter().all(|found| found.name != **name);
    let names = Vec::from_iter(varied.iter().filter(is_the_same).cloned());
    (!names.is_empty()).then_some(Note::NotVaried { names })
}

//! Whether the sides of a run have shared code that should have been each one's own.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use latency_gate_core::judge::Finding;
use latency_gate_core::note::Note;
use latency_gate_core::plan::TargetKind;

use crate::checkout::{Checkout, Maker};
use crate::commands::Gate;
use crate::error::Result;
use crate::run::{self, Run, Side};
use crate::target::caches;
use crate::{console, files};

/// Besides programs and libraries, which are known by their first bytes.
const CODE: [&str; 9] = ["py", "sh", "js", "mjs", "jar", "ptx", "cubin", "fatbin", "hsaco"];
/// In a checkout's entry: the shared files that a side has been seen to write, which a later run finds written already.
const WRITTEN: &str = "written.json";

#[derive(Default)]
pub struct Sharing {
    pub finding: Option<Finding>,
    pub notes: Vec<Note>,
}

/// After a run, so that the extra start which this may take warms no side's caches before it.
pub fn find(gate: &Gate, run: &Run) -> Result<Sharing> {
    let mut sharing = Sharing::default();
    let Some((candidate, others)) = run.sides.split_last() else { return Ok(sharing) };
    for side in others {
        let (Some(own), Some(theirs)) = (&side.checkout, &candidate.checkout) else { continue };
        let mut changed = own.differences(theirs);
        changed.retain(|path| !path.starts_with(crate::baseline::folder(&gate.plan)));
        let opened = opened(gate, side, own, !changed.is_empty(), &mut sharing.notes)?;
        let used = BTreeSet::from_iter(
            opened.iter().map(|path| files::source_of(&own.resolve(path))).filter(|file| file.is_file()),
        );

        let of_working_tree = || opened.iter().find_map(|path| own.foreign_file(path));
        let shown = |file: &Path| file.display().to_string();
        let written = written(own, side, used.iter().chain(run.candidates_files()))?.filter(|_| !changed.is_empty());
        sharing.finding = of_working_tree()
            .map(|file| Finding::UsesWorkingTree { file: gate.shown_from_config(&file) })
            .or_else(|| written.map(|file| Finding::UsesBaselinesBuild { file: shown(&file) }))
            .or_else(|| {
                let (copy, source) = installed_copy([own, theirs], &changed, &used)?;
                Some(Finding::UsesInstalledCopy {
                    file: shown(&own.original(copy)),
                    source: gate.shown_from_config(source),
                })
            });
        if sharing.finding.is_some() {
            break;
        }
    }
    Ok(sharing)
}

/// What a side opens as it starts once more and serves each kind of request, unless that is known without.
fn opened(gate: &Gate, side: &Side, own: &Checkout, differs: bool, notes: &mut Vec<Note>) -> Result<BTreeSet<PathBuf>> {
    let targets = || side.recipe.targets.values().map(|pinned| &pinned.target).filter(|target| target.runs_sources());
    let is_of_cargo = |target: &latency_gate_core::plan::Target| matches!(target.kind, TargetKind::Cargo(_));
    let is_own_program = targets().any(|target| !target.build.is_empty())
        || side.targets.values().any(|target| target.facts().binary_hash.is_some());
    // Cargo has said what its programs are made of.
    let is_known = own.isolation.is_in_force() && (targets().all(is_of_cargo) || is_own_program && !differs);
    if is_known || targets().next().is_none() {
        return Ok(BTreeSet::new());
    }
    console::status("Verifying", format!("that {} runs on its own files", own.name()));
    let (opened, is_whole) = run::files_opened_by(side, &gate.jobs(&[side])?, gate.conditions())?;
    let is_own = |path: &PathBuf| own.maker_of(&own.resolve(path)) == Some(Maker::Checkout);
    if !is_whole {
        notes.push(Note::FilesUnverified);
    } else if !is_own_program && !opened.read.iter().any(is_own) {
        notes.push(Note::NoRepositoryFile);
    }
    Ok(opened.read)
}

/// Code outside every checkout that dates from this side's build or from the run, now or at an earlier time.
fn written<'a>(own: &Checkout, side: &Side, used: impl Iterator<Item = &'a PathBuf>) -> Result<Option<PathBuf>> {
    let Some(cache) = own.entry.parent() else { return Ok(None) };
    let list = cache.join(WRITTEN);
    let mut known: BTreeSet<(PathBuf, PathBuf)> =
        files::read_text(&list).ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    let is_shared = |file: &&PathBuf| {
        let is_a_sides = file.starts_with(cache) || file.starts_with(&own.working_tree);
        !is_a_sides && !["/proc", "/sys", "/dev"].iter().any(|kernels| file.starts_with(kernels))
    };
    let is_written = |file: &&PathBuf| {
        let is_new = file.metadata().and_then(|found| found.modified()).ok() >= side.built_at;
        is_new || known.contains(&(own.working_tree.clone(), (*file).clone()))
    };
    let mut written = used.filter(is_shared).filter(is_written);
    let found = written.find(|file| is_code(file) && !own.inputs.covers(file) && !caches::is_a_download(file)).cloned();
    if let Some(file) = found.clone().filter(|file| known.insert((own.working_tree.clone(), file.clone()))) {
        serde_json::to_string(&known)
            .map_or(Ok(()), |json| files::write_atomically(&list, &json))
            .map_err(|error| error.during(file.display()))?;
    }
    Ok(found)
}

fn is_code(file: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = std::fs::File::open(file).and_then(|mut opened| opened.read_exact(&mut start)).is_ok();
    is_read
        && (&start == b"\x7fELF"
            || start.starts_with(b"#!")
            || file.extension().is_some_and(|end| CODE.iter().any(|code| end == *code)))
}

/// A file that both sides have alike, which is one side's version of a changed source that the baseline never opened.
fn installed_copy<'a>(
    sides: [&Checkout; 2],
    changed: &'a BTreeSet<PathBuf>,
    used: &'a BTreeSet<PathBuf>,
) -> Option<(&'a Path, &'a Path)> {
    let [own, theirs] = sides;
    let is_on_both_sides = |file: &&PathBuf| match own.maker_of(file) {
        Some(Maker::Lender) => files::are_same(file, &theirs.mirrored(&own.original(file))),
        _ => !file.starts_with(&own.entry),
    };
    let unused = changed
        .iter()
        .filter(|source| sides.iter().all(|side| side.has_own(source)) && !used.contains(&own.mirrored(source)));
    unused.into_iter().find_map(|source| {
        let is_a_version = |file: &&PathBuf| sides.iter().any(|side| files::are_same(file, &side.mirrored(source)));
        let namesakes = used.iter().filter(|file| file.file_name() == source.file_name());
        let copy = namesakes
            .filter(|file| file.metadata().is_ok_and(|found| found.len() > 1))
            .filter(is_on_both_sides)
            .find(is_a_version)?;
        Some((copy.as_path(), source.as_path()))
    })
}

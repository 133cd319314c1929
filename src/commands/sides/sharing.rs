//! Whether the sides of a run have shared code that should have been each one's own.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use latency_gate_core::judge::Finding;
use latency_gate_core::note::Note;
use latency_gate_core::plan::TargetKind;

use crate::checkout::{Checkout, Maker};
use crate::commands::Gate;
use crate::error::Result;
use crate::process::Opened;
use crate::run::{self, Run, Side};
use crate::target::caches;
use crate::{baseline, console, files};

/// Besides programs and libraries, which are known by their first bytes.
const CODE: [&str; 9] = ["py", "sh", "js", "mjs", "jar", "ptx", "cubin", "fatbin", "hsaco"];
/// Beside the checkouts.
const WRITTEN: &str = "written.json";

#[derive(Default)]
pub struct Sharing {
    pub finding: Option<Finding>,
    pub notes: Vec<Note>,
    /// What the baselines opened, where they were traced.
    pub used: BTreeSet<PathBuf>,
}

/// After a run, so that the extra start which this may take warms no side's caches before it.
pub fn find(gate: &Gate, run: &Run) -> Result<Sharing> {
    let mut sharing = Sharing::default();
    let Some((candidate, others)) = run.sides.split_last() else { return Ok(sharing) };
    for side in others.iter().filter(|side| side.recipe.runs_sources()) {
        let (Some(own), Some(theirs)) = (&side.checkout, &candidate.checkout) else { continue };
        let mut changed = own.differences(theirs);
        changed.retain(|path| !path.starts_with(baseline::folder(&gate.plan)));
        let mut written = Written::read(own, side);
        let is_suspect = run.candidates_files().any(|file| written.holds(file));
        if own.isolation.is_in_force()
            && !is_suspect
            && (is_all_cargo(side) || changed.is_empty() && has_own_program(side))
        {
            continue;
        }

        let (opened, is_whole) = open_files(gate, side, own)?;
        let used = files_used(own, &opened);
        if !is_whole {
            sharing.notes.push(Note::FilesUnverified);
        } else if !has_own_program(side) && !used.iter().any(|file| own.maker_of(file) == Some(Maker::Checkout)) {
            sharing.notes.push(Note::NoRepositoryFile);
        }
        let mut shared = Vec::from_iter(used.iter().filter(|file| written.holds(file)).cloned());
        if !shared.is_empty() {
            let by_candidate = files_used(theirs, &open_files(gate, candidate, theirs)?.0);
            shared.retain(|file| by_candidate.contains(file));
            written.remember(&shared)?;
        }

        let shown = |file: &Path| own.original(file).display().to_string();
        sharing.finding = if let Some(file) = own.foreign_file(&opened) {
            Some(Finding::UsesWorkingTree { file: gate.shown_from_config(&file) })
        } else if let Some(file) = shared.first().filter(|_| !changed.is_empty()) {
            Some(Finding::UsesBaselinesBuild { file: shown(file) })
        } else {
            installed_copy([own, theirs], &changed, &used).map(|(copy, source)| Finding::UsesInstalledCopy {
                file: shown(copy),
                source: gate.shown_from_config(source),
            })
        };
        sharing.used.extend(used);
        if sharing.finding.is_some() {
            break;
        }
    }
    Ok(sharing)
}

/// Cargo has then said what its programs are made of.
fn is_all_cargo(side: &Side) -> bool {
    let mut targets = side.recipe.targets.values().map(|pinned| &pinned.target);
    targets.all(|target| matches!(target.kind, TargetKind::Cargo(_)) || !target.runs_sources())
}

fn has_own_program(side: &Side) -> bool {
    side.recipe.targets.values().any(|pinned| !pinned.target.build.is_empty())
        || side.targets.values().any(|target| target.facts().binary_hash.is_some())
}

/// What a side opens as it starts once more and serves each kind of request, and whether that was all seen.
fn open_files(gate: &Gate, side: &Side, own: &Checkout) -> Result<(Opened, bool)> {
    console::status("Verifying", format!("that {} runs on its own files", own.name()));
    run::files_opened_by(side, &gate.jobs(&[side])?, gate.conditions())
}

pub(super) fn files_used(own: &Checkout, opened: &Opened) -> BTreeSet<PathBuf> {
    opened.read.iter().map(|path| files::source_of(&own.resolve(path))).filter(|file| file.is_file()).collect()
}

/// The code outside every checkout that a side has written.
struct Written<'a> {
    own: &'a Checkout,
    /// When a replayed side's builds began. Whatever all sides download, the candidate's build has fetched by then.
    since: Option<SystemTime>,
    /// Of earlier runs, by working tree. A later run finds it up to date, and writes nothing.
    earlier: BTreeSet<(PathBuf, PathBuf)>,
}

impl<'a> Written<'a> {
    fn read(own: &'a Checkout, side: &Side) -> Self {
        let earlier =
            files::read_text(&own.entry.with_file_name(WRITTEN)).ok().and_then(|json| serde_json::from_str(&json).ok());
        Self { own, since: side.built_at, earlier: earlier.unwrap_or_default() }
    }

    fn holds(&self, file: &Path) -> bool {
        let places = [
            self.own.entry.parent().unwrap_or(&self.own.entry),
            &self.own.working_tree,
            "/proc".as_ref(),
            "/sys".as_ref(),
        ];
        let is_new = || file.metadata().is_ok_and(|found| found.is_file() && found.modified().ok() >= self.since);
        !places.iter().any(|place| file.starts_with(place))
            && (is_new() || self.earlier.contains(&(self.own.working_tree.clone(), file.to_owned())))
            && is_code(file)
            && !self.own.inputs.covers(file)
            && !caches::is_a_download(file)
    }

    fn remember(&mut self, shared: &[PathBuf]) -> Result<()> {
        self.earlier.extend(shared.iter().map(|file| (self.own.working_tree.clone(), file.clone())));
        let json = serde_json::to_string(&self.earlier).unwrap_or_default();
        files::write_atomically(&self.own.entry.with_file_name(WRITTEN), &json)
    }
}

pub(super) fn is_code(file: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = std::fs::File::open(file).and_then(|mut opened| opened.read_exact(&mut start)).is_ok();
    is_read
        && (&start == b"\x7fELF"
            || start.starts_with(b"#!")
            || file.extension().is_some_and(|end| CODE.iter().any(|code| end == *code)))
}

/// A file that both sides have alike, which is a version of a changed source that the baseline never opened.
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
        let is_a_version = |file: &&PathBuf| {
            // Python's packages tell by their names, also where the install is older than both sides.
            let module = PathBuf::from_iter(
                file.iter().skip_while(|part| !part.as_encoded_bytes().ends_with(b"-packages")).skip(1),
            );
            let is_at_the_top =
                || ["", "src"].iter().any(|folder| own.working_tree.join(folder).join(&module) == *source);
            let is_its_module = if module.iter().count() > 1 { source.ends_with(&module) } else { is_at_the_top() };
            is_its_module || sides.iter().any(|side| files::are_same(file, &side.mirrored(source)))
        };
        let namesakes = used.iter().filter(|file| file.file_name() == source.file_name());
        let copy = namesakes
            .filter(|file| file.metadata().is_ok_and(|found| found.len() > 1))
            .filter(is_on_both_sides)
            .find(is_a_version)?;
        Some((copy.as_path(), source.as_path()))
    })
}

//! What a pull request does under `baselines/`, and which of its reasons are its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use latency_gate_core::judge::Acceptance;
use latency_gate_core::note::Note;
use latency_gate_core::plan::Plan;

use crate::baseline::acceptance::{self, AcceptanceFile};
use crate::baseline::{self, BaselineFile};
use crate::checkout::Repository;
use crate::error::Result;
use crate::files;

/// The versions of a baseline that a reason is looked for in.
const MOST_EARLIER_BASELINES: usize = 50;

#[derive(Default)]
pub struct Proposal {
    /// From `accept`.
    pub acceptances: Vec<Acceptance>,
    /// From `bless --reason`, by testbed.
    pub with_new_baselines: BTreeMap<String, Acceptance>,
    pub notes: Vec<Note>,
}

/// A file as the base has it and as the pull request has it, where the two differ.
struct Edit {
    path: PathBuf,
    before: Option<String>,
    after: Option<String>,
}

impl Proposal {
    pub fn of(repository: &Repository, plan: &Plan, base: &str) -> Result<Self> {
        let (at_base, mut proposal) = (repository.files_at(base)?, Self::default());
        let is_ours = |path: &PathBuf| baseline::is_one(plan, path) || acceptance::is_one(plan, path);
        let here = baseline::listed(plan).into_iter().chain(acceptance::listed(plan));
        let paths: BTreeSet<PathBuf> = at_base.into_iter().chain(here).filter(is_ours).collect();
        let edits: Vec<Edit> = paths.into_iter().filter_map(|path| Edit::of(repository, base, path)).collect();

        let (mut of_bless, mut baselines) = (BTreeMap::new(), Vec::new());
        for edit in &edits {
            let file = repository.inside(&edit.path).display().to_string();
            let text = match (&edit.after, acceptance::is_one(plan, &edit.path)) {
                (Some(text), true) => text,
                (Some(text), false) => {
                    baselines.push((file, edit, BaselineFile::parse(text, &edit.path).ok()));
                    continue;
                }
                (None, is_acceptance) => {
                    let note =
                        if is_acceptance { Note::AcceptanceRemoved { file } } else { Note::BaselineRemoved { file } };
                    proposal.notes.push(note);
                    continue;
                }
            };
            let found = AcceptanceFile::parse(text, &edit.path)?;
            let was_renamed = edits.iter().any(|other| other.before == edit.after);
            if was_renamed || repository.has_ever_held(base, &edit.path)? {
                proposal.notes.push(Note::OldReason { file });
            } else if let Some(testbed) = found.testbed {
                of_bless.insert((testbed, acceptance::name(&edit.path)), found.reason);
            } else {
                proposal.notes.push(Note::NewAcceptance { file: file.clone(), acceptance: found.acceptance() });
                proposal.acceptances.push(found.acceptance());
                if goes_on_after(repository, plan, base, &edit.path) {
                    proposal.notes.push(Note::AcceptedTooEarly { file });
                }
            }
        }
        for (file, edit, blessed) in baselines {
            let blessed = blessed.filter(|blessed| edit.path == baseline::path(plan, &blessed.testbed));
            let has_had_a_reason = |blessed: &&BaselineFile| blessed.reason.is_some() || !blessed.accepted.is_empty();
            let reason = blessed.as_ref().and_then(|blessed| {
                let mut contained = blessed.accepted.iter().rev().map(|name| (blessed.testbed.clone(), name.clone()));
                contained.find_map(|key| of_bless.get(&key)).cloned()
            });
            let may_be_old = blessed.as_ref().filter(has_had_a_reason).filter(|_| reason.is_none());
            if may_be_old.is_some_and(|blessed| is_old(repository, base, edit, blessed)) {
                proposal.notes.push(Note::OldReason { file });
                continue;
            }
            let reason = reason.or_else(|| blessed.as_ref()?.reason.clone());
            proposal.notes.push(Note::NewBaseline { file, reason: reason.clone() });
            proposal
                .with_new_baselines
                .extend(blessed.map(|blessed| blessed.testbed).zip(reason.map(Acceptance::of_everything)));
        }
        Ok(proposal)
    }
}

impl Edit {
    fn of(repository: &Repository, base: &str, path: PathBuf) -> Option<Self> {
        let with_unix_lines = |text: String| text.replace("\r\n", "\n");
        // A file that cannot be read is reported by whatever needs it.
        let before = repository.text_at(base, &path, files::LARGEST_FILE).ok()?.map(with_unix_lines);
        let after = path.exists().then(|| files::read_text(&path).unwrap_or_default()).map(with_unix_lines);
        (before != after).then_some(Self { path, before, after })
    }
}

/// Whether the base branch has had this reason for this code before, as when a revert brings a baseline back.
fn is_old(repository: &Repository, base: &str, edit: &Edit, blessed: &BaselineFile) -> bool {
    let parse = |text: &String| BaselineFile::parse(text, &edit.path).ok();
    // A shallow clone can tell this much.
    if edit.before.as_ref().and_then(parse).is_some_and(|current| blessed.newest().time < current.newest().time) {
        return true;
    }
    let commits = repository.commits_that_changed(base, &edit.path, MOST_EARLIER_BASELINES);
    let earlier =
        commits.iter().filter_map(|commit| repository.text_at(commit, &edit.path, files::LARGEST_FILE).ok()?);
    earlier.filter_map(|text| parse(&text)).any(|old| old.reason == blessed.reason && old.recipe == blessed.recipe)
}

/// Whether the pull request's sources change after the commit that added the file.
fn goes_on_after(repository: &Repository, plan: &Plan, base: &str, path: &Path) -> bool {
    let head = match &repository.parents("HEAD")[..] {
        [first, second] if first == base => second.clone(),
        _ => "HEAD".into(),
    };
    let Some(added) = repository.commits_that_changed(&head, path, 1).pop() else { return false };
    let sources = |commit: &str| repository.sources_hash(commit, &[baseline::folder(plan), plan.file.clone()]).ok();
    sources(&added) != sources(&head)
}

//! A pull request is judged by its base's thresholds and baselines, whatever it does to its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Gate;
use super::reference::Reference;
use crate::config::{self, Plan, Purpose, overlay};
use crate::error::{Error, Result};
use crate::replay::Repository;
use crate::verdict::Note;
use crate::{baseline, files};

pub struct PullRequest {
    /// The commit that the rules come from.
    pub base: String,
    /// The commit of the base branch that the working tree builds on, if this clone can tell.
    pub built_on: Option<String>,
    /// The base's config, if it has one that can be read.
    pub base_plan: Option<Plan>,
    /// The pull request's config as it wrote it.
    pub own_plan: Plan,
    pub notes: Vec<Note>,
}

impl PullRequest {
    pub fn open(own_plan: &Plan, base: &str) -> Result<Self> {
        let cannot_read = |why: &str| Error::measure(format!("the pull request's base `{base}` cannot be read: {why}"));
        let repository = Repository::around(own_plan.folder())
            .map_err(|error| cannot_read(&error.cause).next("check the repository out with git"))?;
        let base = repository.commit(base).ok_or_else(|| {
            cannot_read("it is not in this clone or its remotes")
                .next("fetch it; in a workflow, give the checkout `fetch-depth: 0`")
        })?;
        let built_on =
            if repository.parents("HEAD").contains(&base) { Some(base.clone()) } else { repository.fork_point(&base) };

        let parsed = repository
            .text_at(&base, &own_plan.file)
            .map(|text| config::parse(&text, &own_plan.file, Purpose::Measure));
        let mut loosened = match &parsed {
            Some(Ok(base_plan)) => overlay::loosened(base_plan, own_plan),
            Some(Err(_)) => vec!["The base's config cannot be read, so the pull request's own applies.".into()],
            None => vec!["The base has no such config, so the pull request's own applies.".into()],
        };
        if let (Some(Ok(_)), Some(last)) = (&parsed, loosened.last_mut()) {
            *last += " The base's rules still apply to this run.";
        }
        let mut notes: Vec<Note> =
            loosened.into_iter().map(|sentence| Note::warning(Note::LOOSENED, sentence)).collect();
        notes.extend(changed_baselines(&repository, own_plan, &base)?);
        Ok(Self { base, built_on, base_plan: parsed.and_then(Result::ok), own_plan: own_plan.clone(), notes })
    }

    /// What this run measures and how it is judged.
    pub fn plan(&self) -> Plan {
        self.base_plan
            .as_ref()
            .map_or_else(|| self.own_plan.clone(), |base| overlay::under_rules_of(base, &self.own_plan))
    }

    /// The base's baseline. Only the very first one can come from a pull request.
    pub(super) fn reference(&self, gate: &Gate) -> Result<Option<Reference>> {
        Reference::blessed_at(gate, &self.base)?.map_or_else(|| Reference::blessed(gate), |found| Ok(Some(found)))
    }
}

/// The baseline that will apply after the merge, and its reason, if the pull request blessed it with one.
pub(super) fn acceptance(gate: &Gate, judged_by: Option<&Reference>) -> Result<Option<(String, Reference)>> {
    let Some(own) = Reference::blessed(gate)? else { return Ok(None) };
    let file = |reference: &Reference| reference.found.as_ref().map(|found| found.file.clone());
    let reason = file(&own).filter(|new| Some(new) != judged_by.and_then(file).as_ref()).and_then(|new| new.reason);
    Ok(reason.map(|reason| (reason, own)))
}

fn changed_baselines(repository: &Repository, plan: &Plan, base: &str) -> Result<Vec<Note>> {
    let folder = baseline::folder(plan);
    let before = repository.tree(base)?.into_iter().map(|entry| repository.root.join(entry.path));
    let after = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_baseline =
        |path: &PathBuf| path.parent() == Some(&folder) && path.extension().is_some_and(|end| end == "json");
    let note = |path: PathBuf| {
        let now = files::read_text(&path).ok();
        let unix_lines = |text: &Option<String>| text.as_ref().map(|text| text.replace("\r\n", "\n"));
        if unix_lines(&now) == unix_lines(&repository.text_at(base, &path)) {
            return None;
        }
        let what = match now.map(|text| baseline::BaselineFile::parse(&text, &path).ok().and_then(|file| file.reason)) {
            None => "is removed".into(),
            Some(None) => "is blessed anew, with no reason given".into(),
            Some(Some(reason)) => format!("is blessed anew: `{reason}`"),
        };
        Some(Note::warning(Note::NEW_BASELINE, format!("`{}` {what}.", repository.inside(&path).display())))
    };
    Ok(before.chain(after).filter(is_baseline).collect::<BTreeSet<_>>().into_iter().filter_map(note).collect())
}

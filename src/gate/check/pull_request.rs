//! A pull request is judged by its base's thresholds and baselines, whatever it does to its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use latency_gate_core::note::Note;
use latency_gate_core::plan::Plan;
use latency_gate_core::policy;

use crate::error::{Error, Result};
use crate::gate::sides;
use crate::replay::Repository;
use crate::{baseline, config, files};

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
    /// Whether it blessed with a reason, which is what it takes to remove a scenario or route.
    gives_reason: bool,
}

impl PullRequest {
    /// `config_was_named` is false where the config was found by searching upward.
    pub fn open(own_plan: &Plan, base: &str, config_was_named: bool) -> Result<Self> {
        let cannot_read = |why: &str| Error::measure(format!("the pull request's base `{base}` cannot be read: {why}"));
        let repository = Repository::around(own_plan.folder())
            .map_err(|error| cannot_read(&error.cause).next("check the repository out with git"))?;
        let base = repository.commit(base).ok_or_else(|| {
            cannot_read("it is not in this clone or its remotes")
                .next("fetch it; in a workflow, give the checkout `fetch-depth: 0`")
        })?;
        let built_on =
            if repository.parents("HEAD").contains(&base) { Some(base.clone()) } else { repository.fork_point(&base) };

        let base_plan = sides::config_at(&repository, &base, &own_plan.file).map_err(|error| {
            error.next("a pull request is judged by its base's config, so fetch that, or mend it on the base branch")
        })?;
        let folders_above =
            own_plan.folder().ancestors().skip(1).take_while(|folder| folder.starts_with(&repository.root));
        let shadowed =
            folders_above.map(|folder| folder.join(config::DEFAULT_FILE)).find(|path| repository.holds(&base, path));
        if let (Some(path), None, false) = (shadowed, &base_plan, config_was_named) {
            let [new, old] = [&own_plan.file, &path].map(|path| repository.inside(path).display().to_string());
            return Err(Error::input(format!("the new {new} would take the place of the base's {old}"))
                .next("name the config with `--config`"));
        }
        let baselines = changed_baselines(&repository, own_plan, &base)?;
        let gives_reason = baselines.iter().any(|note| matches!(note, Note::NewBaseline { reason: Some(_), .. }));
        let mut notes = match &base_plan {
            Some(base_plan) => loosened(base_plan, own_plan, gives_reason),
            None => vec![Note::BaseHasNoConfig],
        };
        notes.extend(baselines);
        Ok(Self { base, built_on, base_plan, own_plan: own_plan.clone(), notes, gives_reason })
    }

    /// What this run measures and how it is judged.
    pub fn plan(&self) -> Plan {
        let Some(base) = &self.base_plan else { return self.own_plan.clone() };
        let measured =
            if self.gives_reason { self.own_plan.clone() } else { policy::with_subjects_of(base, &self.own_plan) };
        policy::under_rules_of(base, &measured)
    }

    /// Adds to an error that it may come from something which the pull request removed.
    pub fn explain(&self, error: Error) -> Error {
        if self.plan().subjects().count() == self.own_plan.subjects().count() {
            return error;
        }
        let also = "the base's scenarios and routes are measured even where the pull request removes them, unless it has a `bless --reason`";
        let step = error.next_step.as_ref().map_or(also.into(), |step| format!("{step}\nhelp: {also}"));
        error.next(step)
    }
}

fn loosened(base_plan: &Plan, own_plan: &Plan, gives_reason: bool) -> Vec<Note> {
    let ways = policy::loosened(base_plan, own_plan);
    let count = ways.len();
    let note = |(index, how)| Note::Loosened { how, base_still_applies: index + 1 == count && !gives_reason };
    ways.into_iter().enumerate().map(note).collect()
}

/// A note for each baseline file that differs from the base's.
fn changed_baselines(repository: &Repository, plan: &Plan, base: &str) -> Result<Vec<Note>> {
    let folder = baseline::folder(plan);
    let before = repository.tree(base)?.into_iter().map(|entry| repository.root.join(entry.path));
    let after = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_baseline =
        |path: &PathBuf| path.parent() == Some(&folder) && path.extension().is_some_and(|end| end == "json");
    let note = |path: PathBuf| {
        let now = files::read_text(&path).ok();
        let unix_lines = |text: &Option<String>| text.as_ref().map(|text| text.replace("\r\n", "\n"));
        if unix_lines(&now) == unix_lines(&repository.text_at(base, &path, files::LARGEST_FILE).ok()?) {
            return None;
        }
        let file = repository.inside(&path).display().to_string();
        let Some(text) = now else { return Some(Note::BaselineRemoved { file }) };
        let reason = baseline::BaselineFile::parse(&text, &path).ok().and_then(|baseline| baseline.reason);
        Some(Note::NewBaseline { file, reason })
    };
    Ok(before.chain(after).filter(is_baseline).collect::<BTreeSet<_>>().into_iter().filter_map(note).collect())
}

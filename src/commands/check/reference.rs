//! What a candidate is held against: a committed baseline, another commit, or nothing.

use std::collections::BTreeSet;
use std::path::Path;

use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::record::Records;

use super::pull_request::PullRequest;
use crate::baseline::{self, Found, Recipe};
use crate::checkout::{self, Blessed};
use crate::commands::decide::Stored;
use crate::commands::{Gate, sides};
use crate::error::{Error, Result};
use crate::files;
use crate::run::Side;
use crate::target::Pinned;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Blessed,
    /// The commit that brought an accepted slowdown.
    Accepted,
    /// A pull request's, or what a push built on.
    Base,
    /// By `--base`.
    Named,
}

pub struct Reference {
    pub origin: Origin,
    pub recipe: Recipe,
    /// `None` unless it was blessed.
    pub found: Option<Found>,
    pub notes: Vec<Note>,
    /// The replay may be the candidate against itself.
    pub is_the_candidate: bool,
    /// The commit that was replayed is not quite the one that was blessed.
    pub has_other_sources: bool,
    /// The commit itself, or the one whose history brought the baseline file in.
    tip: String,
    /// Of this testbed, and only of scenarios that still do the blessed work.
    stored_records: Vec<Records>,
}

impl Reference {
    pub fn at(gate: &Gate, name: &str, origin: Origin) -> Result<Self> {
        let commit = gate.require_repository()?.commit(name).ok_or_else(|| {
            Error::measure(format!("`{name}` is not a commit in this clone or its remotes"))
                .next("check the name, or fetch it")
        })?;
        let mut recipe = sides::recipe_at(gate, &commit)?;
        // The pull request that brings the gate may also bring its worker, so every scenario is new.
        if origin == Origin::Base && sides::config_at(gate.require_repository()?, &commit, &gate.plan.file)?.is_none() {
            recipe = Recipe { commit: recipe.commit, sources_hash: recipe.sources_hash, ..Recipe::default() };
        }
        Ok(Self {
            origin,
            recipe,
            found: None,
            notes: Vec::new(),
            is_the_candidate: false,
            has_other_sources: false,
            tip: commit,
            stored_records: Vec::new(),
        })
    }

    /// The base's baseline, wherever the base has rules for it to belong to, and else the working tree's.
    pub fn in_force(gate: &Gate, pull_request: Option<&PullRequest>) -> Result<Option<Self>> {
        match pull_request.filter(|pull_request| pull_request.base_plan.is_some()) {
            Some(pull_request) => Self::blessed_at(gate, &pull_request.base),
            None => Self::blessed(gate),
        }
    }

    /// The working tree's baseline.
    pub fn blessed(gate: &Gate) -> Result<Option<Self>> {
        Ok(gate.baselines().find()?.map(|found| Self::from_file(gate, found, "HEAD")))
    }

    /// The baseline that a commit holds.
    fn blessed_at(gate: &Gate, commit: &str) -> Result<Option<Self>> {
        let repository = gate.require_repository()?;
        let paths = repository.files_at(commit)?;
        let read = |path: &Path| Ok(repository.text_at(commit, path, files::LARGEST_FILE)?.unwrap_or_default());
        let found = gate.baselines().choose(paths, read)?;
        Ok(found.map(|found| Self::from_file(gate, found, commit)))
    }

    fn from_file(gate: &Gate, found: Found, tip: &str) -> Self {
        let recipe = found.file.recipe.clone();
        let changed: BTreeSet<&String> =
            recipe.scenarios.keys().filter(|name| !gate.has_blessed_workload(name, &recipe)).collect();
        let mut notes: Vec<Note> =
            changed.iter().map(|&name| Note::WorkloadChanged { scenario: name.clone() }).collect();
        let mut stored_records = Vec::new();
        if found.own {
            let unchanged = |run: &baseline::Run| {
                run.records.clone().only(|scenario, _| changed.iter().all(|name| *name != scenario))
            };
            stored_records = found.file.runs.iter().map(unchanged).collect();
        } else {
            notes.push(Note::OtherTestbed { testbed: gate.testbed.clone(), recipe_file: files::shown(&found.path) });
        }
        Self {
            origin: Origin::Blessed,
            recipe,
            found: Some(found),
            notes,
            is_the_candidate: false,
            has_other_sources: false,
            tip: tip.to_owned(),
            stored_records,
        }
    }

    pub fn stored<'a>(&'a self, gate: &'a Gate) -> Option<Stored<'a>> {
        let newest = self.found.as_ref().filter(|found| found.own)?.file.newest();
        Some(Stored {
            runs: Runs { records: &self.stored_records, graphs: &self.recipe.routes },
            probe: newest.probe,
            blessed_on: &newest.machine,
            machine: &gate.machine,
        })
    }

    pub fn tip(&self) -> &str {
        &self.tip
    }

    /// The names of the accepted slowdowns that it contains.
    pub fn accepted(&self) -> &[String] {
        self.found.as_ref().map_or(&[], |found| &found.file.accepted)
    }

    /// Whether that commit had yet to get this baseline.
    pub fn came_in_after(&self, gate: &Gate, commit: &str) -> bool {
        let (Some(repository), Some(found)) = (&gate.repository, &self.found) else { return false };
        let then = repository.text_at(commit, &found.path, files::LARGEST_FILE).ok().flatten();
        let then = then.and_then(|text| gate.baselines().load(&text, &found.path).ok());
        then.is_none_or(|then| then.file.recipe != found.file.recipe)
    }

    pub fn has_numbers(&self) -> bool {
        !self.stored_records.is_empty()
    }

    pub fn has_numbers_for(&self, gate: &Gate, subject: &str) -> bool {
        let has_scenario =
            |name: &str| self.stored_records.iter().flat_map(|run| &run.requests).any(|record| record.scenario == name);
        match gate.plan.scenario(subject) {
            Some(_) => has_scenario(subject),
            None => self.recipe.routes.get(subject).is_some_and(|graph| graph.calls().into_keys().all(has_scenario)),
        }
    }

    /// Budgets were set for the blessed testbeds, and only warn on others.
    pub fn is_from_another_testbed(&self) -> bool {
        self.found.as_ref().is_some_and(|found| !found.own)
    }

    /// Whether a replay of this would be one of `base`.
    pub fn runs_the_same_as(&self, base: &Self, candidate: &Side) -> bool {
        // The same settings can stand for other weights, which only preparing the target shows.
        let has_moved = |(name, now): (&String, &Pinned)| {
            self.recipe
                .targets
                .get(name)
                .is_some_and(|then| then.target == now.target && then.is_pinned() && then != now)
        };
        base.recipe.runs_the_same_as(&self.recipe) && !candidate.recipe.targets.iter().any(has_moved)
    }

    /// Whether a replay of this would be the candidate.
    pub fn has_the_build_of(&self, gate: &Gate, candidate: &Side) -> Result<bool> {
        let (own, theirs) = (sides::still_in_use(gate, &self.recipe), &candidate.recipe);
        if own.targets_shared_with(theirs).is_none() || own.routes != theirs.routes {
            return Ok(false);
        }
        match &own.sources_hash {
            Some(sources) => gate.has_the_sources(sources, &candidate.weights()),
            None => Ok(!own.runs_sources()),
        }
    }

    pub fn replay(&mut self, gate: &Gate, candidate: &Side) -> Result<Side> {
        let recipe = self.recipe.clone();
        sides::replayed(gate, &recipe, candidate, || self.commit(gate, candidate))
    }

    /// The commit to build, which after a squash merge or rebase is another than the blessed one.
    fn commit(&mut self, gate: &Gate, candidate: &Side) -> Result<String> {
        let repository = gate.require_repository()?;
        let Some(blessed) = self.recipe.commit.clone() else {
            return Err(Error::measure("the baseline was blessed outside git, so it names no commit to replay")
                .next("use `check --stored`, or commit the sources and `bless` again"));
        };
        let Some(found) = &self.found else { return Ok(blessed) };
        let own_files = gate.own_files();
        let Blessed::StandIn { commit, same_sources } = checkout::blessed_commit(
            repository,
            &blessed,
            self.recipe.sources_hash.as_deref(),
            (&self.tip, &found.path),
            &own_files,
        )?
        else {
            return Ok(blessed);
        };
        let replayed = commit.clone();
        if same_sources {
            self.notes.push(Note::StandIn { blessed, replayed });
            return Ok(commit);
        }
        self.notes.push(Note::StandInDiffers { blessed, replayed });
        self.has_other_sources = true;
        let stand_in = repository.sources_hash(&commit, &own_files)?;
        self.is_the_candidate = gate.has_the_sources(&stand_in, &candidate.weights())?;
        self.recipe.sources_hash = Some(stand_in);
        Ok(commit)
    }

    /// Each subject's checks, by name.
    pub fn checks(&self) -> impl Iterator<Item = (String, String)> {
        self.recipe
            .checks
            .iter()
            .flat_map(|(subject, checks)| checks.iter().map(move |check| (subject.clone(), check.clone())))
    }
}

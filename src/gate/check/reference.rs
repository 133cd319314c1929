//! What a candidate is held against: a committed baseline, another commit, or nothing.

use std::collections::BTreeSet;
use std::path::Path;

use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::record::Record;

use crate::baseline::{self, Found, Recipe};
use crate::error::{Error, Result};
use crate::files;
use crate::gate::decide::Stored;
use crate::gate::{Gate, sides};
use crate::replay::{self, Blessed};
use crate::run::Side;

pub struct Reference {
    pub recipe: Recipe,
    /// `None` for `--base`.
    pub found: Option<Found>,
    pub notes: Vec<Note>,
    /// The replay may be the candidate against itself.
    pub is_the_candidate: bool,
    /// The commit that was replayed is not quite the one that was blessed.
    pub has_other_sources: bool,
    /// The commit whose history brought the baseline file in.
    tip: String,
    /// Of this testbed, and only of scenarios that still do the blessed work.
    stored_records: Vec<Vec<Record>>,
}

impl Reference {
    pub fn at(gate: &Gate, name: &str) -> Result<Self> {
        let commit = gate.require_repository()?.commit(name).ok_or_else(|| {
            Error::measure(format!("`{name}` is not a commit in this clone or its remotes"))
                .next("check the name, or fetch it")
        })?;
        Ok(Self {
            recipe: sides::recipe_at(gate, &commit)?,
            found: None,
            notes: Vec::new(),
            is_the_candidate: false,
            has_other_sources: false,
            tip: commit,
            stored_records: Vec::new(),
        })
    }

    /// The working tree's baseline.
    pub fn blessed(gate: &Gate) -> Result<Option<Self>> {
        Ok(baseline::find(&gate.plan, &gate.testbed)?.map(|found| Self::from_file(gate, found, "HEAD")))
    }

    /// The baseline that a commit holds.
    pub fn blessed_at(gate: &Gate, commit: &str) -> Result<Option<Self>> {
        let repository = gate.require_repository()?;
        let paths = repository.files_at(commit)?;
        let read = |path: &Path| Ok(repository.text_at(commit, path, files::LARGEST_FILE)?.unwrap_or_default());
        let found = baseline::choose(paths, &baseline::path(&gate.plan, &gate.testbed), read)?;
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
                run.records.iter().filter(|record| !changed.contains(&record.scenario)).cloned().collect()
            };
            stored_records = found.file.runs.iter().map(unchanged).collect();
        } else {
            notes.push(Note::OtherTestbed { testbed: gate.testbed.clone(), recipe_file: files::shown(&found.path) });
        }
        Self {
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
            machine: if newest.knows_its_card() { &gate.machine } else { &gate.machine_by_slot },
        })
    }

    /// Whether a subject has something to be compared with.
    pub fn covers(&self, gate: &Gate, subject: &str, replay: bool) -> bool {
        let has_scenario = |name: &str| match replay {
            true => self.recipe.scenarios.contains_key(name),
            false => self.stored_records.iter().flatten().any(|record| record.scenario == name),
        };
        match gate.plan.scenario(subject) {
            Some(_) => has_scenario(subject),
            None => self.recipe.routes.get(subject).is_some_and(|graph| graph.calls().into_keys().all(has_scenario)),
        }
    }

    /// Budgets were set for the blessed testbeds, and only warn on others.
    pub fn is_from_another_testbed(&self) -> bool {
        self.found.as_ref().is_some_and(|found| !found.own)
    }

    /// The reason that this baseline was blessed for, unless `earlier` is the same file.
    pub fn new_reason(&self, earlier: Option<&Self>) -> Option<String> {
        let earlier = earlier.and_then(|earlier| earlier.found.as_ref());
        let found = self.found.as_ref().filter(|found| earlier.is_none_or(|earlier| earlier.file != found.file))?;
        found.file.reason.clone()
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
        let Blessed::StandIn { commit, same_sources } = replay::blessed_commit(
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
        let unedited = repository.uncommitted(&own_files, &candidate.by_products())?.is_empty();
        self.is_the_candidate = unedited && repository.sources_hash("HEAD", &own_files)? == stand_in;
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

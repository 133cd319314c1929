//! The slowdowns that `accept` has let in: those that are merged, and those that the candidate brings.

use std::path::Path;

use latency_gate_core::judge::{Acceptance, Allowance};
use latency_gate_core::metric::Metric;

use crate::baseline::Recipe;
use crate::baseline::acceptance::{self, AcceptanceFile};
use crate::checkout::{Arrival, Repository};
use crate::commands::{Gate, sides};
use crate::error::Result;
use crate::files;

/// A change is hardly followed by more commits that touch only the gate's own files.
const MOST_COMMITS_WITHOUT_SOURCES: usize = 10;

/// What a baseline does not contain yet.
#[derive(Default)]
pub struct Accepted {
    /// By the commit that brought them, oldest first.
    merged: Vec<(Arrival, Vec<Acceptance>)>,
    /// The candidate's own.
    pub fresh: Vec<Acceptance>,
}

impl Accepted {
    /// Those of a pull request's base. `blessed` names the ones that the baseline contains.
    pub fn at(gate: &Gate, base: &str, blessed: &[String]) -> Result<Self> {
        let repository = gate.require_repository()?;
        let mut accepted = Self::default();
        for path in repository.files_at(base)? {
            if !acceptance::is_one(&gate.plan, &path) || blessed.contains(&acceptance::name(&path)) {
                continue;
            }
            let text = repository.text_at(base, &path, files::LARGEST_CONFIG)?.unwrap_or_default();
            let Some(acceptance) = for_all_testbeds(&AcceptanceFile::parse(&text, &path)?) else { continue };
            accepted.add_merged(repository, base, &path, acceptance)?;
        }
        Ok(accepted)
    }

    /// Those of the working tree. One is fresh until other sources are built on it, or it would be held to itself.
    pub fn here(gate: &Gate, blessed: &[String]) -> Result<Self> {
        let mut accepted = Self::default();
        for path in acceptance::listed(&gate.plan).iter().filter(|path| !blessed.contains(&acceptance::name(path))) {
            let Some(acceptance) = for_all_testbeds(&AcceptanceFile::read(path)?) else { continue };
            match (&gate.repository, gate.head()) {
                (Some(repository), Some(head)) if repository.holds(&head, path) => {
                    accepted.add_merged(repository, &head, path, acceptance)?;
                }
                _ => accepted.fresh.push(acceptance),
            }
        }
        while let Some((arrival, _)) = accepted.merged.last() {
            if !is_the_candidate(gate, &arrival.commit)? || config_differs(gate, &arrival.commit)? {
                break;
            }
            accepted.fresh.extend(accepted.merged.pop().into_iter().flat_map(|(_, change)| change));
        }
        Ok(accepted)
    }

    /// For a comparison with any commit: all that the working tree has, and that commit never had.
    pub fn since(gate: &Gate, commit: &str) -> Result<Self> {
        let repository = gate.require_repository()?;
        let mut known = Vec::new();
        for path in acceptance::listed(&gate.plan) {
            if repository.holds(commit, &path) || repository.has_ever_held(commit, &path)? {
                known.push(acceptance::name(&path));
            }
        }
        Self::here(gate, &known)
    }

    fn add_merged(&mut self, repository: &Repository, tip: &str, path: &Path, acceptance: Acceptance) -> Result<()> {
        let arrival = repository.arrival(tip, path)?;
        match self.merged.iter_mut().find(|(known, _)| known.commit == arrival.commit) {
            // One that a revert has brought back was given for another change.
            _ if arrival.is_a_return => {}
            Some((_, change)) => change.push(acceptance),
            None => self.merged.push((arrival, vec![acceptance])),
        }
        self.merged.sort_by_key(|(arrival, _)| std::cmp::Reverse(arrival.commits_since));
        Ok(())
    }

    /// The commit that brought the latest of them, and a reason that it gave.
    pub fn latest(&self) -> Option<(&str, &str)> {
        let (arrival, change) = self.merged.last()?;
        Some((&arrival.commit, &change.first()?.reason))
    }

    /// For a comparison with what came before all of them.
    pub fn all(&self, is_on_top: bool) -> Allowance {
        let merged = self.merged.iter().map(|(_, change)| change.clone());
        allowance(merged.chain([self.fresh.clone()]), is_on_top)
    }

    /// For a comparison with what has the merged ones. The bound of a share holds against any baseline.
    pub fn only_fresh(&self) -> Allowance {
        let is_a_share = |name: &String| {
            [Metric::Sla, Metric::ErrorRate].iter().any(|metric| name.ends_with(&format!(":{}", metric.name())))
        };
        let of_shares = self.merged.iter().flat_map(|(_, change)| change.clone()).filter_map(|mut one| {
            one.checks.retain(is_a_share);
            (!one.checks.is_empty()).then_some(one)
        });
        allowance([of_shares.chain(self.fresh.clone()).collect()], false)
    }
}

fn allowance(changes: impl IntoIterator<Item = Vec<Acceptance>>, is_on_top: bool) -> Allowance {
    Allowance { changes: changes.into_iter().filter(|change| !change.is_empty()).collect(), is_on_top }
}

/// That of `bless --reason` counts only in the pull request that brings its baseline.
fn for_all_testbeds(file: &AcceptanceFile) -> Option<Acceptance> {
    file.testbed.is_none().then(|| file.acceptance())
}

/// Outside a pull request: whether more than one change lies between the candidate and the sources with that hash.
pub fn has_other_changes_since(gate: &Gate, sources: Option<&String>) -> Result<bool> {
    let (Some(repository), Some(sources)) = (&gate.repository, sources) else { return Ok(false) };
    let first_parent = |commit: &String| repository.local_commit(&format!("{commit}^"));
    for commit in std::iter::successors(gate.head(), first_parent).take(MOST_COMMITS_WITHOUT_SOURCES) {
        if repository.sources_hash(&commit, &gate.own_files())? == *sources {
            return Ok(false);
        }
        if !is_the_candidate(gate, &commit)? {
            break;
        }
    }
    Ok(true)
}

/// An untracked file, such as a saved report, is no further change.
fn is_the_candidate(gate: &Gate, commit: &str) -> Result<bool> {
    let repository = gate.require_repository()?;
    gate.has_the_sources(&repository.sources_hash(commit, &gate.own_files())?, std::slice::from_ref(&repository.root))
}

/// A change of model or settings is a change too, though no source shows it.
fn config_differs(gate: &Gate, commit: &str) -> Result<bool> {
    Ok(!sides::recipe_at(gate, commit)?.has_the_targets_of(&Recipe::of(&gate.plan)))
}

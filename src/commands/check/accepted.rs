//! The slowdowns that `accept` has let in: those that are merged, and those that the candidate brings.

use std::path::Path;

use latency_gate_core::judge::{Allowance, Span};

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
    /// Oldest first.
    merged: Vec<(Arrival, Allowance)>,
    /// Of several, the widest.
    pub fresh: Option<Allowance>,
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
            accepted.add_merged(repository, base, &path, AcceptanceFile::parse(&text, &path)?.allowance())?;
        }
        Ok(accepted)
    }

    /// Those of the working tree. One is fresh until other sources are built on it, or it would be held to itself.
    pub fn here(gate: &Gate, blessed: &[String]) -> Result<Self> {
        let (mut accepted, mut fresh) = (Self::default(), Vec::new());
        for path in acceptance::listed(&gate.plan).iter().filter(|path| !blessed.contains(&acceptance::name(path))) {
            let allowance = AcceptanceFile::read(path)?.allowance();
            match (&gate.repository, gate.head()) {
                (Some(repository), Some(head)) if repository.holds(&head, path) => {
                    accepted.add_merged(repository, &head, path, allowance)?;
                }
                _ => fresh.push(allowance),
            }
        }
        while let Some((arrival, _)) = accepted.merged.last() {
            if !is_the_candidate(gate, &arrival.commit)? || config_differs(gate, &arrival.commit)? {
                break;
            }
            fresh.extend(accepted.merged.pop().map(|(_, allowance)| allowance));
        }
        Ok(Self { fresh: widest(fresh), ..accepted })
    }

    fn add_merged(&mut self, repository: &Repository, tip: &str, path: &Path, allowance: Allowance) -> Result<()> {
        let arrival = repository.arrival(tip, path)?;
        // One that a revert has brought back was given for another change.
        if !arrival.is_a_return {
            self.merged.push((arrival, allowance));
            self.merged.sort_by_key(|(arrival, _)| std::cmp::Reverse(arrival.commits_since));
        }
        Ok(())
    }

    /// The commit that brought the latest of them, and its reason.
    pub fn latest(&self) -> Option<(&str, &str)> {
        self.merged.last().map(|(arrival, allowance)| (arrival.commit.as_str(), allowance.reason.as_str()))
    }

    /// For a comparison with what was blessed before all of them.
    pub fn all(&self, span: Span) -> Option<Allowance> {
        let merged = self.merged.iter().map(|(_, allowance)| allowance.clone().over(Span::OtherChangesToo));
        Allowance::of_all(merged.chain(self.only_fresh(span)))
    }

    pub fn only_fresh(&self, span: Span) -> Option<Allowance> {
        self.fresh.clone().map(|allowance| allowance.over(span))
    }
}

/// `accept` was run again, for the same change.
pub fn widest(allowances: impl IntoIterator<Item = Allowance>) -> Option<Allowance> {
    allowances.into_iter().max_by(|a, b| a.up_to.total_cmp(&b.up_to))
}

/// For a comparison with any commit: all that the working tree has, and that commit never had.
pub fn since(gate: &Gate, commit: &str) -> Result<Option<Allowance>> {
    let repository = gate.require_repository()?;
    let mut allowances = Vec::new();
    for path in acceptance::listed(&gate.plan) {
        if !repository.holds(commit, &path) && !repository.has_ever_held(commit, &path)? {
            allowances.push(AcceptanceFile::read(&path)?.allowance());
        }
    }
    Ok(Allowance::of_all(allowances))
}

/// Outside a pull request: whether the candidate is just one change away from the sources with that hash.
pub fn span_since(gate: &Gate, sources: Option<&String>) -> Result<Span> {
    let (Some(repository), Some(sources)) = (&gate.repository, sources) else { return Ok(Span::TheChangeAlone) };
    let first_parent = |commit: &String| repository.local_commit(&format!("{commit}^"));
    for commit in std::iter::successors(gate.head(), first_parent).take(MOST_COMMITS_WITHOUT_SOURCES) {
        if repository.sources_hash(&commit, &gate.own_files())? == *sources {
            return Ok(Span::TheChangeAlone);
        }
        if !is_the_candidate(gate, &commit)? {
            break;
        }
    }
    Ok(Span::OtherChangesToo)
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

//! What the candidate is held against, and with what allowance.

use latency_gate_core::judge::{Acceptance, Allowance, CheckResult};
use latency_gate_core::note::Note;
use latency_gate_core::plan::{self, Plan};

use super::Options;
use super::accepted::{self, Accepted};
use super::pull_request::PullRequest;
use super::reference::{Origin, Reference};
use super::{removed, subjects};
use crate::commands::Gate;
use crate::error::{Error, Result};
use crate::run::Side;

/// One thing that the candidate is held against.
pub struct Baseline {
    pub reference: Reference,
    pub allowance: Allowance,
}

/// What stands for "as it should be" once a slowdown has been accepted.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterAcceptance {
    ItsCommit,
    /// With the accepted bounds on top.
    Baseline,
}

pub struct Baselines {
    pub replay: bool,
    pub first: Option<Baseline>,
    /// What was blessed, where the first is other code.
    pub second: Option<Baseline>,
    /// The second is the pull request's own, which it blessed with a reason.
    pub second_is_new: bool,
    pub enforce_budgets: bool,
    /// Entries for the checks that are gone, so that leaving one out is never a plain pass.
    pub removed: Vec<CheckResult>,
    pub notes: Vec<Note>,
    /// The pull request's base could not be measured.
    pub lacks_base: bool,
    /// The subjects in which it crashed or failed requests.
    pub broken_on_base: Vec<String>,
    /// The first is the pull request's base, or runs the same.
    pub first_is_the_base: bool,
    /// The base's baseline, where the pull request's own has taken its place.
    spare: Option<Baseline>,
    after_acceptance: AfterAcceptance,
}

impl Baselines {
    pub fn of(gate: &Gate, options: &Options, candidate: &Side, after_acceptance: AfterAcceptance) -> Result<Self> {
        let pull_request = options.pull_request.as_ref();
        let blessed = Reference::in_force(gate, pull_request)?;
        let mut baselines = Self {
            replay: options.replays(&gate.plan),
            first: None,
            second: None,
            second_is_new: false,
            enforce_budgets: options.strict || !blessed.as_ref().is_some_and(Reference::is_from_another_testbed),
            removed: Vec::new(),
            notes: pull_request.map(PullRequest::notes).unwrap_or_default(),
            lacks_base: false,
            broken_on_base: Vec::new(),
            first_is_the_base: false,
            spare: None,
            after_acceptance,
        };
        let of_pull_request = pull_request.map(PullRequest::acceptances);
        if let Some(name) = &options.base {
            let reference = Reference::at(gate, name, Origin::Named)?;
            let accepted = Accepted::since(gate, reference.tip())?;
            let allowance = accepted.all(false);
            let in_force = of_pull_request.unwrap_or_else(|| allowance.changes.concat());
            baselines.removed = removed::checks(gate, Some(&reference), pull_request, &in_force)?;
            baselines.first = Some(Baseline { reference, allowance });
            return Ok(baselines);
        }

        let contained = blessed.as_ref().map(Reference::accepted).unwrap_or_default();
        let mut accepted = match pull_request {
            Some(pull_request) => Accepted::at(gate, &pull_request.base, contained)?,
            None => Accepted::here(gate, contained)?,
        };
        accepted.fresh.extend(of_pull_request.unwrap_or_default());
        baselines.removed =
            removed::checks(gate, blessed.as_ref(), pull_request, &accepted.all(false).changes.concat())?;
        baselines.set_latest(gate, blessed, &accepted)?;
        match pull_request {
            Some(pull_request) => baselines.set_for_pull_request(gate, pull_request, &accepted, candidate)?,
            None => baselines.set_for_branch(gate, options, &accepted)?,
        }
        Ok(baselines)
    }

    /// The commit that brought the latest acceptance, with the baseline second, or else the baseline alone.
    fn set_latest(&mut self, gate: &Gate, blessed: Option<Reference>, accepted: &Accepted) -> Result<()> {
        // Stored numbers, and so drift, are of the blessed commit alone.
        let is_wanted = self.after_acceptance == AfterAcceptance::ItsCommit && self.replay && !gate.plan.fail_on_drift;
        // One that was blessed on a branch which was merged later may hold a slowdown of its own.
        let is_later = |commit: &str| blessed.as_ref().is_none_or(|blessed| !blessed.came_in_after(gate, commit));
        let latest = accepted.latest().filter(|(commit, _)| is_wanted && is_later(commit));
        if let Some((commit, reason)) = latest {
            self.notes.push(Note::HeldToAcceptance { commit: commit.into(), reason: reason.into() });
            let mut reference = Reference::at(gate, commit, Origin::Accepted)?;
            blessed.iter().for_each(|blessed| reference.recipe.pin_like(&blessed.recipe));
            self.first = Some(Baseline::new(reference, accepted));
        }
        let place = if latest.is_some() { &mut self.second } else { &mut self.first };
        *place = blessed.map(|reference| Baseline::new(reference, accepted));
        Ok(())
    }

    fn set_for_branch(&mut self, gate: &Gate, options: &Options, accepted: &Accepted) -> Result<()> {
        let has_nothing = self.first.is_none() && subjects::require_budgets(&gate.plan).is_err();
        if let (Some(commit), true) = (&options.before_push, has_nothing && self.replay) {
            self.first = Some(Baseline::new(Reference::at(gate, commit, Origin::Base)?, accepted));
        }
        if let Some(first) = self.first.as_mut().filter(|_| !accepted.fresh.is_empty()) {
            let sources = first.reference.recipe.sources_hash.as_ref();
            first.allowance.is_on_top |= accepted::has_other_changes_since(gate, sources)?;
        }
        Ok(())
    }

    fn set_for_pull_request(
        &mut self,
        gate: &Gate,
        pull_request: &PullRequest,
        accepted: &Accepted,
        candidate: &Side,
    ) -> Result<()> {
        // Whether a merged change kept to its bound is for the base branch's own check to say.
        self.second = None;
        if self.replay {
            self.put_base_first(gate, pull_request, accepted, candidate)?;
        }
        if let (Some(_), Some(own)) = (&pull_request.with_new_baseline, pull_request.own_baseline(gate)?) {
            let mut new = Baseline::new(own, &Accepted::default());
            new.allowance.changes.push(pull_request.proposal.acceptances.clone());
            (self.spare, self.second_is_new) = (self.second.replace(new), true);
        }
        Ok(())
    }

    fn put_base_first(
        &mut self,
        gate: &Gate,
        pull_request: &PullRequest,
        accepted: &Accepted,
        candidate: &Side,
    ) -> Result<()> {
        let base = match pull_request.built_on().and_then(|commit| Reference::at(gate, commit, Origin::Base)) {
            Ok(base) => base,
            Err(error) if self.first.is_none() && subjects::require_budgets(&gate.plan).is_err() => return Err(error),
            Err(error) => {
                self.note_missing_base(&error);
                return Ok(());
            }
        };
        self.first_is_the_base = true;
        if self.first.as_ref().is_some_and(|latest| latest.reference.runs_the_same_as(&base, candidate)) {
            return Ok(());
        }
        self.second = self.first.replace(Baseline::new(base, accepted));
        self.second.iter_mut().for_each(|latest| latest.allowance.is_on_top = true);
        Ok(())
    }

    fn note_missing_base(&mut self, error: &Error) {
        self.notes.push(Note::BaseNotMeasured { cause: error.first_line().into() });
        (self.lacks_base, self.broken_on_base, self.first_is_the_base) = (true, error.subjects.clone(), false);
    }

    /// Goes on with the blessed commit or the budgets alone, if there are any.
    pub fn give_up_base(&mut self, gate: &Gate, error: &Error) -> bool {
        if self.second_is_new || self.second.is_none() && subjects::require_budgets(&gate.plan).is_err() {
            return false;
        }
        self.first = self.second.take();
        self.note_missing_base(error);
        true
    }

    /// For a pull request that blessed on purpose where nothing earlier can be compared with any more.
    pub fn fall_back_on_own_baseline(&mut self, error: &Error) -> bool {
        if !std::mem::take(&mut self.second_is_new) {
            return false;
        }
        self.notes.retain(|note| !matches!(note, Note::BaseNotMeasured { .. }));
        self.notes.push(Note::OldBaselineUnusable { cause: error.first_line().into() });
        (self.first, self.lacks_base, self.first_is_the_base) = (self.second.take(), false, false);
        true
    }

    /// For a new baseline whose commit is gone, and whose sources have changed since.
    pub fn drop_new_baseline(&mut self) {
        self.notes.push(Note::ReasonCoversNothing);
        (self.second, self.second_is_new) = (self.spare.take(), false);
        let changes = self.first.iter_mut().chain(&mut self.second).flat_map(|found| &mut found.allowance.changes);
        changes.for_each(|change| change.retain(|one| !Acceptance::covers_everything(one)));
    }

    /// Once they all have been replayed.
    pub fn all_notes(&self) -> Vec<Note> {
        let mut notes = self.notes.clone();
        notes.extend(self.all().flat_map(|baseline| baseline.reference.notes.clone()));
        if let (Some(base), Some(blessed), true) = (&self.first, &self.second, self.first_is_the_base) {
            let (base, blessed) = (base.reference.tip().to_owned(), blessed.reference.recipe.commit.clone());
            notes.push(Note::HeldAgainstBoth { base, blessed });
        }
        notes
    }

    pub fn all(&self) -> impl Iterator<Item = &Baseline> {
        self.first.iter().chain(&self.second)
    }
}

impl Baseline {
    fn new(reference: Reference, accepted: &Accepted) -> Self {
        let allowance = match reference.origin {
            Origin::Blessed => accepted.all(accepted.latest().is_some()),
            Origin::Accepted | Origin::Base | Origin::Named => accepted.only_fresh(),
        };
        Self { reference, allowance }
    }
}

impl Options {
    pub(super) fn replays(&self, plan: &Plan) -> bool {
        self.base.is_some() || !self.stored && plan.reference == plan::Reference::Replay
    }
}

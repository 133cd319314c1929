//! What the candidate is held against, and with what allowance.

use latency_gate_core::judge::{Allowance, CheckResult, Span};
use latency_gate_core::note::Note;
use latency_gate_core::plan::{self, Plan};
use latency_gate_core::policy;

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
    pub allowance: Option<Allowance>,
}

/// What a pull request is held against besides.
pub enum Second {
    /// The blessed commit.
    Creep(Baseline),
    /// Its own baseline, blessed with a reason. `plan` has its own budgets.
    Reason { baseline: Baseline, reason: String, plan: Box<Plan> },
}

/// What stands for "as it should be" once a slowdown has been accepted.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterAcceptance {
    ItsCommit,
    /// With the accepted bounds on top.
    Baseline,
}

pub struct Baselines {
    pub plan: Plan,
    pub replay: bool,
    pub first: Option<Baseline>,
    pub second: Option<Second>,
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
    /// What takes the base's place if that happens.
    spare: Option<Baseline>,
    after_acceptance: AfterAcceptance,
}

impl Second {
    pub fn baseline(&self) -> &Baseline {
        let (Self::Creep(baseline) | Self::Reason { baseline, .. }) = self;
        baseline
    }

    pub fn baseline_mut(&mut self) -> &mut Baseline {
        let (Self::Creep(baseline) | Self::Reason { baseline, .. }) = self;
        baseline
    }
}

impl Baselines {
    pub fn of(gate: &Gate, options: &Options, candidate: &Side, after_acceptance: AfterAcceptance) -> Result<Self> {
        let pull_request = options.pull_request.as_ref();
        let blessed = Reference::in_force(gate, pull_request)?;
        let mut baselines = Self {
            plan: gate.plan.clone(),
            replay: options.replays(&gate.plan),
            first: None,
            second: None,
            enforce_budgets: options.strict || !blessed.as_ref().is_some_and(Reference::is_from_another_testbed),
            removed: Vec::new(),
            notes: pull_request.map(PullRequest::notes).unwrap_or_default(),
            lacks_base: false,
            broken_on_base: Vec::new(),
            first_is_the_base: false,
            spare: None,
            after_acceptance,
        };
        if let Some(name) = &options.base {
            let reference = Reference::at(gate, name, Origin::Named)?;
            baselines.removed = removed::checks(gate, Some(&reference), pull_request, None)?;
            let allowance = accepted::since(gate, reference.tip())?;
            baselines.first = Some(Baseline { reference, allowance });
            return Ok(baselines);
        }

        let reason = pull_request.and_then(|pull_request| pull_request.reason.as_deref());
        baselines.removed = removed::checks(gate, blessed.as_ref(), pull_request, reason)?;
        match pull_request {
            Some(pull_request) => baselines.set_for_pull_request(gate, pull_request, blessed, candidate)?,
            None => baselines.set_for_branch(gate, options, blessed)?,
        }
        Ok(baselines)
    }

    fn set_for_branch(&mut self, gate: &Gate, options: &Options, blessed: Option<Reference>) -> Result<()> {
        let contained = blessed.as_ref().map(Reference::accepted).unwrap_or_default();
        let accepted = Accepted::here(gate, contained)?;
        self.first = self.latest(gate, blessed, &accepted)?;
        let has_nothing = self.first.is_none() && subjects::require_budgets(&gate.plan).is_err();
        if let (Some(commit), true) = (&options.before_push, has_nothing && self.replay) {
            self.first = Some(Baseline { reference: Reference::at(gate, commit, Origin::Base)?, allowance: None });
        }
        if let (Some(first), Some(_)) = (&mut self.first, &accepted.fresh) {
            let sources = first.reference.recipe.sources_hash.as_ref();
            first.allow(&accepted, accepted::span_since(gate, sources)?);
        }
        Ok(())
    }

    fn set_for_pull_request(
        &mut self,
        gate: &Gate,
        pull_request: &PullRequest,
        blessed: Option<Reference>,
        candidate: &Side,
    ) -> Result<()> {
        let contained = blessed.as_ref().map(Reference::accepted).unwrap_or_default();
        let mut accepted = Accepted::at(gate, &pull_request.base, contained)?;
        accepted.fresh.clone_from(&pull_request.proposal.allowance);
        self.first = self.latest(gate, blessed, &accepted)?;

        if let Some(Allowance { up_to, .. }) = accepted.fresh {
            self.plan = policy::with_budgets_eased(&pull_request.own_plan, &gate.plan, up_to);
        }
        if let (Some(reason), Some(own)) = (&pull_request.reason, pull_request.own_baseline(gate)?) {
            let baseline = Baseline { reference: own, allowance: accepted.only_fresh(Span::TheChangeAlone) };
            let plan = Box::new(policy::with_budgets_of(&pull_request.own_plan, &gate.plan));
            self.second = Some(Second::Reason { baseline, reason: reason.clone(), plan });
        }
        if self.replay {
            self.put_base_first(gate, pull_request, &accepted, candidate)?;
        }
        Ok(())
    }

    /// The commit that brought the latest accepted slowdown, or else the baseline.
    fn latest(&mut self, gate: &Gate, blessed: Option<Reference>, accepted: &Accepted) -> Result<Option<Baseline>> {
        let latest = match self.after_acceptance {
            // Stored numbers, and so drift, are of the blessed commit alone.
            AfterAcceptance::ItsCommit if self.replay && !self.plan.fail_on_drift => accepted.latest(),
            _ => None,
        };
        let reference = match (latest, blessed) {
            // It was blessed on a branch that was merged later, and may hold a slowdown of its own.
            (Some((commit, _)), Some(blessed)) if blessed.came_in_after(gate, commit) => blessed,
            (Some((commit, reason)), _) => {
                self.notes.push(Note::HeldToAcceptance { commit: commit.into(), reason: reason.into() });
                Reference::at(gate, commit, Origin::Accepted)?
            }
            (_, Some(blessed)) => blessed,
            (_, None) => return Ok(None),
        };
        let mut baseline = Baseline { reference, allowance: None };
        baseline.allow(accepted, Span::TheChangeAlone);
        Ok(Some(baseline))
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
            Err(error) if self.first.is_none() && subjects::require_budgets(&self.plan).is_err() => return Err(error),
            Err(error) => {
                self.note_missing_base(&error);
                return Ok(());
            }
        };
        self.first_is_the_base = true;
        if self.first.as_ref().is_some_and(|latest| latest.reference.runs_the_same_as(&base, candidate)) {
            return Ok(());
        }
        let base = Baseline { reference: base, allowance: accepted.only_fresh(Span::TheChangeAlone) };
        let Some(mut latest) = self.first.replace(base) else { return Ok(()) };
        latest.allow(accepted, Span::OtherChangesToo);
        // A baseline that is blessed anew leaves nothing to creep from.
        match self.second {
            None => self.second = Some(Second::Creep(latest)),
            Some(_) => self.spare = Some(latest),
        }
        Ok(())
    }

    fn note_missing_base(&mut self, error: &Error) {
        self.notes.push(Note::BaseNotMeasured { cause: error.first_line().into() });
        (self.lacks_base, self.broken_on_base, self.first_is_the_base) = (true, error.subjects.clone(), false);
    }

    /// Goes on with the blessed commit or the budgets alone, if there are any.
    pub fn give_up_base(&mut self, error: &Error) -> bool {
        if let Some(Second::Creep(blessed)) = self.second.take_if(|second| matches!(second, Second::Creep(_))) {
            self.spare = Some(blessed);
        }
        if self.spare.is_none() && subjects::require_budgets(&self.plan).is_err() {
            return false;
        }
        self.first = self.spare.take();
        self.note_missing_base(error);
        true
    }

    /// For a pull request that blessed on purpose where nothing earlier can be compared with any more.
    pub fn fall_back_on_own_baseline(&mut self, error: &Error) -> bool {
        let Some(Second::Reason { baseline, plan, .. }) = self.second.take() else { return false };
        self.notes.retain(|note| !matches!(note, Note::BaseNotMeasured { .. }));
        self.notes.push(Note::OldBaselineUnusable { cause: error.first_line().into() });
        (self.plan, self.first, self.spare, self.lacks_base) = (*plan, Some(baseline), None, false);
        (self.broken_on_base, self.first_is_the_base) = (Vec::new(), false);
        true
    }

    /// For a reason whose commit is gone, and whose sources have changed since.
    pub fn drop_reason(&mut self) {
        self.notes.push(Note::ReasonCoversNothing);
        self.second = self.spare.take().map(Second::Creep);
    }

    /// Once the all have been replayed.
    pub fn all_notes(&self) -> Vec<Note> {
        let mut notes = self.notes.clone();
        notes.extend(self.all().flat_map(|baseline| baseline.reference.notes.clone()));
        if let (Some(base), Some(Second::Creep(blessed))) = (&self.first, &self.second) {
            let (base, blessed) = (base.reference.tip().to_owned(), blessed.reference.recipe.commit.clone());
            notes.push(Note::HeldAgainstBoth { base, blessed });
        }
        notes
    }

    pub fn all(&self) -> impl Iterator<Item = &Baseline> {
        self.first.iter().chain(self.second.as_ref().map(Second::baseline))
    }
}

impl Baseline {
    fn allow(&mut self, accepted: &Accepted, span: Span) {
        self.allowance = match self.reference.origin {
            Origin::Blessed => accepted.all(span),
            Origin::Accepted | Origin::Base | Origin::Named => accepted.only_fresh(span),
        };
    }
}

impl Options {
    pub(super) fn replays(&self, plan: &Plan) -> bool {
        self.base.is_some() || !self.stored && plan.reference == plan::Reference::Replay
    }
}

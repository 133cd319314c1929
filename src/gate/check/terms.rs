//! The terms of a check, settled before anything is built: against what, for which subjects, by which budgets.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::judge::{self, Case, Evidence, Finding};
use latency_gate_core::note::Note;
use latency_gate_core::plan::{self, Plan};
use latency_gate_core::policy;

use super::Options;
use super::acceptance::Acceptance;
use super::pull_request::PullRequest;
use super::reference::Reference;
use crate::config::Select;
use crate::error::{Error, Result};
use crate::gate::Gate;

pub struct Terms<'a> {
    /// The gate's plan, but for an accepted slowdown's budgets.
    pub plan: Plan,
    pub replay: bool,
    pub reference: Option<Reference>,
    pub acceptance: Option<Acceptance>,
    pub enforce_budgets: bool,
    /// Those that can be judged, on this shard or another.
    pub subjects: BTreeSet<&'a str>,
    /// Entries for the checks that are not measured, so that leaving one out is never a plain pass.
    pub unmeasured: Vec<Case>,
    pub notes: Vec<Note>,
}

impl<'a> Terms<'a> {
    pub fn of(gate: &'a Gate, options: &Options) -> Result<Self> {
        gate.plan.require_checks()?;
        let replay = options.base.is_some() || !options.stored && gate.plan.reference == plan::Reference::Replay;
        let pull_request = options.pull_request.as_ref();
        // The base's baseline, wherever the base has rules for it to belong to.
        let has_rules = pull_request.filter(|pull_request| pull_request.base_plan.is_some());
        let blessed = match has_rules {
            Some(pull_request) => Reference::blessed_at(gate, &pull_request.base)?,
            None => Reference::blessed(gate)?,
        };
        let enforce_budgets = options.strict || !blessed.as_ref().is_some_and(Reference::is_from_another_testbed);
        let own = if has_rules.is_some() { Reference::blessed(gate)? } else { None };
        let reason = match (&own, &options.base) {
            (Some(own), None) => own.new_reason(blessed.as_ref()),
            _ => None,
        };
        let reference = match (&options.base, blessed, has_rules) {
            (Some(name), ..) => Some(Reference::at(gate, name)?),
            // A pull request's own first baseline says nothing about it, but its base's code does.
            (None, None, Some(pull_request)) if own.is_some() && replay => {
                Some(Reference::at(gate, &pull_request.base)?)
            }
            (None, blessed, _) => blessed,
        };

        let mut terms = Self {
            plan: gate.plan.clone(),
            subjects: gate.plan.checks().map(|(subject, _)| subject).collect(),
            unmeasured: gone(&gate.plan, reference.as_ref(), has_rules, own.as_ref(), reason.as_deref()),
            notes: pull_request.map(|pull_request| pull_request.notes.clone()).unwrap_or_default(),
            acceptance: None,
            replay,
            reference,
            enforce_budgets,
        };
        terms.set_new_subjects_aside(gate, own.as_ref())?;
        if let (Some(reason), Some(blessed), Some(pull_request)) = (reason, own, pull_request) {
            let plan = policy::with_budgets_of(&pull_request.own_plan, &gate.plan);
            terms.acceptance = Some(Acceptance { reason, blessed, plan });
        }
        if options.require_drift
            && !terms.subjects.iter().all(|subject| terms.replay && terms.covers(gate, subject, false))
        {
            return Err(Error::measure(format!(
                "`--drift fail` needs a replay, and stored numbers of every check on `{}`",
                gate.testbed
            ))
            .next(
                "see with `doctor` whether the GPU is still found; if this testbed or workload is new, run `bless`",
            ));
        }
        Ok(terms)
    }

    /// For a pull request that blessed on purpose where its base's baseline can no longer be measured.
    pub fn of_own_baseline(gate: &'a Gate, options: &Options, error: &Error) -> Result<Self> {
        let mut terms = Self::of(gate, options)?;
        let Some(Acceptance { blessed, plan, .. }) = terms.acceptance.take() else { return Err(error.clone()) };
        terms.notes.push(Note::OldBaselineUnusable { cause: error.first_line().into() });
        Ok(Self { plan, reference: Some(blessed), ..terms })
    }

    fn covers(&self, gate: &Gate, subject: &str, replay: bool) -> bool {
        self.reference.as_ref().is_some_and(|found| found.covers(gate, subject, replay))
    }

    /// A subject with neither baseline nor budget is an error, unless the pull request brings its baseline.
    fn set_new_subjects_aside(&mut self, gate: &Gate, own: Option<&Reference>) -> Result<()> {
        for subject in self.subjects.clone() {
            let Err(refusal) = judge::require_budget(&gate.plan, subject) else { continue };
            if self.covers(gate, subject, self.replay) {
                continue;
            }
            if !own.is_some_and(|own| own.covers(gate, subject, self.replay)) {
                return Err(refusal.into());
            }
            self.subjects.remove(subject);
            for (_, check) in gate.plan.checks().filter(|(name, _)| *name == subject) {
                let evidence = Evidence { no_baseline: true, ..Evidence::default() };
                self.unmeasured.push(Case::new(subject, check, evidence, vec![Finding::NewSubject]));
            }
        }
        Ok(())
    }

    /// For each subject whose tolerances may not pass, why. Known once the reference has been replayed.
    pub fn doubts(&self, gate: &Gate) -> BTreeMap<String, Finding> {
        let Some(reference) = &self.reference else { return BTreeMap::new() };
        let doubt = |&subject: &&str| {
            if reference.is_the_candidate {
                return Some((subject.to_owned(), Finding::ComparedWithItself));
            }
            let is_lost = reference.recipe.checks.contains_key(subject) && !self.covers(gate, subject, self.replay);
            is_lost.then(|| (subject.to_owned(), Finding::BaselineNoLongerApplies))
        };
        self.subjects.iter().filter_map(doubt).collect()
    }
}

/// A subject and one of its checks.
type Name = (String, String);

fn names(plan: &Plan) -> BTreeSet<Name> {
    plan.checks().map(|(subject, check)| (subject.to_owned(), check.name.to_string())).collect()
}

/// The checks that the reference or a pull request's base has, and the config no longer does.
fn gone(
    plan: &Plan,
    reference: Option<&Reference>,
    pull_request: Option<&PullRequest>,
    own: Option<&Reference>,
    reason: Option<&str>,
) -> Vec<Case> {
    let mut earlier =
        pull_request.and_then(|pull_request| pull_request.base_plan.as_ref()).map(names).unwrap_or_default();
    // What the base's config has already dropped, the pull request's `bless` may drop too.
    let still_blessed = |name: &Name| own.is_none_or(|own| own.checks().any(|blessed| blessed == *name));
    earlier.extend(reference.into_iter().flat_map(Reference::checks).filter(still_blessed));
    let finding = reason.map_or(Finding::Removed, |reason| Finding::Accepted { reason: reason.into() });
    let entry = |(subject, check): &Name| Case {
        subject: subject.clone(),
        check: check.clone(),
        findings: vec![finding.clone()],
        ..Case::default()
    };
    earlier.difference(&names(plan)).map(entry).collect()
}

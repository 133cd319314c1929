//! Which subjects each baseline can judge, and what becomes of the rest.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::judge::{self, CheckResult, Finding};
use latency_gate_core::plan::Plan;

use super::Options;
use super::baselines::{Baseline, Baselines};
use super::built::BuiltSides;
use super::reference::{Origin, Reference};
use crate::baseline::acceptance;
use crate::commands::Gate;
use crate::config::Select;
use crate::error::{Error, Result};
use crate::run::Side;

/// On this shard or another.
#[derive(Default)]
pub struct Subjects<'a> {
    /// Those that are held to budgets alone are among these.
    pub of_first: BTreeSet<&'a str>,
    pub of_second: BTreeSet<&'a str>,
    /// With neither a baseline nor a budget.
    pub new: BTreeSet<&'a str>,
}

impl<'a> Subjects<'a> {
    pub fn of(gate: &'a Gate, options: &Options, baselines: &Baselines, built: &BuiltSides) -> Result<Self> {
        let covers = |baseline: Option<&Baseline>, side: Option<&Side>, subject| match (baseline, side) {
            (_, Some(side)) => side_covers(gate, side, subject),
            (Some(baseline), None) => baseline.reference.has_numbers_for(gate, subject),
            (None, None) => false,
        };
        let mut subjects = Self::default();
        for (subject, _) in gate.plan.checks().filter(|(subject, _)| gate.is_chosen(subject)) {
            let by_first = covers(baselines.first.as_ref(), built.first(), subject);
            let by_second = covers(baselines.second.as_ref(), built.second(), subject);
            let is_compared = by_first || by_second;
            match judge::require_budget(&gate.plan, subject) {
                _ if is_compared => subjects.of_first.extend(by_first.then_some(subject)),
                Ok(()) => subjects.of_first.extend([subject]),
                Err(_) if may_be_new(gate, options, baselines, subject)? => subjects.new.extend([subject]),
                Err(refusal) => return Err(refusal.into()),
            }
            subjects.of_second.extend((by_second && !subjects.new.contains(subject)).then_some(subject));
        }
        Ok(subjects)
    }

    /// Entries for the new subjects' checks, which can be measured and not judged.
    pub fn unjudged(&self, plan: &Plan) -> Vec<CheckResult> {
        let checks = plan.checks().filter(|(subject, check)| self.new.contains(subject) && !check.is_optional());
        checks.map(|(subject, check)| CheckResult::of_new_subject(subject, check)).collect()
    }
}

/// What another shard's side can run is not known here, and the merge finds out.
fn side_covers(gate: &Gate, side: &Side, subject: &str) -> bool {
    let has = |scenario: &str| side.recipe.scenarios.contains_key(scenario) || !gate.runs(scenario);
    match gate.plan.scenario(subject) {
        Some(_) => has(subject),
        None => side.recipe.routes.get(subject).is_some_and(|graph| graph.calls().into_keys().all(has)),
    }
}

/// Otherwise it wants a `bless`.
fn may_be_new(gate: &Gate, options: &Options, baselines: &Baselines, subject: &str) -> Result<bool> {
    let Some(pull_request) = &options.pull_request else {
        return Ok(baselines
            .first
            .as_ref()
            .is_some_and(|first| matches!(first.reference.origin, Origin::Named | Origin::Base)));
    };
    Ok(baselines.replay || pull_request.own_baseline(gate)?.is_some_and(|own| own.has_numbers_for(gate, subject)))
}

/// Refuses at once what no replay could fix. Gives whether there may be more to judge by than budgets.
pub fn require_something_to_judge_by(gate: &Gate, options: &Options) -> Result<bool> {
    gate.plan.require_checks()?;
    let blessed = Reference::in_force(gate, options.pull_request.as_ref())?;
    let has_numbers = |subject| blessed.as_ref().is_some_and(|blessed| blessed.has_numbers_for(gate, subject));
    let mut subjects = gate.plan.checks().map(|(subject, _)| subject);
    if options.require_drift && !(options.replays(&gate.plan) && options.base.is_none() && subjects.all(has_numbers)) {
        let cause = format!("`--drift fail` needs a replay, and stored numbers of every check on `{}`", gate.testbed);
        return Err(Error::measure(cause).next(
            "see with `doctor` whether the GPU is still found; if this testbed or workload is new, run `bless`",
        ));
    }
    let has_a_commit =
        options.base.is_some() || options.before_push.is_some() || !acceptance::listed(&gate.plan).is_empty();
    if blessed.is_some() || options.pull_request.is_some() || has_a_commit {
        return Ok(true);
    }
    require_budgets(&gate.plan).map(|()| false)
}

/// With nothing to compare with, every subject needs one.
pub fn require_budgets(plan: &Plan) -> Result<()> {
    Ok(plan.checks().try_for_each(|(subject, _)| judge::require_budget(plan, subject))?)
}

/// For each subject whose tolerances may not pass, why.
pub fn doubts(gate: &Gate, baselines: &Baselines, shared: Option<Finding>) -> BTreeMap<String, Finding> {
    let of_all = shared.or_else(|| doubt_of_all(baselines));
    let stored = baselines.first.as_ref().filter(|_| !baselines.replay).map(|first| &first.reference);
    let doubt = |subject: &str| {
        let is_lost = stored
            .is_some_and(|stored| stored.recipe.checks.contains_key(subject) && !stored.has_numbers_for(gate, subject));
        of_all.clone().or(is_lost.then_some(Finding::BaselineNoLongerApplies))
    };
    gate.plan.checks().filter_map(|(subject, _)| Some((subject.to_owned(), doubt(subject)?))).collect()
}

fn doubt_of_all(baselines: &Baselines) -> Option<Finding> {
    if baselines.lacks_base {
        return Some(Finding::BaseNotMeasured);
    }
    baselines.first.as_ref()?.reference.is_the_candidate.then_some(Finding::ComparedWithItself)
}

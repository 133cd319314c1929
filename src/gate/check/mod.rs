//! `check`: the working tree against its reference.

mod acceptance;
mod blame;
mod contest;
mod pull_request;
mod reference;
mod terms;

use std::collections::BTreeMap;

use contest::Contest;
use latency_gate_core::judge::{self, Finding};
use latency_gate_core::note::Note;
use latency_gate_core::shard::Part;
use latency_gate_core::stats::looks::Looks;
use latency_gate_core::stopping::AtFailure;
pub use pull_request::PullRequest;
use reference::Reference;
use terms::Terms;

use super::decide::Question;
use super::{Gate, Measured, gpus, measuring, sides};
use crate::error::{Exit, Result};
use crate::report::model::{Outcome, Report};
use crate::report::words;
use crate::run::Side;
use crate::{console, files};

pub struct Options {
    /// Replayed in place of the blessed recipe.
    pub base: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub stored: bool,
    pub strict: bool,
    /// Drift is what this run is for, so having none to judge is an error.
    pub require_drift: bool,
}

pub fn check(gate: &Gate, options: &Options) -> Result<Measured> {
    gpus::require_as_blessed(gate)?;
    let terms = Terms::of(gate, options)?;
    let has_new_baseline = terms.acceptance.is_some();
    let candidate = sides::working_tree(gate)?;
    match check_under(terms, gate, options, &candidate) {
        // Otherwise no pull request could ever replace a baseline that has stopped working.
        Err(error) if has_new_baseline && error.exit == Exit::CouldNotMeasure => {
            console::warn(&error.cause);
            check_under(Terms::of_own_baseline(gate, options, &error)?, gate, options, &candidate)
        }
        outcome => outcome,
    }
}

fn check_under(mut terms: Terms, gate: &Gate, options: &Options, candidate: &Side) -> Result<Measured> {
    let replayed = match &mut terms.reference {
        Some(reference) if terms.replay => Some(reference.replay(gate, candidate)?),
        _ => None,
    };
    let doubts = terms.doubts(gate);
    let Terms { plan, reference, acceptance, subjects, unmeasured, mut notes, enforce_budgets, .. } = terms;
    notes.extend(reference.iter().flat_map(|reference| reference.notes.clone()));
    let base = match (&options.pull_request, &reference, &replayed) {
        (Some(pull_request), Some(reference), Some(_)) => {
            blame::base(gate, pull_request, reference, candidate, &mut notes)
        }
        _ => None,
    };

    let looks = Looks::up_to(plan.measure.max_rounds);
    // Stored numbers are of whole runs, and a few rounds are not comparable with those.
    let looks = if replayed.is_some() && !plan.fail_on_drift { looks.early() } else { looks };
    // Routes wait for the merge.
    let is_ours = |subject: &&str| gate.shard.is_none() || plan.scenario(subject).is_some() && gate.runs(subject);
    let question = Question {
        plan: &plan,
        baseline: replayed.as_ref().map(|_| 0),
        candidate: usize::from(replayed.is_some()),
        stored: reference.as_ref().and_then(|reference| reference.stored(gate)),
        subjects: subjects.iter().copied().filter(is_ours).collect(),
        looks: &looks,
        enforce_budgets,
        at_failure: if base.is_some() || acceptance.is_some() { AtFailure::GoOn } else { AtFailure::Stop },
        seed: gate.seed,
    };
    let contest = Contest { gate, replayed: replayed.as_ref(), candidate, question };

    let (mut cases, run) = contest.decide()?;
    if acceptance.is_none() {
        gpus::require_used(gate, &run)?;
    }
    let trial = contest.question.trial(&run);
    notes.extend(contest.remark_on_machine());
    notes.extend(contest.remark_on_reference(&run, reference.as_ref())?);
    notes.extend(gate.shard.map(Note::Shard));
    let (details, seen) = gate.describe(&run, &trial);
    notes.extend(seen);
    let mut routes = contest.routes_for_merge(&trial);
    let records = measuring::records(&trial);
    // It holds the device, which further runs need.
    drop(run);

    let accepted_routes = match acceptance {
        Some(acceptance) => acceptance.excuse(&contest, &mut cases, &mut notes)?,
        None => None,
    };
    if let Some(base) = base {
        blame::apportion(&contest, &base, &mut cases, &mut notes);
    }
    judge::doubt_tolerances(&mut cases, &doubts);
    if gate.shard.is_none_or(|shard| shard.index == 1) {
        cases.extend(unmeasured);
    }

    routes.iter_mut().for_each(|routes| routes.retain(|route| subjects.contains(route)));
    let part = gate.shard.zip(routes).map(|(shard, routes)| Part {
        shard,
        run: run_id(&contest, reference.as_ref()),
        routes,
        acceptance: accepted_routes,
        doubts: in_words(doubts),
    });
    let config = gate.repository.as_ref().map(|repository| repository.inside(&gate.plan.file).display().to_string());
    let outcome = Outcome { config, ..Outcome::new(&cases, &notes, details).against(contest.comparison()) };
    Ok(Measured { report: Report::of_check(outcome, part), records })
}

fn in_words(doubts: BTreeMap<String, Finding>) -> BTreeMap<String, String> {
    doubts.into_iter().map(|(subject, doubt)| (subject, words::finding(&doubt))).collect()
}

/// What the shards of one run have in common.
fn run_id(contest: &Contest, reference: Option<&Reference>) -> String {
    let (gate, plan) = (contest.gate, contest.question.plan);
    let commit = gate.repository.as_ref().and_then(|repository| repository.local_commit("HEAD"));
    let workloads: Vec<String> = gate.workloads.values().map(|workload| workload.fingerprint()).collect();
    let blessed = reference.map(|Reference { recipe, .. }| (&recipe.commit, &recipe.targets, &recipe.routes));
    // Stored numbers are of one testbed, while a replay is at home on any.
    let testbed = (contest.replayed.is_none() || plan.fail_on_drift).then_some(&gate.testbed);
    let subjects: Vec<_> = plan.subjects().collect();
    files::hash_bytes(format!("{:?}", (commit, workloads, blessed, testbed, subjects, plan.graphs(), gate.seed)))
}

//! Measuring a pull request's base as well, to tell its slowdown from the pull request's own.

use std::collections::BTreeSet;

use latency_gate_core::judge::{Case, blame};
use latency_gate_core::note::Note;

use super::contest::Contest;
use super::pull_request::PullRequest;
use super::reference::Reference;
use crate::baseline::Recipe;
use crate::console;
use crate::error::{Error, Result};
use crate::gate::decide::{self, Minimum, Question};
use crate::gate::{Gate, sides};
use crate::run::{Conditions, Run, Side};
use crate::target::Pinned;

/// The base's recipe, where the base may run something other than what was blessed.
pub fn base(
    gate: &Gate,
    pull_request: &PullRequest,
    reference: &Reference,
    candidate: &Side,
    notes: &mut Vec<Note>,
) -> Option<Recipe> {
    let Reference { found: Some(_), recipe: blessed, .. } = reference else { return None };
    let recipe = match sides::recipe_at(gate, pull_request.built_on.as_deref()?) {
        Ok(recipe) => recipe,
        Err(error) => {
            notes.push(not_measured(&error));
            return None;
        }
    };
    // The same settings can stand for other weights, which only preparing the target shows.
    let has_moved = |(name, now): (&String, &Pinned)| {
        blessed.targets.get(name).is_some_and(|then| then.target == now.target && then != now)
    };
    let may_differ = !recipe.runs_the_same_as(blessed) || candidate.recipe.targets.iter().any(has_moved);
    may_differ.then_some(recipe)
}

/// Adds what the base shows to the failed cases. If it cannot be measured, they stand.
pub fn apportion(contest: &Contest, base: &Recipe, cases: &mut [Case], notes: &mut Vec<Note>) {
    let is_in_base = |subject: &str| base.scenarios.contains_key(subject) || base.routes.contains_key(subject);
    let mut failed: Vec<&mut Case> =
        cases.iter_mut().filter(|case| blame::may_be_inherited(case) && is_in_base(&case.subject)).collect();
    let mut subjects = contest.question.subjects.clone();
    subjects.retain(|subject| failed.iter().any(|case| case.subject == *subject));
    let (Some(blessed), false) = (contest.replayed, subjects.is_empty()) else { return };

    let [inherited, own] = match measure_three(contest, blessed, base, subjects) {
        Ok(answers) => answers,
        Err(error) => return notes.push(not_measured(&error)),
    };
    for failed in &mut failed {
        let [inherited, own] = [&inherited, &own].map(|cases| cases.iter().find(|case| case.is_same_check(failed)));
        if let (Some(inherited), Some(own)) = (inherited, own) {
            blame::apportion(failed, inherited, own);
        }
    }
}

/// The base against the blessed side, and the candidate against the base, from one run.
fn measure_three(contest: &Contest, blessed: &Side, base: &Recipe, subjects: BTreeSet<&str>) -> Result<[Vec<Case>; 2]> {
    let gate = contest.gate;
    let commit = base.commit.clone().unwrap_or_default();
    console::status("Measuring", format!("the pull request's base, {commit:.12}, to see whose slowdown it is"));
    let base = sides::replayed(gate, base, contest.candidate, || Ok(commit))?;

    let sides = [blessed, &base, contest.candidate];
    let mut jobs = gate.jobs(&sides)?;
    jobs.retain(|job| sides.iter().any(|side| side.scenarios_in(&subjects).contains(job.scenario.as_str())));
    let mut run = Run::open(&sides, jobs, Conditions { lives_long: true, ..gate.conditions() })?;
    let between = |baseline, candidate| Question {
        baseline: Some(baseline),
        candidate,
        stored: None,
        subjects: subjects.clone(),
        ..contest.question.clone()
    };
    decide::decide(&mut run, [&between(0, 1), &between(1, 2)], &Minimum::default())
}

fn not_measured(error: &Error) -> Note {
    Note::BaseNotMeasured { cause: error.first_line().into() }
}

//! Measuring a pull request's base as well, to tell its slowdown from the pull request's own.

use std::collections::BTreeSet;

use super::Gate;
use super::contender::{Contender, recipe_at};
use super::decide::Contest;
use crate::baseline::Recipe;
use crate::console;
use crate::error::{Error, Result};
use crate::target::Pinned;
use crate::verdict::{self, CheckResult, Note, Report, Verdict};

/// The base's recipe, unless the base runs what was blessed.
pub fn base_to_measure(
    gate: &Gate,
    commit: &str,
    blessed: &Recipe,
    candidate: &Contender,
    notes: &mut Vec<Note>,
) -> Option<Recipe> {
    let recipe = recipe_at(gate, commit).map_err(|error| notes.push(not_measured(&error)));
    // The same settings can stand for other weights, which only preparing the target shows.
    let moved = |(name, now): (&String, &Pinned)| {
        blessed.targets.get(name).is_some_and(|then| then.target == now.target && then != now)
    };
    recipe.ok().filter(|recipe| !recipe.runs_the_same_as(blessed) || candidate.recipe.targets.iter().any(moved))
}

/// Revises the report's failures. If the base cannot be measured, they stand.
pub fn apportion(contest: &Contest, base: &Recipe, report: &mut Report) {
    let in_base = |subject: &str| base.scenarios.contains_key(subject) || base.routes.contains_key(subject);
    let may_be_inherited = |check: &CheckResult| {
        let over_a_limit = check.is_over_tolerance() || check.breaks_budget() && check.rate.is_none();
        check.verdict == Verdict::Regression && over_a_limit && !check.no_baseline && in_base(&check.subject)
    };
    let mut subjects = contest.subjects.clone();
    subjects.retain(|subject| report.checks.iter().any(|check| check.subject == *subject && may_be_inherited(check)));
    if subjects.is_empty() {
        return;
    }
    match measure_base(contest, base, subjects) {
        Ok([inherited, own]) => {
            for failed in report.checks.iter_mut().filter(|check| may_be_inherited(check)) {
                let same = |results: &[CheckResult]| results.iter().position(|result| result.is_same_check(failed));
                if let Some((a, b)) = same(&inherited).zip(same(&own)) {
                    verdict::blame::apportion(failed, &inherited[a], &own[b]);
                }
            }
        }
        Err(error) => report.notes.push(not_measured(&error)),
    }
}

/// The base against the blessed side, and the candidate against the base.
fn measure_base<'a>(
    contest: &Contest<'a>,
    recipe: &Recipe,
    subjects: BTreeSet<&'a str>,
) -> Result<[Vec<CheckResult>; 2]> {
    let commit = recipe.commit.clone().unwrap_or_default();
    console::status("Measuring", format!("the pull request's base, {commit:.12}, to see whose slowdown it is"));
    let base = Contender::replayed(contest.gate, recipe, contest.candidate, || Ok(commit))?;
    let between = |replayed, candidate| {
        Contest { replayed, candidate, stored: None, subjects: subjects.clone(), ..*contest }
            .decide()
            .map(|(checks, _)| checks)
    };
    Ok([between(contest.replayed, &base)?, between(Some(&base), contest.candidate)?])
}

fn not_measured(error: &Error) -> Note {
    let cause = error.cause.lines().next().unwrap_or_default();
    Note::warning(
        "base_not_measured",
        format!("The pull request's base could not be measured, so a slowdown may be its own: {cause}."),
    )
}

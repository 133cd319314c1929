//! The candidate against its standards, in one run.

use std::collections::BTreeSet;

use latency_gate_core::judge::{Against, Case, Trial, creep, drift, reason};
use latency_gate_core::note::Note;
use latency_gate_core::shard::RouteTrial;
use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};
use latency_gate_core::stopping::AtFailure;

use super::field::Field;
use super::remarks;
use super::subjects::Subjects;
use super::terms::{Second, Standard, Terms};
use crate::error::Result;
use crate::gate::Gate;
use crate::gate::decide::{self, Minimum, Question};
use crate::run::{Conditions, Run, Side};

/// A scenario that nothing can be compared with still has to work.
const ROUNDS_FOR_NEW_SUBJECTS: usize = 2;

pub struct Contest<'a> {
    gate: &'a Gate,
    terms: &'a Terms,
    /// The candidate is last. The first standard's side is first, so that in turns it fares as the candidate does.
    sides: Vec<&'a Side>,
    pub first: Question<'a>,
    pub second: Option<Question<'a>>,
    new_subjects: &'a BTreeSet<&'a str>,
}

pub struct Ruling<'a> {
    pub cases: Vec<Case>,
    /// The one that answered the first question.
    pub run: Run<'a>,
    pub notes: Vec<Note>,
    /// On a shard, the routes against the second standard.
    pub second_routes: Option<RouteTrial>,
}

pub fn looks(terms: &Terms, field: &Field) -> Looks {
    let looks = Looks::up_to(terms.plan.measure.max_rounds);
    // Stored numbers are of whole runs, and a few rounds are not comparable with those.
    let looks = if field.first().is_some() && !terms.plan.fail_on_drift { looks.early() } else { looks };
    if matches!(terms.second, Some(Second::Creep(_))) { looks.for_each_of(2) } else { looks }
}

impl<'a> Contest<'a> {
    pub fn new(gate: &'a Gate, terms: &'a Terms, field: &'a Field, subjects: &'a Subjects, looks: &'a Looks) -> Self {
        let sides: Vec<&Side> = field.replayed().chain([field.candidate]).collect();
        let question = |standard: Option<&'a Standard>, side: Option<&Side>, subjects: &BTreeSet<&'a str>| Question {
            plan: &terms.plan,
            baseline: side.and_then(|side| sides.iter().position(|known| std::ptr::eq(*known, side))),
            candidate: sides.len() - 1,
            stored: standard.and_then(|standard| standard.reference.stored(gate)),
            allowance: standard.and_then(|standard| standard.allowance.as_ref()),
            subjects: subjects.iter().copied().filter(|subject| gate.reports(subject)).collect(),
            looks,
            enforce_budgets: terms.enforce_budgets,
            at_failure: AtFailure::GoOn,
            seed: gate.seed,
        };
        let at_failure = match terms.second {
            None => AtFailure::Stop,
            Some(Second::Creep(_)) => AtFailure::StopUnlessOfBudget,
            Some(Second::Reason { .. }) => AtFailure::GoOn,
        };
        let first = Question { at_failure, ..question(terms.first.as_ref(), field.first(), &subjects.of_first) };
        let second = terms.second.as_ref().map(|second| {
            let question = question(Some(second.standard()), field.second(), &subjects.of_second);
            match second {
                Second::Creep(_) => question,
                Second::Reason { plan, .. } => Question { plan, ..question },
            }
        });
        Self { gate, terms, sides, first, second, new_subjects: &subjects.new }
    }

    pub fn decide(&self) -> Result<Ruling<'a>> {
        let mut run = self.open(&self.sides, (self.sides.len() > 2).then_some(1))?;
        let questions: Vec<&Question> = [&self.first].into_iter().chain(&self.second).collect();
        let mut answers = decide::decide(&mut run, &questions, &self.minimum())?.into_iter();
        let mut notes = Vec::new();
        let mut cases = answers.next().flatten().unwrap_or_default();
        notes.extend(doubt_drift(&mut cases, &self.first, &run));
        let (Some(question), Some(second)) = (&self.second, &self.terms.second) else {
            return Ok(Ruling { cases, run, notes, second_routes: None });
        };

        let (against_second, second_routes) = match answers.next().flatten() {
            Some(mut answer) => {
                notes.extend(doubt_drift(&mut answer, question, &run));
                (answer, self.routes_for_merge(&question.trial(&run)))
            }
            None if self.gate.shard.is_none() && self.first.at_failure.ends_the_run(&cases) => (Vec::new(), None),
            None => {
                run.release();
                let answer = self.decide_apart(question, &mut notes)?;
                run.reserve()?;
                answer
            }
        };
        match second {
            Second::Creep(_) => cases = creep::weigh(cases, against_second, &self.first.trial(&run)),
            Second::Reason { reason, .. } => reason::accept(&mut cases, &against_second, reason),
        }
        Ok(Ruling { cases, run, notes, second_routes })
    }

    /// The one that a case's figures answer.
    pub fn question_of(&self, case: &Case) -> &Question<'a> {
        match (&self.second, case.evidence.against) {
            (Some(second), Some(Against::Blessed)) => second,
            _ => &self.first,
        }
    }

    /// The second question, where its side did not fit beside the other two.
    fn decide_apart(&self, question: &Question, notes: &mut Vec<Note>) -> Result<(Vec<Case>, Option<RouteTrial>)> {
        let question = Question { baseline: Some(0), candidate: 1, ..question.clone() };
        let mut run = self.open(&self.sides[1..], None)?;
        let mut cases = decide::decide(&mut run, &[&question], &self.minimum())?.pop().flatten().unwrap_or_default();
        notes.extend(doubt_drift(&mut cases, &question, &run));
        Ok((cases, self.routes_for_merge(&question.trial(&run))))
    }

    fn open(&self, sides: &[&'a Side], may_leave: Option<usize>) -> Result<Run<'a>> {
        let conditions = Conditions {
            needs_probe: self.first.baseline.is_none()
                && self.terms.standards().any(|found| found.reference.has_numbers()),
            lives_long: true,
            as_blessed: self.terms.plan.fail_on_drift,
            may_leave,
            ..self.gate.conditions()
        };
        self.gate.open(sides, conditions)
    }

    /// No shard can tell when a route is decided, so the scenarios of routes run for a fixed number of rounds.
    fn minimum(&self) -> Minimum<'a> {
        let mut subjects = self.new_subjects.clone();
        let mut rounds = ROUNDS_FOR_NEW_SUBJECTS;
        if self.gate.shard.is_some() {
            let checked = self.terms.plan.routes.iter().filter(|route| !route.checks.is_empty());
            subjects.extend(checked.map(|route| route.name.as_str()));
            rounds = self.rounds_for_merge();
        }
        let scenarios = self.sides.iter().flat_map(|side| side.scenarios_in(&subjects));
        Minimum { scenarios: scenarios.filter(|scenario| self.gate.runs(scenario)).collect(), rounds }
    }

    fn rounds_for_merge(&self) -> usize {
        self.terms.plan.measure.rounds.max(ROUNDS_TO_FAIL).next_multiple_of(2)
    }

    /// `None` unless this is a shard.
    pub fn routes_for_merge(&self, trial: &Trial) -> Option<RouteTrial> {
        self.gate.shard.map(|_| RouteTrial::of(trial, self.rounds_for_merge()))
    }
}

fn doubt_drift(cases: &mut [Case], question: &Question, run: &Run) -> Option<Note> {
    drift::doubt(cases, remarks::circumstances(question.stored?, run))
}

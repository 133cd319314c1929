//! The candidate against its all, in one run.

use std::collections::BTreeSet;

use latency_gate_core::judge::{Against, CheckResult, Comparison, creep, drift, reason};
use latency_gate_core::note::Note;
use latency_gate_core::shard::RouteComparison;
use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};
use latency_gate_core::stopping::AtFailure;

use super::baselines::{Baseline, Baselines, Second};
use super::built::BuiltSides;
use super::remarks;
use super::subjects::Subjects;
use crate::commands::Gate;
use crate::commands::decide::{self, ComparisonPlan, Minimum};
use crate::error::Result;
use crate::run::{Conditions, Run, Side};

/// A scenario that nothing can be compared with still has to work.
const ROUNDS_FOR_NEW_SUBJECTS: usize = 2;

pub struct Comparisons<'a> {
    gate: &'a Gate,
    baselines: &'a Baselines,
    /// The candidate is last. The first baseline's side is first, so that in turns it fares as the candidate does.
    sides: Vec<&'a Side>,
    pub first: ComparisonPlan<'a>,
    pub second: Option<ComparisonPlan<'a>>,
    new_subjects: &'a BTreeSet<&'a str>,
}

pub struct Ruling<'a> {
    pub results: Vec<CheckResult>,
    /// The one that answered the first planned.
    pub run: Run<'a>,
    pub notes: Vec<Note>,
    /// On a shard, the routes against the second baseline.
    pub second_routes: Option<RouteComparison>,
}

pub fn looks(baselines: &Baselines, built: &BuiltSides) -> Looks {
    let looks = Looks::up_to(baselines.plan.measure.max_rounds);
    // Stored numbers are of whole runs, and a few rounds are not comparable with those.
    let looks = if built.first().is_some() && !baselines.plan.fail_on_drift { looks.early() } else { looks };
    if matches!(baselines.second, Some(Second::Creep(_))) { looks.for_each_of(2) } else { looks }
}

impl<'a> Comparisons<'a> {
    pub fn new(
        gate: &'a Gate,
        baselines: &'a Baselines,
        built: &'a BuiltSides,
        subjects: &'a Subjects,
        looks: &'a Looks,
    ) -> Self {
        let sides: Vec<&Side> = built.replayed().chain([built.candidate]).collect();
        let planned =
            |baseline: Option<&'a Baseline>, side: Option<&Side>, subjects: &BTreeSet<&'a str>| ComparisonPlan {
                plan: &baselines.plan,
                baseline: side.and_then(|side| sides.iter().position(|known| std::ptr::eq(*known, side))),
                candidate: sides.len() - 1,
                stored: baseline.and_then(|baseline| baseline.reference.stored(gate)),
                allowance: baseline.and_then(|baseline| baseline.allowance.as_ref()),
                subjects: subjects.iter().copied().filter(|subject| gate.reports(subject)).collect(),
                looks,
                enforce_budgets: baselines.enforce_budgets,
                at_failure: AtFailure::GoOn,
                seed: gate.seed,
            };
        let at_failure = match baselines.second {
            None => AtFailure::Stop,
            Some(Second::Creep(_)) => AtFailure::StopUnlessOfBudget,
            Some(Second::Reason { .. }) => AtFailure::GoOn,
        };
        let first =
            ComparisonPlan { at_failure, ..planned(baselines.first.as_ref(), built.first(), &subjects.of_first) };
        let second = baselines.second.as_ref().map(|second| {
            let planned = planned(Some(second.baseline()), built.second(), &subjects.of_second);
            match second {
                Second::Creep(_) => planned,
                Second::Reason { plan, .. } => ComparisonPlan { plan, ..planned },
            }
        });
        Self { gate, baselines, sides, first, second, new_subjects: &subjects.new }
    }

    pub fn decide(&self) -> Result<Ruling<'a>> {
        let mut run = self.open(&self.sides, (self.sides.len() > 2).then_some(1))?;
        let planned: Vec<&ComparisonPlan> = [&self.first].into_iter().chain(&self.second).collect();
        let mut answers = decide::decide(&mut run, &planned, &self.minimum())?.into_iter();
        let mut notes = Vec::new();
        let mut results = answers.next().flatten().unwrap_or_default();
        notes.extend(doubt_drift(&mut results, &self.first, &run));
        let (Some(planned), Some(second)) = (&self.second, &self.baselines.second) else {
            return Ok(Ruling { results, run, notes, second_routes: None });
        };

        let (against_second, second_routes) = match answers.next().flatten() {
            Some(mut answer) => {
                notes.extend(doubt_drift(&mut answer, planned, &run));
                (answer, self.routes_for_merge(&planned.comparison(&run)))
            }
            None if self.gate.shard.is_none() && self.first.at_failure.ends_the_run(&results) => (Vec::new(), None),
            None => {
                run.release();
                let answer = self.decide_apart(planned, &mut notes)?;
                run.reserve()?;
                answer
            }
        };
        match second {
            Second::Creep(_) => results = creep::weigh(results, against_second, &self.first.comparison(&run)),
            Second::Reason { reason, .. } => reason::accept(&mut results, &against_second, reason),
        }
        Ok(Ruling { results, run, notes, second_routes })
    }

    /// The one that a result's figures answer.
    pub fn plan_of(&self, result: &CheckResult) -> &ComparisonPlan<'a> {
        match (&self.second, result.evidence.against) {
            (Some(second), Some(Against::Blessed)) => second,
            _ => &self.first,
        }
    }

    /// The second planned, where its side did not fit beside the other two.
    fn decide_apart(
        &self,
        planned: &ComparisonPlan,
        notes: &mut Vec<Note>,
    ) -> Result<(Vec<CheckResult>, Option<RouteComparison>)> {
        let planned = ComparisonPlan { baseline: Some(0), candidate: 1, ..planned.clone() };
        let mut run = self.open(&self.sides[1..], None)?;
        let mut results = decide::decide(&mut run, &[&planned], &self.minimum())?.pop().flatten().unwrap_or_default();
        notes.extend(doubt_drift(&mut results, &planned, &run));
        Ok((results, self.routes_for_merge(&planned.comparison(&run))))
    }

    fn open(&self, sides: &[&'a Side], may_leave: Option<usize>) -> Result<Run<'a>> {
        let conditions = Conditions {
            needs_probe: self.first.baseline.is_none()
                && self.baselines.all().any(|found| found.reference.has_numbers()),
            lives_long: true,
            as_blessed: self.baselines.plan.fail_on_drift,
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
            let checked = self.baselines.plan.routes.iter().filter(|route| !route.checks.is_empty());
            subjects.extend(checked.map(|route| route.name.as_str()));
            rounds = self.rounds_for_merge();
        }
        let scenarios = self.sides.iter().flat_map(|side| side.scenarios_in(&subjects));
        Minimum { scenarios: scenarios.filter(|scenario| self.gate.runs(scenario)).collect(), rounds }
    }

    fn rounds_for_merge(&self) -> usize {
        self.baselines.plan.measure.rounds.max(ROUNDS_TO_FAIL).next_multiple_of(2)
    }

    /// `None` unless this is a shard.
    pub fn routes_for_merge(&self, comparison: &Comparison) -> Option<RouteComparison> {
        self.gate.shard.map(|_| RouteComparison::of(comparison, self.rounds_for_merge()))
    }
}

fn doubt_drift(results: &mut [CheckResult], planned: &ComparisonPlan, run: &Run) -> Option<Note> {
    drift::doubt(results, remarks::circumstances(planned.stored?, run))
}

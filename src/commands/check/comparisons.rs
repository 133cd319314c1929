//! The candidate against its baselines, in one run.

use std::collections::BTreeSet;

use latency_gate_core::judge::pull_request;
use latency_gate_core::judge::{Against, CheckResult, Comparison, Finding, Limit, Verdict};
use latency_gate_core::shard::RouteComparison;
use latency_gate_core::stats::looks::{Looks, STARTS_TO_FAIL};

use super::baselines::{Baseline, Baselines};
use super::built::BuiltSides;
use super::subjects::Subjects;
use crate::commands::Gate;
use crate::commands::decide::{self, ComparisonPlan};
use crate::error::{Error, Result};
use crate::run::{Conditions, Run, Side};

pub struct Comparisons<'a> {
    gate: &'a Gate,
    baselines: &'a Baselines,
    /// The candidate is last. The first baseline's side is first, so that in turns it fares as the candidate does.
    sides: Vec<&'a Side>,
    pub first: ComparisonPlan<'a>,
    pub second: Option<ComparisonPlan<'a>>,
}

pub struct Decided<'a> {
    pub results: Vec<CheckResult>,
    /// The one of the first comparison.
    pub run: Run<'a>,
    /// On a shard, the routes against the second baseline.
    pub second_routes: Option<RouteComparison>,
}

impl<'a> Comparisons<'a> {
    pub fn new(gate: &'a Gate, baselines: &'a Baselines, built: &'a BuiltSides, subjects: &'a Subjects) -> Self {
        let sides: Vec<&Side> = built.replayed().chain([built.candidate]).collect();
        let count = baselines.all().count().max(1);
        let against =
            |baseline: Option<&'a Baseline>, side: Option<&Side>, subjects: &BTreeSet<&'a str>| ComparisonPlan {
                baseline: side.and_then(|side| sides.iter().position(|known| std::ptr::eq(*known, side))),
                stored: baseline.and_then(|baseline| baseline.reference.stored(gate)),
                allowance: baseline.map(|baseline| &baseline.allowance).filter(|found| !found.changes.is_empty()),
                subjects: subjects.iter().copied().filter(|subject| gate.reports(subject)).collect(),
                looks: Looks::up_to(gate.plan.measure.max_rounds).for_each_of(count),
                enforce_budgets: baselines.enforce_budgets,
                ..ComparisonPlan::between([0, sides.len() - 1], &gate.plan, gate.seed)
            };
        let first = ComparisonPlan {
            is_against_base: baselines.first_is_the_base,
            ..against(baselines.first.as_ref(), built.first(), &subjects.of_first)
        };
        let second = baselines.second.as_ref().map(|second| against(Some(second), built.second(), &subjects.of_second));
        Self { gate, baselines, sides, first, second }
    }

    /// Unless it `blames_crashes`, those are errors.
    pub fn decide(&self, blames_crashes: bool) -> Result<Decided<'a>> {
        let mut run = self.open(&self.sides, (self.sides.len() > 2).then_some(1), blames_crashes)?;
        let judge = |run: &Run| {
            let second = self.second.as_ref().filter(|_| run.has_left.is_none());
            Ok(self.fold(self.own(run)?, second.map(|second| second.judge(run)).transpose()?))
        };
        let results = decide::decide(&mut run, &self.gate.plan, self.owed_rounds(), judge)?;
        let own = self.own(&run)?;
        let mut decided = Decided { results, run, second_routes: None };
        let Some(second) = &self.second else { return Ok(decided) };
        if decided.run.has_left.is_none() {
            decided.second_routes = self.routes_for_merge(&second.comparison(&decided.run));
            return Ok(decided);
        }
        let has_failed = own.iter().any(|result| result.verdict() == Verdict::Regression);
        if decided.run.crashes.is_empty() && (!has_failed || self.gate.shard.is_some()) {
            decided.run.release();
            self.decide_apart(second, own, &mut decided)?;
            decided.run.reserve()?;
        }
        Ok(decided)
    }

    fn fold(&self, own: Vec<CheckResult>, second: Option<Vec<CheckResult>>) -> Vec<CheckResult> {
        pull_request::fold(own, second.unwrap_or_default(), self.first.is_against_base)
    }

    /// The second comparison, where its side did not fit beside the other two.
    fn decide_apart(&self, second: &ComparisonPlan, own: Vec<CheckResult>, decided: &mut Decided) -> Result<()> {
        let second = ComparisonPlan { baseline: Some(0), candidate: 1, ..second.clone() };
        let mut run = self.open(&self.sides[1..], None, false)?;
        // What the first run left open, this one cannot decide.
        let against_second = decide::decide(&mut run, &self.gate.plan, self.owed_rounds(), |run| second.judge(run))?;
        decided.results = self.fold(own, Some(against_second));
        decided.second_routes = self.routes_for_merge(&second.comparison(&run));
        Ok(())
    }

    /// The first comparison. What rests on a target that crashed fails, unless the pull request's base is broken there.
    fn own(&self, run: &Run) -> Result<Vec<CheckResult>> {
        self.require_answers_of_base(run)?;
        let mut results = self.first.judge(run)?;
        let is_broken_on_base = |subject: &String| self.baselines.broken_on_base.contains(subject);
        for crash in &run.crashes {
            let is_hit = |name: &str| crash.subjects.iter().any(|hit| hit == name);
            let checks = self.gate.plan.checks().filter(|(name, check)| is_hit(name) && !check.is_optional());
            let crashed = Finding::Crashed { cause: crash.in_one_line() };
            let failed =
                Vec::from_iter(checks.map(|(name, check)| CheckResult::unmeasured(name, check, crashed.clone())));
            let fails_no_check = failed.iter().all(|result| is_broken_on_base(&result.subject));
            if fails_no_check && !crash.subjects.iter().all(is_broken_on_base) {
                return Err(crash.clone());
            }
            results.extend(failed);
        }
        let is_unserved = |found: &Finding| matches!(found, Finding::Crashed { .. } | Finding::RequestsFailed { .. });
        for result in results.iter_mut().filter(|result| is_broken_on_base(&result.subject)) {
            let inherited = Finding::Inherited { limit: Limit::Fault, up_to: f64::INFINITY, is_open: false };
            result.findings.extend(result.findings.iter().any(is_unserved).then_some(inherited));
        }
        Ok(results)
    }

    /// A base that answers nothing of a scenario is as broken as one that crashes, and leaves the blessed commit.
    fn require_answers_of_base(&self, run: &Run) -> Result<()> {
        let has_another = self.second.is_some() && self.first.is_against_base;
        let Some(side) = self.first.baseline.filter(|_| has_another) else { return Ok(()) };
        let base = run.observations(side);
        let mut scenarios = self.gate.plan.scenarios.iter().map(|scenario| &scenario.name);
        let Some(scenario) = scenarios.find(|name| base.has_scenario(name) && base.failed_share(name) == 1.0) else {
            return Ok(());
        };
        let error = Error::measure(format!("the base answered no request of `{scenario}`"));
        Err(Error { side: Some(side), subjects: vec![scenario.clone()], ..error })
    }

    /// The one that a result's figures are of.
    pub fn plan_of(&self, result: &CheckResult) -> &ComparisonPlan<'a> {
        match (&self.second, result.evidence.against) {
            (Some(second), Some(Against::Blessed)) => second,
            _ => &self.first,
        }
    }

    fn open(&self, sides: &[&'a Side], may_leave: Option<usize>, blames_crashes: bool) -> Result<Run<'a>> {
        let conditions = Conditions {
            needs_probe: self.first.baseline.is_none()
                && self.baselines.all().any(|found| found.reference.has_numbers()),
            soaks: true,
            blames_crashes,
            as_blessed: self.gate.plan.fail_on_drift,
            may_leave,
            ..self.gate.conditions()
        };
        self.gate.open(sides, conditions)
    }

    fn owed_rounds(&self) -> usize {
        let has_routes = self.gate.plan.routes.iter().any(|route| !route.checks.is_empty());
        match self.first.baseline {
            // No shard can tell when a route is decided.
            _ if self.gate.shard.is_some() && has_routes => self.rounds_for_merge(),
            // Stored numbers and budgets are of whole runs, and a few rounds are not comparable with those.
            Some(_) if !self.gate.plan.fail_on_drift => 0,
            _ => STARTS_TO_FAIL,
        }
    }

    fn rounds_for_merge(&self) -> usize {
        self.gate.plan.measure.rounds.max(latency_gate_core::judge::ROUNDS_FOR_A_TAIL).next_multiple_of(2)
    }

    /// `None` unless this is a shard.
    pub fn routes_for_merge(&self, comparison: &Comparison) -> Option<RouteComparison> {
        self.gate.shard.map(|_| RouteComparison::of(comparison, self.rounds_for_merge()))
    }
}

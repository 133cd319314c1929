//! Adding rounds to a run for as long as the schedule asks for them.

#[cfg(test)]
mod laws;
#[cfg(test)]
pub mod noise;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use latency_gate_core::judge::{Allowance, Baseline, CheckResult, Comparison, UNKNOWN_MACHINE_CHANGE};
use latency_gate_core::note::Difference;
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Length;
use latency_gate_core::schedule::{self, Costs, Next, RoundPlan};
use latency_gate_core::stats::looks::Looks;

use crate::error::Result;
use crate::machine::probe::Probe;
use crate::machine::{self, Facts, Machine};
use crate::run::{Progress, Run};

/// Whether one side of a run is within its limits, against another side, stored numbers, or nothing.
#[derive(Clone)]
pub struct ComparisonPlan<'a> {
    pub plan: &'a Plan,
    /// This and `candidate` are places in the run's list of sides.
    pub baseline: Option<usize>,
    pub candidate: usize,
    /// The source of drift beside a baseline side, and the baseline without one.
    pub stored: Option<Stored<'a>>,
    pub allowance: Option<&'a Allowance>,
    pub subjects: BTreeSet<&'a str>,
    pub looks: Looks,
    pub enforce_budgets: bool,
    pub is_against_base: bool,
    pub length: Option<Length>,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub runs: Runs<'a>,
    pub probe: Option<Probe>,
    pub blessed_on: &'a Facts,
    /// Which of its cards counts is known only once the targets have started.
    pub machine: &'a Machine,
}

impl Stored<'_> {
    pub fn differences(&self) -> Vec<Difference> {
        machine::differences(self.blessed_on, &self.machine.fingerprint())
    }

    /// The probe runs on the CPU and cannot tell what another card, driver or power limit does.
    pub fn gpu_changed(&self) -> bool {
        self.differences().iter().any(|fact| machine::gpu::DECISIVE_FACTS.contains(&fact.name.as_str()))
    }

    /// How much slower the machine is than when it was blessed, as a fraction.
    pub fn machine_change(&self, run: &Run) -> f64 {
        if self.gpu_changed() {
            return UNKNOWN_MACHINE_CHANGE;
        }
        Probe::median(run.probes()).zip(self.probe).map_or(0.0, |(now, then)| now.change_since(then))
    }
}

impl<'a> ComparisonPlan<'a> {
    /// Of two sides, under nothing but the plan's own limits.
    pub fn between([baseline, candidate]: [usize; 2], plan: &'a Plan, seed: u64) -> Self {
        Self {
            plan,
            baseline: Some(baseline),
            candidate,
            stored: None,
            allowance: None,
            subjects: plan.checks().map(|(subject, _)| subject).collect(),
            looks: Looks::up_to(plan.measure.max_rounds),
            enforce_budgets: true,
            is_against_base: false,
            length: None,
            seed,
        }
    }

    pub fn comparison<'t>(&'t self, run: &'t Run) -> Comparison<'t> {
        let baseline = match (self.baseline, self.stored) {
            (Some(side), _) => Baseline::Paired(run.observations(side)),
            (None, Some(stored)) => {
                Baseline::Unpaired { runs: stored.runs, machine_change: stored.machine_change(run) }
            }
            (None, None) => Baseline::None,
        };
        let looks = if run.spent().all_requests { self.looks.last() } else { self.looks };
        Comparison {
            stored: self.stored.map(|stored| stored.runs),
            allowance: self.allowance,
            enforce_budgets: self.enforce_budgets,
            is_against_base: self.is_against_base,
            length: self.length,
            ..Comparison::new(self.plan, baseline, run.observations(self.candidate), looks, self.seed)
        }
    }

    pub fn judge(&self, run: &Run) -> Result<Vec<CheckResult>> {
        Ok(self.comparison(run).judge(|subject| self.subjects.contains(subject) && !run.has_crashed(subject))?)
    }
}

/// Gives what `judge` made of the last round. The first `owed_rounds` are measured whatever it says.
pub fn decide(
    run: &mut Run,
    plan: &Plan,
    owed_rounds: usize,
    judge: impl Fn(&Run) -> Result<Vec<CheckResult>>,
) -> Result<Vec<CheckResult>> {
    let mut results = Vec::new();
    loop {
        let spent = run.spent();
        let next = |costs: &Costs| schedule::next(plan, costs, &results, spent, owed_rounds);
        if next(&run.costs()) == Next::Stop {
            run.notes.extend(schedule::limit_reached(plan, &results, spent));
            return Ok(results);
        }
        run.add_round(&|costs| match next(costs) {
            Next::Round(round) => round,
            Next::Stop => RoundPlan::new(),
        })?;
        results = judge(run)?;
        let (round, time_left) = (run.rounds, plan.measure.time_limit.saturating_sub(run.spent().time));
        let most = run.time_for(plan.measure.max_rounds.saturating_sub(round)).map(|time| time.min(time_left));
        (run.conditions.show)(Progress::Judged { round, most: most.filter(|time| !time.is_zero()), results: &results });
    }
}

//! Records and checks in, one [`Report`] out. Pure: no files, clock or printing.

pub mod audit;
pub mod blame;
pub mod calibration;
mod change;
mod check;
mod compare;
pub mod cross_check;
mod driver;
pub mod feasibility;
pub mod load;
pub mod migration;
mod model;
mod notes;
mod phases;
mod rates;
pub mod routes;
pub mod sequence;
mod series;
pub mod shard;
#[cfg(test)]
mod simulation;
pub mod summary;
pub mod sweep;
mod validity;

use std::collections::BTreeMap;

pub use compare::compare;
use latency_gate_core::metric::Check;
use latency_gate_core::plan::{Plan, Prompts};
use latency_gate_core::record::{Length, Record};
use latency_gate_core::route::Graph;
use latency_gate_core::stats::Risk;
use latency_gate_core::stats::looks::Looks;
pub use model::*;
pub use series::Side;
use series::{Subject, Way};
pub use validity::{require_budget, require_sound};

use crate::error::Result;

/// The machine may have become any amount slower or faster. Finite, because shards carry it in JSON.
pub const UNKNOWN_MACHINE_CHANGE: f64 = f64::MAX;

/// Everything that a verdict rests on.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub plan: &'a Plan,
    pub candidate: Side<'a>,
    pub baseline: Baseline<'a>,
    /// The stored numbers that a replayed baseline's drift is taken from.
    pub stored: Option<Runs<'a>>,
    pub looks: &'a Looks,
    pub enforce_budgets: bool,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    None,
    /// Measured in turns with the candidate.
    Paired(Side<'a>),
    /// Measured at other times. `machine_change` is how much slower the machine may be now, as a fraction.
    Unpaired {
        runs: Runs<'a>,
        machine_change: f64,
    },
}

/// Runs of one recipe from different times, oldest first.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub records: &'a [Vec<Record>],
    pub graphs: &'a BTreeMap<String, Graph>,
}

impl<'a> Runs<'a> {
    fn sides(self) -> impl Iterator<Item = Side<'a>> {
        self.records.iter().map(move |records| Side { records, graphs: self.graphs })
    }
}

impl<'a> Trial<'a> {
    /// The results of the checks of every subject that `wanted` accepts, in the config's order.
    pub fn judge(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<CheckResult>> {
        let risk = self.risk();
        let judge = |(name, check)| {
            let subject = self.subject(name);
            validity::require_measured(self, subject, check)?;
            let mut result =
                if check.name.metric.is_time() { check::judge } else { rates::judge }(self, subject, check, risk);
            validity::qualify(&mut result, self, subject, check);
            Ok(result)
        };
        self.plan.checks().filter(|(name, _)| wanted(name)).map(judge).collect()
    }

    /// Puts judged checks into a report, with summaries and with what the records give cause to say.
    pub fn report(&self, checks: Vec<CheckResult>, mut notes: Vec<Note>) -> Report {
        let details = self.summaries();
        notes.extend(notes::of(self).into_iter().chain(routes::notes(self, &details)));
        Report { details, ..Report::new(checks, notes) }
    }

    /// The figures of every check, with no verdict and so with no need for a baseline.
    pub fn overview(&self, mut notes: Vec<Note>) -> Overview {
        let details = self.summaries();
        notes.extend(
            notes::of(&Trial { baseline: Baseline::None, ..*self }).into_iter().chain(routes::notes(self, &details)),
        );
        let risk = self.risk();
        let value = |(name, check): (&'a str, &Check)| {
            let result = check::judge(self, self.subject(name), check, risk);
            CheckedValue {
                subject: result.subject,
                check: result.check,
                budget_ms: check.budget,
                figures: result.figures,
            }
        };
        Overview {
            version: REPORT_VERSION,
            values: self.plan.checks().filter(|(_, check)| check.name.metric.is_time()).map(value).collect(),
            notes,
            details,
        }
    }

    fn summaries(&self) -> Details {
        let mut details = Details::default();
        for scenario in &self.plan.scenarios {
            let batch_size = scenario.requests.as_ref().map_or(1, |requests| requests.batch_size);
            let summary =
                |side: Side| summary::summarize(side.all_of(&scenario.name), batch_size, scenario.sla.as_ref());
            let sides = Sides { baseline: self.baseline_side().and_then(summary), candidate: summary(self.candidate) };
            if sides.candidate.is_some() {
                details.scenarios.insert(scenario.name.clone(), sides);
            }
        }
        details.routes = self
            .plan
            .routes
            .iter()
            .filter_map(|route| Some((route.name.clone(), routes::facts(self, route)?)))
            .collect();
        details
    }

    /// The replayed side, or the newest stored run.
    fn baseline_side(&self) -> Option<Side<'a>> {
        match self.baseline {
            Baseline::None => None,
            Baseline::Paired(side) => Some(side),
            Baseline::Unpaired { runs, .. } => runs.sides().last(),
        }
    }

    fn subject(&self, name: &'a str) -> Subject<'a> {
        let scenario = self.plan.scenario(name);
        Subject {
            name,
            is_route: scenario.is_none(),
            length: None,
            sla: scenario.and_then(|found| found.sla.as_ref()),
            seed: self.seed,
        }
    }

    /// The prompt lengths to test one by one; none where there is only the whole.
    fn lengths(&self, subject: Subject) -> Vec<Length> {
        let classes = |side: Side| Length::testable_classes(&side.requests(subject.name, Way::Matched));
        let lengths = classes(self.candidate);
        // Without pairing, only equal lengths tell that two requests were alike.
        let comparable = match self.baseline {
            Baseline::Unpaired { runs, .. } => {
                runs.sides().map(classes).all(|theirs| theirs.is_empty() || theirs == lengths)
            }
            _ => true,
        };
        if comparable && lengths.len() > 1 { lengths } else { Vec::new() }
    }

    /// Shares the risk of a false failure among everything that can fail.
    fn risk(&self) -> Risk {
        self.looks.risk(self.tests(|_| true))
    }

    fn tests(&self, counted: impl Fn(&str) -> bool) -> usize {
        let mut tests = 0;
        for (name, checks) in self.plan.subjects().filter(|(name, _)| counted(name)) {
            // Of another shard's scenario, only the config is known.
            let elsewhere = self.plan.scenario(name).filter(|_| !self.candidate.has(self.subject(name)));
            let lengths =
                match elsewhere.and_then(|scenario| scenario.requests.as_ref()).map(|requests| &requests.prompts) {
                    Some(Prompts::Tokens(lengths)) => lengths.len(),
                    Some(Prompts::File(_) | Prompts::FromTrace) => Length::MOST_CLASSES,
                    None => self.lengths(self.subject(name)).len().max(1),
                };
            let for_tolerance = lengths * (1 + usize::from(self.plan.fail_on_drift));
            tests += checks.iter().filter(|check| check.tolerance.is_some()).count() * for_tolerance;
            tests += checks.iter().filter(|check| check.budget.is_some()).count();
        }
        tests
    }
}

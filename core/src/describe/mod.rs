//! What was measured, without any judgement. The JSON form is a contract, so fields are only ever added.

pub mod calibration;
pub mod inventory;
pub mod migration;
pub mod positions;
mod records;
pub mod routes;
pub mod summary;
mod usage;

use std::collections::BTreeMap;

use inventory::Difference;
use positions::Split;
use routes::RouteFacts;
use serde::{Deserialize, Serialize};
use summary::{Summary, UsageSummary};

use crate::explain::Explanation;
use crate::judge::change::Change;
use crate::judge::{Comparison, Figures, Role};
use crate::metric::Check;
use crate::note::Note;
use crate::observations::Observations;
use crate::plan::Turns;

/// What was measured, and on what.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub testbed: Option<String>,
    pub seconds: Option<f64>,
    pub scenarios: BTreeMap<String, Sides<Summary>>,
    pub targets: BTreeMap<String, TargetFacts>,
    pub machine: BTreeMap<String, String>,
    pub health: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub routes: BTreeMap<String, RouteFacts>,
    /// By scenario, where its change depends on a token's position.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub positions: BTreeMap<String, Split>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub explanations: Vec<Explanation>,
    /// What those took, after the run's own `seconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explaining_seconds: Option<f64>,
}

impl Details {
    /// Checks that rest on the same stage and prompt share one.
    pub fn add_explanation(&mut self, new: Explanation) {
        let key = |one: &Explanation| (one.scenario.clone(), one.prompt_tokens, one.stage);
        match self.explanations.iter_mut().find(|known| key(known) == key(&new)) {
            Some(known) if known.flames.is_empty() => known.flames = new.flames,
            Some(_) => {}
            None => self.explanations.push(new),
        }
    }
}

/// The summaries of a comparison's scenarios and routes.
pub fn details(comparison: &Comparison) -> Details {
    let mut details = Details::default();
    for scenario in comparison.plan.written_scenarios() {
        let batch_size = scenario.requests.as_ref().map_or(1, |requests| requests.batch_size);
        let summary = |side: Observations| {
            let usage = UsageSummary::of(side, &scenario.name);
            Some(Summary {
                usage,
                ..summary::summarize(side.all_of(&scenario.name), batch_size, scenario.sla.as_ref())?
            })
        };
        let sides =
            Sides { baseline: comparison.baseline_side().and_then(summary), candidate: summary(comparison.candidate) };
        if sides.candidate.is_some() {
            details.scenarios.insert(scenario.name.clone(), sides);
        }
        let subject = comparison.subject(&scenario.name);
        let split =
            comparison.pair_in_turns().and_then(|pair| positions::split(pair, subject, comparison.lengths(subject)));
        details.positions.extend(split.map(|split| (scenario.name.clone(), split)));
    }
    for route in &comparison.plan.routes {
        details.routes.extend(routes::facts(comparison, route).map(|facts| (route.name.clone(), facts)));
    }
    details
}

/// What the records give cause to say.
pub fn notes(comparison: &Comparison, details: &Details) -> Vec<Note> {
    [records::notes(comparison), usage::notes(comparison, details), routes::notes(comparison, details)].concat()
}

/// The statistic that a check is about.
#[derive(Debug, Clone, Serialize)]
pub struct CheckedValue {
    pub subject: String,
    pub check: String,
    pub budget_ms: Option<f64>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The figures of every check of a time, which need no baseline.
pub fn values(comparison: &Comparison) -> Vec<CheckedValue> {
    let risk = comparison.risk();
    let value = |(name, check): (&str, &Check)| {
        let subject = comparison.subject(name);
        let figures =
            comparison.figures(subject, check.name, Change::of(comparison, subject, check.name, None, risk), risk);
        CheckedValue { subject: name.into(), check: check.name.to_string(), budget_ms: check.budget, figures }
    };
    comparison.plan.checks().filter(|(_, check)| check.name.metric.is_time()).map(value).collect()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub baseline: Option<T>,
    pub candidate: Option<T>,
}

impl<T> Default for Sides<T> {
    fn default() -> Self {
        Self { baseline: None, candidate: None }
    }
}

impl<T> Sides<T> {
    pub fn named(&self) -> impl Iterator<Item = (Role, &T)> {
        [(Role::Baseline, &self.baseline), (Role::Candidate, &self.candidate)]
            .into_iter()
            .filter_map(|(role, side)| Some((role, side.as_ref()?)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetFacts {
    #[serde(default)]
    pub turns: Option<Turns>,
    /// The number of cores that all sides were held to.
    #[serde(default)]
    pub cores: Option<usize>,
    #[serde(flatten)]
    pub sides: Sides<WorkerFacts>,
}

/// What ran on one side, and what it cost before the first measured request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerFacts {
    pub description: String,
    pub commit: Option<String>,
    pub binary_hash: Option<String>,
    /// The Rust that built it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolchain: Option<String>,
    pub device: String,
    pub dtype: Option<String>,
    /// The median of the load times that it reported.
    pub load_ms: f64,
    pub warm_up: WarmUp,
    pub peak_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<ThreadCounts>,
}

/// In the first warm-up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ThreadCounts {
    pub busy: usize,
    pub all: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WarmUp {
    /// The first start's passes over every prompt shape.
    pub passes_ms: Vec<f64>,
    pub settled: bool,
}

//! What each scenario sends in a round.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::metric::{Check, Metric};
use latency_gate_core::plan::{Plan, Requests};
use latency_gate_core::sizing;

use super::Side;
use crate::error::Result;
use crate::workload::Workload;

/// It runs on every side that has its scenario.
#[derive(Clone)]
pub struct Job {
    pub scenario: String,
    pub workload: Workload,
    /// Token turns run every request straight through as well, and not just one of each shape.
    pub all_straight: bool,
    pub checks: Vec<Check>,
    pub portion: Portion,
}

/// How much of a job one round holds. The default is each block whole.
#[derive(Clone, Default)]
pub struct Portion {
    /// `None` for all.
    pub shapes: Option<BTreeSet<usize>>,
    /// Only the first request of each shape.
    pub is_one_pass: bool,
    /// No request runs straight through beside the token turns.
    pub is_paced_only: bool,
    /// The warm-up's answers are whole, since a first token may pay for the answer before it.
    pub follows_whole_answers: bool,
    /// Passes over the shapes for one token each.
    pub first_token_passes: usize,
}

impl Job {
    pub fn unchecked(scenario: &str, workload: Workload) -> Self {
        Self {
            scenario: scenario.into(),
            workload,
            all_straight: false,
            checks: Vec::new(),
            portion: Portion::default(),
        }
    }

    /// Whether this round has the shape of the request with that number.
    pub fn has_shape_of(&self, request: usize) -> bool {
        self.portion.shapes.as_ref().is_none_or(|shapes| shapes.contains(&(request % self.workload.shapes)))
    }

    pub fn checks_gpu_work(&self) -> bool {
        self.checks.iter().any(|check| check.name.metric.is_traced())
    }

    pub fn checks(&self, metric: Metric) -> bool {
        self.checks.iter().any(|check| check.name.metric == metric)
    }
}

/// Each scenario's workload, with as many blocks as its checks need.
pub fn workloads(plan: &Plan, seed: u64) -> Result<BTreeMap<String, Workload>> {
    let mut workloads = BTreeMap::new();
    for scenario in &plan.scenarios {
        let Some(requests) = &scenario.requests else { continue };
        let mut workload = Workload::new(requests, plan.folder(), seed)?;
        if !has_stated_size(plan, requests) {
            workload.blocks = sizing::blocks(&scenario.checks, workload.block_size(), plan.measure.max_rounds);
        }
        workloads.insert(scenario.name.clone(), workload);
    }
    Ok(workloads)
}

fn has_stated_size(plan: &Plan, requests: &Requests) -> bool {
    let endpoint = plan.targets.get(&requests.target).and_then(|target| target.endpoint());
    let has_quota = endpoint.is_some_and(|endpoint| endpoint.max_requests.is_some());
    requests.count.is_some() || requests.load.is_some() || has_quota
}

/// The config's scenarios that some side has, and whatever else a side's own routes call.
pub fn jobs(plan: &Plan, workloads: &BTreeMap<String, Workload>, sides: &[&Side], seed: u64) -> Result<Vec<Job>> {
    let mut jobs = BTreeMap::new();
    for side in sides {
        for (scenario, requests) in &side.recipe.scenarios {
            let workload = match workloads.get(scenario) {
                Some(workload) => workload.clone(),
                None => Workload::new(requests, &side.folder, seed)?,
            };
            let checks = plan.scenario(scenario).map(|found| found.checks.clone()).unwrap_or_default();
            let all_straight = checks.iter().any(needs_many_straight);
            jobs.insert(
                scenario,
                Job { scenario: scenario.clone(), workload, all_straight, checks, portion: Portion::default() },
            );
        }
    }
    Ok(jobs.into_values().collect())
}

/// A budget is held against requests that ran straight through, and a far percentile needs many.
fn needs_many_straight(check: &Check) -> bool {
    check.name.metric == Metric::Sla || check.budget.is_some() && check.name.statistic.is_far()
}

//! What each scenario sends.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::metric::{Check, Metric};
use latency_gate_core::plan::{Plan, Requests};
use latency_gate_core::sizing;

use super::Side;
use crate::error::{Error, Result};
use crate::workload::{Files, Workload};

/// It runs on every side that has its scenario.
#[derive(Clone)]
pub struct Job {
    pub scenario: String,
    pub workload: Workload,
    pub checks: Vec<Check>,
    /// Those that call it, on any side.
    pub routes: BTreeSet<String>,
    /// Its workload only warms the target, and the passes of a route's application are timed.
    pub is_an_application: bool,
}

impl Job {
    pub fn unchecked(scenario: &str, workload: Workload) -> Self {
        Self {
            scenario: scenario.into(),
            workload,
            checks: Vec::new(),
            routes: BTreeSet::new(),
            is_an_application: false,
        }
    }

    /// Its scenario, and the routes that call it.
    pub fn subjects(&self) -> impl Iterator<Item = String> {
        [&self.scenario].into_iter().chain(&self.routes).cloned()
    }

    pub fn checks_gpu_work(&self) -> bool {
        self.checks.iter().any(|check| check.name.metric.is_traced())
    }

    pub fn checks(&self, metric: Metric) -> bool {
        self.checks.iter().any(|check| check.name.metric == metric)
    }
}

/// A crash takes with it all that its process serves.
pub(super) fn in_serving<'a>(jobs: impl IntoIterator<Item = &'a Job>, error: Error) -> Error {
    Error { subjects: jobs.into_iter().filter(|_| error.crashed).flat_map(Job::subjects).collect(), ..error }
}

/// Each scenario's workload, repeated as often as its checks need.
pub fn workloads(
    plan: &Plan,
    mut read: impl FnMut(&str, &Requests) -> Result<Workload>,
) -> Result<BTreeMap<String, Workload>> {
    let mut workloads = BTreeMap::new();
    for scenario in &plan.scenarios {
        let Some(requests) = &scenario.requests else { continue };
        let mut workload = read(&scenario.name, requests)?;
        if !has_stated_size(plan, requests) {
            workload.repeats = sizing::repeats(&scenario.checks, workload.size(), plan.measure.max_rounds);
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
            let mut workload = match workloads.get(scenario) {
                Some(workload) => workload.clone(),
                None => Workload::new(requests, Files::in_folder(&side.folder), seed)?,
            };
            workload.set_applications(&Vec::from_iter(sides.iter().map(|side| side.applications.get(scenario))));
            workload.add_uncached_request();
            let checks = plan.scenario(scenario).map(|found| found.checks.clone()).unwrap_or_default();
            let graphs = sides.iter().flat_map(|side| &side.recipe.routes);
            let routes = graphs.filter(|(_, graph)| graph.calls().contains_key(scenario.as_str()));
            let routes = routes.map(|(name, _)| name.clone()).collect();
            let is_an_application = !requests.run.is_empty();
            jobs.insert(scenario, Job { scenario: scenario.clone(), workload, checks, routes, is_an_application });
        }
    }
    Ok(jobs.into_values().collect())
}

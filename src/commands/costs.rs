//! `profile --costs`: what a batch of each size takes.

use latency_gate_core::batching::Costs;
use latency_gate_core::metric::Metric;
use latency_gate_core::record;
use latency_gate_core::stats::describe::{mean, median};

use super::{Gate, sides};
use crate::config::Select;
use crate::error::{Error, Result};
use crate::run::{Job, Run};

/// The gate's plan must have just the one scenario. All sizes take turns in each round, so drift is shared among them.
pub fn costs(gate: &Gate, sizes: &[usize]) -> Result<Costs> {
    let scenario = gate.plan.scenario_meant(None)?;
    if scenario.requests.iter().any(|requests| gate.plan.targets[&requests.target].endpoint().is_some()) {
        return Err(Error::input(format!(
            "`{}` is served by an endpoint, whose batches the gate cannot set",
            scenario.name
        ))
        .next("use a local target, or write the costs from the server's own statistics"));
    }
    let mut side = sides::working_tree(gate)?;
    let mut workload = gate.workloads[&scenario.name].clone();
    workload.load = None;
    workload.repeats = 1;
    workload.requests.truncate(workload.shapes);

    // Each size is measured as a scenario of its own, with no batcher.
    let names: Vec<String> = sizes.iter().map(usize::to_string).collect();
    let requests = side.recipe.scenarios[&scenario.name].clone();
    side.recipe.scenarios = names.iter().map(|name| (name.clone(), requests.clone())).collect();
    side.recipe.batchers.clear();
    let job = |(name, &batch_size): (&String, &usize)| Job::unchecked(name, workload.in_batches_of(batch_size));
    let mut run = Run::open(&[&side], names.iter().zip(sizes).map(job).collect(), gate.conditions())?;
    run.measure(gate.plan.measure.rounds)?;

    let cost = |name: &String| {
        let rounds = record::by_round(run.candidate().all_of(name));
        median(&rounds.into_values().map(|round| mean(&record::pool(round, Metric::Total))).collect::<Vec<_>>())
    };
    Costs::new(sizes.iter().copied().zip(names.iter().map(cost)).collect())
        .ok_or_else(|| Error::input("no batch size is given"))
}

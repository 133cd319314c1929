//! `profile --costs`: what a batch of each size takes.

use latency_gate_core::batching::Costs;
use latency_gate_core::metric::Metric;
use latency_gate_core::record;
use latency_gate_core::stats::describe::{mean, median};

use super::Gate;
use super::contender::Contender;
use crate::config::Select;
use crate::error::{Error, Result};
use crate::measure::{CANDIDATE, Job, Session};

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
    let side = Contender::working_tree(gate)?;
    let names: Vec<String> = sizes.iter().map(usize::to_string).collect();
    let mut jobs = Vec::new();
    for mut job in gate.jobs(None, &side)? {
        job.targets.iter_mut().flatten().for_each(|entrant| entrant.batching = None);
        job.workload.load = None;
        job.workload.requests.truncate(job.workload.shapes);
        for (name, &size) in names.iter().zip(sizes) {
            job.workload.batch_size = size;
            jobs.push(Job { scenario: name, ..job.clone() });
        }
    }
    let mut session = Session::open(jobs, &gate.plan.measure, &gate.machine, false)?;
    session.run_for(gate.plan.measure.rounds)?;
    let cost = |name: &String| {
        let rounds = record::by_round(session.records[CANDIDATE].iter().filter(|record| record.scenario == *name));
        median(&rounds.into_values().map(|round| mean(&record::pool(round, Metric::Total))).collect::<Vec<_>>())
    };
    Costs::new(sizes.iter().copied().zip(names.iter().map(cost)).collect())
        .ok_or_else(|| Error::input("no batch size is given"))
}

//! `execute`: routes run for real, to check their composition.

use latency_gate_core::describe::{self, routes};
use latency_gate_core::judge::Baseline;
use latency_gate_core::stats::looks::Looks;

use super::{Gate, sides};
use crate::error::{Error, Result};
use crate::report::model::Overview;
use crate::run::Conditions;

/// Runs each of the plan's routes about `runs` times.
pub fn execute(gate: &Gate, runs: usize) -> Result<Overview> {
    if gate.plan.routes.is_empty() {
        return Err(Error::input("the config has no routes").next("add one under `routes`"));
    }
    let side = sides::working_tree(gate)?;
    let rounds = gate.plan.measure.rounds;
    let mut run = gate.open(&[&side], Conditions { executes: runs.div_ceil(rounds), ..gate.conditions() })?;
    run.measure(rounds)?;
    if let Some(failed) = run.candidate().records.iter().find(|record| !record.succeeded()) {
        return Err(Error::measure(format!("`{}` failed: {}", failed.scenario, failed.fault()))
            .next("a route is executed only with calls that succeed; fix that"));
    }

    let looks = Looks::once();
    let comparison = gate.comparison(&run, Baseline::None, looks);
    let (mut details, mut notes) = gate.describe(&run, &comparison);
    notes.extend(routes::add_executed(&comparison, &mut details));
    Ok(Overview::new(describe::values(&comparison), &notes, details))
}

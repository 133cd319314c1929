//! `execute`: routes run for real, to check their composition.

use latency_gate_core::describe::{self, routes};
use latency_gate_core::judge::Baseline;
use latency_gate_core::stats::looks::Looks;

use super::{Gate, sides};
use crate::error::{Error, Result};
use crate::report::model::Overview;

/// Runs each of the plan's routes about `runs` times.
pub fn execute(gate: &Gate, runs: usize) -> Result<Overview> {
    if gate.plan.routes.is_empty() {
        return Err(Error::input("the config has no routes").next("add one under `routes`"));
    }
    let side = sides::working_tree(gate)?;
    let mut run = gate.open(&[&side], gate.conditions())?;
    let rounds = gate.plan.measure.rounds;
    let executed = run.execute(rounds, runs.div_ceil(rounds), gate.seed)?;

    let looks = Looks::once();
    let comparison = gate.comparison(&run, Baseline::None, looks);
    let (mut details, mut notes) = gate.describe(&run, &comparison);
    notes.extend(routes::add_executed(&comparison, &executed, &mut details));
    Ok(Overview::new(describe::values(&comparison), &notes, details))
}

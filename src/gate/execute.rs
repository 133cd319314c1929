//! `execute`: routes run for real, to check their composition.

use latency_gate_core::stats::looks::Looks;

use super::Gate;
use super::contender::Contender;
use crate::error::{Error, Result};
use crate::measure::{CANDIDATE, Session};
use crate::verdict::{Baseline, Overview, Side, routes};

/// Runs each of the plan's routes about `runs` times.
pub fn execute(gate: &Gate, runs: usize) -> Result<Overview> {
    if gate.plan.routes.is_empty() {
        return Err(Error::input("the config has no routes").next("add one under `routes`"));
    }
    let side = Contender::working_tree(gate)?;
    let mut session = Session::open(gate.jobs(None, &side)?, &gate.plan.measure, &gate.machine, false)?;
    let rounds = gate.plan.measure.rounds;
    let executed = session.execute(&side.recipe.routes, rounds, runs.div_ceil(rounds), gate.seed)?;
    let mut overview = gate.overview(&session, &side, Baseline::None);
    let looks = Looks::once();
    let trial =
        gate.trial(Side { records: &session.records[CANDIDATE], graphs: &side.recipe.routes }, Baseline::None, &looks);
    routes::add_executed(&trial, &executed, &mut overview);
    Ok(overview)
}

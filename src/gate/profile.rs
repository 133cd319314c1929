//! `profile`: the working tree alone.

use latency_gate_core::describe;
use latency_gate_core::judge::Baseline;
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::Looks;

use super::{Gate, sides};
use crate::error::Result;
use crate::report::model::Overview;
use crate::run::Conditions;

pub fn profile(gate: &Gate) -> Result<(Overview, Vec<Record>)> {
    let side = sides::working_tree(gate)?;
    let mut run = gate.open(&[&side], Conditions { lives_long: true, ..gate.conditions() })?;
    run.measure(gate.plan.measure.rounds)?;

    let looks = Looks::once();
    let trial = gate.trial(&run, Baseline::None, &looks);
    let (details, notes) = gate.describe(&run, &trial);
    Ok((Overview::new(describe::values(&trial), &notes, details), run.candidate().records.to_vec()))
}

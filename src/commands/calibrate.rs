//! `calibrate`: the working tree against itself.

use latency_gate_core::describe::{Details, calibration};
use latency_gate_core::judge::{Baseline, Comparison};
use latency_gate_core::stats::looks::Looks;

use super::{Gate, sides};
use crate::error::{Error, Result};
use crate::report::model::Calibrated;

pub fn calibrate(gate: &Gate, rounds: usize) -> Result<Calibrated> {
    if gate.plan.checks().all(|(_, check)| check.tolerance.is_none()) {
        return Err(Error::input("no check has a `tolerance`, so there is nothing to calibrate")
            .next("add `checks: { tpot.p50: { tolerance: 5% } }` to a scenario"));
    }
    let side = sides::working_tree(gate)?;
    let mut run = gate.open(&[&side, &side], gate.conditions())?;
    run.measure(rounds)?;

    // The looks of a real check, so that the intervals are as wide as they will be there.
    let looks = Looks::up_to(gate.plan.measure.max_rounds);
    let comparison =
        Comparison { enforce_budgets: false, ..gate.comparison(&run, Baseline::Paired(run.observations(0)), looks) };
    let details = gate.with_circumstances(Details::default(), &run);
    Ok(Calibrated::new(calibration::calibrate(&comparison)?, &gate.notes(&run), details))
}

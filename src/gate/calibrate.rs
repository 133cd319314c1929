//! `calibrate`: the working tree against itself.

use latency_gate_core::stats::looks::Looks;

use super::Gate;
use super::contender::Contender;
use super::decide::Contest;
use crate::error::{Error, Result};
use crate::measure::Session;
use crate::verdict::calibration::{self, Calibrated};
use crate::verdict::{Details, REPORT_VERSION};

pub fn calibrate(gate: &Gate, rounds: usize) -> Result<Calibrated> {
    if gate.plan.checks().all(|(_, check)| check.tolerance.is_none()) {
        return Err(Error::input("no check has a `tolerance`, so there is nothing to calibrate")
            .next("add `checks: { tpot.p50: { tolerance: 5% } }` to a scenario"));
    }
    let side = Contender::working_tree(gate)?;
    let mut session = Session::open(gate.jobs(Some(&side), &side)?, &gate.plan.measure, &gate.machine, false)?;
    session.run_for(rounds)?;

    // The looks of a real check, so that the intervals are as wide as they will be there.
    let looks = Looks::up_to(gate.plan.measure.max_rounds);
    let contest = Contest { enforce_budgets: false, ..Contest::between(gate, &side, &side, &looks) };
    let mut details = Details::default();
    gate.add_details(&mut details, &session);
    let checks = calibration::calibrate(&contest.trial(&session))?;
    Ok(Calibrated { version: REPORT_VERSION, checks, notes: gate.notes(&session, &[&side]), details })
}

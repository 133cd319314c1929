//! The checks by which `bisect` and `history` compare commits.

use latency_gate_core::metric::{Check, CheckName, Unit};
use latency_gate_core::plan::Plan;

use super::Gate;
use crate::error::{Error, Result};

/// For a check that has only a budget.
const USUAL_TOLERANCE: f64 = 0.05;

/// The gate's plan with the chosen checks that can compare two commits, each with a tolerance and no budget.
pub fn comparing_plan(gate: &Gate, only: Option<CheckName>, tolerance: Option<f64>) -> Result<Plan> {
    let mut plan = gate.plan.clone();
    for (subject, checks) in plan.subjects_mut() {
        let is_wanted = |check: &Check| gate.is_chosen(subject) && only.is_none_or(|name| name == check.name);
        checks.retain(|check| check.name.metric.unit() != Unit::Share && is_wanted(check));
        for check in checks {
            check.tolerance = Some(tolerance.or(check.tolerance).unwrap_or(USUAL_TOLERANCE));
            check.budget = None;
        }
    }
    if plan.checks().next().is_none() {
        let wanted = only.map_or("of speed or memory".into(), |name| format!("`{name}`"));
        return Err(Error::input(format!("the chosen scenarios have no check {wanted} that could compare commits"))
            .next("name one that the config has, or add `checks: { tpot.p50: { tolerance: 5% } }` to a scenario"));
    }
    Ok(plan)
}

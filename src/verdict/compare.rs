//! A verdict on two finished sets of records.

use std::collections::BTreeSet;

use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::Looks;

use super::{Baseline, Comparison, Note, Report, Runs, Side, Trial, cross_check};
use crate::error::Result;

pub fn compare(plan: &Plan, baseline: Vec<Record>, candidate: &[Record], paired: bool, seed: u64) -> Result<Report> {
    let (graphs, runs, looks) = (plan.graphs(), [baseline], Looks::once());
    let [before, after] = [&runs[0], candidate].map(|records| Side { records, graphs: &graphs });
    let (baseline, comparison) = match paired {
        true => (Baseline::Paired(before), Comparison::Paired),
        false => (
            Baseline::Unpaired { runs: Runs { records: &runs, graphs: &graphs }, machine_change: 0.0 },
            Comparison::Unpaired,
        ),
    };
    let trial = Trial { plan, candidate: after, baseline, stored: None, looks: &looks, enforce_budgets: true, seed };
    let mut checks = trial.judge(|_| true)?;
    // A live run would move to request turns here, and a file cannot.
    for check in
        checks.iter_mut().filter(|check| paired && cross_check::disagreement(before, after, &check.subject).is_some())
    {
        check.withhold_pass(
            "token turns and requests run straight through disagree; `measure: { turns: request }` would settle it",
        );
    }
    let named: BTreeSet<&str> = runs[0].iter().chain(candidate).map(|record| record.scenario.as_str()).collect();
    let unchecked = named.into_iter().filter(|name| plan.scenario(name).is_none());
    let notes = unchecked.map(|name| {
        Note::warning(
            "not_checked",
            format!("The records of `{name}` are not checked, because the config has no such scenario."),
        )
    });
    Ok(Report { reference: Some(comparison), ..trial.report(checks, notes.collect()) })
}

//! Results, plans and records for tests.

use std::collections::BTreeMap;

use super::{Advice, Baseline, CheckResult, Comparison, Evidence, Figures, Finding};
use crate::metric::{Check, Metric};
use crate::observations::Runs;
use crate::plan::{Plan, Scenario};
use crate::record::{Record, Records};
use crate::stats::Estimate;
use crate::stats::looks::Looks;

/// A TTFT that is unchanged at a tolerance of 5%, with these findings.
pub fn result(findings: impl IntoIterator<Item = Finding>) -> CheckResult {
    let figures = Figures { change: Some(Estimate::around(0.0, 0.01, 0.01)), ..Figures::default() };
    CheckResult {
        subject: "chat".into(),
        check: "ttft.p50".into(),
        metric: Some(Metric::Ttft),
        line: None,
        evidence: Evidence { figures, tolerance: Some(0.05), ..Evidence::default() },
        findings: findings.into_iter().collect(),
    }
}

pub fn over_tolerance(excess: f64) -> Finding {
    Finding::OverTolerance { length: None, excess }
}

pub fn undecided(looks_slower: bool) -> Finding {
    Finding::Undecided { advice: Advice::Unbounded, looks_slower }
}

pub fn doubt() -> Finding {
    Finding::LooksBuffered
}

pub fn tolerance(name: &str, tolerance: f64) -> Check {
    Check { name: name.parse().unwrap(), tolerance: Some(tolerance), budget: None, line: None }
}

pub fn budget(name: &str, budget: f64) -> Check {
    Check { name: name.parse().unwrap(), tolerance: None, budget: Some(budget), line: None }
}

/// With the one scenario `chat`.
pub fn plan(checks: impl IntoIterator<Item = Check>) -> Plan {
    let checks = checks.into_iter().collect();
    let chat = Scenario { name: "chat".into(), requests: None, checks, sla: None, capacity: None };
    Plan { scenarios: vec![chat], ..Plan::default() }
}

/// Four requests in each round.
pub fn rounds(count: usize, mut record: impl FnMut(usize, usize) -> Record) -> Vec<Record> {
    let places = (0..count).flat_map(|round| (0..4).map(move |request| (round, request)));
    places.map(|(round, request)| Record { round, request, ..record(round, request) }).collect()
}

#[derive(Debug, Clone, Copy)]
pub enum Pairing {
    Paired,
    Unpaired,
}

pub fn judge(plan: &Plan, baseline: &[Record], candidate: &[Record], pairing: Pairing) -> Vec<CheckResult> {
    let graphs: BTreeMap<_, _> = plan.graphs();
    let (runs, candidate) = ([Records::from(baseline.to_vec())], Records::from(candidate.to_vec()));
    let baseline = match pairing {
        Pairing::Paired => Baseline::Paired(runs[0].observe(&graphs)),
        Pairing::Unpaired => Baseline::Unpaired { runs: Runs { records: &runs, graphs: &graphs }, machine_change: 0.0 },
    };
    Comparison::new(plan, baseline, candidate.observe(&graphs), Looks::up_to(40), 0).judge_all().unwrap()
}

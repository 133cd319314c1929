//! The checks of what a process takes: its memory, its GPU memory and its load time.

use super::change::Change;
use super::{Advice, CheckResult, Comparison, Evidence, Figures, Finding, Rate, Verdict, budget, tolerance};
use crate::metric::{Check, Metric, Unit};
use crate::observations::{Failures, Observations, Subject, Way};
use crate::stats::Risk;

pub fn examine(comparison: &Comparison, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
    let metric = check.name.metric;
    // Stored numbers may lack the figure, or of a load time the part that its first request took.
    let counts_first_request =
        |side: Observations| side.processes_of(subject.name).any(|process| process.usage.first_request_ms.is_some());
    let is_comparable = |side: &Observations| {
        let is_alike =
            metric != Metric::LoadTime || counts_first_request(*side) == counts_first_request(comparison.candidate);
        is_alike && !side.usage_rounds(subject.name, metric, Way::Matched).is_empty()
    };
    let baseline = comparison.baseline_side().filter(is_comparable);
    let change = baseline.and_then(|_| Change::of(comparison, subject, check.name, check.tolerance, risk));
    let figures = Figures {
        baseline_ms: baseline.map(|side| side.absolute(subject, check.name, risk)),
        candidate_ms: Some(comparison.candidate.absolute(subject, check.name, risk)),
        change: change.map(|change| change.estimate),
    };
    let evidence = Evidence {
        figures,
        tolerance: check.tolerance,
        rounds: change.map_or_else(
            || comparison.candidate.units(subject, metric, Failures::LeftOut).len(),
            |change| change.rounds,
        ),
        is_suspect: change.is_some_and(|change| change.is_suspect),
        no_baseline: change.is_none(),
        ..Evidence::default()
    };

    let mut result = CheckResult::new(subject.name, check, evidence, Vec::new());
    match (check.tolerance, change) {
        (Some(tolerance), Some(change)) => result.findings.extend(against_tolerance(change, tolerance)),
        (Some(_), None) if check.budget.is_none() => result.findings.push(Finding::NoBaseline),
        _ => {}
    }
    if let Some(limit) = check.budget {
        budget::hold(&mut result, comparison, subject, check.name, limit, risk);
    }
    if metric.unit() == Unit::Bytes {
        show_in(Unit::Bytes, &mut result);
    }
    result
}

fn against_tolerance(change: Change, tolerance: f64) -> Option<Finding> {
    match change.verdict(tolerance) {
        Verdict::Pass => None,
        Verdict::Inconclusive => Some(Finding::Undecided {
            advice: tolerance::advice(change, tolerance),
            looks_slower: change.looks_over(tolerance),
        }),
        Verdict::Regression | Verdict::Error => {
            Some(Finding::OverTolerance { length: None, excess: change.excess(tolerance) })
        }
    }
}

/// A report's fields that end in `_ms` hold only times.
pub(super) fn show_in(unit: Unit, result: &mut CheckResult) {
    let Evidence { figures, budget, rate, .. } = &mut result.evidence;
    let budget = budget.take();
    *rate = Some(Rate {
        unit,
        baseline: figures.baseline_ms.take(),
        candidate: figures.candidate_ms.take().unwrap_or_default(),
        limit: budget.map(|budget| budget.limit_ms),
        broken: budget.is_some_and(|budget| budget.verdict == Verdict::Regression),
    });
    for finding in &mut result.findings {
        if let Finding::Undecided { advice: Advice::BudgetInsideInterval { would_pass_ms }, .. } = finding {
            *would_pass_ms = None;
        }
    }
}

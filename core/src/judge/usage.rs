//! The checks of what a process takes: its memory, its GPU memory and its load time.

use super::change::Change;
use super::{Advice, Case, Evidence, Figures, Finding, Rate, Trial, Verdict, budget, tolerance};
use crate::metric::{Check, Unit};
use crate::observations::{Failures, Subject};
use crate::stats::Risk;

pub fn examine(trial: &Trial, subject: Subject, check: &Check, risk: Risk) -> Case {
    let metric = check.name.metric;
    // Numbers that were stored before these checks existed lack them.
    let baseline = trial.baseline_side().filter(|side| !side.usage_rounds(subject.name, metric).is_empty());
    let change = baseline.and_then(|_| Change::of(trial, subject, check.name, risk));
    let figures = Figures {
        baseline_ms: baseline.map(|side| side.absolute(subject, check.name, risk)),
        candidate_ms: Some(trial.candidate.absolute(subject, check.name, risk)),
        change: change.map(|change| change.estimate),
    };
    let evidence = Evidence {
        figures,
        tolerance: check.tolerance,
        rounds: trial.candidate.units(subject, metric, Failures::LeftOut).len(),
        no_baseline: change.is_none(),
        ..Evidence::default()
    };

    let mut case = Case::new(subject.name, check, evidence, Vec::new());
    match (check.tolerance, change) {
        (Some(tolerance), Some(change)) => case.findings.extend(against_tolerance(change, tolerance)),
        (Some(_), None) if check.budget.is_none() => case.findings.push(Finding::NoBaseline),
        _ => {}
    }
    if let Some(limit) = check.budget {
        budget::hold(&mut case, trial, subject, check.name, limit, risk);
    }
    if metric.unit() == Unit::Bytes {
        show_in(Unit::Bytes, &mut case);
    }
    case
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
pub(super) fn show_in(unit: Unit, case: &mut Case) {
    let Evidence { figures, budget, rate, .. } = &mut case.evidence;
    let budget = budget.take();
    *rate = Some(Rate {
        unit,
        baseline: figures.baseline_ms.take(),
        candidate: figures.candidate_ms.take().unwrap_or_default(),
        limit: budget.map(|budget| budget.limit_ms),
        broken: budget.is_some_and(|budget| budget.verdict == Verdict::Regression),
    });
    for finding in &mut case.findings {
        if let Finding::Undecided { advice: Advice::BudgetInsideInterval { would_pass_ms }, .. } = finding {
            *would_pass_ms = None;
        }
    }
}

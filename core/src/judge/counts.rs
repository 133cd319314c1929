//! The checks of what a route's calls add up to. No machine changes those, so each pass is a sample of its own.

use std::collections::{BTreeMap, BTreeSet};

use super::{Advice, Budget, CheckResult, Comparison, Evidence, Figures, Finding, Rate, Verdict};
use super::{against_tolerance, budget, excess};
use crate::metric::{Check, Unit};
use crate::observations::Subject;
use crate::stats::describe::mean;
use crate::stats::paired::Mean;
use crate::stats::{Estimate, Risk};

/// Unchanged code that takes one of two paths by chance gives each side another path in all of them 1 time in 256 at most.
const PASSES_TO_DECIDE: usize = 4;

pub(super) fn examine(comparison: &Comparison, route: Subject, check: &Check, risk: Risk) -> CheckResult {
    let now = comparison.candidate.counts(route, check.name.metric);
    let before = comparison.pair_with(route).map(|pair| pair.baseline.counts(route, check.name.metric));
    // Where no more can be had, two must do.
    let fewest = if comparison.looks.confirms(1) { 2 } else { PASSES_TO_DECIDE };
    let change = before.as_ref().and_then(|before| {
        let pairs = now.iter().filter_map(|(pass, count)| Some((before.get(pass)?, count - before.get(pass)?)));
        let (earlier, differences): (Vec<f64>, Vec<f64>) = pairs.unzip();
        let usual = (!earlier.is_empty()).then(|| mean(&earlier).max(f64::EPSILON))?;
        Some(estimate(&differences, fewest, risk).map(|difference| (difference / usual).max(-1.0)))
    });
    let count = |side: &BTreeMap<_, f64>| {
        estimate(&Vec::from_iter(side.values().copied()), fewest, risk).map(|count| count.max(0.0))
    };

    let (rate, mut findings) = hold(count(&now), check.budget);
    match (check.tolerance, change) {
        (Some(tolerance), Some(change)) => findings.extend(match against_tolerance(change, tolerance, 1.0) {
            Verdict::Pass => None,
            Verdict::Inconclusive => Some(undecided(change.value > Some(tolerance))),
            _ => Some(Finding::OverTolerance { length: None, excess: excess(change, tolerance) }),
        }),
        (Some(_), None) if check.budget.is_none() => findings.push(Finding::NoBaseline),
        _ => {}
    }
    let evidence = Evidence {
        figures: Figures { change, ..Figures::default() },
        tolerance: check.tolerance,
        rate: Some(Rate { baseline: before.as_ref().map(count), ..rate }),
        rounds: BTreeSet::from_iter(now.keys().map(|(round, _)| round)).len(),
        no_baseline: change.is_none(),
        ..Evidence::default()
    };
    CheckResult::new(route.name, check, evidence, findings)
}

/// With nothing to compare with.
pub(super) fn against_its_budget(counts: &[f64], check: &Check, risk: Risk) -> (Evidence, Vec<Finding>) {
    let (rate, findings) = hold(estimate(counts, PASSES_TO_DECIDE, risk), check.budget);
    (Evidence { rate: Some(rate), ..Evidence::default() }, findings)
}

/// Values that are all the same have an interval of no width.
fn estimate(values: &[f64], fewest: usize, risk: Risk) -> Estimate {
    match values.len() {
        0 => Estimate::default(),
        count if count < fewest => Estimate::without_interval(mean(values)),
        _ => Mean::plain(values).interval(risk),
    }
}

/// It holds on every testbed.
fn hold(candidate: Estimate, limit: Option<f64>) -> (Rate, Vec<Finding>) {
    let held = limit.map(|limit| Budget::new(limit, candidate, 1.0, true));
    let broken = held.is_some_and(|held| held.verdict == Verdict::Regression);
    let finding = held.and_then(|held| budget::finding(held, false, || undecided(candidate.value > limit)));
    (Rate { unit: Unit::Count, baseline: None, candidate, limit, broken }, Vec::from_iter(finding))
}

fn undecided(looks_slower: bool) -> Finding {
    Finding::Undecided { advice: Advice::MorePasses, looks_slower }
}

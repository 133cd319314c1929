//! A time against its tolerance, for each prompt length.

use super::change::{self, Change};
use super::{Advice, Baseline, CheckResult, Comparison, Finding, LengthResult, Verdict};
use crate::metric::Statistic;
use crate::observations::{Failures, Subject};
use crate::record::Length;
use crate::stats::GROSS_FACTOR;
use crate::stats::describe::samples_needed;
use crate::stats::looks::{STARTS_TO_FAIL, STARTS_TO_PASS};

/// A wider tolerance lets a doubled time through, and is no advice.
const WIDEST_SUGGESTED: f64 = 1.0;
/// With fewer, a route whose candidate stalls now and then mostly passes.
pub const ROUNDS_FOR_A_TAIL: usize = 10;
/// More are hours of measuring.
const MOST_ROUNDS_SUGGESTED: usize = 1_000;

pub fn hold(result: &mut CheckResult, comparison: &Comparison, subject: Subject, tolerance: f64, overall: Change) {
    // A slowdown of short prompts alone would drown among the long ones, so each length is a test.
    let mut tests: Vec<(Option<Length>, Change)> = Vec::new();
    for length in comparison.lengths(subject) {
        let part = subject.at(Some(length));
        let Some(change) = overall.part(comparison, part, Some(tolerance)) else { continue };
        let figures = comparison.figures(part, overall.check, Some(change), overall.risk);
        result.evidence.lengths.push(LengthResult { length, verdict: change.verdict(tolerance), figures });
        tests.push((Some(length), change));
    }
    let any_fails = tests.iter().any(|(_, change)| change.verdict(tolerance) == Verdict::Regression);
    // Lengths with few samples each must not hide what all of them together show beyond doubt.
    let fails_overall = overall.is_gross(tolerance) && overall.verdict(tolerance) == Verdict::Regression;
    if tests.is_empty() || !any_fails && fails_overall {
        tests = vec![(None, overall)];
    }

    let (length, deciding) = change::worst(&tests, Some(tolerance)).unwrap_or((None, overall));
    if deciding.verdict(tolerance) != overall.verdict(tolerance) {
        show_length(result, length);
    }
    result.evidence.variance = deciding.variance;
    let detectable = tests.iter().map(|(_, change)| change.detectable(tolerance));
    result.evidence.detectable = detectable.reduce(|a, b| Some(a?.max(b?))).flatten();

    match deciding.verdict(tolerance) {
        Verdict::Pass => result.findings.extend(beyond_the_interval(tolerance, overall)),
        Verdict::Inconclusive => {
            let looks_slower = tests.iter().any(|(_, change)| change.looks_over(tolerance));
            result.evidence.is_suspect = tests.iter().any(|(_, change)| change.is_suspect);
            let advice = too_few_stored(comparison, subject, deciding).unwrap_or_else(|| advice(deciding, tolerance));
            result.findings.push(Finding::Undecided { advice, looks_slower });
            let is_far_slower = |change: Change| change.looks_over((1.0 + tolerance) * GROSS_FACTOR - 1.0);
            if overall.paired && tests.iter().any(|&(_, change)| is_far_slower(change)) {
                result.findings.push(Finding::FarSlowerOnFewSamples);
            }
        }
        Verdict::Regression | Verdict::Error => {
            let failed = tests.into_iter().filter(|(_, change)| change.verdict(tolerance) == Verdict::Regression);
            let finding =
                |(length, change): (_, Change)| Finding::OverTolerance { length, excess: change.excess(tolerance) };
            result.findings.extend(failed.map(finding));
        }
    }
}

fn show_length(result: &mut CheckResult, length: Option<Length>) {
    let evidence = &mut result.evidence;
    let Some(part) = evidence.lengths.iter().find(|part| Some(part.length) == length) else { return };
    evidence.overall_change = evidence.figures.change;
    evidence.figures = part.figures;
    evidence.length = length;
}

/// What speaks against the pass of a route that the interval would give.
fn beyond_the_interval(tolerance: f64, overall: Change) -> Option<Finding> {
    let change = overall.pooled?;
    if change > tolerance + 1e-9 {
        return Some(Finding::RareSlowRequests { change });
    }
    (overall.check.statistic != Statistic::MEDIAN && overall.rounds < ROUNDS_FOR_A_TAIL).then_some(Finding::TailUnseen)
}

/// The candidate can be measured for longer, and stored numbers cannot.
fn too_few_stored(comparison: &Comparison, subject: Subject, change: Change) -> Option<Advice> {
    let Baseline::Unpaired { runs, .. } = comparison.baseline else { return None };
    let units = runs.each().flat_map(|run| run.units(subject, change.check.metric, Failures::LeftOut));
    let (needed, found) = (samples_needed(change.check.statistic), units.map(|unit| unit.len()).sum());
    (found < needed).then_some(Advice::MoreStoredSamples { needed, found, is_short: change.rounds < STARTS_TO_FAIL })
}

pub(super) fn advice(change: Change, tolerance: f64) -> Advice {
    let found = change.rounds;
    let needed = samples_needed(change.check.statistic);
    // A known variance bounds the change from any number of samples.
    if change.samples < needed && change.estimate.high.is_none() && change.variance.is_none() {
        return Advice::MoreSamples { needed, found: change.samples };
    }
    let would_pass = change.estimate.high.map(|high| (high * 100.0).ceil() / 100.0);
    // A wider tolerance would only hide a change that looks over this one.
    let would_pass = would_pass.filter(|&wider| wider <= WIDEST_SUGGESTED && !change.looks_over(tolerance));
    if !change.paired {
        return Advice::MeasureInTurns { would_pass, is_short: found < STARTS_TO_FAIL };
    }
    if change.looks_over(tolerance) && found < STARTS_TO_FAIL {
        return Advice::RoundsToFail { found };
    }
    match change.rounds_to_settle(tolerance) {
        Some(needed) if needed < MOST_ROUNDS_SUGGESTED => Advice::MoreRounds { needed, found, would_pass },
        Some(_) => Advice::TooCloseToTolerance { would_pass },
        None if change.variance.is_some() && found < STARTS_TO_PASS => {
            Advice::MoreRounds { needed: STARTS_TO_PASS, found, would_pass }
        }
        None => Advice::Unbounded,
    }
}

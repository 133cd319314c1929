//! What a runner can resolve, from a run of unchanged code against itself.

use serde::Serialize;

use crate::judge::change::Change;
use crate::judge::{CheckResult, Comparison, Refusal, Verdict};
use crate::metric::{Check, Statistic};
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::stats::Estimate;
use crate::stats::describe::deviation;

/// Multiplied into the candidate's recorded times, as fractions.
pub const INJECTED: [f64; 5] = [0.02, 0.05, 0.10, 0.20, 0.50];

const TOLERANCES: [f64; 12] = [0.01, 0.02, 0.03, 0.05, 0.075, 0.10, 0.15, 0.20, 0.25, 0.35, 0.50, 1.0];

#[derive(Debug, Clone, Serialize)]
pub struct Calibration {
    pub subject: String,
    pub check: String,
    pub tolerance: f64,
    pub rounds: usize,
    /// The verdict and change of unchanged code.
    pub verdict: Verdict,
    pub change: Option<Estimate>,
    /// The standard deviation of one round's change.
    pub noise: Option<f64>,
    pub detectable: Option<f64>,
    /// The smallest round tolerance that unchanged code would pass in most runs of this length.
    pub holds_tolerance: Option<f64>,
    pub injected: Vec<Injected>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Injected {
    pub slowdown: f64,
    pub verdict: Verdict,
}

/// One entry for each check with a tolerance.
pub fn calibrate(comparison: &Comparison) -> Result<Vec<Calibration>, Refusal> {
    let Some(pair) = comparison.pair_in_turns() else { return Ok(Vec::new()) };
    let slowed = |slowdown: f64| {
        let records: Vec<Record> =
            comparison.candidate.records.iter().map(|record| record.scaled(1.0 + slowdown)).collect();
        Comparison { candidate: Observations { records: &records, ..comparison.candidate }, ..*comparison }.judge_all()
    };
    let injected = INJECTED.into_iter().map(slowed).collect::<Result<Vec<_>, _>>()?;

    let mut entries = Vec::new();
    for (index, (result, (name, check))) in
        comparison.judge_all()?.into_iter().zip(comparison.plan.checks()).enumerate()
    {
        // A traced start has no rounds whose noise could be weighed.
        let Some(tolerance) = check.tolerance.filter(|_| !check.name.metric.is_traced()) else { continue };
        let subject = comparison.subject(name);
        let outcome =
            |(slowdown, results): (f64, &Vec<CheckResult>)| Injected { slowdown, verdict: results[index].verdict() };
        entries.push(Calibration {
            noise: noise(pair, subject, check),
            holds_tolerance: holds_tolerance(comparison, subject, check),
            injected: INJECTED.into_iter().zip(&injected).map(outcome).collect(),
            verdict: result.verdict(),
            subject: result.subject,
            check: result.check,
            tolerance,
            rounds: result.evidence.rounds,
            change: result.evidence.figures.change,
            detectable: result.evidence.detectable,
        });
    }
    Ok(entries)
}

fn noise(pair: Pair, subject: Subject, check: &Check) -> Option<f64> {
    let rounds = pair.rounds(subject, check.name.metric, Way::Matched);
    let ratios = rounds.values().map(|round| match check.name.statistic {
        Statistic::MEDIAN if !subject.is_route => round.shift(),
        statistic => round.log_ratio(statistic),
    });
    (rounds.len() > 1).then(|| deviation(&ratios.collect::<Vec<_>>()))
}

fn holds_tolerance(comparison: &Comparison, subject: Subject, check: &Check) -> Option<f64> {
    let overall = Change::of(comparison, subject, check.name, None, comparison.risk())?;
    let reach = |change: Change| Some(change.estimate.high? - change.estimate.value?);
    let lengths = if check.name.metric.is_time() { comparison.lengths(subject) } else { Vec::new() };
    let mut widest = if lengths.is_empty() { reach(overall)? } else { 0.0 };
    for length in lengths {
        widest = reach(overall.part(comparison, subject.at(Some(length)), None)?)?.max(widest);
    }
    // Half as much again leaves room for where the next run's estimate happens to fall.
    TOLERANCES.into_iter().find(|&tolerance| tolerance >= 1.5 * widest)
}

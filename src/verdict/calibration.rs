//! What a runner can resolve, from a run of unchanged code against itself.

use latency_gate_core::metric::{Check, Statistic};
use latency_gate_core::record::Record;
use latency_gate_core::stats::describe::deviation;
use latency_gate_core::stats::{Estimate, Risk};
use serde::Serialize;

use super::change::Change;
use super::series::{self, Subject, Way};
use super::{Baseline, CheckResult, Details, Note, Side, Trial, Verdict};
use crate::error::Result;

/// Multiplied into the candidate's recorded times, as fractions.
pub const INJECTED: [f64; 5] = [0.02, 0.05, 0.10, 0.20, 0.50];

const TOLERANCES: [f64; 12] = [0.01, 0.02, 0.03, 0.05, 0.075, 0.10, 0.15, 0.20, 0.25, 0.35, 0.50, 1.0];

/// What `calibrate` says.
#[derive(Serialize)]
pub struct Calibrated {
    pub version: u32,
    pub checks: Vec<Calibration>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub details: Details,
}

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
pub fn calibrate(trial: &Trial) -> Result<Vec<Calibration>> {
    let Baseline::Paired(baseline) = trial.baseline else { return Ok(Vec::new()) };
    let slowed = |slowdown: f64| {
        let records: Vec<Record> = trial.candidate.records.iter().map(|record| record.scaled(1.0 + slowdown)).collect();
        Trial { candidate: Side { records: &records, ..trial.candidate }, ..*trial }.judge(|_| true)
    };
    let injected = INJECTED.into_iter().map(slowed).collect::<Result<Vec<_>>>()?;

    let mut entries = Vec::new();
    for (index, (result, (name, check))) in trial.judge(|_| true)?.into_iter().zip(trial.plan.checks()).enumerate() {
        let Some(tolerance) = check.tolerance else { continue };
        let subject = trial.subject(name);
        let outcome =
            |(slowdown, results): (f64, &Vec<CheckResult>)| Injected { slowdown, verdict: results[index].verdict };
        entries.push(Calibration {
            noise: noise(baseline, trial.candidate, subject, check),
            holds_tolerance: holds_tolerance(trial, subject, check, trial.risk()),
            injected: INJECTED.into_iter().zip(&injected).map(outcome).collect(),
            subject: result.subject,
            check: result.check,
            tolerance,
            rounds: result.rounds,
            verdict: result.verdict,
            change: result.figures.change,
            detectable: result.detectable,
        });
    }
    Ok(entries)
}

fn noise(baseline: Side, candidate: Side, subject: Subject, check: &Check) -> Option<f64> {
    let rounds = series::paired_rounds(baseline, candidate, subject, check.name.metric, Way::Matched);
    let ratios = rounds.values().map(|round| match check.name.statistic {
        Statistic::MEDIAN if !subject.is_route => round.shift(),
        statistic => round.log_ratio(statistic),
    });
    (rounds.len() > 1).then(|| deviation(&ratios.collect::<Vec<_>>()))
}

fn holds_tolerance(trial: &Trial, subject: Subject, check: &Check, risk: Risk) -> Option<f64> {
    let samples = Change::of(trial, subject, check.name, 0.0, risk)?.samples;
    let mut parts: Vec<Subject> =
        trial.lengths(subject).into_iter().map(|length| Subject { length: Some(length), ..subject }).collect();
    if parts.is_empty() || !check.name.metric.is_time() {
        parts = vec![subject];
    }
    let reach = |part: &Subject| {
        let change =
            Change::of(trial, *part, check.name, 0.0, risk)?.within_support(samples, check.name.statistic).estimate;
        Some(change.high? - change.value?)
    };
    let widest = parts.iter().try_fold(0.0, |widest, part| Some(reach(part)?.max(widest)))?;
    // Half as much again leaves room for where the next run's estimate happens to fall.
    TOLERANCES.into_iter().find(|&tolerance| tolerance >= 1.5 * widest)
}

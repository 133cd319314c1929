//! How much of a failure is the gate's own lateness in sending, which a latency under load includes.

use super::{Case, Finding, Limit, Trial, doubts};
use crate::metric::CheckName;
use crate::observations::{Observations, Subject};
use crate::record::Record;

pub fn excuses(trial: &Trial, subject: Subject, check: CheckName, case: &Case) -> Vec<Finding> {
    if case.breaches().next().is_none() {
        return Vec::new();
    }
    let scenarios = trial.candidate.scenarios_in(subject);
    if !scenarios.iter().any(|scenario| doubts::was_sent_late(trial.candidate, scenario)) {
        return Vec::new();
    }
    let excuse = |limit: Limit| {
        let up_to = match limit {
            Limit::Budget => lag_factor(trial.candidate, subject, check)?,
            // Lag that the baseline had as well is no part of the change.
            Limit::Tolerance(length) => {
                let part = subject.at(length);
                lag_factor(trial.candidate, part, check)? / lag_factor(trial.baseline_side()?, part, check)?
            }
            Limit::Drift | Limit::NewBaseline => return None,
        };
        (up_to > 1.0).then_some(Finding::SendLag { limit, up_to })
    };
    case.breaches().filter_map(|breach| excuse(breach.limit)).collect()
}

/// The factor by which send lag has lengthened a side's statistic.
fn lag_factor(side: Observations, subject: Subject, check: CheckName) -> Option<f64> {
    let on_time: Vec<Record> = side.records.iter().map(Record::without_send_lag).collect();
    let without = Observations { records: &on_time, ..side }.best_guess(subject, check)?;
    Some(side.best_guess(subject, check)? / without)
}

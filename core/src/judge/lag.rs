//! The gate's own lateness in sending, which a latency under load includes. The candidate's can look like a
//! slowdown, and the baseline's can hide one.

use super::rates::Violations;
use super::{Baseline, CheckResult, Comparison, Finding, Limit};
use crate::metric::{CheckName, Unit};
use crate::observations::{Observations, Runs, Subject, Way, load};
use crate::record::{Record, Records};

/// For each failure, how much of it the candidate's lateness explains.
pub fn excuses(comparison: &Comparison, subject: Subject, check: CheckName, result: &CheckResult) -> Vec<Finding> {
    if !check.metric.definition().includes_send_lag
        || result.breaches().next().is_none()
        || !was_late(comparison.candidate, subject)
    {
        return Vec::new();
    }
    let excuse = |limit: Limit| {
        let up_to = match limit {
            Limit::Budget => lag_factor(comparison.candidate, subject, check)?,
            // Lag that the baseline had as well is no part of the change.
            Limit::Tolerance(length) => {
                let part = subject.at(length);
                lag_factor(comparison.candidate, part, check)? / lag_factor(comparison.baseline_side()?, part, check)?
            }
            Limit::Drift | Limit::Fault | Limit::SameWork => return None,
        };
        (up_to > 1.0).then_some(Finding::SendLag { limit, up_to })
    };
    result.breaches().filter_map(|breach| excuse(breach.limit)).collect()
}

/// What `examine` finds with the lateness taken out of both sides; `None` unless the baseline's could hide anything.
pub fn on_time(
    comparison: &Comparison,
    subject: Subject,
    check: CheckName,
    examine: impl Fn(&Comparison) -> CheckResult,
) -> Option<CheckResult> {
    if !check.metric.definition().includes_send_lag || !was_late(comparison.baseline_side()?, subject) {
        return None;
    }
    let earlier: Vec<Records> = match comparison.baseline {
        Baseline::None => return None,
        Baseline::Paired(side) => vec![without_lag(side)],
        Baseline::Unpaired { runs, .. } => runs.each().map(without_lag).collect(),
    };
    let baseline = match comparison.baseline {
        Baseline::None => return None,
        Baseline::Paired(side) => Baseline::Paired(earlier[0].observe(side.graphs)),
        Baseline::Unpaired { runs, machine_change } => {
            Baseline::Unpaired { runs: Runs { records: &earlier, ..runs }, machine_change }
        }
    };
    let records = without_lag(comparison.candidate);
    let candidate = records.observe(comparison.candidate.graphs);
    let mut result = examine(&Comparison { baseline, candidate, ..*comparison });
    result.findings.push(Finding::SendLagTakenOut);
    Some(result)
}

fn was_late(side: Observations, subject: Subject) -> bool {
    let scenarios = side.scenarios_in(subject);
    scenarios.iter().any(|scenario| load::client_lag(side.requests(scenario, Way::Matched).into_iter()).is_some())
}

fn without_lag(side: Observations) -> Records {
    Records {
        requests: side.records.iter().map(Record::without_send_lag).collect(),
        processes: side.processes.to_vec(),
    }
}

/// The factor by which send lag has raised a side's figure.
fn lag_factor(side: Observations, subject: Subject, check: CheckName) -> Option<f64> {
    let figure = |side: Observations| match check.metric.unit() {
        Unit::Share => Violations::seen(side, subject, check.metric),
        _ => side.best_guess(subject, check),
    };
    Some(figure(side)? / figure(without_lag(side).observe(side.graphs))?)
}

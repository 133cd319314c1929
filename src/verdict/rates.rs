//! The checks that are not of a time: shares of requests, and requests a second.

use latency_gate_core::metric::{Check, Metric, Unit};
use latency_gate_core::stats::share::share;
use latency_gate_core::stats::{Estimate, Risk};

use super::change::{Change, against_limit};
use super::series::{Side, Subject, Way};
use super::{CheckResult, Figures, Rate, Trial, Verdict};

pub fn judge(trial: &Trial, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
    let baseline = trial.baseline_side().filter(|side| side.has(subject));
    let mut result = CheckResult {
        no_baseline: baseline.is_none(),
        rounds: latency_gate_core::record::by_round(trial.candidate.all_of(subject.name)).len(),
        ..CheckResult::of(subject.name, check)
    };
    match check.name.metric.unit() {
        Unit::Share => judge_share(&mut result, (baseline, trial.candidate), subject, check, risk),
        _ => judge_rate(&mut result, trial, subject, check, risk),
    }
    result.open = result.verdict == Verdict::Inconclusive;
    result
}

/// The share of requests that failed or broke the SLA, and the number of those that cannot be told.
pub fn share_of(side: Side, subject: Subject, metric: Metric, risk: Risk) -> (Estimate, usize) {
    let outcomes: Vec<Option<bool>> = side
        .attempts(subject.name, Way::Straight)
        .map(|record| {
            subject.sla.filter(|_| metric == Metric::Sla).map_or(Some(!record.succeeded()), |sla| record.breaks(sla))
        })
        .collect();
    let count = |outcome| outcomes.iter().filter(|&&found| found == outcome).count();
    (share(count(Some(true)), outcomes.len(), risk), count(None))
}

/// A run is too short to bound a share of 1%, so what was seen is enough to pass. It never passes when over.
fn judge_share(
    result: &mut CheckResult,
    (baseline, candidate): (Option<Side>, Side),
    subject: Subject,
    check: &Check,
    risk: Risk,
) {
    let of = |side| share_of(side, subject, check.name.metric, risk);
    let ((found, untold), limit) = (of(candidate), check.budget.unwrap_or(1.0));
    let broken = found.is_over(limit);
    result.rate = Some(Rate {
        unit: Unit::Share,
        baseline: baseline.map(|side| of(side).0),
        candidate: found,
        limit: Some(limit),
        broken,
    });
    let first_fault = candidate
        .all_of(subject.name)
        .find(|record| !record.succeeded())
        .map(|record| format!("the first failure was `{}`", record.fault().replace('`', "'")));
    if broken {
        (result.verdict, result.reason) = (Verdict::Regression, first_fault);
    } else if found.value.is_none_or(|value| value > limit) {
        result.suspect = true;
        result.withhold_pass(
            &first_fault.into_iter().chain(["more requests would settle it".into()]).collect::<Vec<_>>().join("; "),
        );
    } else if untold > 0 {
        result.withhold_pass(&format!("{untold} requests lack a time that the SLA limits"));
    }
}

/// Each round gives the time that it took a request, which is compared like any other and then turned over.
fn judge_rate(result: &mut CheckResult, trial: &Trial, subject: Subject, check: &Check, risk: Risk) {
    let time = |side: Side| side.absolute(subject, check.name, risk);
    let inverse = |time: Estimate| time.inverse().map(|a_millisecond| a_millisecond * 1e3);
    let candidate = time(trial.candidate);
    let floor = check.budget.map(|floor| against_limit(candidate, 1e3 / floor, result.rounds));
    let broken = floor == Some(Verdict::Regression);
    let baseline = trial.baseline_side().filter(|side| side.has(subject)).map(|side| inverse(time(side)));
    result.rate =
        Some(Rate { unit: Unit::PerSecond, baseline, candidate: inverse(candidate), limit: check.budget, broken });

    let more_time = check.tolerance.map_or(0.0, |loss| loss / (1.0 - loss).max(1e-9));
    let change = Change::of(trial, subject, check.name, more_time, risk);
    let loss = change.map(|change| change.estimate.map(|more| more / (1.0 + more)));
    result.figures = Figures { change: loss, ..Figures::default() };
    let against_baseline = check.tolerance.and(change).map(|change| change.verdict(more_time));
    let is_binding = trial.enforce_budgets || against_baseline.is_none();
    let floor = floor
        .filter(|_| is_binding)
        .map(|verdict| if trial.enforce_budgets { verdict } else { verdict.min(Verdict::Inconclusive) });
    result.verdict = against_baseline.max(floor).unwrap_or(Verdict::Inconclusive);
    result.suspect = is_binding && check.budget.zip(inverse(candidate).value).is_some_and(|(floor, rate)| rate < floor);
    if result.verdict == Verdict::Inconclusive {
        result.reason = Some("more rounds, or more requests in each, would settle it".into());
    }
}

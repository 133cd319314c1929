//! Ways in which a broken or unmeasured candidate could look fast.

use latency_gate_core::metric::{Check, Metric, Unit};
use latency_gate_core::plan::Plan;
use latency_gate_core::record::{self, Length, Record};
use latency_gate_core::stats::describe::median;
use latency_gate_core::stats::looks::Looks;

use super::series::{Side, Subject, Way};
use super::{Baseline, CheckResult, Trial, Verdict, load, rates};
use crate::error::{Error, Result};

pub const UNCHECKED_FAILURES: &str =
    "over 1% of the requests failed; mend that, or allow it with an `error_rate` check";
const CLIENT_LAGGED: &str =
    "the gate could not send its requests on time; a lower load, or a free core, would settle it";
/// A check does not pass when more of the requests than this lack its time.
pub const MOST_MISSING: f64 = 0.01;
/// A server may pass its cap by a token to finish a character, so totals are compared down to this share.
const SAME_LENGTH: f64 = 0.99;
/// Under this share of the baseline's tokens, even the speed of each token is no fair comparison.
const COMPARABLE_LENGTH: f64 = 0.9;

/// Refuses a check that the candidate's records cannot answer.
pub fn require_measured(trial: &Trial, subject: Subject, check: &Check) -> Result<()> {
    for scenario in trial.candidate.scenarios_in(subject) {
        let all: Vec<&Record> = trial.candidate.all_of(scenario).collect();
        if all.is_empty() {
            return Err(Error::measure(format!("the candidate has no records of `{scenario}`"))
                .next("measure that scenario, or remove its checks from the config"));
        }
        let as_baseline = trial.baseline_side().map_or(0.0, |side| failed_share(side, scenario));
        let allowed = if allowed_failures(trial.plan, scenario).is_some() { 1.0 } else { as_baseline };
        let failed: Vec<_> = all.iter().filter(|record| !record.succeeded()).collect();
        if failed.len() == all.len() || failed_share(trial.candidate, scenario) > allowed {
            let first = failed[0].fault();
            let cause = format!(
                "{} of the candidate's {} requests in `{scenario}` failed; the first: {first}",
                failed.len(),
                all.len()
            );
            return Err(Error::measure(cause)
                .next("mend the failures and measure again, or allow a share of them with an `error_rate` check"));
        }
        let metric = if subject.is_route { Metric::Total } else { check.name.metric };
        require_metric(trial.candidate, "candidate", scenario, metric)?;
        require_stated_length(trial.candidate, subject, scenario)?;
        // A stored run may be from before the scenario had a load, and a budget does not need it.
        let is_needed =
            |side: &Side| side.all_of(scenario).next().is_some() && (check.tolerance.is_some() || !metric.needs_load());
        if let Some(baseline) = trial.baseline_side().filter(is_needed) {
            require_metric(baseline, "baseline", scenario, metric)?;
        }
        require_pairs(trial, scenario)?;
    }
    let has_baseline = trial.baseline_side().is_some_and(|side| side.has(subject));
    if has_baseline { Ok(()) } else { require_budget(trial.plan, subject.name) }
}

/// Without a baseline, a budget is all that a subject can be held against.
pub fn require_budget(plan: &Plan, subject: &str) -> Result<()> {
    let mut of_speed = plan.checks().filter(|(name, check)| *name == subject && check.is_of_speed()).peekable();
    if of_speed.peek().is_none() || of_speed.any(|(_, check)| check.budget.is_some()) {
        return Ok(());
    }
    Err(Error::input(format!("`{subject}` has no baseline and no budget, so nothing can be checked"))
        .next("run `cargo latency-gate bless` to make a baseline, or give one of its checks a `budget`"))
}

/// The budget of a scenario's `error_rate`, if it has that check.
fn allowed_failures(plan: &Plan, scenario: &str) -> Option<f64> {
    plan.scenario(scenario)?.checks.iter().find(|check| !check.is_of_speed())?.budget
}

/// Refuses a side that is shown to fail too often.
pub fn require_sound(plan: &Plan, side: Side) -> Result<()> {
    for name in plan.scenarios.iter().map(|scenario| scenario.name.as_str()) {
        let (found, _) = rates::share_of(side, Subject::scenario(name), Metric::ErrorRate, Looks::once().risk(1));
        let first = side.all_of(name).find(|record| !record.succeeded());
        if let Some(first) =
            first.filter(|_| found.is_over(allowed_failures(plan, name).unwrap_or(Check::USUAL_ERROR_RATE)))
        {
            let share = crate::text::value(Some(found), crate::text::share);
            return Err(Error::measure(format!(
                "{share} of the requests in `{name}` failed; the first: {}",
                first.fault()
            ))
            .next("mend the failures, or raise the budget of `error_rate`"));
        }
    }
    Ok(())
}

/// Later tokens are slower, so a route's call is never made longer than what was measured.
fn require_stated_length(side: Side, subject: Subject, scenario: &str) -> Result<()> {
    let Some(stated) = side.graphs.get(subject.name).and_then(|graph| graph.longest_output(scenario)) else {
        return Ok(());
    };
    let requests = side.requests(scenario, Way::Straight);
    let long_enough = requests.iter().filter(|record| record.tokens() >= stated).count();
    if long_enough as f64 >= COMPARABLE_LENGTH * requests.len() as f64 {
        return Ok(());
    }
    Err(Error::measure(format!(
        "`{}` calls `{scenario}` for {stated} tokens, and only {long_enough} of its {} requests have that many",
        subject.name,
        requests.len()
    ))
    .next("measure longer answers (a server may need `ignore_eos`), or lower the call's `output_tokens`"))
}

fn require_metric(side: Side, side_name: &str, scenario: &str, metric: Metric) -> Result<()> {
    let has_it = |record: &Record| match metric.unit() {
        Unit::Milliseconds => record.samples(metric).next().is_some(),
        Unit::PerSecond => record.start_ms.and(record.value(Metric::Total)).is_some(),
        Unit::Share => true,
    };
    if side.all_of(scenario).any(has_it) {
        return Ok(());
    }
    Err(Error::measure(format!("no request of the {side_name} in `{scenario}` has a {}", metric.name())).next(
        if metric.needs_load() {
            "it takes requests that were measured under a `load`"
        } else {
            "it takes requests that succeeded, with at least two tokens that came one after another"
        },
    ))
}

/// Paired records must match one to one, and requests that the candidate left out may be its slowest.
fn require_pairs(trial: &Trial, scenario: &str) -> Result<()> {
    let Baseline::Paired(baseline) = trial.baseline else { return Ok(()) };
    let keys = |side: Side| {
        let mut keys: Vec<_> = side.all_of(scenario).map(|record| (record.round, record.request)).collect();
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(&[(round, request), _]) => {
                Err(Error::input(format!("`{scenario}` has round {round}, request {request} twice"))
                    .next("pairing needs each round and request once on a side"))
            }
            _ => Ok(keys),
        }
    };
    let (before, after) = (keys(baseline)?, keys(trial.candidate)?);
    match before.iter().find(|key| after.binary_search(key).is_err()) {
        Some((round, request)) => {
            Err(Error::measure(format!("the candidate lacks round {round}, request {request} of `{scenario}`"))
                .next("measure the same requests on both sides, or compare without `--paired`"))
        }
        None => Ok(()),
    }
}

fn failed_share(side: Side, scenario: &str) -> f64 {
    side.failed_share(scenario).value.unwrap_or(0.0)
}

/// The mean of a count over the requests of (baseline, candidate), if both have any.
pub fn mean_counts(trial: &Trial, scenario: &str, count: impl Fn(&Record) -> f64) -> Option<(f64, f64)> {
    let mean = |side: Side| {
        let requests = side.requests(scenario, Way::Matched);
        (!requests.is_empty()).then(|| requests.iter().map(|record| count(record)).sum::<f64>() / requests.len() as f64)
    };
    mean(trial.baseline_side()?).zip(mean(trial.candidate))
}

/// Takes back a verdict that the records do not cover.
pub fn qualify(result: &mut CheckResult, trial: &Trial, subject: Subject, check: &Check) {
    if let Some(doubt) = doubt(trial, subject, check) {
        result.withhold_pass(&doubt);
    }
    if is_explained_by_lag(result, trial, subject, check) {
        (result.verdict, result.reason) = (Verdict::Inconclusive, Some(CLIENT_LAGGED.into()));
    }
    let sides = trial.baseline_side().into_iter().chain([trial.candidate]);
    if sides.flat_map(|side| side.records).any(|record| record.simulated) {
        disown(result);
    }
}

/// Whether a failure is by less than the gate's own lateness in sending, which latency includes.
fn is_explained_by_lag(result: &CheckResult, trial: &Trial, subject: Subject, check: &Check) -> bool {
    if result.verdict != Verdict::Regression || !check.name.metric.is_time() || check.name.metric == Metric::SendLag {
        return false;
    }
    let lag = load::client_lag(trial.candidate.all_of(subject.name).collect::<Vec<_>>().into_iter())
        .filter(|lag| lag.matters);
    let over_budget = result.budget.and_then(|budget| Some(budget.candidate_ms.low? - budget.limit_ms));
    let over_tolerance =
        || Some((result.figures.change?.low? - result.tolerance?) * result.figures.baseline_ms?.value?);
    lag.is_some_and(|lag| {
        over_budget.into_iter().chain(over_tolerance()).reduce(f64::max).is_some_and(|excess_ms| excess_ms < lag.p99_ms)
    })
}

/// Whether the candidate's tokens seem to come at once after a wait, which makes its gaps meaningless.
fn looks_buffered(trial: &Trial, scenario: &str) -> Option<()> {
    let sides = [trial.baseline_side()?, trial.candidate];
    let medians = |metric| {
        let [before, after] = sides.map(|side| {
            Some(record::pool(side.requests(scenario, Way::Matched), metric)).filter(|pool| !pool.is_empty())
        });
        Some([median(&before?), median(&after?)])
    };
    let (ttft, tpot, total) = (medians(Metric::Ttft)?, medians(Metric::Tpot)?, medians(Metric::Total)?);
    (tpot[1] < tpot[0] / 4.0 && ttft[1] - ttft[0] > (total[0] - ttft[0]) / 2.0).then_some(())
}

pub fn disown(result: &mut CheckResult) {
    (result.verdict, result.reason) =
        (Verdict::Inconclusive, Some("the records are simulated, and those decide no verdict".into()));
}

/// Why this check may not pass, although its timings would.
fn doubt(trial: &Trial, subject: Subject, check: &Check) -> Option<String> {
    if !check.is_of_speed() {
        return None;
    }
    for scenario in trial.candidate.scenarios_in(subject) {
        if allowed_failures(trial.plan, scenario).is_none()
            && !subject.is_route
            && failed_share(trial.candidate, scenario) > Check::USUAL_ERROR_RATE
        {
            return Some(UNCHECKED_FAILURES.into());
        }
        let sides = trial.baseline_side().into_iter().chain([trial.candidate]);
        if sides
            .filter_map(|side| load::client_lag(side.requests(scenario, Way::Straight).into_iter()))
            .any(|lag| lag.matters)
        {
            return Some(CLIENT_LAGGED.into());
        }
        if check.tolerance.is_some()
            && trial.baseline_side().is_some_and(|baseline| trial.candidate.fails_more_than(baseline, scenario))
        {
            return Some("the candidate fails more requests than the baseline, which leaves it less work; fewer failures would settle it".into());
        }
        let metric = if subject.is_route { Metric::Total } else { check.name.metric };
        let answered = trial.candidate.requests(scenario, Way::Matched);
        let lacking = answered.iter().filter(|record| record.lacks(metric)).count();
        if lacking as f64 > MOST_MISSING * answered.len() as f64 {
            return Some(format!(
                "{lacking} of the candidate's {} requests have no {}, as when an answer comes in one piece",
                answered.len(),
                metric.name()
            ));
        }
        if metric.needs_two_tokens() && looks_buffered(trial, scenario).is_some() {
            return Some("the candidate's tokens come in a rush after a longer wait, as from a buffering proxy; check `ttft` and `total`".into());
        }
    }
    if let Some(length) =
        trial.candidate.scenarios_in(subject).into_iter().find_map(|scenario| missing_length(trial, scenario))
    {
        let length = crate::text::length(length);
        return Some(format!(
            "the baseline has {length} and the candidate has none like them; the same prompts would settle it"
        ));
    }
    let least_share = match check.name.metric {
        Metric::Ttft if !subject.is_route => return None,
        Metric::Total | Metric::Ttft | Metric::Throughput | Metric::Goodput => SAME_LENGTH,
        Metric::Tpot | Metric::Tbt => COMPARABLE_LENGTH,
        _ => return None,
    };
    trial.candidate.scenarios_in(subject).into_iter().find_map(|scenario| {
        let (before, after) = mean_counts(trial, scenario, |record| record.tokens() as f64)?;
        (after < before * least_share).then(|| {
            format!("the candidate gave {after:.1} tokens a request against {before:.1}, which is less work; equal lengths would settle it")
        })
    })
}

/// Without pairing, nothing else shows that the candidate left its long prompts out.
fn missing_length(trial: &Trial, scenario: &str) -> Option<Length> {
    let baseline = trial.baseline_side().filter(|_| matches!(trial.baseline, Baseline::Unpaired { .. }))?;
    let lengths: Vec<usize> = trial.candidate.all_of(scenario).filter_map(Record::length).collect();
    // Another tokenizer gives the same prompts other lengths.
    let is_matched =
        |class: &Length| lengths.iter().any(|length| (class.min / 2..=class.max.saturating_mul(2)).contains(length));
    Length::classes(baseline.all_of(scenario))
        .into_iter()
        .find(|class| class.max > 0 && !lengths.is_empty() && !is_matched(class))
}

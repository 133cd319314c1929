//! One check's verdict: its tolerance for each prompt length, its budget, and drift.

use latency_gate_core::metric::{Check, Statistic};
use latency_gate_core::record::Length;
use latency_gate_core::stats::describe::samples_needed;
use latency_gate_core::stats::looks::ROUNDS_TO_FAIL;
use latency_gate_core::stats::{Estimate, Risk};

use super::change::{Change, against_limit};
use super::series::{Subject, Way};
use super::{Baseline, Budget, CheckResult, Figures, LengthResult, Trial, Verdict, cross_check, driver, phases};

pub fn judge(trial: &Trial, subject: Subject, check: &Check, risk: Risk) -> CheckResult {
    let change = Change::of(trial, subject, check.name, check.tolerance.unwrap_or(0.0), risk);
    let change = change.map(|change| change.within_support(change.samples, check.name.statistic));
    let units = trial.candidate.run(subject, check.name.metric).len();
    let mut result = CheckResult {
        figures: figures(trial, subject, check, change, risk),
        rounds: change.map_or(units, |change| change.rounds),
        no_baseline: change.is_none(),
        ..CheckResult::of(subject.name, check)
    };
    let candidate_ms = result.figures.candidate_ms.unwrap_or_default();

    match (check.tolerance, change) {
        (Some(tolerance), Some(change)) => {
            hold_to_tolerance(&mut result, trial, subject, check, (tolerance, change), risk)
        }
        (Some(_), None) if check.budget.is_none() => {
            result.withhold_pass("there is no baseline to compare with; `cargo latency-gate bless` makes one");
        }
        _ => {}
    }
    if let Some(limit_ms) = check.budget {
        let verdict = against_limit(candidate_ms, limit_ms, units);
        hold_to_budget(&mut result, Budget { limit_ms, candidate_ms, verdict, enforced: trial.enforce_budgets });
    }
    if result.verdict == Verdict::Regression {
        result.reason = None;
        let got_slower = result.is_over_tolerance();
        result.phase = got_slower
            .then(|| phases::largest_growth(trial, Subject { length: result.length, ..subject }, check.name.metric))
            .flatten();
        result.driver = subject.is_route.then(|| driver::of_route(trial, subject, check.name, got_slower)).flatten();
    }
    add_drift(&mut result, trial, subject, check, risk);
    result.open &= result.verdict == Verdict::Inconclusive;
    result
}

fn figures(trial: &Trial, subject: Subject, check: &Check, change: Option<Change>, risk: Risk) -> Figures {
    let baseline = trial.baseline_side().filter(|side| side.has(subject));
    Figures {
        baseline_ms: baseline.map(|side| side.absolute(subject, check.name, risk)),
        candidate_ms: Some(trial.candidate.absolute(subject, check.name, risk)),
        change: change.map(|change| change.estimate),
    }
}

fn hold_to_tolerance(
    result: &mut CheckResult,
    trial: &Trial,
    subject: Subject,
    check: &Check,
    (tolerance, overall): (f64, Change),
    risk: Risk,
) {
    // A slowdown of short prompts alone would drown among the long ones, so each length is a test.
    let mut tests = Vec::new();
    for length in trial.lengths(subject) {
        let part = Subject { length: Some(length), ..subject };
        let Some(change) = Change::of(trial, part, check.name, tolerance, risk) else { continue };
        let change = change.within_support(overall.samples, check.name.statistic);
        let figures = figures(trial, part, check, Some(change), risk);
        result.lengths.push(LengthResult { length, verdict: change.verdict(tolerance), figures });
        tests.push(change);
    }
    let worst = worst_of(&tests, Some(tolerance));
    let deciding = worst.map_or(overall, |index| tests[index]);
    result.verdict = deciding.verdict(tolerance);
    if let Some(index) = worst.filter(|_| overall.verdict(tolerance) != result.verdict) {
        (result.length, result.figures) = (Some(result.lengths[index].length), result.lengths[index].figures);
    }
    result.detectable = match &tests[..] {
        [] => overall.detectable(tolerance, risk),
        _ => tests.iter().try_fold(0.0, |largest, change| Some(change.detectable(tolerance, risk)?.max(largest))),
    };

    if result.verdict == Verdict::Inconclusive {
        let unsupported = overall.samples < samples_needed(check.name.statistic);
        result.open = overall.paired || unsupported || overall.rounds < ROUNDS_TO_FAIL;
        result.reason = Some(what_would_settle(check, tolerance, overall, deciding));
    } else if let Some(pooled) = overall.pooled.filter(|&pooled| pooled > tolerance + 1e-9) {
        (result.open, result.suspect) = (true, true);
        result.withhold_pass(&format!(
            "it passes round by round, but rare slow requests put it {:.0}% higher over all rounds; more rounds would settle it",
            pooled * 100.0
        ));
    } else if overall.pooled.is_some() && check.name.statistic != Statistic::MEDIAN && overall.rounds < ROUNDS_TO_FAIL {
        result.open = true;
        result.withhold_pass(&format!(
            "a route's tail comes from rare slow requests; {ROUNDS_TO_FAIL} rounds would settle it"
        ));
    } else if result.verdict == Verdict::Pass && cross_check::casts_doubt(trial, subject, check.name, tolerance) {
        (result.open, result.suspect) = (true, true);
        result.withhold_pass(
            "it passes in token turns, but requests run straight through were slower; \
             more rounds, or `measure: { turns: request }`, would settle it",
        );
    }
}

/// The place of the change with the worst verdict, and of those the largest.
fn worst_of(changes: &[Change], tolerance: Option<f64>) -> Option<usize> {
    let badness =
        |index: usize| (tolerance.map(|tolerance| changes[index].verdict(tolerance)), changes[index].estimate.value);
    (0..changes.len()).reduce(|worst, index| if badness(index) > badness(worst) { index } else { worst })
}

fn what_would_settle(check: &Check, tolerance: f64, overall: Change, deciding: Change) -> String {
    let needed = samples_needed(check.name.statistic);
    if overall.samples < needed {
        return format!(
            "it needs {needed} samples and has {}; more requests or rounds would settle it",
            overall.samples
        );
    }
    let wider = deciding
        .estimate
        .high
        .map(|high| format!(", or a tolerance of {:.0}%", (high * 100.0).ceil()))
        .unwrap_or_default();
    if !deciding.paired {
        return format!(
            "timings from different times vary too much; measuring both sides in turns{wider} would settle it"
        );
    }
    if deciding.estimate.is_over(tolerance) {
        return format!(
            "it looks slower, but failing takes {ROUNDS_TO_FAIL} rounds and there were {}",
            deciding.rounds
        );
    }
    match deciding.rounds_to_settle(tolerance) {
        Some(rounds @ ..1000) => {
            format!("about {rounds} rounds (there were {}){wider} would settle it", deciding.rounds)
        }
        Some(_) => format!(
            "the change is too close to the tolerance for more rounds to help; a faster candidate{wider} would settle it"
        ),
        None => "there are too few rounds or slow samples to bound it; more requests or rounds would settle it".into(),
    }
}

fn hold_to_budget(result: &mut CheckResult, budget: Budget) {
    result.budget = Some(budget);
    let only_limit = result.tolerance.is_none() || result.no_baseline;
    if !budget.enforced && !only_limit {
        return;
    }
    match budget.verdict {
        Verdict::Pass => {}
        Verdict::Inconclusive => {
            result.open = true;
            result.withhold_pass(&what_would_settle_budget(budget.candidate_ms));
        }
        _ if budget.enforced => result.verdict = Verdict::Regression,
        _ => result.withhold_pass(
            "it is over a budget that was set on another testbed; `bless` here, or `--strict`, enforces it",
        ),
    }
}

fn what_would_settle_budget(candidate_ms: Estimate) -> String {
    match candidate_ms.high {
        Some(high) => format!(
            "the budget lies inside the interval; more rounds, or a budget of {:.0} ms, would settle it",
            high.ceil()
        ),
        None => "there are too few samples to hold it to its budget; more requests or rounds would settle it".into(),
    }
}

fn add_drift(result: &mut CheckResult, trial: &Trial, subject: Subject, check: &Check, risk: Risk) {
    let (Baseline::Paired(replayed), Some(stored)) = (trial.baseline, trial.stored) else { return };
    let drift_of = |length| Change::unpaired(stored, replayed, Subject { length, ..subject }, check.name, risk);
    let Some(overall) = drift_of(None) else { return };
    // A median over several prompt lengths can lie between two of them, and jump from one to the other.
    let lengths = Length::testable_classes(&replayed.requests(subject.name, Way::Straight));
    let supported = |drift: Change| drift.within_support(overall.samples, check.name.statistic);
    let drifts: Vec<Change> = lengths.into_iter().filter_map(|length| drift_of(Some(length))).map(supported).collect();
    let drift = worst_of(&drifts, check.tolerance).map_or(supported(overall), |index| drifts[index]);
    result.drift = Some(drift.estimate);

    let Some(tolerance) = check.tolerance.filter(|_| trial.plan.fail_on_drift) else { return };
    match drift.verdict(tolerance) {
        Verdict::Regression if result.verdict != Verdict::Regression => {
            result.verdict = Verdict::Regression;
            result.reason =
                Some("the blessed code itself now runs slower on this machine, and `drift: fail` is set".into());
        }
        Verdict::Inconclusive => {
            result.open |= drift.rounds < ROUNDS_TO_FAIL || drift.estimate.value.is_none();
            result.withhold_pass(
                "`drift: fail` is set and the drift is undecided; `bless --append` at other times would settle it",
            );
        }
        _ => {}
    }
}

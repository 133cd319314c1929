//! The checks of what the GPU does for a decoded token. Its work is nearly exact, so an interval is the range that
//! the traced starts showed, widened by a margin.

use std::collections::BTreeMap;

use super::{Advice, Baseline, Budget, CheckResult, Comparison, Evidence, Figures, Finding, LengthResult, Role};
use super::{
    UNKNOWN_MACHINE_CHANGE, Verdict, against_budget, against_tolerance, budget, excess, is_over_tolerance, usage,
};
use crate::metric::{Check, Metric, Unit};
use crate::observations::{Observations, Subject};
use crate::record::Length;
use crate::stats::Estimate;
use crate::stats::describe::mean;

/// GPU time varied by 0.14% from process to process, and counts not at all.
const MARGIN: f64 = 0.005;
/// Stored numbers may be of another card of the same model.
const STORED_MARGIN: f64 = 0.01;
/// An engine that tunes itself may choose other kernels at each start.
pub const TRACES_TO_FAIL: usize = 3;

/// One value for each traced start, by prompt length.
type Values = BTreeMap<usize, Vec<f64>>;

pub fn examine(comparison: &Comparison, subject: Subject, check: &Check) -> CheckResult {
    let metric = check.name.metric;
    let candidate = values([comparison.candidate], subject.name, metric);
    let Some(starts) = candidate.values().map(Vec::len).min() else {
        return CheckResult::unmeasured(subject.name, check, untraced(Role::Candidate, comparison.candidate, subject));
    };
    let margin = if metric == Metric::GpuTime { MARGIN } else { 0.0 };
    let heaviest = candidate.values().map(|values| range(values, margin)).reduce(larger).unwrap_or_default();
    let evidence = Evidence {
        figures: Figures { candidate_ms: Some(heaviest), ..Figures::default() },
        tolerance: check.tolerance,
        rounds: starts,
        no_baseline: true,
        ..Evidence::default()
    };

    let failure = failed_trace(comparison, subject);
    let mut result = CheckResult::new(subject.name, check, evidence, Vec::new());
    match (Reference::of(comparison, subject, metric, &candidate), check.tolerance) {
        (Ok(baseline), _) => compare(&mut result, metric, &baseline, &candidate, &failure),
        (Err(Finding::NoBaseline), _) if check.budget.is_some() => {}
        (Err(lack), Some(_)) => result.findings.push(lack),
        (Err(_), None) => {}
    }
    if let Some(limit) = check.budget {
        let verdict = against_budget(heaviest, limit, least_excess(starts));
        let held = Budget { limit_ms: limit, candidate_ms: heaviest, verdict, enforced: comparison.enforce_budgets };
        result.evidence.budget = Some(held);
        if verdict != Verdict::Pass && metric.unit() == Unit::Count {
            result.evidence.figures.candidate_ms = Some(heaviest);
        }
        let is_compared = check.tolerance.is_some() && !result.evidence.no_baseline;
        result.findings.extend(budget::finding(held, is_compared, || {
            undecided(heaviest.is_over(limit), heaviest.value > Some(limit), starts, &failure)
        }));
    }
    if metric.unit() == Unit::Count {
        usage::show_in(Unit::Count, &mut result);
    }
    result
}

/// The baseline's values, and how far they can be trusted.
struct Reference {
    values: Values,
    margin: f64,
    is_of_another_gpu: bool,
}

impl Reference {
    fn of(comparison: &Comparison, subject: Subject, metric: Metric, candidate: &Values) -> Result<Self, Finding> {
        let pair = comparison.pair_with(subject).ok_or(Finding::NoBaseline)?;
        let found = match comparison.baseline {
            Baseline::Unpaired { runs, machine_change } => Self {
                values: values(runs.each(), subject.name, metric),
                margin: STORED_MARGIN,
                is_of_another_gpu: machine_change >= UNKNOWN_MACHINE_CHANGE,
            },
            Baseline::Paired(_) | Baseline::None => {
                Self { values: values([pair.baseline], subject.name, metric), margin: MARGIN, is_of_another_gpu: false }
            }
        };
        if found.values.len() != candidate.len() {
            return Err(untraced(Role::Baseline, pair.baseline, subject));
        }
        Ok(found)
    }
}

/// Gives the result its figures, and holds them to its tolerance if it has one.
fn compare(
    result: &mut CheckResult,
    metric: Metric,
    baseline: &Reference,
    candidate: &Values,
    failure: &Option<Finding>,
) {
    let margin = if metric == Metric::GpuTime { baseline.margin } else { 0.0 };
    let starts = baseline.values.values().chain(candidate.values()).map(Vec::len).min().unwrap_or(0);
    let tolerance = result.evidence.tolerance;
    // In order, since another tokenizer gives the same prompts other lengths.
    let compared = |(before, (&length, after)): (&Vec<f64>, (&usize, &Vec<f64>))| {
        let mut change = change(before, after, margin);
        if baseline.is_of_another_gpu {
            change = Estimate { value: change.value, ..Estimate::default() };
        }
        let [baseline_ms, candidate_ms] = [before, after].map(|values| Some(range(values, 0.0)));
        LengthResult {
            length: Length::between(length, length),
            verdict: tolerance
                .map_or(Verdict::Pass, |tolerance| against_tolerance(change, tolerance, least_excess(starts))),
            figures: Figures { baseline_ms, candidate_ms, change: Some(change) },
        }
    };
    let mut lengths: Vec<LengthResult> = baseline.values.values().zip(candidate).map(compared).collect();
    let badness = |part: &LengthResult| (part.verdict, part.figures.change.and_then(|change| change.value));
    let worst = lengths.iter().reduce(|worst, part| if badness(part) > badness(worst) { part } else { worst });
    let Some(LengthResult { length, verdict, figures }) = worst.cloned() else { return };

    let (change, length) = (figures.change.unwrap_or_default(), (lengths.len() > 1).then_some(length));
    result.findings.extend(tolerance.and_then(|tolerance| match verdict {
        Verdict::Pass => None,
        Verdict::Inconclusive if baseline.is_of_another_gpu => {
            let advice = Advice::MeasureInTurns { would_pass: None, is_short: false };
            Some(Finding::Undecided { advice, looks_slower: change.value > Some(tolerance) })
        }
        Verdict::Inconclusive => {
            Some(undecided(is_over_tolerance(change, tolerance), change.value > Some(tolerance), starts, failure))
        }
        Verdict::Regression | Verdict::Error => {
            Some(Finding::OverTolerance { length, excess: excess(change, tolerance) })
        }
    }));

    let evidence = &mut result.evidence;
    evidence.figures = figures;
    evidence.no_baseline = false;
    // A length is named only where it is to blame.
    evidence.length = length.filter(|_| lengths.iter().any(|part| part.verdict != verdict));
    // A report's fields that end in `_ms` hold only times.
    for part in lengths.iter_mut().filter(|_| metric.unit() == Unit::Count) {
        part.figures = Figures { change: part.figures.change, ..Figures::default() };
    }
    if length.is_some() {
        evidence.lengths = lengths;
    }
}

fn failed_trace(comparison: &Comparison, subject: Subject) -> Option<Finding> {
    let sides = [(Role::Baseline, comparison.baseline_side()), (Role::Candidate, Some(comparison.candidate))];
    let mut lacks = sides.into_iter().filter_map(|(role, side)| Some(untraced(role, side?, subject)));
    lacks.find(|lack| matches!(lack, Finding::GpuUntraced { cause: Some(_), .. }))
}

fn values<'a>(runs: impl IntoIterator<Item = Observations<'a>>, scenario: &str, metric: Metric) -> Values {
    let mut values = Values::new();
    for process in runs.into_iter().flat_map(|run| run.processes_of(scenario)) {
        // One start's prompts of one length are one value.
        let mut of_round = BTreeMap::<_, Vec<f64>>::new();
        for token in &process.usage.gpu_tokens {
            of_round.entry((token.prompt_tokens, token.start)).or_default().extend(token.value(metric));
        }
        for ((length, _), prompts) in of_round {
            values.entry(length).or_default().push(mean(&prompts));
        }
    }
    values
}

fn untraced(role: Role, side: Observations, scenario: Subject) -> Finding {
    let cause = side.processes_of(scenario.name).find_map(|process| process.usage.untraced.clone());
    Finding::GpuUntraced { role, cause }
}

fn range(values: &[f64], margin: f64) -> Estimate {
    let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick));
    Estimate {
        value: Some(mean(values)),
        low: low.map(|low| low * (1.0 - margin)),
        high: high.map(|high| high * (1.0 + margin)),
    }
}

fn larger(one: Estimate, other: Estimate) -> Estimate {
    if other.value > one.value { other } else { one }
}

fn change(before: &[f64], after: &[f64], margin: f64) -> Estimate {
    // Against none at all, each added read counts as a doubling.
    let relative = |after: Option<f64>, before: Option<f64>| match (after?, before?) {
        (after, 0.0) => Some(after),
        (after, before) => Some(after / before - 1.0),
    };
    let (before, after) = (range(before, 0.0), range(after, margin));
    Estimate {
        value: relative(after.value, before.value),
        low: relative(after.low, before.high),
        high: relative(after.high, before.low),
    }
}

fn least_excess(starts: usize) -> f64 {
    if starts >= TRACES_TO_FAIL { 1.0 } else { f64::INFINITY }
}

/// A range never narrows, so only what would fail gains by further starts, and nothing on a side whose traces fail.
fn undecided(would_fail: bool, looks_slower: bool, starts: usize, failure: &Option<Finding>) -> Finding {
    let advice = if would_fail { Advice::StartsToFail { found: starts } } else { Advice::LimitInsideRange };
    failure.clone().filter(|_| would_fail).unwrap_or(Finding::Undecided { advice, looks_slower })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::CheckName;
    use crate::plan::{Plan, Scenario};
    use crate::record::usage::{GpuToken, Usage};
    use crate::record::{Record, sample_record};
    use crate::stats::looks::Looks;

    /// One start for each list, which has a value for prompts of 16 tokens and then for longer ones.
    fn side(starts: &[&[f64]]) -> Vec<Record> {
        let token = |(place, &value): (usize, &f64)| GpuToken {
            start: 0,
            prompt_tokens: 16 << place,
            time_ms: value,
            kernels: value,
            reads: value,
        };
        let record = |(round, values): (usize, &&[f64])| {
            let untraced = (values.is_empty() && round > 0).then(|| "dropped".into());
            let usage =
                Usage { gpu_tokens: values.iter().enumerate().map(token).collect(), untraced, ..Usage::default() };
            Record { round, process_usage: Some(Box::new(usage)), ..sample_record(10.0, &[5.0]) }
        };
        starts.iter().enumerate().map(record).collect()
    }

    fn judged(name: &str, limits: [Option<f64>; 2], before: &[&[f64]], after: &[&[f64]]) -> CheckResult {
        let [tolerance, budget] = limits;
        let checks = vec![Check { name: name.parse::<CheckName>().unwrap(), tolerance, budget, line: None }];
        let scenario = Scenario { name: "chat".into(), requests: None, checks, sla: None, capacity: None };
        let (plan, looks, graphs) =
            (Plan { scenarios: vec![scenario], ..Plan::default() }, Looks::once(), BTreeMap::new());
        let [before, after] = [before, after].map(|starts| crate::record::Records::from(side(starts)));
        let [baseline, candidate] = [&before, &after].map(|records| records.observe(&graphs));
        Comparison::new(&plan, Baseline::Paired(baseline), candidate, looks, 0).judge_all().unwrap().remove(0)
    }

    #[test]
    fn one_start_passes_and_three_fail() {
        let after = |starts: usize, time: f64| {
            judged("gpu_time", [Some(0.02), None], &vec![&[2.010][..]; starts], &vec![&[time][..]; starts])
        };
        assert_eq!(after(1, 2.008).verdict(), Verdict::Pass);
        assert!(after(2, 2.155).is_open() && after(2, 2.155).looks_slower());
        assert_eq!(after(3, 2.155).verdict(), Verdict::Regression);
        assert!(after(1, 2.045).verdict() == Verdict::Inconclusive && !after(1, 2.045).is_open());
        assert_eq!(after(3, 2.052).verdict(), Verdict::Regression);
    }

    #[test]
    fn counts_are_exact_even_from_none() {
        let after =
            |before: f64, count: f64| judged("gpu_reads", [Some(0.0), None], &[&[before][..]; 3], &[&[count][..]; 3]);
        assert_eq!([after(1.0, 1.0).verdict(), after(0.0, 0.0).verdict()], [Verdict::Pass; 2]);
        assert_eq!([after(580.0, 581.0).verdict(), after(0.0, 1.0).verdict()], [Verdict::Regression; 2]);
        let shown = after(1.0, 2.0).evidence;
        assert_eq!((shown.figures.candidate_ms, shown.rate.unwrap().candidate.value), (None, Some(2.0)));
    }

    #[test]
    fn an_engine_that_differs_from_start_to_start_does_not_fail() {
        let result = judged("gpu_kernels", [Some(0.0), None], &[&[580.0], &[590.0], &[580.0]], &[&[590.0][..]; 3]);
        assert_eq!(result.verdict(), Verdict::Inconclusive);
    }

    #[test]
    fn one_prompt_length_fails_it_and_a_budget_holds_for_each() {
        let (before, after) = ([&[2.0, 3.87][..]; 3], [&[2.0, 6.92][..]; 3]);
        let result = judged("gpu_time", [Some(0.05), None], &before, &after);
        assert_eq!((result.verdict(), result.evidence.length.unwrap().max), (Verdict::Regression, 32));
        let under = |budget| judged("gpu_time", [None, Some(budget)], &before, &after).verdict();
        assert_eq!([under(5.0), under(7.0)], [Verdict::Regression, Verdict::Pass]);
    }

    #[test]
    fn a_later_trace_that_fails_ends_the_waiting_and_is_told() {
        let result = judged("gpu_time", [Some(0.02), None], &[&[2.0], &[2.0]], &[&[2.2], &[]]);
        assert_eq!(result.findings, [Finding::GpuUntraced { role: Role::Candidate, cause: Some("dropped".into()) }]);
    }

    #[test]
    fn a_side_without_a_trace_does_not_pass_even_within_its_budget() {
        for (before, after, role) in [(&[][..], &[2.0][..], Role::Baseline), (&[2.0], &[], Role::Candidate)] {
            let result = judged("gpu_time", [Some(0.05), Some(9.0)], &[before], &[after]);
            assert_eq!(result.findings, [Finding::GpuUntraced { role, cause: None }]);
            assert!(result.verdict() == Verdict::Inconclusive && !result.is_open());
        }
    }
}

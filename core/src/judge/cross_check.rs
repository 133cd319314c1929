//! Turns that interrupt a request, against requests that ran straight through.
//!
//! A timer, a GPU or another machine goes on while a side is stopped, and token turns stop the clock between tokens.
//! Either can hide a cost or make one up. The straight requests are few and noisy, but they are what users meet.

use std::collections::BTreeMap;
use std::f64::consts::SQRT_2;

use super::{CheckResult, Comparison, Finding, Limit};
use crate::metric::{CheckName, Metric, Statistic};
use crate::note::Switch;
use crate::observations::pairs::Pair;
use crate::observations::{Observations, Subject, Way};
use crate::record::Record;
use crate::stats::GROSS_FACTOR;
use crate::stats::describe::{log_ms, mean, median, quantile, squared_deviations, statistic_of};
use crate::stats::looks::STARTS_TO_PASS;
use crate::stats::paired::{Mean, Round};

/// Standard errors. Moving to request turns for nothing costs time, and may leave a small slowdown undecided.
const ERRORS_TO_DISAGREE: f64 = 5.0;

/// The middle half of a request's gaps spans 2% of their median in a CUDA graph, and 19% where the host is the limit.
const STEADY_SPREAD: f64 = 0.04;
const FEWEST_GAPS: usize = 8;

/// A change, as each way of measuring sees it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Disagreement {
    pub metric: Metric,
    pub paced: f64,
    pub straight: f64,
}

/// In logs.
struct BothWays {
    paced: f64,
    straight: f64,
    /// Of the difference between them.
    error: f64,
    rounds: usize,
}

/// What the straight requests have to say against a result that has a tolerance.
pub(super) fn findings(
    comparison: &Comparison,
    subject: Subject,
    check: CheckName,
    result: &CheckResult,
) -> Vec<Finding> {
    let (Some(pair), Some(tolerance)) = (comparison.pair_in_turns(), result.evidence.tolerance) else {
        return Vec::new();
    };
    let is_own_time = check.metric.is_time() && !subject.is_route;
    let (metric, statistic) =
        if is_own_time { (check.metric, check.statistic) } else { (Metric::Total, Statistic::Mean) };
    let limit = tolerance.ln_1p();
    let mut findings = Vec::new();
    for scenario in pair.candidate.scenarios_in(subject).into_iter().map(Subject::scenario) {
        let Some(BothWays { paced, straight, error, rounds }) = both_ways(pair, scenario, metric, statistic) else {
            continue;
        };
        let difference = (straight - paced).abs();
        let is_beyond_chance = rounds >= STARTS_TO_PASS && difference > ERRORS_TO_DISAGREE * error;
        if !statistic.is_far() && is_beyond_chance && difference > limit / 2.0 + 1e-9 {
            let found = Disagreement { metric, paced: paced.exp_m1(), straight: straight.exp_m1() };
            findings.push(Finding::TurnsDisagree(found));
        }
        if paced <= limit && straight > limit + (2.0 * error).min(GROSS_FACTOR.ln()) + 1e-9 {
            findings.push(Finding::SlowerStraightThrough);
        }
        if is_own_time && !statistic.is_far() && straight < limit && paced - straight > 3.0 * error + limit / 2.0 {
            let limits = result.breaches().map(|breach| breach.limit);
            let of_tolerance = limits.filter(|limit| matches!(limit, Limit::Tolerance(_)));
            findings.extend(of_tolerance.map(|limit| Finding::NotSlowerStraightThrough { limit }));
        }
    }
    findings
}

fn both_ways(pair: Pair, scenario: Subject, metric: Metric, statistic: Statistic) -> Option<BothWays> {
    if !pair.candidate.has_paced(scenario.name) {
        return None;
    }
    let ratios = |way| -> BTreeMap<usize, f64> {
        let whole = pair.rounds(scenario, metric, way).into_iter().filter(|(_, round)| !round.is_confirming);
        whole.map(|(number, round): (_, Round)| (number, round.change(statistic))).collect()
    };
    let (paced, straight) = (ratios(Way::Matched), ratios(Way::Straight));
    // Both ways share a round's processes, so the variance between processes cancels.
    let differences: Vec<f64> = straight.iter().filter_map(|(round, ratio)| Some(ratio - paced.get(round)?)).collect();
    let count = differences.len();
    if count == 0 {
        return None;
    }
    // What only the candidate does now and then is not the machine's.
    let drifts = [pair.baseline, pair.candidate].into_iter().filter_map(|side| drift(side, metric, statistic));
    let drift = drifts.reduce(f64::min).unwrap_or(0.0);
    let requests = pair.requests(scenario, Way::Straight).len().max(count);
    let difference = Mean::plain(&differences);
    let error = difference.error.max(SQRT_2 * drift / (requests as f64).sqrt());
    let paced = mean(&Vec::from_iter(paced.into_values()));
    Some(BothWays { paced, straight: paced + difference.value, error, rounds: count })
}

/// How far the machine moves between requests that are alike, as the deviation of their log times.
fn drift(side: Observations, metric: Metric, statistic: Statistic) -> Option<f64> {
    let mut logs = BTreeMap::<_, Vec<f64>>::new();
    for record in side.records {
        let times: Vec<f64> = record.samples(metric).collect();
        let alike = logs.entry((&record.scenario, record.class(), record.paced)).or_default();
        alike.extend((!times.is_empty()).then(|| log_ms(statistic_of(&times, statistic))));
    }
    logs.retain(|_, logs| logs.len() > 1);
    let freedom: usize = logs.values().map(|logs| logs.len() - 1).sum();
    let squares: f64 = logs.values().map(|logs| squared_deviations(logs)).sum();
    (freedom > 0).then(|| (squares / freedom as f64).sqrt())
}

/// Why one round's requests, a list for each side, show that its turns are of no use.
pub fn against_paced_turns(sides: &[Vec<Record>], is_on_gpu: bool) -> Option<Switch> {
    let long_enough = sides.iter().flatten().filter(|record| record.gaps_ms.len() >= FEWEST_GAPS);
    let spread = |gaps: &[f64]| (quantile(gaps, 0.75) - quantile(gaps, 0.25)) / median(gaps);
    let spreads: Vec<f64> = long_enough.map(|record| spread(&record.gaps_ms)).collect();
    if is_on_gpu && !spreads.is_empty() && median(&spreads) <= STEADY_SPREAD {
        return Some(Switch::SteadyWithoutTurns);
    }
    sides.iter().find_map(|side| distortion(side)).map(|factor| Switch::TurnsChangeItsSpeed { factor })
}

/// The least factor between a side's paced and straight requests of one shape, where that is gross for all of them.
fn distortion(side: &[Record]) -> Option<f64> {
    let mut logs = Vec::new();
    for straight in side.iter().filter(|record| !record.paced) {
        let is_alike = |other: &&Record| other.scenario == straight.scenario && other.class() == straight.class();
        let paced = side.iter().filter(|record| record.paced).filter(is_alike);
        let ratio = |paced: &Record| Some(log_ms(paced.value(Metric::Total)?) - log_ms(straight.value(Metric::Total)?));
        logs.extend(paced.filter_map(ratio));
    }
    let least = logs.iter().copied().min_by(|a, b| a.abs().total_cmp(&b.abs()))?;
    (least.abs() > GROSS_FACTOR.ln() && logs.iter().all(|log| log * least > 0.0)).then(|| least.exp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Verdict;
    use crate::judge::samples::{Pairing, judge, plan, rounds, tolerance};
    use crate::record::sample_record;

    /// Each round has three paced requests and a straight one. The machine's speed swings by `drift`.
    fn judged(count: usize, [paced_ms, straight_ms]: [f64; 2], drift: f64) -> CheckResult {
        let side = |paced_ms: f64, straight_ms: f64| {
            rounds(count, |round, request| {
                let gap_ms = if request < 3 { paced_ms } else { straight_ms } * (1.0 + drift * (round % 2) as f64);
                Record { paced: request < 3, ..sample_record(50.0, &[gap_ms; 8]) }
            })
        };
        let plan = plan([tolerance("tpot.p50", 0.05)]);
        judge(&plan, &side(10.0, 10.0), &side(paced_ms, straight_ms), Pairing::Paired).remove(0)
    }

    fn disagrees(result: &CheckResult) -> bool {
        result.findings.iter().any(|finding| matches!(finding, Finding::TurnsDisagree(_)))
    }

    #[test]
    fn a_difference_within_the_machines_drift_shows_no_hidden_cost() {
        let result = judged(2, [10.0, 10.7], 0.1);
        assert_eq!(result.verdict(), Verdict::Pass, "{result:?}");
    }

    #[test]
    fn straight_requests_that_look_slower_keep_it_open() {
        for (straight_ms, drift) in [(10.7, 0.0), (12.5, 0.1), (16.0, 2.0)] {
            let result = judged(2, [10.0, straight_ms], drift);
            assert!(result.verdict() == Verdict::Inconclusive && result.is_open(), "{result:?}");
            assert_eq!(disagrees(&result), drift == 0.0);
        }
    }

    #[test]
    fn a_slowdown_that_only_the_turns_show_does_not_fail() {
        let result = judged(8, [30.0, 10.2], 0.02);
        assert!(result.verdict() == Verdict::Inconclusive && disagrees(&result), "{result:?}");
        assert_eq!(judged(8, [12.0, 12.0], 0.02).verdict(), Verdict::Regression);
    }

    #[test]
    fn turns_that_change_a_sides_speed_either_way_are_of_no_use() {
        let found = |paced_ms: f64| {
            let side = vec![Record { paced: true, ..sample_record(paced_ms, &[]) }, sample_record(100.0, &[])];
            against_paced_turns(&[side], false).is_some()
        };
        assert_eq!([50.0, 80.0, 130.0, 200.0].map(found), [true, false, false, true]);
    }
}

//! Token turns against requests run straight through.
//!
//! Turns stop the clock between tokens, so they can hide a cost that lives there: a background
//! thread, overlapped GPU work, a sleep to a deadline.

use std::f64::consts::SQRT_2;

use super::Comparison;
use crate::metric::{CheckName, Metric, Statistic};
use crate::note::Switch;
use crate::observations::pairs::Pair;
use crate::observations::{Subject, Way};
use crate::record::Record;
use crate::stats::describe::{interquartile_mean, log_ms, mean, median, quantile};
use crate::stats::luck::Noise;
use crate::stats::paired::{self, Round};
use crate::stats::{GROSS_FACTOR, Risk};

/// At each look. A needless move to request turns costs time, and may leave a small slowdown undecided.
const RISK: Risk = Risk { false_failure: 0.0025, false_pass: 0.0025 };

/// A steady difference under this is no reason to give up the sharper method.
const NEGLIGIBLE: f64 = 0.005;

/// The middle half of a request's gaps spans 2% of their median in a CUDA graph, and 19% where the host is the limit.
const STEADY_SPREAD: f64 = 0.04;
const FEWEST_GAPS: usize = 8;

/// The change of a scenario's TPOT, as each way of measuring sees it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Disagreement {
    pub paced: f64,
    pub straight: f64,
}

/// `Some` when the interval of the difference between the two ways excludes zero.
pub fn disagreement(pair: Pair, scenario: &str) -> Option<Disagreement> {
    if !pair.candidate.has_paced(scenario) {
        return None;
    }
    let rounds = |way| pair.rounds(Subject::scenario(scenario), Metric::Tpot, way);
    let (paced, straight) = (rounds(Way::Matched), rounds(Way::Straight));
    let ratio = |round: &Round| round.log_ratio(Statistic::Mean);
    let both: Vec<(&Round, &Round)> =
        paced.iter().filter_map(|(number, round)| Some((round, straight.get(number)?))).collect();
    let differences: Vec<f64> = both.iter().map(|(paced, straight)| ratio(straight) - ratio(paced)).collect();
    // Both ways share a round's processes, so load order has already cancelled.
    let mut difference = paired::Mean::of(&differences, &[], 0.0)?;
    // Few rounds can agree by chance. Each of the two ways is at least as noisy as the paced requests are.
    if let Some(noise) = Noise::of(&Vec::from_iter(paced.values().cloned()), Statistic::Mean) {
        difference.error = difference.error.max(SQRT_2 * noise.error(differences.len()));
    }
    let interval = difference.interval(RISK);
    (interval.is_over(NEGLIGIBLE) || interval.is_under(-NEGLIGIBLE)).then(|| {
        let paced = mean(&both.iter().map(|(paced, _)| ratio(paced)).collect::<Vec<_>>());
        Disagreement { paced: paced.exp_m1(), straight: (paced + mean(&differences)).exp_m1() }
    })
}

/// Why one round's requests, of all sides, show token turns to be of no use on a GPU.
pub fn against_token_turns(requests: &[&Record]) -> Option<Switch> {
    let scenario = &requests.iter().find(|record| record.paced && record.gaps_ms.len() >= FEWEST_GAPS)?.scenario;
    let long_enough = requests.iter().filter(|record| record.gaps_ms.len() >= FEWEST_GAPS);
    let spread = |gaps: &[f64]| (quantile(gaps, 0.75) - quantile(gaps, 0.25)) / median(gaps);
    let spreads: Vec<f64> = long_enough.map(|record| spread(&record.gaps_ms)).collect();
    if median(&spreads) <= STEADY_SPREAD {
        return Some(Switch::SteadyWithoutTurns);
    }
    let gaps = |paced: bool| {
        let of_way = requests.iter().filter(move |record| record.scenario == *scenario && record.paced == paced);
        of_way.filter(|record| !record.gaps_ms.is_empty()).map(|record| median(&record.gaps_ms))
    };
    let factor = gaps(true).reduce(f64::min)? / gaps(false).reduce(f64::max)?;
    (factor > GROSS_FACTOR).then_some(Switch::TurnsSlowItDown { factor })
}

/// Whether the requests run straight through, though too noisy to judge by, look over the tolerance.
/// Without this, an early pass could come before a disagreement had the rounds to show.
pub(super) fn is_slower_straight(comparison: &Comparison, subject: Subject, check: CheckName, tolerance: f64) -> bool {
    let CheckName { metric, statistic } = check;
    let Some(pair) = comparison.pair_in_turns() else { return false };
    let is_paced = pair.candidate.scenarios_in(subject).iter().any(|scenario| pair.candidate.has_paced(scenario));
    // The first token is one turn, with nothing between.
    let is_one_turn = metric == Metric::Ttft && !subject.is_route;
    if is_one_turn || !is_paced {
        return false;
    }
    let rounds = pair.rounds(subject, metric, Way::Straight);
    let of_rounds = |statistic| rounds.values().map(|round| round.log_ratio(statistic)).collect::<Vec<f64>>();
    let change = match statistic {
        _ if rounds.is_empty() => return false,
        _ if subject.is_route => interquartile_mean(&of_rounds(Statistic::Mean)),
        // Few rounds hold a stall, so the middle of the rounds would not show what a tail is about.
        far if far.is_far() => mean(&of_rounds(far)),
        // By request, so that a round with many outweighs one with few.
        _ => {
            let of_requests = if metric == Metric::Tbt { Metric::Tpot } else { metric };
            let rounds = pair.rounds(subject, of_requests, Way::Straight).into_values();
            let times = rounds.flat_map(|round| round.baseline.into_iter().zip(round.candidate));
            interquartile_mean(&times.map(|(before, after)| log_ms(after) - log_ms(before)).collect::<Vec<_>>())
        }
    };
    change > tolerance.ln_1p() + 1e-9
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::judge::samples::rounds;
    use crate::observations::Observations;
    use crate::record::sample_record;

    /// Three rounds, each with the candidate's gaps in three paced requests and a straight one. The baseline's are 10 ms.
    fn found(gaps_ms: [f64; 4]) -> Option<Disagreement> {
        let side = |gaps_ms: [f64; 4]| {
            rounds(3, |_, request| Record { paced: request < 3, ..sample_record(50.0, &[gaps_ms[request]; 8]) })
        };
        let (baseline, candidate, graphs) = (side([10.0; 4]), side(gaps_ms), BTreeMap::new());
        let observe = |records| Observations { records, graphs: &graphs };
        disagreement(Pair { baseline: observe(&baseline), candidate: observe(&candidate) }, "chat")
    }

    #[test]
    fn rounds_that_agree_by_chance_show_no_hidden_cost_within_the_noise_of_their_requests() {
        assert_eq!(found([9.8, 10.0, 10.2, 10.5]), None);
        assert_eq!(found([9.8, 10.0, 10.2, 9.5]), None);
    }

    #[test]
    fn a_cost_beyond_that_noise_shows() {
        for (gaps_ms, straight) in [([10.0, 10.0, 10.0, 10.5], 0.05), ([9.8, 10.0, 10.2, 13.0], 0.3)] {
            let found = found(gaps_ms).unwrap();
            assert!(found.paced.abs() < 1e-9 && (found.straight - straight).abs() < 1e-9, "{found:?}");
        }
    }
}

//! Token turns against requests run straight through.
//!
//! Turns stop the clock between tokens, so they can hide a cost that lives there: a background
//! thread, overlapped GPU work, a sleep to a deadline.

use super::Trial;
use crate::metric::{CheckName, Metric, Statistic};
use crate::observations::pairs::Pair;
use crate::observations::{Subject, Way};
use crate::stats::Risk;
use crate::stats::describe::{interquartile_mean, mean};
use crate::stats::paired::{self, Round};

/// At each look. A needless move to request turns costs time, and no verdict.
const RISK: Risk = Risk { false_failure: 0.0025, false_pass: 0.0025 };

/// A steady difference under this is no reason to give up the sharper method.
const NEGLIGIBLE: f64 = 0.005;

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
    let interval = paired::Mean::of(&differences, &[], 0.0)?.interval(RISK);
    (interval.is_over(NEGLIGIBLE) || interval.is_under(-NEGLIGIBLE)).then(|| {
        let paced = mean(&both.iter().map(|(paced, _)| ratio(paced)).collect::<Vec<_>>());
        Disagreement { paced: paced.exp_m1(), straight: (paced + mean(&differences)).exp_m1() }
    })
}

/// Whether the requests run straight through, though too noisy to judge by, look over the tolerance.
/// Without this, an early pass could come before a disagreement had the rounds to show.
pub(super) fn is_slower_straight(trial: &Trial, subject: Subject, check: CheckName, tolerance: f64) -> bool {
    let CheckName { metric, statistic } = check;
    let Some(pair) = trial.pair_in_turns() else { return false };
    let is_paced = pair.candidate.scenarios_in(subject).iter().any(|scenario| pair.candidate.has_paced(scenario));
    // The first token is one turn, with nothing between.
    let is_one_turn = metric == Metric::Ttft && !subject.is_route;
    if is_one_turn || !is_paced {
        return false;
    }
    let rounds = pair.rounds(subject, metric, Way::Straight);
    // Few rounds hold a stall, so the middle of the rounds would not show what a tail is about.
    let (of_round, of_all): (Statistic, fn(&[f64]) -> f64) = match statistic {
        Statistic::Mean | Statistic::MEDIAN => (Statistic::Mean, interquartile_mean),
        _ if subject.is_route => (Statistic::Mean, interquartile_mean),
        far => (far, mean),
    };
    let ratios: Vec<f64> = rounds.values().map(|round| round.log_ratio(of_round)).collect();
    !ratios.is_empty() && of_all(&ratios) > tolerance.ln_1p() + 1e-9
}

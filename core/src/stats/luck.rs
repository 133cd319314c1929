//! The change from few rounds, with an allowance for the luck that so few processes cannot show.
//!
//! A round's change varies by its processes' luck, which has a known bound, and by its requests' noise, which the
//! requests themselves show. Together these bound a round's spread before there are enough rounds to measure it.

use super::describe::{log_ms, mean, sorted, squared_deviations, student};
use super::looks::FIRST_LOOK;
use super::paired::{Mean, Round};
use super::{Estimate, Risk};
use crate::metric::Statistic;

/// As standard deviations of a pair's log ratio. On one core 0.5% to 0.8% were recorded, and on free cores 3.6%.
pub const ON_THE_SAME_CORE: f64 = 0.012;
pub const ON_FREE_CORES: f64 = 0.04;
pub const OF_MEMORY: f64 = 0.01;

/// Two rounds that agree say too little about whether the allowance holds on this machine.
pub const ROUNDS_TO_FAIL: usize = 3;
/// Rounds that spread by more than this many times the bound show that it does not hold.
const MOST_EXCESS: f64 = 1.5;
/// The allowance is itself trusted only as far as a spread that was measured over this many rounds.
const MOST_FREEDOM: f64 = 20.0;
/// In logs. What the order of starting explains beyond this is taken for luck.
const ORDER_EFFECT: f64 = 0.01;

/// The variance that the noise of its requests gives the typical round's change.
#[derive(Clone, Copy)]
pub struct Noise {
    variance: f64,
    freedom: f64,
}

impl Noise {
    pub const NONE: Self = Self { variance: 0.0, freedom: MOST_FREEDOM };

    /// From rounds with one sample a request. `None` unless some round has several.
    pub fn of(rounds: &[Round], statistic: Statistic) -> Option<Self> {
        let (mut weighted, mut freedom) = (0.0, 0.0);
        for round in rounds {
            let ratios =
                round.baseline.iter().zip(&round.candidate).map(|(&before, &after)| log_ms(after) - log_ms(before));
            let ratios = sorted(&ratios.collect::<Vec<_>>());
            // Yuen's variance of a trimmed mean, which with nothing trimmed is that of the mean.
            let trimmed = if statistic == Statistic::MEDIAN { ratios.len() / 4 } else { 0 };
            let (least, most) = (ratios[trimmed], ratios[ratios.len() - 1 - trimmed]);
            let winsorized: Vec<f64> = ratios.iter().map(|ratio| ratio.clamp(least, most)).collect();
            let kept = (ratios.len() - 2 * trimmed) as f64;
            weighted += squared_deviations(&winsorized) / kept * ratios.len() as f64;
            freedom += kept - 1.0;
        }
        let share_of_a_request: Vec<f64> = rounds.iter().map(|round| 1.0 / round.candidate.len() as f64).collect();
        (freedom >= 2.0).then(|| Self { variance: weighted / freedom * mean(&share_of_a_request), freedom })
    }

    /// What it adds to the mean of so many rounds, as a standard error.
    pub fn error(self, rounds: usize) -> f64 {
        (self.variance / rounds as f64).sqrt()
    }
}

/// The relative change of a median or a mean. `None` where the rounds differ by more than `luck` and `noise` explain.
pub fn change(rounds: &[Round], statistic: Statistic, luck: f64, noise: Noise, risk: Risk) -> Option<Estimate> {
    let of_round =
        |round: &Round| if statistic == Statistic::MEDIAN { round.shift() } else { round.log_ratio(statistic) };
    let seen = Mean::of(&rounds.iter().map(of_round).collect::<Vec<_>>(), rounds, ORDER_EFFECT)?;
    let variance = luck * luck + noise.variance;
    let error = (variance / rounds.len() as f64).sqrt();
    if seen.error > MOST_EXCESS * error {
        return None;
    }
    // Satterthwaite's rule. Only the noise is an estimate.
    let freedom = (noise.freedom * (variance / noise.variance).powi(2)).min(MOST_FREEDOM);
    let reach = |risk| student(risk, freedom as usize) * error.max(seen.error);
    // Few rounds can agree by chance where the luck is far over its allowance, so failing on them takes more.
    let caution = (FIRST_LOOK as f64 / rounds.len() as f64).max(1.0);
    Some(Estimate::around(seen.value, caution * reach(risk.false_failure), reach(risk.false_pass)).map(f64::exp_m1))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.001, false_pass: 0.01 };

    fn of(logs: &[[f64; 2]], luck: f64) -> Option<Estimate> {
        let round = |logs: &[f64; 2]| Round {
            baseline: vec![10.0; 2],
            candidate: logs.map(|log| 10.0 * log.exp()).into(),
            candidate_first: None,
        };
        let rounds: Vec<Round> = logs.iter().map(round).collect();
        let found = change(&rounds, Statistic::MEDIAN, luck, Noise::of(&rounds, Statistic::MEDIAN)?, RISK)?;
        Some(found.map(f64::ln_1p))
    }

    #[test]
    fn rounds_that_agree_exactly_still_leave_room_for_luck() {
        // 2% over the root of 4 rounds, times 3.552 (and 1.5, for so few rounds) and 2.528.
        let found = of(&[[0.1; 2]; 4], 0.02).unwrap();
        assert!(
            (found.low.unwrap() - 0.046_72).abs() < 1e-4 && (found.high.unwrap() - 0.125_28).abs() < 1e-4,
            "{found:?}"
        );
    }

    #[test]
    fn noisy_requests_widen_it_although_the_rounds_agree() {
        // Each round's mean has a variance of 0.05 squared, with 4 degrees of freedom, where t is 3.747.
        let found = of(&[[-0.05, 0.05]; 4], 0.0).unwrap();
        assert!((found.high.unwrap() - 0.093_67).abs() < 1e-4, "{found:?}");
    }

    #[test]
    fn rounds_that_differ_by_more_than_the_allowance_get_no_interval() {
        assert!(of(&[[0.0; 2], [0.02; 2], [0.01; 2]], 0.012).is_some());
        assert!(of(&[[0.0; 2], [0.06; 2], [0.03; 2]], 0.012).is_none());
    }
}

//! The change from few rounds, by what is known of their variance.
//!
//! A round's change varies between pairs of processes, by an amount that has a known bound, and with the noise of its
//! requests, which the requests themselves show. Together these bound the change before there are enough rounds to
//! measure their spread.

use super::describe::{log_ms, mean, squared_deviations, student};
use super::paired::Round;
use super::{Estimate, Risk};

/// As standard deviations of a pair's log ratio. On one core 0.5% to 0.8% were recorded, and on free cores 3.6%.
pub const ON_THE_SAME_CORES: f64 = 0.012;
pub const ON_FREE_CORES: f64 = 0.04;
/// Of sides that have one GPU in turn, and as long as its speed is steady.
pub const ON_ONE_CARD: f64 = 0.015;
pub const OF_MEMORY: f64 = 0.01;
pub const OF_A_LOAD_TIME: f64 = 0.08;

/// Of one request's log ratio, until the requests show their own.
pub const OF_A_REQUEST: f64 = 0.03;

/// What is known beforehand is trusted only as far as a spread that was measured over this many rounds.
const MOST_FREEDOM: f64 = 30.0;
/// Rounds that spread by more than this many times what is known show that it does not hold.
const MOST_EXCESS: f64 = 2.0;

/// Of log ratios.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Variance {
    pub between_processes: f64,
    pub of_a_request: f64,
    /// The degrees of freedom of the latter.
    freedom: f64,
}

impl Variance {
    /// From two standard deviations, of which the second is a guess.
    pub fn assumed(between_processes: f64, of_a_request: f64) -> Self {
        Self { between_processes: between_processes.powi(2), of_a_request: of_a_request.powi(2), freedom: 2.0 }
    }

    /// With the guess replaced by the variances that single requests show among their own tokens.
    pub fn shown_by_tokens(self, variances: &[f64]) -> Self {
        if variances.is_empty() {
            return self;
        }
        Self { of_a_request: mean(variances), freedom: (4.0 * variances.len() as f64).min(20.0), ..self }
    }

    /// Takes in rounds that have one sample a request.
    pub fn updated(self, rounds: &[Round]) -> Self {
        let (mut squares, mut freedom) = (self.of_a_request * self.freedom, self.freedom);
        for ratios in rounds.iter().map(Round::log_ratios) {
            squares += squared_deviations(&ratios);
            freedom += (ratios.len() - 1) as f64;
        }
        Self { of_a_request: squares / freedom, freedom, ..self }
    }

    /// For sides that run at different times. What moves from one request to the next then moves whole rounds too.
    pub fn with_drift(self) -> Self {
        Self { between_processes: self.between_processes + self.of_a_request, ..self }
    }

    /// With as much between processes as the rounds' log ratios show, each given with its number of requests.
    pub fn widened_by(self, rounds: &[(f64, usize)]) -> Self {
        let ratios = Vec::from_iter(rounds.iter().map(|&(ratio, _)| ratio));
        let of_requests: f64 = rounds.iter().map(|&(_, requests)| self.of_a_request / requests as f64).sum();
        let shown = (squared_deviations(&ratios) - of_requests) / rounds.len().saturating_sub(1).max(1) as f64;
        Self { between_processes: self.between_processes.max(shown), ..self }
    }

    pub fn of_a_round(self, requests: f64) -> f64 {
        self.between_processes + self.of_a_request / requests
    }

    /// By Satterthwaite's rule, in which only the requests' part is an estimate.
    fn freedom_of_a_round(self, requests: f64) -> usize {
        let of_requests = (self.of_a_request / requests).max(f64::MIN_POSITIVE);
        (self.freedom * (self.of_a_round(requests) / of_requests).powi(2)).min(MOST_FREEDOM) as usize
    }

    /// How far above its value an interval would reach after so many further rounds of so many requests.
    pub fn margin_after(self, rounds: usize, requests: usize, risk: f64) -> f64 {
        let then = Self { freedom: self.freedom + (rounds * (requests - 1)) as f64, ..self };
        let requests = requests as f64;
        student(risk, then.freedom_of_a_round(requests)) * (then.of_a_round(requests) / rounds as f64).sqrt()
    }

    /// The relative change from each round's log ratio and its number of requests. There must be a round.
    pub fn change(self, rounds: &[(f64, usize)], risk: Risk) -> Estimate {
        let weighted = || rounds.iter().map(|&(ratio, requests)| (ratio, self.of_a_round(requests as f64).recip()));
        let weight: f64 = weighted().map(|(_, weight)| weight).sum();
        let value = weighted().map(|(ratio, weight)| ratio * weight).sum::<f64>() / weight;
        let scatter: f64 = weighted().map(|(ratio, weight)| weight * (ratio - value).powi(2)).sum();
        let excess = (scatter / (rounds.len() - 1).max(1) as f64).sqrt().max(1.0);
        let requests = mean(&rounds.iter().map(|&(_, requests)| requests as f64).collect::<Vec<_>>());
        let freedom = if excess < MOST_EXCESS { self.freedom_of_a_round(requests) } else { rounds.len() - 1 };
        let reach = |risk| student(risk, freedom) * excess / weight.sqrt();
        Estimate::around(value, reach(risk.false_failure), reach(risk.false_pass)).map(f64::exp_m1)
    }
}

/// The variance of one request's log ratio of TPOT, from its pairs of gaps.
pub fn among_tokens(baseline: &[f64], candidate: &[f64]) -> Option<f64> {
    if baseline.len() != candidate.len() || baseline.len() < 4 {
        return None;
    }
    let ratios: Vec<f64> = baseline.iter().zip(candidate).map(|(&a, &b)| log_ms(b) - log_ms(a)).collect();
    Some(squared_deviations(&ratios) / (ratios.len() * (ratios.len() - 1)) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.001, false_pass: 0.01 };

    fn high(variance: Variance, rounds: &[(f64, usize)]) -> f64 {
        variance.change(rounds, RISK).high.unwrap().ln_1p()
    }

    #[test]
    fn rounds_that_agree_exactly_still_leave_room_for_their_processes() {
        // 2% over the root of 4 rounds, times 2.457.
        assert!((high(Variance::assumed(0.02, 0.0), &[(0.1, 2); 4]) - 0.124_57).abs() < 1e-4);
    }

    #[test]
    fn noisy_requests_widen_it_although_the_rounds_agree() {
        let round = Round { baseline: vec![10.0; 2], candidate: vec![9.0, 11.0], ..Round::default() };
        let variance = Variance::assumed(0.01, 0.03);
        let noisy = variance.updated(&vec![round; 4]);
        assert!(high(noisy, &[(0.0, 2); 4]) > 0.12 && high(variance, &[(0.0, 2); 4]) < 0.09);
    }

    #[test]
    fn rounds_that_differ_by_more_than_is_known_speak_for_themselves() {
        let variance = Variance::assumed(0.012, 0.0);
        assert!(high(variance, &[(-0.005, 1), (0.005, 1)]) < 0.03);
        assert!(high(variance, &[(-0.03, 1), (0.03, 1)]) > 0.9);
    }

    #[test]
    fn a_round_of_many_requests_outweighs_one_of_few() {
        let found = Variance::assumed(0.0, 0.1).change(&[(0.1, 1), (0.0, 9)], RISK);
        assert!((found.value.unwrap().ln_1p() - 0.01).abs() < 1e-9);
    }
}

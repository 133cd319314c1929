//! Whether a change of the decoding speed depends on a token's position in its answer.

use serde::{Deserialize, Serialize};

use crate::observations::pairs::Pair;
use crate::observations::{Subject, Way};
use crate::record::Length;
use crate::stats::describe::{deviation, interquartile_mean, log_ms, mean, student};

/// Over all the places where an answer could be split.
const RISK: f64 = 0.001;
/// In logs.
const LEAST_DIFFERENCE: f64 = 0.03;
const FEWEST_REQUESTS: usize = 3;
const FEWEST_GAPS: usize = 2;

/// An answer in two parts whose tokens changed differently.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// `None` where the scenario has one prompt length.
    pub length: Option<Length>,
    /// The first of the later part, counting from 1.
    pub token: usize,
    pub change_before: f64,
    pub change_from: f64,
}

impl Split {
    fn size(self) -> f64 {
        (self.change_from.ln_1p() - self.change_before.ln_1p()).abs()
    }
}

/// The largest at any of the `lengths`.
pub fn split(pair: Pair, scenario: Subject, lengths: Vec<Length>) -> Option<Split> {
    let lengths = if lengths.is_empty() { vec![None] } else { lengths.into_iter().map(Some).collect() };
    let splits = lengths.into_iter().filter_map(|length| split_of(&log_ratios(pair, scenario.at(length)), length));
    splits.max_by(|a, b| a.size().total_cmp(&b.size()))
}

/// Of each gap of each request, as far as all requests reach. Chunks of several tokens have no positions.
fn log_ratios(pair: Pair, scenario: Subject) -> Vec<Vec<f64>> {
    let mut requests: Vec<Vec<f64>> = Vec::new();
    for (before, after) in pair.requests(scenario, Way::Matched) {
        if [before, after].iter().all(|record| record.succeeded() && record.gaps_ms.len() + 1 == record.tokens()) {
            requests.push(before.gaps_ms.iter().zip(&after.gaps_ms).map(|(&a, &b)| log_ms(b) - log_ms(a)).collect());
        }
    }
    let shortest = requests.iter().map(Vec::len).min().unwrap_or(0);
    requests.iter_mut().for_each(|gaps| gaps.truncate(shortest));
    requests
}

fn split_of(requests: &[Vec<f64>], length: Option<Length>) -> Option<Split> {
    let gaps = requests.first().filter(|_| requests.len() >= FEWEST_REQUESTS)?.len();
    let typical = |gap: usize| interquartile_mean(&requests.iter().map(|request| request[gap]).collect::<Vec<_>>());
    let at = best_split(&(0..gaps).map(typical).collect::<Vec<_>>())?;

    let (before, from): (Vec<f64>, Vec<f64>) =
        requests.iter().map(|request| (interquartile_mean(&request[..at]), interquartile_mean(&request[at..]))).unzip();
    let differences: Vec<f64> = before.iter().zip(&from).map(|(before, from)| from - before).collect();
    let error = deviation(&differences) / (requests.len() as f64).sqrt();
    let margin = student(RISK / gaps as f64, requests.len() - 1) * error;
    let (change_before, change_from) = (mean(&before).exp_m1(), mean(&from).exp_m1());
    let split = Split { length, token: at + 2, change_before, change_from };
    (split.size() > margin.max(LEAST_DIFFERENCE)).then_some(split)
}

/// Where two levels fit the values best.
fn best_split(values: &[f64]) -> Option<usize> {
    let (count, average) = (values.len(), mean(values));
    let (mut excess, mut fits) = (0.0, Vec::new());
    for (at, value) in (1..).zip(values) {
        excess += value - average;
        if at >= FEWEST_GAPS && at + FEWEST_GAPS <= count {
            fits.push((at, excess * excess / (at * (count - at)) as f64));
        }
    }
    fits.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn found(seed: u64, log_ratio: fn(usize) -> f64) -> Option<Split> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let request = |_| (2..=64).map(|token| log_ratio(token) + random.random_range(-0.1..0.1)).collect();
        split_of(&(0..6).map(request).collect::<Vec<Vec<f64>>>(), None)
    }

    #[test]
    fn a_slowdown_from_one_token_on_is_placed_there() {
        let split = found(0, |token| if token >= 40 { 0.4_f64.ln_1p() } else { 0.0 }).unwrap();
        assert_eq!(split.token, 40);
        assert!(split.change_before.abs() < 0.02 && (split.change_from - 0.4).abs() < 0.03, "{split:?}");
    }

    #[test]
    fn an_even_change_is_not_split() {
        assert!((0..200).all(|seed| found(seed, |_| 0.2).is_none()));
    }
}

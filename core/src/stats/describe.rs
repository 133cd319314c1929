//! Plain statistics of a sample. The sample must not be empty.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::metric::Statistic;

/// The share of samples that `tail` averages.
pub const TAIL_SHARE: f64 = 0.03;

/// The logarithm of a time in ms. A coarse timer can read zero, which counts as a microsecond.
pub fn log_ms(time: f64) -> f64 {
    time.max(1e-3).ln()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample standard deviation; needs two values.
pub fn deviation(values: &[f64]) -> f64 {
    (squared_deviations(values) / (values.len() - 1) as f64).sqrt()
}

pub fn squared_deviations(values: &[f64]) -> f64 {
    let centre = mean(values);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// The mean of the middle half: as robust as a median, and steadier.
pub fn interquartile_mean(values: &[f64]) -> f64 {
    let quarter = values.len() / 4;
    mean(&sorted(values)[quarter..values.len() - quarter])
}

/// The nearest-rank quantile, so always one of the values.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let rank = ((share * values.len() as f64 - 1e-9).ceil() as usize).clamp(1, values.len());
    *values.to_vec().select_nth_unstable_by(rank - 1, f64::total_cmp).1
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn statistic_of(values: &[f64], statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Mean => mean(values),
        Statistic::Percentile(percent) => quantile(values, percent / 100.0),
        Statistic::Tail => {
            let slowest = (TAIL_SHARE * values.len() as f64 - 1e-9).ceil() as usize;
            mean(&sorted(values)[values.len() - slowest..])
        }
    }
}

/// The fewest samples that say anything about a statistic.
pub fn samples_needed(statistic: Statistic) -> usize {
    match statistic {
        Statistic::Mean => 1,
        // With fewer, all samples fall on one side of the true percentile more than 1 time in 20.
        Statistic::Percentile(percent) => (0.05_f64.ln() / (percent.max(100.0 - percent) / 100.0).ln()).ceil() as usize,
        // With fewer, a stall on 2% of tokens goes unseen more than 1 time in 25,000.
        Statistic::Tail => 500,
    }
}

/// The Student quantile that is exceeded with probability `risk`.
pub fn student(risk: f64, degrees_of_freedom: usize) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom as f64).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - risk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_of_one_to_a_hundred() {
        let values: Vec<f64> = (1..=100).rev().map(f64::from).collect();
        assert_eq!(statistic_of(&values, Statistic::Percentile(95.0)), 95.0);
        assert_eq!(statistic_of(&values, Statistic::Percentile(7.0)), 7.0);
        assert_eq!(statistic_of(&values, Statistic::Tail), 99.0);
        assert_eq!(statistic_of(&values, Statistic::Mean), 50.5);
        assert_eq!(interquartile_mean(&[1000.0, 2.0, 4.0, 0.0]), 3.0);
    }

    #[test]
    fn higher_percentiles_need_more_samples() {
        assert_eq!([50.0, 95.0, 99.0].map(|percent| samples_needed(Statistic::Percentile(percent))), [5, 59, 299]);
    }
}

//! One side's statistic in ms, with the interval that a budget is held against.

use statrs::distribution::{ContinuousCDF, Normal};

use super::describe::{deviation, log_ms, mean, samples_needed, sorted, squared_deviations, statistic_of, student};
use super::share::rank_bounds;
use super::{Estimate, Risk};
use crate::metric::Statistic;

/// Found by simulation on recorded rounds, whose speeds are neither normal nor quite independent.
const MARGIN: f64 = 1.5;

/// From measured samples, one non-empty list a round. A statistic that they cannot support has no value.
pub fn measured(rounds: &[Vec<f64>], statistic: Statistic, risk: Risk) -> Estimate {
    let pool = sorted(&rounds.concat());
    if pool.is_empty() {
        return Estimate::default();
    }
    let mut estimate = spread_around(statistic_of(&pool, statistic), rounds, statistic, risk);
    if let Statistic::Percentile(percent) = statistic {
        // However steady the rounds, a percentile is known no better than its count of samples allows.
        let (low, high) = rank_bounds(pool.len(), percent / 100.0, risk);
        // Without a rank to bound it, a budget is still broken when even the fastest sample is over it.
        estimate.low = estimate.low.map(|bound| bound.min(pool[low.unwrap_or(0)]));
        estimate.high = estimate.high.zip(high).map(|(bound, rank)| bound.max(pool[rank]));
    }
    if pool.len() < samples_needed(statistic) {
        estimate.high = None;
        // The middle of a few is still a fair figure, and their slowest is no far percentile.
        if statistic != Statistic::MEDIAN {
            estimate.value = None;
        }
    }
    estimate
}

/// An interval around `value`, from how the statistic varies between rounds.
pub fn spread_around(value: f64, rounds: &[Vec<f64>], statistic: Statistic, risk: Risk) -> Estimate {
    if rounds.len() < 2 {
        return Estimate::without_interval(value);
    }
    let logs: Vec<f64> = rounds.iter().map(|round| log_ms(statistic_of(round, statistic))).collect();
    let z = match statistic {
        Statistic::Mean => 0.0,
        Statistic::Percentile(percent) => Normal::standard().inverse_cdf(percent / 100.0),
        Statistic::Tail => Normal::standard().inverse_cdf(0.985),
    };
    let count = logs.len() as f64;
    let error = MARGIN * deviation(&logs) * (1.0 / independent_rounds(&logs) + z * z / (2.0 * (count - 1.0))).sqrt();
    let reach = |risk| student(risk, logs.len() - 1) * error;
    Estimate::around(0.0, reach(risk.false_failure), reach(risk.false_pass)).map(|log| value * log.exp())
}

/// How many independent rounds these are worth, given that a drifting machine makes neighbours alike.
fn independent_rounds(logs: &[f64]) -> f64 {
    let (count, centre) = (logs.len() as f64, mean(logs));
    let alike =
        logs.windows(2).map(|pair| (pair[0] - centre) * (pair[1] - centre)).sum::<f64>() / squared_deviations(logs);
    // A short series understates its own correlation, and this is only an estimate, so one standard error is added.
    let memory = (alike + (1.0 + 3.0 * alike) / count + count.sqrt().recip()).clamp(0.0, 1.0);
    (count * (1.0 - memory) / (1.0 + memory)).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.001, false_pass: 0.01 };
    const P95: Statistic = Statistic::Percentile(95.0);

    #[test]
    fn a_p95_budget_needs_ninety_samples_to_pass() {
        assert_eq!(measured(&vec![vec![10.0]; 89], P95, RISK).high, None);
        assert!(measured(&vec![vec![10.0]; 90], P95, RISK).is_under(10.1));
    }

    #[test]
    fn a_withheld_percentile_can_still_break_a_budget() {
        let found = measured(&vec![vec![500.0, 510.0]; 10], P95, RISK);
        assert_eq!(found.value, None);
        assert!(found.is_over(100.0));
        assert!(measured(&vec![vec![500.0, 510.0]; 10], Statistic::Percentile(1.0), RISK).is_over(100.0));
    }

    #[test]
    fn many_gaps_do_not_hide_rounds_that_disagree() {
        let rounds: Vec<_> = [20.0, 40.0, 25.0, 35.0, 30.0, 30.0].iter().map(|&ms| vec![ms; 5000]).collect();
        assert!(!measured(&rounds, Statistic::MEDIAN, RISK).is_under(40.0));
    }
}

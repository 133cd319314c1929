//! The change between two sides that took turns. The round is the independent unit.

use super::describe::{deviation, interquartile_mean, log_ms, mean, statistic_of, student};
use super::{Estimate, Risk, exceedance};
use crate::metric::Statistic;

/// In logs. Being loaded second was worth up to 2% in recordings.
const LARGEST_ORDER_EFFECT: f64 = 0.05;

/// One round's times in ms. The two lists are equally long, not empty, and matched by position.
#[derive(Debug, Clone, Default)]
pub struct Round {
    pub baseline: Vec<f64>,
    pub candidate: Vec<f64>,
    /// Those that the times are of.
    pub requests: usize,
    pub candidate_first: Option<bool>,
    /// It served only a suspect, and so counts only towards a failure.
    pub is_confirming: bool,
}

impl Round {
    pub fn log_ratios(&self) -> Vec<f64> {
        self.baseline.iter().zip(&self.candidate).map(|(&a, &b)| log_ms(b) - log_ms(a)).collect()
    }

    /// The typical log ratio of matched samples.
    pub fn shift(&self) -> f64 {
        interquartile_mean(&self.log_ratios())
    }

    /// The one number that it gives a check of that statistic.
    pub fn change(&self, statistic: Statistic) -> f64 {
        if statistic == Statistic::MEDIAN { self.shift() } else { self.log_ratio(statistic) }
    }

    pub fn log_ratio(&self, statistic: Statistic) -> f64 {
        log_ms(statistic_of(&self.candidate, statistic)) - log_ms(statistic_of(&self.baseline, statistic))
    }
}

/// A round's number, and its weight.
pub type Weighted = (f64, f64);

/// The mean of one number a round, and how well that is known.
#[derive(Debug, Clone, Copy)]
pub struct Mean {
    pub value: f64,
    pub error: f64,
    pub degrees_of_freedom: usize,
}

impl Mean {
    /// Of values that are all alike. There must be one.
    pub fn plain(values: &[f64]) -> Self {
        let error = if values.len() > 1 { deviation(values) / (values.len() as f64).sqrt() } else { 0.0 };
        Self { value: mean(values), error, degrees_of_freedom: values.len() - 1 }
    }

    /// Of independent samples.
    pub fn less(self, other: Self) -> Self {
        let degrees_of_freedom = self.degrees_of_freedom.min(other.degrees_of_freedom);
        Self { value: self.value - other.value, error: self.error.hypot(other.error), degrees_of_freedom }
    }

    /// Whether it is over zero, at that risk.
    pub fn is_over(self, risk: f64) -> bool {
        self.degrees_of_freedom > 0 && self.value > student(risk, self.degrees_of_freedom) * self.error
    }

    /// Takes out the effect of load order where both orders were run at least twice. Needs two rounds.
    ///
    /// What the orders differ by beyond `order_effect` each way counts as noise. Rare stalls can
    /// all fall into one order's rounds by chance, and would otherwise look like a steady slowdown.
    pub fn of(values: &[Weighted], rounds: &[Round], order_effect: f64) -> Option<Self> {
        let in_order = |order| -> Vec<Weighted> {
            let matching = values.iter().zip(rounds).filter(|(_, round)| round.candidate_first == Some(order));
            matching.map(|(&value, _)| value).collect()
        };
        let (first, second) = (in_order(true), in_order(false));
        let both_orders = first.len().min(second.len()) >= 2 && first.len() + second.len() == values.len();
        let groups = if both_orders { vec![&first[..], &second[..]] } else { vec![values] };

        let degrees_of_freedom = values.len().checked_sub(groups.len()).filter(|&left| left > 0)?;
        let total = |group: &[Weighted]| group.iter().map(|(_, weight)| weight).sum::<f64>();
        let mean_of =
            |group: &[Weighted]| group.iter().map(|(value, weight)| value * weight).sum::<f64>() / total(group);
        let value = mean(&groups.iter().map(|group| mean_of(group)).collect::<Vec<_>>());
        let unexplained = |group: &[Weighted]| {
            let own = mean_of(group);
            let beyond = ((own - value).abs() - order_effect).max(0.0);
            group.iter().map(|(value, weight)| weight * ((value - own).powi(2) + beyond * beyond)).sum::<f64>()
        };
        let variance = groups.iter().map(|group| unexplained(group)).sum::<f64>() / degrees_of_freedom as f64;
        let share: f64 = groups.iter().map(|group| total(group).recip()).sum();
        Some(Self { value, error: (variance * share).sqrt() / groups.len() as f64, degrees_of_freedom })
    }

    pub fn interval(self, risk: Risk) -> Estimate {
        let reach = |risk| student(risk, self.degrees_of_freedom) * self.error;
        Estimate::around(self.value, reach(risk.false_failure), reach(risk.false_pass))
    }
}

/// The relative change of a statistic, such as 0.1 for a candidate that is 10% slower.
pub fn change(rounds: &[Round], statistic: Statistic, risk: Risk) -> Estimate {
    match statistic {
        Statistic::MEDIAN => change_by_round(rounds, Round::shift, risk),
        Statistic::Percentile(percent) => {
            let counted = exceedance::change(rounds, percent / 100.0, risk);
            let throughout = slower_throughout(rounds, statistic, counted.value, risk);
            Estimate { low: counted.low.into_iter().chain(throughout).reduce(f64::max), ..counted }
        }
        Statistic::Mean | Statistic::Tail => change_by_round(rounds, |round| round.log_ratio(statistic), risk),
    }
}

/// How much slower the typical sample, each round's own percentile and the `pooled` one all are, at least.
///
/// Counting needs dozens of samples beyond a percentile, however large the slowdown. This needs none.
fn slower_throughout(rounds: &[Round], statistic: Statistic, pooled: Option<f64>, risk: Risk) -> Option<f64> {
    let typical = change_by_round(rounds, Round::shift, risk).low?;
    let by_round = change_by_round(rounds, |round| round.log_ratio(statistic), risk).low?;
    Some(typical.min(by_round).min(pooled?))
}

/// The relative change from one log ratio a round.
pub fn change_by_round(rounds: &[Round], log_ratio: impl Fn(&Round) -> f64, risk: Risk) -> Estimate {
    weighted_change(rounds, log_ratio, |_| 1.0, risk)
}

/// The same for rounds of which some are more precise. Only the proportions of their weights matter.
pub fn weighted_change(
    rounds: &[Round],
    log_ratio: impl Fn(&Round) -> f64,
    weight: impl Fn(&Round) -> f64,
    risk: Risk,
) -> Estimate {
    let ratios: Vec<Weighted> = rounds.iter().map(|round| (log_ratio(round), weight(round))).collect();
    let alone = || Estimate { value: ratios.first().map(|(ratio, _)| *ratio), ..Estimate::default() };
    Mean::of(&ratios, rounds, LARGEST_ORDER_EFFECT).map_or_else(alone, |mean| mean.interval(risk)).map(f64::exp_m1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.001, false_pass: 0.01 };

    fn round(ratio: f64, candidate_first: Option<bool>) -> Round {
        Round { baseline: vec![10.0; 40], candidate: vec![10.0 * ratio; 40], candidate_first, ..Round::default() }
    }

    #[test]
    fn the_interval_is_students() {
        let rounds = [0.01, 0.03, 0.02, 0.06].map(|log: f64| round(log.exp(), None));
        let logs = change(&rounds, Statistic::MEDIAN, RISK).map(f64::ln_1p);
        // Mean 0.03, standard error 0.0108; t with 3 degrees of freedom is 10.215 and 4.541.
        assert!((logs.low.unwrap() - -0.080_33).abs() < 1e-4, "{logs:?}");
        assert!((logs.high.unwrap() - 0.079_05).abs() < 1e-4, "{logs:?}");
    }

    #[test]
    fn load_order_is_taken_out_even_when_unbalanced() {
        let rounds =
            [true, false, true, false, true].map(|first| round(if first { 1.03 } else { 1.0 / 1.03 }, Some(first)));
        let found = change(&rounds, Statistic::MEDIAN, RISK);
        assert!(found.low.unwrap().abs() < 1e-9 && found.high.unwrap().abs() < 1e-9, "{found:?}");
    }

    #[test]
    fn stalls_that_fall_into_one_load_order_are_noise() {
        let rounds = [true, false].repeat(3).into_iter().map(|first| round(if first { 3.0 } else { 1.0 }, Some(first)));
        assert!(!change(&rounds.collect::<Vec<_>>(), Statistic::Tail, RISK).is_over(0.0));
    }

    #[test]
    fn data_without_variance_is_decided_on_the_right_side() {
        for statistic in [Statistic::MEDIAN, Statistic::Mean, Statistic::Tail, Statistic::Percentile(95.0)] {
            let at = |ratio| change(&vec![round(ratio, None); 10], statistic, RISK);
            assert!(at(1.0).is_under(0.05) && at(1.06).is_over(0.05), "{statistic:?}");
            assert!(!at(1.05).is_over(0.05), "{statistic:?}");
        }
    }

    #[test]
    fn a_percentile_that_no_sample_reaches_fails_only_when_everything_is_slower() {
        let with = |candidate: [f64; 4]| {
            let round =
                Round { baseline: vec![10.0, 10.0, 10.0, 30.0], candidate: candidate.into(), ..Round::default() };
            change(&vec![round; 10], Statistic::Percentile(99.9), RISK)
        };
        assert!(with([12.0, 12.0, 12.0, 36.0]).is_over(0.19));
        assert!(!with([20.0, 20.0, 20.0, 30.0]).is_over(0.0), "the slowest are unchanged");
        assert_eq!(with([1.0; 4]).high, None, "nothing bounds it from above");
    }

    #[test]
    fn one_round_or_none_gives_no_interval() {
        for statistic in [Statistic::MEDIAN, Statistic::Percentile(95.0)] {
            let one = change(&[round(2.0, None)], statistic, RISK);
            assert_eq!((one.value.map(f64::round), one.low, one.high), (Some(1.0), None, None));
            assert_eq!(change(&[], statistic, RISK), Estimate::default());
        }
    }
}

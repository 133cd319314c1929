//! The change between sides that were measured at different times.

use super::describe::{deviation, log_ms, statistic_of, student};
use super::{Estimate, Risk};
use crate::metric::Statistic;

/// From this many stored runs on, their own variation is a usable measure of the machine's.
pub const RUNS_FOR_OWN_VARIATION: usize = 5;

/// A run's samples in ms, one non-empty list a round.
pub type Run = Vec<Vec<f64>>;

/// The relative change from one or more baseline runs to one candidate run.
pub fn change(baseline: &[Run], candidate: &Run, statistic: Statistic, risk: Risk) -> Estimate {
    let baseline_rounds = baseline.concat();
    if baseline_rounds.is_empty() || candidate.is_empty() {
        return Estimate::default();
    }
    let pooled = |rounds: &Run| log_ms(statistic_of(&rounds.concat(), statistic));
    let value = pooled(candidate) - pooled(&baseline_rounds);
    if baseline_rounds.len().min(candidate.len()) < 2 {
        return Estimate::without_interval(value).map(f64::exp_m1);
    }
    let spread = |rounds: &Run| {
        deviation(&rounds.iter().map(|round| log_ms(statistic_of(round, statistic))).collect::<Vec<_>>())
    };

    let runs: Vec<f64> = baseline.iter().filter(|run| !run.is_empty()).map(pooled).collect();
    let (error, freedom) = if runs.len() >= RUNS_FOR_OWN_VARIATION {
        let between_runs = deviation(&runs) * (1.0 + 1.0 / runs.len() as f64).sqrt();
        (between_runs.hypot(spread(candidate) / (candidate.len() as f64).sqrt()), runs.len() - 1)
    } else {
        // What moves a round can move a whole run, so more rounds are not allowed to narrow this.
        (spread(&baseline_rounds).hypot(spread(candidate)), baseline_rounds.len().min(candidate.len()) - 1)
    };
    let reach = |risk| student(risk, freedom) * error;
    Estimate::around(value, reach(risk.false_failure), reach(risk.false_pass)).map(f64::exp_m1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.005, false_pass: 0.05 };

    fn run(ms: f64, wobble: f64, gaps: usize) -> Run {
        (0..10).map(|round| vec![ms * (1.0 + wobble * f64::from(round % 3 - 1)); gaps]).collect()
    }

    #[test]
    fn a_quiet_machine_gives_verdicts_and_a_noisy_one_does_not() {
        let compare = |wobble, ms| change(&[run(30.0, wobble, 8)], &run(ms, wobble, 8), Statistic::MEDIAN, RISK);
        assert!(compare(0.003, 30.0).is_under(0.05) && compare(0.003, 33.0).is_over(0.05));
        assert!(!compare(0.1, 30.0).is_under(0.05) && !compare(0.1, 39.0).is_over(0.05));
    }

    #[test]
    fn more_gaps_do_not_narrow_the_interval() {
        let with = |gaps| change(&[run(30.0, 0.05, gaps)], &run(33.0, 0.05, gaps), Statistic::MEDIAN, RISK);
        assert_eq!(with(4), with(4000));
    }

    #[test]
    fn appended_runs_bring_in_the_variation_between_days() {
        let days = [30.0, 36.0, 27.0, 33.0, 29.0].map(|ms| run(ms, 0.001, 8));
        let today = run(36.0, 0.001, 8);
        assert!(change(&days[..1], &today, Statistic::MEDIAN, RISK).is_over(0.05));
        assert!(!change(&days[..2], &today, Statistic::MEDIAN, RISK).is_over(0.05));
        assert!(!change(&days, &today, Statistic::MEDIAN, RISK).is_over(0.05));
    }
}

//! How many samples a check needs, and whether a config leaves room for them.

use std::time::Duration;

use crate::metric::{Check, Metric, Statistic};
use crate::note::{Cap, Note};
use crate::plan::Plan;
use crate::stats::describe::samples_needed;
use crate::stats::looks::{Looks, STARTS_TO_FAIL};

/// About the fewest samples beyond a percentile, from both sides, with which counting can decide.
const FEWEST_EXCEEDANCES: f64 = 7.0;
/// With this many, it decides most runs.
const AMPLE_EXCEEDANCES: f64 = 20.0;
/// More would make a round so long that the time limit left too few of them.
const MOST_REPEATS: usize = 8;

/// Of a scenario's `requests`.
#[derive(Clone, Copy)]
pub struct Size {
    pub requests: usize,
    pub lengths: usize,
    pub output_tokens: usize,
}

/// How often a round repeats those, so that these checks have enough samples by the last round.
pub fn repeats(checks: &[Check], size: Size, max_rounds: usize) -> usize {
    let needed = checks.iter().map(|check| repeats_needed(check, size, AMPLE_EXCEEDANCES, max_rounds)).max();
    needed.unwrap_or(1).div_ceil(max_rounds).clamp(1, MOST_REPEATS)
}

/// A note for each check that cannot be decided in the rounds or the time that the config allows.
///
/// `round_of` gives a scenario's size and its repeats. `round_time` is that of `check`, if it is known.
pub fn undecidable(
    plan: &Plan,
    round_of: impl Fn(&str) -> Option<(Size, usize)>,
    round_time: Option<Duration>,
) -> Vec<Note> {
    let max_rounds = plan.measure.max_rounds;
    let in_time = round_time.map_or(usize::MAX, |time| plan.measure.time_limit.div_duration_f64(time) as usize);
    let (available, cap) = if in_time < max_rounds { (in_time, Cap::TimeLimit) } else { (max_rounds, Cap::MaxRounds) };
    let mut notes = Vec::new();
    let is_exact =
        |check: &Check| check.name.metric.is_traced() || check.name.metric.counts_calls() || check.is_of_answers();
    for (name, check) in plan.checks().filter(|(_, check)| !is_exact(check)) {
        let for_samples = round_of(name)
            .map_or(0, |(size, repeats)| repeats_needed(check, size, FEWEST_EXCEEDANCES, max_rounds).div_ceil(repeats));
        let needed = for_samples.max(STARTS_TO_FAIL);
        let subject = name.to_owned();
        if check.tolerance == Some(0.0) {
            notes.push(Note::ZeroTolerance { subject, check: check.name });
        } else if needed > available {
            notes.push(Note::TooFewRounds { subject, check: check.name, needed, available, cap });
        }
    }
    notes
}

fn repeats_needed(check: &Check, size: Size, exceedances: f64, max_rounds: usize) -> usize {
    let mut samples = samples_needed(check.name.statistic) as f64;
    if let Statistic::Percentile(percent) = check.name.statistic {
        let share = percent / 100.0;
        if check.tolerance.is_some() && check.name.statistic != Statistic::MEDIAN {
            samples = samples.max(exceedances / (2.0 * (1.0 - share)) * size.lengths as f64);
        }
        if check.budget.is_some() {
            let false_pass = Looks::up_to(max_rounds).risk(1).false_pass;
            samples = samples.max(false_pass.ln() / share.ln());
        }
    }
    let a_request = if check.name.metric == Metric::Tbt { size.output_tokens.saturating_sub(1) } else { 1 };
    (samples / (size.requests * a_request).max(1) as f64).ceil() as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{budget, plan, tolerance};

    const SIZE: Size = Size { requests: 4, lengths: 2, output_tokens: 16 };

    #[test]
    fn only_a_far_percentile_gets_more_repeats() {
        let of = |check| repeats(&[tolerance("tpot.p50", 0.05), check], SIZE, 40);
        assert_eq!(
            ["tpot.mean", "tbt.p95", "ttft.p95", "ttft.tail", "ttft.p99.9"].map(|name| of(tolerance(name, 0.1))),
            [1, 1, 3, 4, 8]
        );
        assert_eq!(["ttft.p95", "ttft.p99"].map(|name| of(budget(name, 100.0))), [1, 3]);
    }

    #[test]
    fn a_check_that_its_repeats_cannot_decide_is_named() {
        let notes = |name| undecidable(&plan([tolerance(name, 0.1)]), |_| Some((SIZE, 8)), None);
        assert_eq!(notes("ttft.p99"), []);
        assert!(matches!(
            notes("ttft.p99.9")[..],
            [Note::TooFewRounds { needed: 219, available: 40, cap: Cap::MaxRounds, .. }]
        ));
    }
}

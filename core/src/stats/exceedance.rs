//! The change of a pooled percentile, from counting which side the slowest samples belong to.
//!
//! Averaging each round's percentile would test another quantity, and errs badly when the tails differ.

use super::describe::{interquartile_mean, log_ms, quantile, student};
use super::paired::{Mean, Round};
use super::{Estimate, Risk};

/// In logs. The steps double, so a bound beyond a factor of about 3,000 counts as none.
const FIRST_STEP: f64 = 0.002;
const STEPS: i32 = 13;
const BISECTIONS: usize = 10;

pub fn change(rounds: &[Round], share: f64, risk: Risk) -> Estimate {
    if rounds.is_empty() {
        return Estimate::default();
    }
    let centred: Vec<Round> = rounds.iter().map(|round| centre(round, f64::midpoint)).collect();
    let value = pooled_shift(&centred, share);
    let Some((_, freedom)) = score(&centred, share, value) else {
        return Estimate::without_interval(value).map(f64::exp_m1);
    };
    let score_at = |shift| score(&centred, share, shift).map_or(0.0, |(score, _)| score);
    let (to_fail, to_pass) = (student(risk.false_failure, freedom), student(risk.false_pass, freedom));
    let below = reach(|distance| score_at(value - distance) > to_fail);
    let above = reach(|distance| score_at(value + distance) < -to_pass);
    let (low, high) = (below.map(|distance| value - distance), above.map(|distance| value + distance));
    Estimate { value: Some(value), low, high }.map(f64::exp_m1)
}

/// The change of the pooled percentile, with no interval.
pub fn pooled_change(rounds: &[Round], share: f64) -> f64 {
    // The faster side tells the machine's speed, so that a round which is slow on one side stays so in full.
    pooled_shift(&rounds.iter().map(|round| centre(round, f64::min)).collect::<Vec<_>>(), share).exp_m1()
}

fn pooled_shift(centred: &[Round], share: f64) -> f64 {
    let pooled =
        |side: fn(&Round) -> &Vec<f64>| quantile(&centred.iter().flat_map(side).copied().collect::<Vec<_>>(), share);
    pooled(|round| &round.candidate) - pooled(|round| &round.baseline)
}

/// Logs, less the round's machine speed, which `speed` takes from the two sides'.
fn centre(round: &Round, speed: fn(f64, f64) -> f64) -> Round {
    let logs = |times: &[f64]| times.iter().copied().map(log_ms).collect::<Vec<_>>();
    let (baseline, candidate) = (logs(&round.baseline), logs(&round.candidate));
    let speed = speed(interquartile_mean(&baseline), interquartile_mean(&candidate));
    let centred = |logs: Vec<f64>| logs.into_iter().map(|log| log - speed).collect();
    Round { baseline: centred(baseline), candidate: centred(candidate), ..*round }
}

/// A t score, with its degrees of freedom, for "the candidate is slower by more than `shift`".
fn score(rounds: &[Round], share: f64, shift: f64) -> Option<(f64, usize)> {
    let mut pool: Vec<f64> = rounds.iter().flat_map(|round| &round.baseline).copied().collect();
    pool.extend(rounds.iter().flat_map(|round| &round.candidate).map(|log| log - shift));
    let slowest = (pool.len() as f64 * (1.0 - share) + 1e-9) as usize;
    let cut = *pool.select_nth_unstable_by(slowest.checked_sub(1)?, |a, b| b.total_cmp(a)).1;

    // Samples that tie at the cut share the places that are left.
    let ties = |log: f64| (log - cut).abs() < 1e-9;
    let beyond = pool.iter().filter(|&&log| log > cut && !ties(log)).count();
    let tie_weight = (slowest - beyond) as f64 / pool.iter().filter(|&&log| ties(log)).count() as f64;
    let weight = |log: f64| if ties(log) { tie_weight } else { f64::from(log > cut) };
    let excess = |round: &Round| -> f64 {
        round.candidate.iter().zip(&round.baseline).map(|(&b, &a)| weight(b - shift) - weight(a)).sum()
    };

    let mean = Mean::of(&rounds.iter().map(|round| (excess(round), 1.0)).collect::<Vec<_>>(), rounds, f64::INFINITY)?;
    let count = rounds.len() as f64;
    // The 1 keeps a few counts that happen to agree from looking certain.
    Some((count * mean.value / (count * mean.error).hypot(1.0), mean.degrees_of_freedom))
}

/// The nearest distance from the value at which `rejected` holds.
///
/// The score need not be monotone. Searching from the value makes the whole interval move with
/// the candidate's times, so that a slower candidate cannot get a better verdict.
fn reach(rejected: impl Fn(f64) -> bool) -> Option<f64> {
    let mut outside = (0..STEPS).map(|step| FIRST_STEP * 2_f64.powi(step)).find(|&distance| rejected(distance))?;
    let mut inside = if outside > FIRST_STEP { outside / 2.0 } else { 0.0 };
    for _ in 0..BISECTIONS {
        let middle = inside.midpoint(outside);
        if rejected(middle) {
            outside = middle;
        } else {
            inside = middle;
        }
    }
    Some(outside)
}

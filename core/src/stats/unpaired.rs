//! The change between sides that were measured at different times.

use super::describe::{deviation, log_ms, mean, quantile, statistic_of, student};
use super::{Estimate, GROSS_FACTOR, Risk};
use crate::metric::Statistic;

/// From this many stored runs on, their own variation is a usable measure of the machine's.
pub const RUNS_FOR_OWN_VARIATION: usize = 5;
/// With fewer, a side says too little about its own spread or its own course.
const ENOUGH_UNITS: usize = 5;
const MOST_STRETCHES: usize = 10;

/// A run's samples in ms, one non-empty list a unit, in the order of time.
pub type Run = Vec<Vec<f64>>;

/// What the units of two runs have to do with each other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Course {
    /// Nothing: each is a fresh start on the same requests.
    Independent,
    /// They are stretches of one long run, so a queue builds through both in the same way.
    Stretches,
    /// Rounds of the same number had the same arrivals.
    SameRounds,
}

/// A standard error in logs.
#[derive(Clone, Copy)]
struct Noise {
    error: f64,
    freedom: usize,
}

impl Noise {
    fn reach(self, risk: f64) -> f64 {
        student(risk, self.freedom) * self.error
    }
}

/// The relative change from one or more baseline runs to the candidate's, which may be pooled from several `repeats`.
pub fn change(
    baseline: &[Run],
    (candidate, repeats): (&Run, &[Run]),
    statistic: Statistic,
    course: Course,
    risk: Risk,
) -> Estimate {
    let runs: Vec<&Run> = baseline.iter().filter(|run| !run.is_empty()).collect();
    if runs.is_empty() || candidate.is_empty() {
        return Estimate::default();
    }
    let before = baseline.concat();
    let value = pooled(candidate, statistic) - pooled(&before, statistic);
    if before.len().min(candidate.len()) < 2 {
        return Estimate::without_interval(value).map(f64::exp_m1);
    }

    let levels: Vec<f64> = runs.iter().map(|run| pooled(run, statistic)).collect();
    let spreads = [spread(&before, statistic), spread(candidate, statistic)];
    let mut noise = if runs.len() >= RUNS_FOR_OWN_VARIATION {
        let within_run = spreads[1] / (candidate.len() as f64).sqrt();
        Noise { error: between_runs(&levels).hypot(within_run), freedom: runs.len() - 1 }
    } else {
        // What moves a round can move a whole run, so more rounds are not allowed to narrow this.
        Noise { error: spreads[0].hypot(spreads[1]), freedom: before.len().min(candidate.len()) - 1 }
    };
    // However far the repeats lie apart, the candidate is as much slower as each of them is alone.
    let alone = repeats.iter().filter(|run| repeats.len() > 1 && !run.is_empty());
    let alone = alone
        .map(|run| change(baseline, (run, &[]), statistic, course, risk).low.map_or(f64::NEG_INFINITY, f64::ln_1p));
    let mut lows = Vec::from_iter(alone.reduce(f64::min).map(|low| low.min(value)));
    // Pooling has averaged out what the repeats differ by, and a whole side can be off by as much.
    let repeats = Vec::from_iter(repeats.iter().filter(|run| !run.is_empty()).map(|run| pooled(run, statistic)));
    let between_repeats = if repeats.len() > 1 { deviation(&repeats) } else { 0.0 };
    if before.len() < ENOUGH_UNITS {
        // With one or two degrees of freedom nothing could fail, so the longer side speaks for both.
        let error = (std::f64::consts::SQRT_2 * spreads[0].max(spreads[1])).hypot(between_repeats);
        let longer = Noise { error, freedom: before.len().max(candidate.len()) - 1 };
        lows.push(value - longer.reach(risk.false_failure));
    }

    let ratios = ratios_along(&runs, candidate, statistic, course);
    if ratios.len() >= ENOUGH_UNITS {
        let error = unsteadiness(&ratios).hypot(between_runs(&levels));
        // Only where the shared course is most of what looked like noise.
        if course != Course::Independent && error < noise.error / 2.0 {
            noise = Noise { error, freedom: noise.freedom.min(ratios.len() - 1) };
        }
        if runs.len() == 1 {
            lows.push(beyond_drift(&ratios, value, risk));
        }
    }
    noise.error = noise.error.hypot(between_repeats);
    let low = lows.into_iter().fold(value - noise.reach(risk.false_failure), f64::max);
    Estimate { value: Some(value), low: Some(low), high: Some(value + noise.reach(risk.false_pass)) }.map(f64::exp_m1)
}

/// How much slower three quarters of the run are than a machine's drift explains, where that is beyond chance.
fn beyond_drift(ratios: &[f64], value: f64, risk: Risk) -> f64 {
    let noise = Noise { error: deviation(ratios) / (ratios.len() as f64).sqrt(), freedom: ratios.len() - 1 };
    let in_most = quantile(ratios, 0.25).min(value) - GROSS_FACTOR.ln();
    in_most.min(mean(ratios) - noise.reach(risk.false_failure))
}

fn pooled(units: &[Vec<f64>], statistic: Statistic) -> f64 {
    log_ms(statistic_of(&units.concat(), statistic))
}

fn spread(units: &Run, statistic: Statistic) -> f64 {
    deviation(&units.iter().map(|unit| log_ms(statistic_of(unit, statistic))).collect::<Vec<_>>())
}

/// How far one more run would lie from the mean of these.
fn between_runs(levels: &[f64]) -> f64 {
    if levels.len() < 2 { 0.0 } else { deviation(levels) * (1.0 + 1.0 / levels.len() as f64).sqrt() }
}

/// The log ratio of the two sides in each part of their course.
fn ratios_along(baseline: &[&Run], candidate: &Run, statistic: Statistic, course: Course) -> Vec<f64> {
    let shortest = baseline.iter().map(|run| run.len()).fold(candidate.len(), usize::min);
    let parts = match course {
        Course::Independent | Course::Stretches => shortest.min(MOST_STRETCHES),
        Course::SameRounds => shortest,
    };
    let part = |run: &Run, index: usize| {
        let covered = if course == Course::SameRounds { parts } else { run.len() };
        run[index * covered / parts..(index + 1) * covered / parts].concat()
    };
    let ratio = |index: usize| {
        let before: Run = baseline.iter().map(|run| part(run, index)).collect();
        pooled(&[part(candidate, index)], statistic) - pooled(&before, statistic)
    };
    (0..parts).map(ratio).collect()
}

/// The standard deviation around a slow trend, from the differences of neighbours.
fn unsteadiness(values: &[f64]) -> f64 {
    let squares: f64 = values.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    (squares / (2.0 * (values.len() - 1) as f64)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISK: Risk = Risk { false_failure: 0.005, false_pass: 0.05 };

    fn change(baseline: &[Run], candidate: &Run, statistic: Statistic, course: Course, risk: Risk) -> Estimate {
        super::change(baseline, (candidate, &[]), statistic, course, risk)
    }

    fn run(ms: f64, wobble: f64, gaps: usize) -> Run {
        (0..10).map(|round| vec![ms * (1.0 + wobble * f64::from(round % 3 - 1)); gaps]).collect()
    }

    #[test]
    fn a_quiet_machine_gives_verdicts_and_a_noisy_one_does_not() {
        let compare = |wobble, ms| {
            change(&[run(30.0, wobble, 8)], &run(ms, wobble, 8), Statistic::MEDIAN, Course::Independent, RISK)
        };
        assert!(compare(0.003, 30.0).is_under(0.05) && compare(0.003, 33.0).is_over(0.05));
        assert!(!compare(0.1, 30.0).is_under(0.05) && !compare(0.1, 39.0).is_over(0.05));
    }

    #[test]
    fn more_gaps_do_not_narrow_the_interval() {
        let with = |gaps| {
            change(&[run(30.0, 0.05, gaps)], &run(33.0, 0.05, gaps), Statistic::MEDIAN, Course::Independent, RISK)
        };
        assert_eq!(with(4), with(4000));
    }

    #[test]
    fn appended_runs_bring_in_the_variation_between_days() {
        let days = [30.0, 36.0, 27.0, 33.0, 29.0].map(|ms| run(ms, 0.001, 8));
        let today = run(36.0, 0.001, 8);
        assert!(change(&days[..1], &today, Statistic::MEDIAN, Course::Independent, RISK).is_over(0.05));
        assert!(!change(&days[..2], &today, Statistic::MEDIAN, Course::Independent, RISK).is_over(0.05));
        assert!(!change(&days, &today, Statistic::MEDIAN, Course::Independent, RISK).is_over(0.05));
    }

    #[test]
    fn a_baseline_of_two_rounds_can_still_fail_a_large_slowdown() {
        let short = run(30.0, 0.03, 8)[..2].to_vec();
        let at =
            |ms| change(std::slice::from_ref(&short), &run(ms, 0.03, 8), Statistic::MEDIAN, Course::Independent, RISK);
        assert!(at(90.0).is_over(0.05) && !at(30.0).is_over(0.0));
    }

    /// A queue that grows by `step` with every unit, under a wobble of 1%.
    fn queue(first: f64, step: f64, units: u32, wobble_from: u32) -> Run {
        let wobble = |unit: u32| 1.0 + 0.01 * (f64::from((unit + wobble_from) % 3) - 1.0);
        (0..units).map(|unit| vec![(first + step * f64::from(unit)) * wobble(unit)]).collect()
    }

    #[test]
    fn a_course_that_both_sides_share_is_not_noise() {
        for (course, units) in [(Course::Stretches, 10), (Course::Stretches, 64), (Course::SameRounds, 10)] {
            let against =
                |candidate: Run| change(&[queue(100.0, 200.0, units, 0)], &candidate, Statistic::Mean, course, RISK);
            assert!(against(queue(100.0, 200.0, units, 1)).is_under(0.05), "{course:?}");
            assert!(against(queue(125.0, 250.0, units, 1)).is_over(0.1), "{course:?}");
            assert!(against(queue(100.0, 600.0, units, 1)).is_over(0.5), "a queue that builds faster, {course:?}");
        }
        let fresh = change(
            &[queue(100.0, 200.0, 10, 0)],
            &queue(125.0, 250.0, 10, 1),
            Statistic::Mean,
            Course::Independent,
            RISK,
        );
        assert!(!fresh.is_over(0.0));
    }

    #[test]
    fn a_run_that_is_much_slower_in_most_stretches_fails_however_they_scatter() {
        for course in [Course::Stretches, Course::Independent] {
            let against = |factors: &[f64]| {
                let candidate = factors.iter().map(|factor| vec![100.0 * factor]).collect();
                change(&[vec![vec![100.0]; factors.len()]], &candidate, Statistic::MEDIAN, course, RISK)
            };
            assert!(against(&[1.0, 6.0, 2.5, 8.0, 3.0, 5.0, 2.0, 9.0, 4.0, 1.1]).is_over(0.3));
            assert!(!against(&[1.0, 6.0, 0.9, 8.0, 1.0, 5.0, 1.2, 9.0, 4.0, 1.1]).is_over(0.0));
            assert!(!against(&[0.2, 6.0, 2.5, 8.0, 3.0]).is_over(0.0), "four of five can be chance");
        }
    }
}

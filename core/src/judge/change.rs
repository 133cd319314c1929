//! The change of one subject against whatever kind of baseline there is.

use super::{Baseline, Comparison, UNKNOWN_MACHINE_CHANGE, Verdict, against_limit};
use crate::metric::{CheckName, Metric, Statistic, Unit};
use crate::observations::pairs::Pair;
use crate::observations::{Failures, Observations, Runs, Subject, Way};
use crate::record::SharedCores;
use crate::stats::describe::{samples_needed, student};
use crate::stats::looks::{FIRST_LOOK, ROUNDS_TO_FAIL};
use crate::stats::luck::{self, Noise};
use crate::stats::unpaired::Course;
use crate::stats::{Estimate, GROSS_FACTOR, Risk, exceedance, paired, unpaired};

/// The probe is not the model, so it may understate what a slower machine does to the model.
pub(super) const PROBE_MARGIN: f64 = 1.5;

#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub check: CheckName,
    /// Without what its samples are too few to show.
    pub estimate: Estimate,
    /// The value, even where it is not shown.
    pub best_guess: Option<f64>,
    /// From the rounds' own spread alone, which tells what further rounds would give.
    by_spread: Estimate,
    /// Its low end leaves room for any luck that a side may have had with its processes.
    allows_for_luck: bool,
    pub rounds: usize,
    /// Of all prompt lengths together.
    pub samples: usize,
    /// Whether more rounds narrow the interval.
    pub paired: bool,
    /// For a route, the change of its percentile over all rounds together. Rare stalls move this
    /// far more than the rounds' own percentiles, which the interval is made from.
    pub pooled: Option<f64>,
    pub risk: Risk,
}

impl Change {
    /// `None` where there is no baseline for this subject.
    pub fn of(comparison: &Comparison, subject: Subject, check: CheckName, risk: Risk) -> Option<Self> {
        Self::against_baseline(comparison, subject, check, None, risk)
    }

    /// The same for one of its prompt lengths.
    pub fn part(self, comparison: &Comparison, part: Subject) -> Option<Self> {
        Self::against_baseline(comparison, part, self.check, Some(self.samples), self.risk)
    }

    fn against_baseline(
        comparison: &Comparison,
        subject: Subject,
        check: CheckName,
        samples: Option<usize>,
        risk: Risk,
    ) -> Option<Self> {
        let Baseline::Unpaired { runs, machine_change } = comparison.baseline else {
            return Some(Self::paired(comparison.pair_with(subject)?, subject, check, samples, risk));
        };
        let change = Self::unpaired(runs, comparison.candidate, subject, check, samples, risk)?;
        let estimate = allow_for_machine(change.estimate, machine_change);
        Some(Self { estimate, by_spread: estimate, ..change })
    }

    fn paired(pair: Pair, subject: Subject, check: CheckName, samples: Option<usize>, risk: Risk) -> Self {
        let rounds: Vec<paired::Round> = pair.rounds(subject, check.metric, Way::Matched).into_values().collect();
        let mut estimate = if subject.is_route {
            // Simulated runs are not samples to be counted.
            paired::change_by_round(&rounds, |round| round.log_ratio(check.statistic), risk)
        } else {
            paired::change(&rounds, check.statistic, risk)
        };
        let samples = samples.unwrap_or_else(|| rounds.iter().map(|round| round.candidate.len()).sum());
        let pooled = match check.statistic {
            Statistic::Percentile(percent) if subject.is_route && samples > 0 => {
                Some(exceedance::pooled_change(&rounds, percent / 100.0))
            }
            _ => None,
        };
        let (best_guess, by_spread) = (estimate.value, estimate);
        let with_luck = with_luck(pair, subject, check, &rounds, risk);
        if let Some(with_luck) = with_luck {
            estimate = narrower(estimate, with_luck, rounds.len());
        } else if samples < samples_needed(check.statistic) {
            // Pairing can still prove a slowdown from a few.
            estimate = Estimate { value: too_few_to_bound(estimate, check), low: estimate.low, high: None };
        }
        let rounds = rounds.len();
        let allows_for_luck = rounds >= ROUNDS_TO_FAIL || with_luck.is_some() && rounds >= luck::ROUNDS_TO_FAIL;
        Self { check, estimate, best_guess, by_spread, allows_for_luck, rounds, samples, paired: true, pooled, risk }
    }

    /// `samples` are those of all prompt lengths, where `subject` is one of them.
    pub fn unpaired(
        runs: Runs,
        now: Observations,
        subject: Subject,
        check: CheckName,
        samples: Option<usize>,
        risk: Risk,
    ) -> Option<Self> {
        let earlier = runs.each().filter(|side| side.has(subject));
        let before: Vec<_> = earlier.map(|side| side.units(subject, check.metric, Failures::LeftOut)).collect();
        if before.is_empty() || !now.has(subject) {
            return None;
        }
        let pair = Pair { baseline: runs.newest()?, candidate: now };
        let after = now.units(subject, check.metric, pair.failures(subject, check.metric));
        let count = |run: &unpaired::Run| run.iter().map(Vec::len).sum::<usize>();
        let samples = samples.unwrap_or_else(|| count(&after).min(before.iter().map(count).sum()));
        let change_of = |statistic| unpaired::change(&before, &after, statistic, course(pair, subject), risk);

        let mut estimate = change_of(check.statistic);
        let best_guess = estimate.value;
        if samples < samples_needed(check.statistic) {
            // It is slower only if both its slowest samples and its typical ones are.
            let lows = estimate.low.zip(change_of(Statistic::MEDIAN).low);
            let low = lows.map(|(own, typical)| own.min(typical));
            estimate = Estimate { value: too_few_to_bound(estimate, check), low, high: None };
        }
        Some(Self {
            check,
            estimate,
            best_guess,
            by_spread: estimate,
            allows_for_luck: true,
            rounds: after.len(),
            samples,
            paired: false,
            pooled: None,
            risk,
        })
    }

    /// What the interval alone says.
    pub fn verdict(self, tolerance: f64) -> Verdict {
        let rounds = if self.allows_for_luck { ROUNDS_TO_FAIL } else { self.rounds };
        against_limit(self.estimate.map(|change| 1.0 + change), 1.0 + tolerance, rounds)
    }

    /// The factor by which the interval's low end is past the tolerance.
    pub fn excess(self, tolerance: f64) -> f64 {
        (1.0 + self.estimate.low.unwrap_or(-1.0)) / (1.0 + tolerance)
    }

    pub fn is_gross(self, tolerance: f64) -> bool {
        self.excess(tolerance) > GROSS_FACTOR
    }

    pub fn looks_over(self, tolerance: f64) -> bool {
        self.best_guess.is_some_and(|guess| guess > tolerance)
    }

    /// The smallest slowdown that would fail nine times in ten, had the run gone on to where it can fail.
    /// A few rounds say too little about their own noise for that.
    pub fn detectable(self, tolerance: f64) -> Option<f64> {
        if self.rounds < FIRST_LOOK || self.estimate.value.is_none() {
            return None;
        }
        let logs = self.by_spread.map(f64::ln_1p);
        let error = (logs.value? - logs.low?) / critical(self.risk.false_failure, self.rounds);
        let rounds = if self.paired { self.rounds.max(ROUNDS_TO_FAIL) } else { self.rounds };
        let reach = critical(self.risk.false_failure, rounds) + critical(0.1, rounds);
        Some((tolerance.ln_1p() + reach * error * (self.rounds as f64 / rounds as f64).sqrt()).exp_m1())
    }

    /// About how many rounds would put the whole interval on the side where its value lies.
    pub fn rounds_to_settle(self, tolerance: f64) -> Option<usize> {
        const MOST: usize = 1_000;
        let logs = self.by_spread.map(f64::ln_1p);
        let (value, limit) = (logs.value?, tolerance.ln_1p());
        let (bound, risk, fewest) = if value > limit {
            (logs.low?, self.risk.false_failure, ROUNDS_TO_FAIL)
        } else {
            (logs.high?, self.risk.false_pass, FIRST_LOOK)
        };
        let error = (bound - value).abs() / critical(risk, self.rounds);
        let settles = |&rounds: &usize| {
            critical(risk, rounds) * error * (self.rounds as f64 / rounds as f64).sqrt() < (value - limit).abs()
        };
        let first = (self.rounds + 2).max(fewest).next_multiple_of(2);
        let mut tried =
            std::iter::successors(Some(first), |rounds| Some((rounds + 2).max(rounds * 6 / 5).next_multiple_of(2)));
        tried.find(|rounds| *rounds >= MOST || settles(rounds))
    }
}

/// `None` where the sides' luck has no known bound, or the rounds show it to be larger.
fn with_luck(pair: Pair, subject: Subject, check: CheckName, rounds: &[paired::Round], risk: Risk) -> Option<Estimate> {
    let CheckName { metric, statistic } = check;
    if metric.unit() == Unit::Bytes {
        return luck::change(rounds, statistic, luck::OF_MEMORY, Noise::NONE, risk);
    }
    if subject.is_route || !metric.is_time() || statistic.is_far() {
        return None;
    }
    let cores: Option<Vec<SharedCores>> = pair.candidate.all_of(subject.name).map(|record| record.cores).collect();
    let had_the_same_core = cores?.iter().all(|&cores| cores == SharedCores::Same);
    let luck = if had_the_same_core { luck::ON_THE_SAME_CORE } else { luck::ON_FREE_CORES };
    let noise = match metric {
        // A request's gaps share its noise, so they are taken together.
        Metric::Tbt => {
            Noise::of(&Vec::from_iter(pair.rounds(subject, Metric::Tpot, Way::Matched).into_values()), statistic)
        }
        _ => Noise::of(rounds, statistic),
    };
    luck::change(rounds, statistic, luck, noise?, risk)
}

/// Each end by the rounds' own spread too, once there are enough of them for that end.
fn narrower(by_spread: Estimate, with_luck: Estimate, rounds: usize) -> Estimate {
    let mut estimate = with_luck;
    if rounds >= FIRST_LOOK {
        estimate.high = with_luck.high.into_iter().chain(by_spread.high).reduce(f64::min);
    }
    if rounds >= ROUNDS_TO_FAIL {
        estimate.low = with_luck.low.into_iter().chain(by_spread.low).reduce(f64::max);
    }
    estimate
}

/// The middle of a few samples is still worth showing, and their slowest is no far percentile.
fn too_few_to_bound(estimate: Estimate, check: CheckName) -> Option<f64> {
    if check.statistic == Statistic::MEDIAN { estimate.value } else { None }
}

/// Student's quantile after so many rounds, of which two are spent on the mean and the load order.
fn critical(risk: f64, rounds: usize) -> f64 {
    student(risk, rounds.saturating_sub(2).max(1))
}

fn course(pair: Pair, subject: Subject) -> Course {
    let scenarios = pair.candidate.scenarios_in(subject);
    let is_one_life = |side: Observations| {
        scenarios.iter().all(|scenario| {
            let mut lives = side.all_of(scenario).map(|record| record.process.unwrap_or(record.round));
            let first = lives.next();
            lives.all(|life| Some(life) == first)
        })
    };
    let is_under_load = |side: Observations| {
        scenarios.iter().any(|scenario| side.all_of(scenario).any(|record| record.send_lag_ms.is_some()))
    };
    if is_one_life(pair.baseline) && is_one_life(pair.candidate) {
        Course::Stretches
    } else if is_under_load(pair.baseline) && is_under_load(pair.candidate) {
        Course::SameRounds
    } else {
        Course::Independent
    }
}

/// Stretches the interval to cover what the change would be without the machine's own.
fn allow_for_machine(change: Estimate, machine_change: f64) -> Estimate {
    if machine_change >= UNKNOWN_MACHINE_CHANGE {
        return Estimate { value: change.value, ..Estimate::default() };
    }
    let without = change.map(|change| (change.ln_1p() - PROBE_MARGIN * machine_change.ln_1p()).exp_m1());
    if machine_change > 0.0 {
        Estimate { low: without.low, ..change }
    } else {
        Estimate { high: without.high, ..change }
    }
}

/// The change with the worst verdict, and of those the largest.
pub(super) fn worst<T: Copy>(parts: &[(T, Change)], tolerance: Option<f64>) -> Option<(T, Change)> {
    let badness = |change: Change| (tolerance.map(|tolerance| change.verdict(tolerance)), change.best_guess);
    parts.iter().copied().reduce(|worst, part| if badness(part.1) > badness(worst.1) { part } else { worst })
}

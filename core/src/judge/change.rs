//! The change of one subject against whatever kind of baseline there is.

use super::{Baseline, Comparison, UNKNOWN_MACHINE_CHANGE, Verdict, against_tolerance, excess};
use crate::metric::{CheckName, Metric, Statistic, Unit};
use crate::observations::pairs::Pair;
use crate::observations::{Composition, Failures, Observations, Runs, Subject, Way};
use crate::record::SharedCores;
use crate::stats::describe::{samples_needed, student};
use crate::stats::looks::{Looks, STARTS_TO_FAIL, STARTS_TO_PASS};
use crate::stats::paired::{self, Round};
use crate::stats::unpaired::{self, Course};
use crate::stats::variance::{self, Variance};
use crate::stats::{Estimate, GROSS_FACTOR, Risk, exceedance};

/// The probe is not the model, so it may understate what a slower machine does to the model.
const PROBE_MARGIN: f64 = 1.5;

#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub check: CheckName,
    /// Without what its samples are too few to show.
    pub estimate: Estimate,
    /// The value, even where it is not shown.
    pub best_guess: Option<f64>,
    /// From the rounds' own spread alone, which tells what further rounds would give.
    by_spread: Estimate,
    /// From [`Looks::least_excess`].
    least_excess: f64,
    /// It looks over the tolerance, and further rounds of its scenario alone could confirm that.
    pub is_suspect: bool,
    /// For planning further rounds.
    pub variance: Option<Variance>,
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
    /// `None` where there is no baseline for this subject. The `tolerance` tells whether confirming rounds count.
    pub fn of(
        comparison: &Comparison,
        subject: Subject,
        check: CheckName,
        tolerance: Option<f64>,
        risk: Risk,
    ) -> Option<Self> {
        Self::against_baseline(comparison, subject, (check, tolerance), None, risk)
    }

    /// The same for one of its prompt lengths.
    pub fn part(self, comparison: &Comparison, part: Subject, tolerance: Option<f64>) -> Option<Self> {
        Self::against_baseline(comparison, part, (self.check, tolerance), Some(self.samples), self.risk)
    }

    fn against_baseline(
        comparison: &Comparison,
        subject: Subject,
        (check, tolerance): (CheckName, Option<f64>),
        samples: Option<usize>,
        risk: Risk,
    ) -> Option<Self> {
        let subject = comparable(subject, comparison.sides());
        if let Baseline::Unpaired { runs, machine_change } = comparison.baseline {
            let repeats = comparison.repeats.map(|repeats| repeats.of_candidate);
            let change = Self::unpaired(runs, (comparison.candidate, repeats), subject, check, samples, risk)?;
            let estimate = allow_for_machine(change.estimate, machine_change);
            return Some(Self { estimate, by_spread: estimate, ..change });
        }
        let pair = comparison.pair_with(subject)?;
        let all: Vec<Round> = pair.rounds(subject, check.metric, Way::Matched).into_values().collect();
        let (confirming, whole): (Vec<Round>, Vec<Round>) = all.iter().cloned().partition(|round| round.is_confirming);
        let of = |rounds: &[Round], variance| {
            Self::paired(rounds, subject, check, variance, samples, (comparison.looks, risk))
        };
        let known = known_variance(pair, subject, check, &all);
        let of_whole = of(&whole, known);
        let tolerance = tolerance.unwrap_or(f64::INFINITY);
        if confirming.is_empty() || of_whole.verdict(tolerance) == Verdict::Regression {
            return Some(Self { is_suspect: of_whole.looks_over(tolerance), ..of_whole });
        }
        let of_all = of(&all, known);
        if of_whole.looks_over(tolerance) && of(&confirming, None).looks_over(tolerance) {
            // Whole rounds must get their turn, or a suspect that stays undecided would hide the other checks.
            let is_suspect = confirming.len() < STARTS_TO_FAIL * whole.len();
            let high = of_all.estimate.high.filter(|&high| high > tolerance);
            return Some(Self { estimate: Estimate { high, ..of_all.estimate }, is_suspect, ..of_all });
        }
        // Whether it is slower at all is known best from all starts.
        let low = match of_all.estimate.low {
            Some(low) if whole.len() < STARTS_TO_FAIL => of_whole.best_guess.map(|guess| guess.min(low)),
            _ => of_whole.estimate.low,
        };
        // One confirming round may have spoken against it by chance, so a further whole round earns it a second.
        let is_suspect = of_whole.looks_over(tolerance) && confirming.len() == 1 && whole.len() > 1;
        Some(Self { estimate: Estimate { low, ..of_whole.estimate }, is_suspect, ..of_whole })
    }

    fn paired(
        rounds: &[Round],
        subject: Subject,
        check: CheckName,
        variance: Option<Variance>,
        samples: Option<usize>,
        (looks, risk): (Looks, Risk),
    ) -> Self {
        // A request's gaps share its noise, and a process has one figure.
        let samples_of = |round: &Round| if check.metric.is_of_process() { 1 } else { round.requests };
        let by_spread = if let (Some(variance), Statistic::MEDIAN | Statistic::Mean) = (variance, check.statistic) {
            let weight = |round: &Round| variance.of_a_round(samples_of(round) as f64).recip();
            paired::weighted_change(rounds, |round| round.change(check.statistic), weight, risk)
        } else if subject.is_route {
            // Simulated runs are not samples to be counted.
            paired::change_by_round(rounds, |round| round.log_ratio(check.statistic), risk)
        } else {
            paired::change(rounds, check.statistic, risk)
        };
        let samples = samples.unwrap_or_else(|| rounds.iter().map(|round| round.candidate.len()).sum());
        let pooled = match check.statistic {
            Statistic::Percentile(percent) if subject.is_route && samples > 0 => {
                Some(exceedance::pooled_change(rounds, percent / 100.0))
            }
            _ => None,
        };
        let mut estimate = by_spread;
        let changes = Vec::from_iter(rounds.iter().map(|round| (round.change(check.statistic), samples_of(round))));
        let variance = variance.filter(|_| !rounds.is_empty());
        if let Some(variance) = variance {
            estimate = lean_on(variance.change(&changes, risk), by_spread, rounds.len());
        } else if samples < samples_needed(check.statistic) {
            // Pairing can still prove a slowdown from a few.
            estimate = Estimate { value: too_few_to_bound(estimate, check), low: estimate.low, high: None };
        }
        Self {
            check,
            estimate,
            best_guess: estimate.value.or(by_spread.value),
            by_spread,
            least_excess: looks.least_excess(rounds.len()),
            is_suspect: false,
            variance: variance.map(|variance| variance.widened_by(&changes)),
            rounds: rounds.len(),
            samples,
            paired: true,
            pooled,
            risk,
        }
    }

    /// `samples` are those of all prompt lengths, where `subject` is one of them. `now` may be pooled from `repeats`.
    pub fn unpaired(
        runs: Runs,
        (now, repeats): (Observations, Option<Runs>),
        subject: Subject,
        check: CheckName,
        samples: Option<usize>,
        risk: Risk,
    ) -> Option<Self> {
        let subject = comparable(subject, runs.each().chain([now]));
        let earlier = runs.each().filter(|side| side.has(subject));
        let before: Vec<_> = earlier.map(|side| side.units(subject, check.metric, Failures::LeftOut)).collect();
        if before.is_empty() || !now.has(subject) {
            return None;
        }
        let pair = Pair { baseline: runs.newest()?, candidate: now };
        let after = now.units(subject, check.metric, pair.failures(subject, check.metric));
        let count = |run: &unpaired::Run| run.iter().map(Vec::len).sum::<usize>();
        let samples = samples.unwrap_or_else(|| count(&after).min(before.iter().map(count).sum()));
        let repeats = repeats.into_iter().flat_map(Runs::each);
        let repeats = Vec::from_iter(repeats.map(|side| side.units(subject, check.metric, Failures::LeftOut)));
        let change_of =
            |statistic| unpaired::change(&before, (&after, &repeats), statistic, course(pair, subject), risk);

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
            least_excess: 1.0,
            is_suspect: false,
            variance: None,
            rounds: after.len(),
            samples,
            paired: false,
            pooled: None,
            risk,
        })
    }

    /// What the interval alone says.
    pub fn verdict(self, tolerance: f64) -> Verdict {
        against_tolerance(self.estimate, tolerance, self.least_excess)
    }

    pub fn excess(self, tolerance: f64) -> f64 {
        excess(self.estimate, tolerance)
    }

    pub fn is_gross(self, tolerance: f64) -> bool {
        self.excess(tolerance) > GROSS_FACTOR
    }

    pub fn looks_over(self, tolerance: f64) -> bool {
        self.best_guess.is_some_and(|guess| guess > tolerance + 1e-9)
    }

    /// The smallest slowdown that would fail nine times in ten. A few rounds say too little about their noise for that.
    pub fn detectable(self, tolerance: f64) -> Option<f64> {
        if self.rounds < STARTS_TO_FAIL || self.estimate.value.is_none() {
            return None;
        }
        let logs = self.by_spread.map(f64::ln_1p);
        let error = (logs.value? - logs.low?) / critical(self.risk.false_failure, self.rounds);
        let least = tolerance.ln_1p().max((tolerance / 2.0).ln_1p() + logs.value? - logs.low?);
        Some((least + critical(0.1, self.rounds) * error).exp_m1())
    }

    /// About how many rounds would decide it on the side where its value lies.
    pub fn rounds_to_settle(self, tolerance: f64) -> Option<usize> {
        const MOST: usize = 1_000;
        let logs = self.by_spread.map(f64::ln_1p);
        let (value, limit) = (logs.value?, tolerance.ln_1p());
        let (bound, risk, margin) = if value > limit {
            (logs.low?, self.risk.false_failure, value - (tolerance / 2.0).ln_1p())
        } else {
            (logs.high?, self.risk.false_pass, f64::max(limit - value, limit / 4.0))
        };
        let error = (bound - value).abs() / critical(risk, self.rounds);
        let settles =
            |&rounds: &usize| critical(risk, rounds) * error * (self.rounds as f64 / rounds as f64).sqrt() < margin;
        let first = (self.rounds + 2).max(STARTS_TO_FAIL).next_multiple_of(2);
        let mut tried =
            std::iter::successors(Some(first), |rounds| Some((rounds + 2).max(rounds * 6 / 5).next_multiple_of(2)));
        tried.find(|rounds| *rounds >= MOST || settles(rounds))
    }
}

/// A side whose calls were never made together would look faster than one whose calls were.
fn comparable<'s, 'a>(subject: Subject<'s>, mut sides: impl Iterator<Item = Observations<'a>>) -> Subject<'s> {
    let is_unmeasured = |side: Observations| !side.unmeasured_fan_outs(subject.name).is_empty();
    match subject.composition == Composition::AsMeasured && sides.any(is_unmeasured) {
        true => Subject { composition: Composition::Apart, ..subject },
        false => subject,
    }
}

/// `None` where the variance between the sides' processes has no known bound.
fn known_variance(pair: Pair, subject: Subject, check: CheckName, rounds: &[Round]) -> Option<Variance> {
    let CheckName { metric, statistic } = check;
    if metric.is_of_process() {
        let between = if metric.unit() == Unit::Bytes { variance::OF_MEMORY } else { variance::OF_A_LOAD_TIME };
        return Some(Variance::assumed(between, 0.0));
    }
    if subject.is_route || !metric.is_time() || statistic.is_far() {
        return None;
    }
    let requests = pair.requests(subject, Way::Matched);
    let cores: Vec<SharedCores> = requests.iter().map(|(_, after)| after.cores).collect::<Option<_>>()?;
    if cores.iter().all(|&cores| cores == SharedCores::Apart) {
        let of_requests = if metric == Metric::Tbt { Metric::Tpot } else { metric };
        let rounds = Vec::from_iter(pair.rounds(subject, of_requests, Way::Matched).into_values());
        return Some(Variance::assumed(variance::ON_ONE_CARD, variance::ON_ONE_CARD).updated(&rounds).with_drift());
    }
    let had_the_same = cores.iter().all(|&cores| cores == SharedCores::Same);
    let between = if had_the_same { variance::ON_THE_SAME_CORES } else { variance::ON_FREE_CORES };
    let mut known = Variance::assumed(between, variance::OF_A_REQUEST);
    // Only in turns does the machine's drift leave a request's tokens independent of each other.
    if metric.needs_two_tokens() && pair.candidate.has_paced(subject.name) {
        let gaps = requests.iter().map(|(before, after)| (before.gaps_of(metric), after.gaps_of(metric)));
        let own = gaps.filter_map(|(before, after)| variance::among_tokens(before, after));
        known = known.shown_by_tokens(&own.collect::<Vec<_>>());
    }
    Some(match metric {
        Metric::Tbt => known.updated(&Vec::from_iter(pair.rounds(subject, Metric::Tpot, Way::Matched).into_values())),
        _ => known.updated(rounds),
    })
}

/// A pass may lean on the known variance. A failure rests on the rounds' own spread, once there are enough of them.
fn lean_on(known: Estimate, by_spread: Estimate, rounds: usize) -> Estimate {
    if rounds < STARTS_TO_FAIL {
        return Estimate { high: known.high.filter(|_| rounds >= STARTS_TO_PASS), ..known };
    }
    let highs = known.high.filter(|&high| Some(high) >= by_spread.value).into_iter().chain(by_spread.high);
    Estimate { high: highs.reduce(f64::min), ..by_spread }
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
    let is_one_process = |side: Observations| {
        scenarios.iter().all(|scenario| {
            let mut processes = side.all_of(scenario).map(|record| record.process.unwrap_or(record.round));
            let first = processes.next();
            processes.all(|process| Some(process) == first)
        })
    };
    let is_under_load = |side: Observations| {
        scenarios.iter().any(|scenario| side.all_of(scenario).any(|record| record.send_lag_ms.is_some()))
    };
    if is_one_process(pair.baseline) && is_one_process(pair.candidate) {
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

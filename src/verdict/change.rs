//! The change of one subject against whatever kind of baseline there is.

use latency_gate_core::metric::{CheckName, Statistic};
use latency_gate_core::stats::describe::{samples_needed, student};
use latency_gate_core::stats::looks::ROUNDS_TO_FAIL;
use latency_gate_core::stats::{Estimate, Risk, exceedance, paired, unpaired};

use super::series::{self, Side, Subject, Way};
use super::{Baseline, Runs, Trial, UNKNOWN_MACHINE_CHANGE, Verdict};

/// With too few rounds to fail, a side must be over its limit by more than a slow core could explain.
const GROSS_FACTOR: f64 = 1.5;

/// The probe is not the model, so it may understate what a slower machine does to the model.
const PROBE_MARGIN: f64 = 1.5;

#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub estimate: Estimate,
    pub rounds: usize,
    pub samples: usize,
    /// Whether more rounds narrow the interval.
    pub paired: bool,
    /// For a route, the change of its percentile over all rounds together. Rare stalls move this
    /// far more than the rounds' own percentiles, which the interval is made from.
    pub pooled: Option<f64>,
}

impl Change {
    /// `None` where there is no baseline for this subject.
    pub fn of(trial: &Trial, subject: Subject, check: CheckName, _: f64, risk: Risk) -> Option<Self> {
        match trial.baseline {
            Baseline::Paired(baseline) if baseline.has(subject) => {
                let rounds = series::paired_rounds(baseline, trial.candidate, subject, check.metric, Way::Matched);
                let rounds: Vec<paired::Round> = rounds.into_values().collect();
                let estimate = match subject.is_route {
                    // Simulated runs are not samples to be counted.
                    true => paired::change_by_round(&rounds, |round| round.log_ratio(check.statistic), risk),
                    false => paired::change(&rounds, check.statistic, risk),
                };
                let samples = rounds.iter().map(|round| round.candidate.len()).sum();
                let pooled = match check.statistic {
                    Statistic::Percentile(percent) if subject.is_route && samples > 0 => {
                        Some(exceedance::pooled_change(&rounds, percent / 100.0))
                    }
                    _ => None,
                };
                Some(Self { estimate, rounds: rounds.len(), samples, paired: true, pooled })
            }
            Baseline::Unpaired { runs, machine_change } => {
                let change = Self::unpaired(runs, trial.candidate, subject, check, risk)?;
                Some(Self { estimate: allow_for_machine(change.estimate, machine_change), ..change })
            }
            _ => None,
        }
    }

    pub fn unpaired(runs: Runs, now: Side, subject: Subject, check: CheckName, risk: Risk) -> Option<Self> {
        let before: Vec<_> = runs
            .sides()
            .filter(|side| side.has(subject))
            .map(|side| side.run_with(subject, check.metric, None))
            .collect();
        let failure = runs.sides().last().and_then(|then| series::time_of_a_failure(then, now, subject, check.metric));
        let after = now.run_with(subject, check.metric, failure);
        let samples = |run: &unpaired::Run| run.iter().map(Vec::len).sum::<usize>();
        (!before.is_empty() && now.has(subject)).then(|| Self {
            estimate: unpaired::change(&before, &after, check.statistic, unpaired::Course::Independent, risk),
            rounds: after.len(),
            samples: samples(&after).min(before.iter().map(samples).sum()),
            paired: false,
            pooled: None,
        })
    }

    /// Drops what too few samples cannot show. Pairing can still prove a slowdown from a few.
    pub fn within_support(mut self, samples: usize, statistic: Statistic) -> Self {
        if samples < samples_needed(statistic) {
            self.estimate = Estimate { low: self.estimate.low.filter(|_| self.paired), ..Estimate::default() };
        }
        self
    }

    pub fn verdict(self, tolerance: f64) -> Verdict {
        let rounds = if self.paired { self.rounds } else { ROUNDS_TO_FAIL };
        against_limit(self.estimate.map(|change| 1.0 + change), 1.0 + tolerance, rounds)
    }

    /// The smallest slowdown that would fail nine times in ten, had the run gone on to where it can fail.
    pub fn detectable(self, tolerance: f64, risk: Risk) -> Option<f64> {
        let logs = self.estimate.map(f64::ln_1p);
        let freedom = |rounds: usize| rounds.saturating_sub(2).max(1);
        let error = (logs.value? - logs.low?) / student(risk.false_failure, freedom(self.rounds));
        let rounds = if self.paired { self.rounds.max(ROUNDS_TO_FAIL) } else { self.rounds };
        let reach = student(risk.false_failure, freedom(rounds)) + student(0.1, freedom(rounds));
        Some((tolerance.ln_1p() + reach * error * (self.rounds as f64 / rounds as f64).sqrt()).exp_m1())
    }

    /// About how many rounds would put the whole interval on the side where its value lies.
    pub fn rounds_to_settle(self, tolerance: f64) -> Option<usize> {
        let value = self.estimate.value?;
        let bound = if value > tolerance { self.estimate.low? } else { self.estimate.high? };
        let rounds = self.rounds as f64 * ((bound - value) / (tolerance - value)).powi(2);
        Some((rounds.ceil().min(1e6) as usize).max(self.rounds + 2).next_multiple_of(2))
    }
}

/// The decision rule: the whole interval over the limit fails, the whole interval under it passes.
pub fn against_limit(estimate: Estimate, limit: f64, rounds: usize) -> Verdict {
    if estimate.is_over(if rounds < ROUNDS_TO_FAIL { limit * GROSS_FACTOR } else { limit }) {
        Verdict::Regression
    } else if estimate.is_under(limit) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}

/// Stretches the interval to cover what the change would be without the machine's own.
fn allow_for_machine(change: Estimate, machine_change: f64) -> Estimate {
    if machine_change >= UNKNOWN_MACHINE_CHANGE {
        return Estimate { value: change.value, ..Estimate::default() };
    }
    let without = change.map(|change| (change.ln_1p() - PROBE_MARGIN * machine_change.ln_1p()).exp_m1());
    match machine_change > 0.0 {
        true => Estimate { low: without.low, ..change },
        false => Estimate { high: without.high, ..change },
    }
}

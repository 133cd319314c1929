//! Checks that cannot be decided in the rounds or time that a config allows.

use std::time::Duration;

use latency_gate_core::metric::{Check, Metric, Statistic};
use latency_gate_core::plan::Plan;
use latency_gate_core::stats::describe::samples_needed;
use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};

/// About the fewest samples beyond a percentile, from both sides, with which counting can decide.
const EXCEEDANCES: f64 = 7.0;

/// What one round of a scenario holds.
#[derive(Clone, Copy)]
pub struct RoundSize {
    pub requests: usize,
    pub lengths: usize,
    pub output_tokens: usize,
}

/// One warning for each such check. `round_time` is what a round of `check` takes, if that is known.
pub fn warnings(plan: &Plan, size_of: impl Fn(&str) -> Option<RoundSize>, round_time: Option<Duration>) -> Vec<String> {
    let measure = &plan.measure;
    let in_time = round_time.map_or(usize::MAX, |time| measure.time_limit.div_duration_f64(time) as usize);
    let (available, limit) = match in_time < measure.max_rounds {
        true => (in_time, "time_limit"),
        false => (measure.max_rounds, "max_rounds"),
    };
    let false_pass = Looks::up_to(measure.max_rounds).risk(1).false_pass;
    let mut warnings = Vec::new();
    for (subject, checks) in plan.subjects() {
        for check in checks {
            let needed = size_of(subject).map_or(0, |size| rounds_needed(check, size, false_pass)).max(ROUNDS_TO_FAIL);
            if check.tolerance == Some(0.0) {
                warnings.push(format!(
                    "`{subject}` {} can fail but hardly ever pass at a tolerance of 0%; allow 1% or more",
                    check.name
                ));
            } else if needed > available {
                warnings.push(format!(
                    "`{subject}` {} needs about {needed} rounds to be decided, and `measure.{limit}` allows {available}; \
                     raise that limit, or change the scenario's size or the statistic",
                    check.name
                ));
            }
        }
    }
    warnings
}

fn rounds_needed(check: &Check, size: RoundSize, false_pass: f64) -> usize {
    let a_request = if check.name.metric == Metric::Tbt { size.output_tokens.saturating_sub(1) } else { 1 };
    let mut samples = samples_needed(check.name.statistic) as f64;
    if let Statistic::Percentile(percent) = check.name.statistic {
        if check.tolerance.is_some() && check.name.statistic != Statistic::MEDIAN {
            samples = samples.max(EXCEEDANCES / (2.0 * (1.0 - percent / 100.0)) * size.lengths as f64);
        }
        if check.budget.is_some() {
            samples = samples.max(false_pass.ln() / (percent / 100.0).ln());
        }
    }
    (samples / (size.requests * a_request).max(1) as f64).ceil() as usize
}

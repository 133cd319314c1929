//! A search for the batcher's settings that meet a budget under a load with the fewest instances.

use serde::Serialize;

use super::simulate::{Figures, simulate};
use super::{Costs, Settings, UnmeasuredSize};
use crate::metric::Statistic;
use crate::stats::describe::statistic_of;

/// The simulator has been within this of a real Triton, so a closer fit is not counted on.
const MARGIN: f64 = 1.1;
/// As shares of the budget.
const DELAYS: [f64; 7] = [0.0, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5];
const LOAD_FACTORS: [f64; 6] = [0.25, 0.5, 1.0, 1.5, 2.0, 3.0];
const MOST_SIZES: usize = 8;
const ALTERNATIVES_SHOWN: usize = 6;

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub statistic: Statistic,
    pub limit_ms: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    pub settings: Settings,
    /// The budget's statistic.
    pub latency_ms: Option<f64>,
    /// Under the budget by the margin, with nothing rejected and no queue that keeps growing.
    pub meets_budget: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize)]
pub struct Tuning {
    pub statistic: String,
    pub budget_ms: f64,
    pub tried: usize,
    /// `None` where its batches outgrow the costs.
    pub current: Option<Trial>,
    /// The fastest, if nothing meets the budget.
    pub best: Trial,
    /// Each is the fastest of its instance count at its utilisation or less.
    pub alternatives: Vec<Trial>,
    /// The best settings under other multiples of the load.
    pub by_load: Vec<Trial>,
}

pub fn tune(
    current: &Settings,
    arrivals_ms: &[f64],
    costs: &Costs,
    budget: Budget,
    most_instances: usize,
) -> Result<Tuning, UnmeasuredSize> {
    let try_out = |settings: Settings| trial(settings, arrivals_ms, costs, budget);
    let latency = |trial: &Trial| match trial.latency_ms {
        Some(latency_ms) if trial.figures.rejected == 0 => latency_ms,
        _ => f64::INFINITY,
    };
    let mut trials = Vec::<Trial>::new();
    let mut instances = 0;
    while instances < most_instances && !trials.iter().any(|trial| trial.meets_budget) {
        instances += 1;
        for settings in candidates(current, costs, budget, instances) {
            trials.push(try_out(settings)?);
        }
    }
    // The sort is stable, and simpler settings come first.
    trials.sort_by(|a, b| b.meets_budget.cmp(&a.meets_budget).then(latency(a).total_cmp(&latency(b))));
    let best = trials[0].clone();

    let mut alternatives = Vec::<Trial>::new();
    let utilisation = |trial: &Trial| trial.figures.utilisation.unwrap_or(0.0);
    for trial in &trials[1..] {
        let peers =
            alternatives.iter().chain([&best]).filter(|kept| kept.settings.instances == trial.settings.instances);
        let least = peers.map(utilisation).fold(f64::INFINITY, f64::min);
        if utilisation(trial) < least - 0.05 && alternatives.len() < ALTERNATIVES_SHOWN {
            alternatives.push(trial.clone());
        }
    }
    let under = |factor: f64| {
        trial(best.settings.clone(), &arrivals_ms.iter().map(|time| time / factor).collect::<Vec<_>>(), costs, budget)
    };
    Ok(Tuning {
        statistic: budget.statistic.to_string(),
        budget_ms: budget.limit_ms,
        tried: trials.len(),
        current: try_out(current.clone()).ok(),
        by_load: LOAD_FACTORS.into_iter().map(under).collect::<Result<_, _>>()?,
        best,
        alternatives,
    })
}

fn candidates(current: &Settings, costs: &Costs, budget: Budget, instances: usize) -> Vec<Settings> {
    let sizes = costs.measured().keys();
    let mut found = Vec::new();
    for &max_batch_size in sizes.clone().rev().step_by(sizes.len().div_ceil(MOST_SIZES)) {
        let (half, quarter) = (max_batch_size / 2, max_batch_size / 4);
        for preferred in [vec![], vec![half], vec![quarter, half]].into_iter().filter(|sizes| !sizes.contains(&0)) {
            found.extend(DELAYS.map(|share| Settings {
                max_batch_size,
                dynamic: true,
                preferred: preferred.clone(),
                delay_ms: (share * budget.limit_ms * 1e3).round() / 1e3,
                instances,
                ..current.clone()
            }));
        }
    }
    found
}

fn trial(settings: Settings, arrivals_ms: &[f64], costs: &Costs, budget: Budget) -> Result<Trial, UnmeasuredSize> {
    let run = simulate(&settings, arrivals_ms, costs)?;
    let (latencies, figures) = (run.latencies_ms(), run.figures());
    let latency_ms = (!latencies.is_empty()).then(|| statistic_of(&latencies, budget.statistic));
    let span_ms = arrivals_ms.last().zip(arrivals_ms.first()).map_or(0.0, |(last, first)| last - first);
    let most_work_ms = span_ms * settings.instances as f64;
    let least_work_ms = arrivals_ms.len() as f64
        * costs.of(settings.max_batch_size).map_or(0.0, |cost| cost / settings.max_batch_size as f64);
    // A burst with no span is judged by its latency alone.
    let keeps_up = span_ms == 0.0 || least_work_ms < most_work_ms;
    let meets_budget =
        keeps_up && figures.rejected == 0 && latency_ms.is_some_and(|time| time * MARGIN <= budget.limit_ms);
    Ok(Trial { settings, latency_ms, meets_budget, figures })
}

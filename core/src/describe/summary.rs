//! What one side's records of a scenario look like, without any judgement.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::metric::{Metric, Sla, Statistic};
use crate::observations::Observations;
use crate::observations::load::{self, LoadSummary};
use crate::record::{self, Length, Record};
use crate::stats::describe::{median, samples_needed};
use crate::stats::histogram::Pool;

/// A gap this many times its request's median gap is a stall.
pub const STALL_FACTOR: f64 = 2.0;
const STALLS_LISTED: usize = 5;
const MOST_POSITIONS: usize = 128;
const CURVE: [f64; 15] = [1.0, 10.0, 25.0, 40.0, 50.0, 60.0, 75.0, 85.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.9, 99.99];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub rounds: usize,
    pub failed_requests: usize,
    #[serde(flatten)]
    pub overall: Pools,
    /// Empty when all prompts are equally long.
    pub lengths: Vec<LengthSummary>,
    /// Of all sequences in a batch, over the requests' whole time.
    pub tokens_per_second: Option<f64>,
    pub stalls: usize,
    pub worst_stalls: Vec<Stall>,
    /// The median gap before each token, counting from 1. Of a long answer, tokens are taken in stretches.
    pub gaps_by_position: Vec<(usize, f64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadSummary>,
    #[serde(flatten)]
    pub usage: UsageSummary,
}

/// Medians over the processes that served the scenario.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageSummary {
    pub load_time_ms: Option<f64>,
    /// It never loaded alone, so its load time is the shortest beside other sides.
    pub loaded_beside_others: bool,
    pub memory_bytes: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving_memory_bytes: Option<f64>,
    pub gpu_memory_bytes: Option<f64>,
    /// The most short requests that one process served after the scenario's own.
    #[serde(rename = "long_life_requests")]
    pub soak_requests: Option<usize>,
}

impl UsageSummary {
    pub fn of(side: Observations, scenario: &str) -> Self {
        let usages = || side.processes_of(scenario).filter(|process| !process.partial).map(|process| &process.usage);
        let typical = |metric| {
            let values: Vec<f64> = usages().filter_map(|usage| usage.value(metric)).collect();
            (!values.is_empty()).then(|| median(&values))
        };
        let beside_others = usages().filter_map(|usage| usage.shared_load_ms).reduce(f64::min);
        Self {
            load_time_ms: typical(Metric::LoadTime).or(beside_others),
            loaded_beside_others: typical(Metric::LoadTime).is_none() && beside_others.is_some(),
            memory_bytes: typical(Metric::Memory),
            serving_memory_bytes: typical(Metric::ServingMemory),
            gpu_memory_bytes: typical(Metric::GpuMemory),
            soak_requests: usages().filter_map(|usage| Some(usage.soak?.requests)).max(),
        }
    }

    pub fn value(self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Memory => self.memory_bytes,
            Metric::ServingMemory => self.serving_memory_bytes,
            Metric::GpuMemory => self.gpu_memory_bytes,
            Metric::LoadTime => self.load_time_ms,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LengthSummary {
    pub length: Length,
    #[serde(flatten)]
    pub pools: Pools,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pools {
    pub requests: usize,
    pub input_tokens: usize,
    pub output_tokens: usize,
    /// By metric; one that is undefined for these requests is absent.
    pub metrics: BTreeMap<String, Distribution>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub samples: usize,
    pub mean_ms: f64,
    pub p50: Percentile,
    pub p95: Percentile,
    pub p99: Percentile,
    pub p99_over_p50: Option<f64>,
    /// Percentiles and their times, as far as there are samples for them.
    #[serde(default)]
    pub curve: Vec<(f64, f64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Percentile {
    /// `None` when the sample cannot support it.
    pub ms: Option<f64>,
    pub thin: bool,
    pub requests_needed: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub round: usize,
    pub request: usize,
    /// The token that came late, counting from 1.
    pub token: usize,
    pub gap_ms: f64,
}

/// `None` if nothing was measured straight through.
pub fn summarize<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    batch_size: usize,
    sla: Option<&Sla>,
) -> Option<Summary> {
    let records: Vec<&Record> = records.into_iter().collect();
    let rounds = record::by_round(records.iter().copied().filter(|record| record.succeeded())).len();
    let (good, failed): (Vec<&Record>, Vec<&Record>) =
        records.into_iter().filter(|record| !record.paced && !record.partial).partition(|record| record.succeeded());
    good.first().or(failed.first())?;

    let classes = Length::classes(good.iter().copied());
    let of_length = |&length: &Length| {
        let held: Vec<&Record> = good.iter().copied().filter(|record| length.holds(record)).collect();
        LengthSummary { length, pools: pools(&held) }
    };
    let overall = pools(&good);
    let totals = record::pool(good.iter().copied(), Metric::Total);
    let seconds = totals.iter().sum::<f64>() / 1e3;
    let mut stalls: Vec<Stall> = good.iter().flat_map(|record| stalls(record)).collect();
    stalls.sort_by(|a, b| b.gap_ms.total_cmp(&a.gap_ms));
    Some(Summary {
        rounds,
        failed_requests: failed.len(),
        lengths: if classes.len() > 1 { classes.iter().map(of_length).collect() } else { Vec::new() },
        // Under load, requests overlap and their times do not add up.
        tokens_per_second: (seconds > 0.0
            && good.iter().all(|record| record.send_lag_ms.is_none())
            && totals.len() == good.len())
        .then(|| overall.output_tokens as f64 * batch_size as f64 / seconds),
        overall,
        stalls: stalls.len(),
        worst_stalls: stalls.into_iter().take(STALLS_LISTED).collect(),
        gaps_by_position: gaps_by_position(&good),
        load: load::summarize(&[good, failed].concat(), sla),
        usage: UsageSummary::default(),
    })
}

fn gaps_by_position(records: &[&Record]) -> Vec<(usize, f64)> {
    let longest = records.iter().map(|record| record.gaps_ms.len()).max().unwrap_or(0);
    let stretch = longest.div_ceil(MOST_POSITIONS).max(1);
    let at = |first: usize| {
        let gaps = records.iter().flat_map(|record| record.gaps_ms.iter().skip(first).take(stretch));
        (first + 2, median(&gaps.copied().collect::<Vec<_>>()))
    };
    (0..longest).step_by(stretch).map(at).collect()
}

fn pools(records: &[&Record]) -> Pools {
    let distribution = |metric: Metric| {
        let samples = record::pool(records.iter().copied(), metric);
        (!samples.is_empty()).then(|| (metric.name().to_owned(), distribution(&Pool::of(samples), records.len())))
    };
    Pools {
        requests: records.len(),
        input_tokens: records.iter().filter_map(|record| record.input_tokens).fold(0, usize::saturating_add),
        output_tokens: records.iter().map(|record| record.tokens()).fold(0, usize::saturating_add),
        metrics: Metric::times().filter_map(distribution).collect(),
    }
}

pub fn distribution(pool: &Pool, requests: usize) -> Distribution {
    let percentile = |percent: f64, solid_from: usize| {
        let needed = samples_needed(Statistic::Percentile(percent));
        let supported = pool.count() >= needed;
        Percentile {
            ms: supported.then(|| pool.percentile_ms(percent)),
            thin: supported && pool.count() < solid_from,
            requests_needed: (!supported).then(|| (needed * requests).div_ceil(pool.count())),
        }
    };
    // Solid means about a hundred samples beyond the percentile.
    let (p50, p95, p99) = (percentile(50.0, 0), percentile(95.0, 2_000), percentile(99.0, 10_000));
    let p99_over_p50 = p99.ms.zip(p50.ms).map(|(tail, middle)| tail / middle).filter(|ratio| ratio.is_finite());
    let reached = CURVE.into_iter().filter(|percent| (100.0 - percent) * pool.count() as f64 >= 99.0);
    let curve = reached.map(|percent| (percent, pool.percentile_ms(percent))).collect();
    Distribution { samples: pool.count(), mean_ms: pool.mean_ms(), p50, p95, p99, p99_over_p50, curve }
}

fn stalls(record: &Record) -> Vec<Stall> {
    if record.gaps_ms.len() < 3 {
        return Vec::new();
    }
    let limit = STALL_FACTOR * median(&record.gaps_ms);
    let late = (2..).zip(&record.gaps_ms).filter(|&(_, &gap)| gap > limit);
    late.map(|(token, &gap_ms)| Stall { round: record.round, request: record.request, token, gap_ms }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::sample_record;

    #[test]
    fn percentiles_are_withheld_then_thin_then_solid() {
        let with =
            |requests| summarize(&vec![sample_record(100.0, &[10.0; 8]); requests], 1, None).unwrap().overall.metrics;
        let few = with(10);
        assert_eq!(few["ttft"].p95, Percentile { ms: None, thin: false, requests_needed: Some(59) });
        assert_eq!((few["tbt"].p99.requests_needed, few["tbt"].p99_over_p50), (Some(38), None));
        assert!(few["tbt"].p95.thin && (few["tbt"].p95.ms.unwrap() - 10.0).abs() < 1e-3);
        let many = with(250);
        assert!(!many["tbt"].p95.thin && many["tbt"].p99.thin);
        assert_eq!(many["tbt"].p99_over_p50, Some(1.0));
    }

    #[test]
    fn stalls_are_located_and_throughput_counts_the_batch() {
        let record = Record { round: 3, request: 1, ..sample_record(40.0, &[10.0, 30.0, 10.0, 10.0]) };
        let summary = summarize([&record], 4, None).unwrap();
        assert_eq!(summary.worst_stalls, [Stall { round: 3, request: 1, token: 3, gap_ms: 30.0 }]);
        assert_eq!(summary.tokens_per_second, Some(200.0));
    }
}

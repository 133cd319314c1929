//! Two providers side by side: what a move from one to the other would do to latency.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Sides, records};
use crate::judge::change::Change;
use crate::judge::{Comparison, Figures};
use crate::metric::{Metric, Statistic};
use crate::observations::{Observations, Way, load};
use crate::record;
use crate::stats::Estimate;
use crate::stats::describe::{mean, median, quantile, samples_needed};

/// Room over the p99 for the days that were not measured.
const TIMEOUT_FACTOR: f64 = 1.5;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Migration {
    /// The medians of `ttft`, `tpot` and `total`.
    pub medians: BTreeMap<String, Figures>,
    #[serde(flatten)]
    pub sides: Sides<Provider>,
    pub at_lengths: Vec<AtLength>,
    /// The output length at which the faster side changes, if it does.
    pub crossover_tokens: Option<f64>,
    /// The shortest of the two sides' longest answers. Past it, figures are a straight line's.
    pub measured_tokens: usize,
    pub load: String,
    /// Unix times in ms.
    pub window_ms: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    pub target: String,
    pub models: Vec<String>,
    pub requests: usize,
    pub mean_output_tokens: f64,
    /// While decoding.
    pub characters_per_second: Option<f64>,
    pub ttft: Option<Tail>,
    pub total: Option<Tail>,
    /// Too few requests for a p99, so the tails are of the slowest one and likely too low.
    pub thin: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tail {
    pub p99_ms: f64,
    pub p99_over_p50: f64,
    pub timeout_ms: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AtLength {
    /// `median`, `p95` or `asked`.
    pub kind: String,
    pub output_tokens: usize,
    pub baseline_ms: f64,
    pub candidate_ms: f64,
}

pub struct Setting<'a> {
    pub targets: [&'a str; 2],
    /// The traffic's output lengths. Without any, the baseline's answers stand in.
    pub logged_tokens: &'a [usize],
    pub more_lengths: &'a [usize],
    /// The scenario's load, as the report is to name it.
    pub load: String,
}

/// The median TTFT and TPOT, which give the total at any length.
#[derive(Clone, Copy)]
struct Line {
    first_ms: f64,
    each_ms: f64,
}

impl Line {
    fn at(self, tokens: usize) -> f64 {
        self.first_ms + self.each_ms * tokens.saturating_sub(1) as f64
    }

    fn crosses(self, other: Self) -> Option<f64> {
        Some(1.0 + (other.first_ms - self.first_ms) / (self.each_ms - other.each_ms))
            .filter(|tokens| tokens.is_finite() && *tokens > 1.0)
    }
}

pub fn of(comparison: &Comparison, scenario: &str, setting: &Setting) -> Option<Migration> {
    let (sides, subject, risk) =
        ([comparison.baseline_side()?, comparison.candidate], comparison.subject(scenario), comparison.risk());
    let figures = |metric: Metric| {
        let name = metric.at(Statistic::MEDIAN);
        (
            metric.name().to_owned(),
            comparison.figures(subject, name, Change::of(comparison, subject, name, None, risk), risk),
        )
    };
    let medians: BTreeMap<String, Figures> = [Metric::Ttft, Metric::Tpot, Metric::Total].map(figures).into();
    let line = |pick: fn(&Figures) -> Option<Estimate>| {
        Some(Line { first_ms: pick(&medians["ttft"])?.value?, each_ms: pick(&medians["tpot"])?.value? })
    };
    let lines = line(|figures| figures.baseline_ms).zip(line(|figures| figures.candidate_ms));

    let answered = |side: Observations| {
        side.requests(scenario, Way::Straight).iter().map(|record| record.tokens()).collect::<Vec<_>>()
    };
    let traffic = if setting.logged_tokens.is_empty() { answered(sides[0]) } else { setting.logged_tokens.to_vec() };
    let traffic: Vec<f64> = traffic.into_iter().map(|tokens| tokens as f64).collect();
    let of_traffic = |(kind, share)| (!traffic.is_empty()).then(|| (kind, quantile(&traffic, share) as usize));
    let usual = [("median", 0.5), ("p95", 0.95)].into_iter().filter_map(of_traffic);
    let at_length = |(kind, output_tokens): (&str, usize)| {
        lines.map(|(old, new)| AtLength {
            kind: kind.into(),
            output_tokens,
            baseline_ms: old.at(output_tokens),
            candidate_ms: new.at(output_tokens),
        })
    };
    let all: Vec<_> = sides.into_iter().flat_map(|side| side.all_of(scenario)).collect();
    Some(Migration {
        sides: Sides {
            baseline: provider(sides[0], scenario, setting.targets[0]),
            candidate: provider(sides[1], scenario, setting.targets[1]),
        },
        at_lengths: usual
            .chain(setting.more_lengths.iter().map(|&tokens| ("asked", tokens)))
            .filter_map(at_length)
            .collect(),
        crossover_tokens: lines.and_then(|(old, new)| old.crosses(new)),
        measured_tokens: sides.into_iter().filter_map(|side| answered(side).into_iter().max()).min().unwrap_or(0),
        load: setting.load.clone(),
        window_ms: load::window_ms(&all),
        medians,
    })
}

fn provider(side: Observations, scenario: &str, target: &str) -> Option<Provider> {
    let requests = Some(side.requests(scenario, Way::Straight)).filter(|requests| !requests.is_empty())?;
    // Where over 1% were not answered, the p99 is among those, and unknown.
    let has_tail = side.failed_share(scenario) <= 0.01;
    let tail = |metric| {
        let pool = Some(record::pool(requests.iter().copied(), metric)).filter(|pool| has_tail && !pool.is_empty())?;
        let p99_ms = quantile(&pool, 0.99);
        Some(Tail { p99_ms, p99_over_p50: p99_ms / median(&pool).max(1e-3), timeout_ms: TIMEOUT_FACTOR * p99_ms })
    };
    // A token's characters over a token's time, so that the first token counts in neither.
    let rates: Vec<f64> = requests
        .iter()
        .filter_map(|record| {
            Some(record.output_characters? as f64 / record.tokens() as f64 * 1e3 / record.value(Metric::Tpot)?)
        })
        .filter(|rate| rate.is_finite())
        .collect();
    Some(Provider {
        target: target.into(),
        models: records::models(side, scenario),
        requests: side.all_of(scenario).count(),
        mean_output_tokens: mean(&requests.iter().map(|record| record.tokens() as f64).collect::<Vec<_>>()),
        characters_per_second: (!rates.is_empty()).then(|| median(&rates)),
        ttft: tail(Metric::Ttft),
        total: tail(Metric::Total),
        thin: requests.len() < samples_needed(Statistic::Percentile(99.0)),
    })
}

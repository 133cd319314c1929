//! One request's timings, and the metrics defined on them.

pub mod jsonl;

use std::collections::BTreeMap;

use latency_gate_harness::protocol::PhaseTime;
use serde::{Deserialize, Serialize};

use crate::metric::Metric;

pub const OK: &str = "ok";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub scenario: String,
    #[serde(default)]
    pub round: usize,
    #[serde(default)]
    pub request: usize,
    #[serde(default = "ok")]
    pub status: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    #[serde(default)]
    pub gaps_ms: Vec<f64>,
    /// Whether this side's process was started before the other's in this round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_first: Option<bool>,
    /// Measured in token turns, so fit for comparing but not for absolute figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_hash: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub phases: BTreeMap<String, PhaseTime>,
}

fn ok() -> String {
    OK.into()
}

impl Record {
    pub fn succeeded(&self) -> bool {
        self.status == OK
    }

    pub fn tokens(&self) -> usize {
        self.output_tokens.unwrap_or(self.gaps_ms.len() + 1)
    }

    /// What this request adds to a metric's pool: one value, one a gap, or none where undefined.
    pub fn samples(&self, metric: Metric) -> Vec<f64> {
        let Some(ttft) = self.ttft_ms.filter(|_| self.succeeded()) else { return Vec::new() };
        let decoding: f64 = self.gaps_ms.iter().sum();
        // Several tokens and no gaps means that the gaps were not recorded, not that they took no time.
        let gaps_missing = self.gaps_ms.is_empty() && self.tokens() > 1;
        match metric {
            Metric::Ttft => vec![ttft],
            _ if gaps_missing => Vec::new(),
            Metric::Tpot if self.tokens() < 2 => Vec::new(),
            Metric::Tpot => vec![decoding / (self.tokens() - 1) as f64],
            Metric::Tbt => self.gaps_ms.clone(),
            Metric::Total => vec![ttft + decoding],
        }
    }

    /// This request as if it had stopped after `tokens` tokens.
    pub fn cut_to(&self, tokens: usize) -> Self {
        let mut cut = self.clone();
        // Where tokens came in chunks, gaps and tokens do not correspond and cannot be cut.
        if tokens < self.tokens() && self.gaps_ms.len() + 1 == self.tokens() {
            cut.gaps_ms.truncate(tokens.saturating_sub(1));
            cut.output_tokens = Some(tokens);
        }
        cut
    }

    /// Why these numbers cannot be a request's, if so.
    pub fn defect(&self) -> Option<String> {
        if !self.succeeded() {
            return None;
        }
        let Some(ttft) = self.ttft_ms else {
            return Some("a request with the status `ok` needs `ttft_ms`".into());
        };
        // The upper end, some eleven days, keeps sums and histograms far from overflow.
        if let Some(time) = self.gaps_ms.iter().chain([&ttft]).find(|time| !(0.0..=1e9).contains(*time)) {
            return Some(format!("{time} ms is not a possible time"));
        }
        let (tokens, gaps) = (self.tokens(), self.gaps_ms.len());
        (gaps >= tokens).then(|| format!("{gaps} gaps do not fit between {tokens} output tokens"))
    }
}

/// Every sample of a metric.
pub fn pool<'a>(records: impl IntoIterator<Item = &'a Record>, metric: Metric) -> Vec<f64> {
    records.into_iter().flat_map(|record| record.samples(metric)).collect()
}

/// Records grouped by round, in the order of rounds.
pub fn by_round<'a>(records: impl IntoIterator<Item = &'a Record>) -> BTreeMap<usize, Vec<&'a Record>> {
    let mut rounds = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        rounds.entry(record.round).or_default().push(record);
    }
    rounds
}

/// A range of prompt lengths that is tested and summarised on its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Length {
    pub min: usize,
    pub max: usize,
}

impl Length {
    const MOST_EXACT: usize = 8;
    /// The powers of four up to the longest prompt that a config allows.
    pub const MOST_CLASSES: usize = 12;

    /// Each length on its own while there are few, else the lengths between powers of four.
    pub fn classes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<Self> {
        let mut lengths: Vec<usize> = records.into_iter().map(|record| record.input_tokens.unwrap_or(0)).collect();
        lengths.sort_unstable();
        lengths.dedup();
        let exact = lengths.len() <= Self::MOST_EXACT;
        let together = |a: &usize, b: &usize| !exact && a.checked_ilog(4) == b.checked_ilog(4);
        lengths.chunk_by(together).map(|class| Self { min: class[0], max: class[class.len() - 1] }).collect()
    }

    pub fn holds(self, record: &Record) -> bool {
        (self.min..=self.max).contains(&record.input_tokens.unwrap_or(0))
    }
}

impl std::fmt::Display for Length {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.min == self.max {
            true => write!(f, "{}-token prompts", self.min),
            false => write!(f, "prompts of {}-{} tokens", self.min, self.max),
        }
    }
}

#[cfg(test)]
pub fn sample_record(ttft_ms: f64, gaps_ms: &[f64]) -> Record {
    Record {
        scenario: "chat".into(),
        status: ok(),
        input_tokens: Some(16),
        output_tokens: Some(gaps_ms.len() + 1),
        ttft_ms: Some(ttft_ms),
        gaps_ms: gaps_ms.to_vec(),
        ..Record::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_follow_their_definitions() {
        let record = sample_record(100.0, &[10.0, 30.0]);
        assert_eq!(
            Metric::ALL.map(|metric| record.samples(metric)),
            [vec![100.0], vec![20.0], vec![10.0, 30.0], vec![140.0]]
        );
    }

    #[test]
    fn missing_is_never_zero() {
        let one_token = sample_record(100.0, &[]);
        assert!(one_token.samples(Metric::Tpot).is_empty());
        let no_gaps = Record { output_tokens: Some(9), ..one_token.clone() };
        assert!(no_gaps.samples(Metric::Tpot).is_empty() && no_gaps.samples(Metric::Total).is_empty());
        let failed = Record { status: "timeout".into(), ..one_token };
        assert!(failed.samples(Metric::Ttft).is_empty());
    }

    #[test]
    fn many_lengths_are_grouped() {
        let classes = |lengths: &[usize]| {
            let record = |&length| Record { input_tokens: Some(length), ..Record::default() };
            let records: Vec<_> = lengths.iter().map(record).collect();
            Length::classes(&records).iter().map(|class| (class.min, class.max)).collect::<Vec<_>>()
        };
        assert_eq!(classes(&[17, 16, 17]), [(16, 16), (17, 17)]);
        assert_eq!(classes(&[5, 6, 7, 8, 15, 16, 20, 63, 64]), [(5, 15), (16, 63), (64, 64)]);
    }
}

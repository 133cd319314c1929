//! One request's timings, and the metrics defined on them.

pub mod answer;
pub mod counts;
mod length;
mod output;
mod records;
pub mod soak;
pub mod stream;
mod tool;
pub mod usage;

use std::collections::BTreeMap;

use answer::Miscount;
use counts::{optional_whole, or_default, whole};
use latency_gate_harness::protocol::PhaseTime;
pub use length::Length;
pub use output::{Output, Parting};
pub use records::Records;
use serde::{Deserialize, Serialize};
pub use tool::Tool;
use usage::Usage;

use crate::metric::{Metric, Sla};
use crate::route::Span;
use crate::stats::describe::mean;

pub const OK: &str = "ok";

/// One request. `docs/formats.md` describes its JSON form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub scenario: String,
    #[serde(default, deserialize_with = "whole")]
    pub round: usize,
    #[serde(default, deserialize_with = "whole")]
    pub request: usize,
    #[serde(default = "ok")]
    pub status: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<usize>,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    #[serde(default, deserialize_with = "or_default")]
    pub gaps_ms: Vec<f64>,
    /// This and `total_ms` stand in where the gaps were not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_ms: Option<f64>,
    /// From an endpoint's last token until its answer had finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_ms: Option<f64>,
    /// From a log without token counts, where no gaps do not mean one token.
    #[serde(skip)]
    pub length_unknown: bool,

    /// Which of the side's starts served it.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub process: Option<usize>,
    /// Which of that process's passes over the scenario it belongs to.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub block: Option<usize>,
    /// The request's time by the gate's own clock, less the time that the worker reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untimed_ms: Option<f64>,
    /// The part of `untimed_ms` that the worker spent in its `reset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset_ms: Option<f64>,
    /// Whether this side's process was started before the other's in this round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_first: Option<bool>,
    /// Set where the variance between the sides' processes has a known bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<SharedCores>,
    /// Its process served only some of its scenarios, so it counts only towards a failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Measured in turns that interrupt a request, so fit for comparing but not for absolute figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paced: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_hash: Option<String>,
    /// Of a greedy request to a target that the gate starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<Output>>,
    /// This process's answer to a request of an earlier round, which shows whether the side repeats itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeated_output: Option<Box<Output>>,
    /// Its place in a conversation, from 1.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
    /// It shows what a longer system prompt costs when no cache has it, so it is fit only for comparing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncached: bool,
    /// About how long all that was sent is, where that is more than the users' messages.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub sent_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub phases: BTreeMap<String, PhaseTime>,
    /// Only in files. [`Records`] takes it out and puts it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_usage: Option<Box<Usage>>,

    /// Set for a pass of an application.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<Span>>,
    /// The process had already been sent every request of this pass, so only its counts are used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// In this real run of a route or a fan-out, a timeout passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fell_back: bool,
    /// The name of its target, where that takes one request at a time and a route calls it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial_target: Option<String>,

    /// The scheduled start, as a Unix time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_ms: Option<f64>,
    /// Set exactly for the requests that the gate sent under load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub send_lag_ms: Option<f64>,
    /// It was due by a rate or a trace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_loop: bool,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<usize>,

    /// The prompt's length as it was planned, which a server's count is not: that varies with the nonce.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub planned_tokens: Option<usize>,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<usize>,
    /// Reasoning that was counted and not streamed. `output_tokens` leaves it out.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub hidden_tokens: Option<usize>,
    /// The server gave no usage, so `output_tokens` is the number of chunks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counted_chunks: bool,
    /// Set where the first chunk held several tokens, which TPOT leaves out.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub first_chunk_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miscount: Option<Miscount>,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub output_characters: Option<usize>,
    /// The first token that is not reasoning, where some reasoning came before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_visible_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_ms: Option<f64>,
    /// A kept connection closed without an answer, so this is the request's second sending.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub http_status: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Of the model and the weights that the config names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_hash: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedCores {
    /// Every side's busy threads were held to the same ones.
    Same,
    Free,
    /// The sides had one GPU, one after the other.
    Apart,
}

fn ok() -> String {
    OK.into()
}

impl Record {
    pub fn success() -> Self {
        Self { status: ok(), ..Self::default() }
    }

    pub fn failure(status: &str, error: impl Into<String>) -> Self {
        Self { status: status.into(), error: Some(error.into()), ..Self::default() }
    }

    pub fn succeeded(&self) -> bool {
        self.status == OK
    }

    /// Why it failed.
    pub fn fault(&self) -> &str {
        self.error.as_deref().unwrap_or(&self.status)
    }

    pub fn tokens(&self) -> usize {
        self.output_tokens.unwrap_or(self.gaps_ms.len() + 1)
    }

    /// Those that had come when TTFT ended.
    fn first_tokens(&self) -> usize {
        self.first_chunk_tokens.filter(|first| (1..self.tokens()).contains(first)).unwrap_or(1)
    }

    fn later_tokens(&self) -> usize {
        self.tokens().saturating_sub(self.first_tokens())
    }

    /// The prompt's length, for telling which requests are alike.
    pub fn length(&self) -> Option<usize> {
        self.planned_tokens.or(self.input_tokens)
    }

    /// The class of just the requests that are like it.
    pub fn class(&self) -> Length {
        let length = self.length().unwrap_or(0);
        Length { later_turns: self.turn > Some(1), uncached: self.uncached, min: length, max: length }
    }

    fn is_one_token(&self) -> bool {
        let may_be_longer = self.length_unknown || self.tpot_ms.is_some();
        self.output_tokens.map_or(self.gaps_ms.is_empty() && !may_be_longer, |tokens| tokens < 2)
    }

    /// From the first token to the last. Several tokens and no gaps mean that the gaps were not recorded.
    fn decoding_ms(&self) -> Option<f64> {
        if !self.gaps_ms.is_empty() || self.is_one_token() {
            return Some(self.gaps_ms.iter().sum());
        }
        let by_rate =
            self.tpot_ms.filter(|_| self.output_tokens.is_some()).map(|tpot| tpot * self.later_tokens() as f64);
        // An answer that came in one piece shows nothing of how it was decoded.
        by_rate.or(self.total_ms.zip(self.ttft_ms).map(|(total, ttft)| total - ttft).filter(|&time| time > 0.0))
    }

    /// Those that a metric of decoding is made of.
    pub fn gaps_of(&self, metric: Metric) -> &[f64] {
        let first = if metric == Metric::LateTpot { self.gaps_ms.len() * 3 / 4 } else { 0 };
        &self.gaps_ms[first..]
    }

    /// The request's value of a metric that has one a request, where it is defined.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::SendLag => self.send_lag_ms,
            _ if !self.succeeded() => None,
            Metric::Ttft => self.ttft_ms,
            Metric::Tpot if self.is_one_token() => None,
            Metric::Tpot if self.tokens() < 2 => self.tpot_ms,
            Metric::Tpot => Some(self.decoding_ms()? / self.later_tokens() as f64),
            Metric::LateTpot if self.gaps_ms.is_empty() => None,
            Metric::LateTpot => {
                let tokens_a_gap = self.later_tokens().max(1) as f64 / self.gaps_ms.len() as f64;
                Some(mean(self.gaps_of(metric)) / tokens_a_gap)
            }
            Metric::Total => {
                let last_token_ms = self.total_ms.or_else(|| Some(self.ttft_ms? + self.decoding_ms()?))?;
                Some(last_token_ms + self.finish_ms.unwrap_or(0.0))
            }
            Metric::Queue => self.queue_ms,
            _ => None,
        }
    }

    /// A time as the worker gave it. The wait in a batcher's queue is the gate's own figure.
    pub fn reported(&self, metric: Metric) -> Option<f64> {
        Some(self.value(metric)? - self.queue_ms.unwrap_or(0.0))
    }

    /// What this request adds to a metric's pool: one value, one a gap, or none where undefined.
    pub fn samples(&self, metric: Metric) -> impl Iterator<Item = f64> {
        let gaps = if metric == Metric::Tbt && self.succeeded() { &self.gaps_ms[..] } else { &[] };
        self.value(metric).into_iter().chain(gaps.iter().copied())
    }

    /// Whether a time that it must have had was not recorded.
    pub fn lacks(&self, metric: Metric) -> bool {
        let is_defined = metric.is_time() && !(metric.needs_two_tokens() && self.is_one_token());
        is_defined && self.samples(metric).next().is_none()
    }

    /// Whether it failed or broke a limit; `None` where a time that has a limit is missing.
    pub fn breaks(&self, sla: &Sla) -> Option<bool> {
        let is_over = |&(metric, limit): &(Metric, f64)| match metric {
            Metric::Tpot if self.is_one_token() => Some(false),
            _ => Some(self.value(metric)? > limit + 1e-9),
        };
        if !self.succeeded() || sla.0.iter().any(|limit| is_over(limit) == Some(true)) {
            return Some(true);
        }
        sla.0.iter().all(|limit| is_over(limit).is_some()).then_some(false)
    }

    /// When its token number `tokens` had come; `None` past its end.
    pub fn time_to_token(&self, tokens: usize) -> Option<f64> {
        let (wanted, had) = (tokens.saturating_sub(self.first_tokens()), self.later_tokens());
        match self.gaps_ms.len() {
            _ if wanted > had => None,
            _ if wanted == 0 => self.ttft_ms,
            0 => Some(self.ttft_ms? + self.value(Metric::Tpot)? * wanted as f64),
            // A chunk may hold several tokens.
            gaps => {
                Some(self.ttft_ms? + self.gaps_ms.iter().take(wanted.saturating_mul(gaps).div_ceil(had)).sum::<f64>())
            }
        }
    }

    /// This request as if it had stopped after `tokens` tokens.
    pub fn cut_to(&self, tokens: usize) -> std::borrow::Cow<'_, Self> {
        let mut cut = std::borrow::Cow::Borrowed(self);
        // Where tokens came in chunks, gaps and tokens do not correspond and cannot be cut.
        if tokens < self.tokens() && self.gaps_ms.len() + 1 == self.tokens() {
            cut.to_mut().gaps_ms.truncate(tokens.saturating_sub(1));
            cut.to_mut().output_tokens = Some(tokens);
        }
        cut
    }

    /// With every latency multiplied by `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        let times = [self.ttft_ms, self.tpot_ms, self.total_ms, self.finish_ms, self.queue_ms];
        let [ttft_ms, tpot_ms, total_ms, finish_ms, queue_ms] = times.map(|time| time.map(|time| time * factor));
        let gaps_ms = self.gaps_ms.iter().map(|gap| gap * factor).collect();
        // Time that was claimed and never passed grows with the claim, and real untimed work does not.
        let untimed_ms = self.untimed_ms.map(|time| if time < 0.0 { time * factor } else { time });
        let scaled = |call: &Span| Span {
            start_ms: call.start_ms * factor,
            first_token_ms: call.first_token_ms.map(|time| time * factor),
            end_ms: call.end_ms * factor,
            ..call.clone()
        };
        let calls = self.calls.as_ref().map(|calls| calls.iter().map(scaled).collect());
        Self { ttft_ms, tpot_ms, total_ms, finish_ms, queue_ms, gaps_ms, untimed_ms, calls, ..self.clone() }
    }

    /// This request as if the gate had sent it on time.
    pub fn without_send_lag(&self) -> Self {
        let on_time = |time: f64| (time - self.send_lag_ms.unwrap_or(0.0)).max(0.0);
        Self { ttft_ms: self.ttft_ms.map(on_time), total_ms: self.total_ms.map(on_time), ..self.clone() }
    }

    /// Why these numbers cannot be a request's, if so.
    pub fn defect(&self) -> Option<Defect> {
        let times = [self.ttft_ms, self.tpot_ms, self.total_ms];
        let mut judged: Vec<&f64> = self.queue_ms.iter().chain(&self.send_lag_ms).collect();
        if self.succeeded() {
            judged.extend(times.iter().flatten().chain(&self.gaps_ms).chain(&self.finish_ms));
        }
        // The upper end, some eleven days, keeps sums and histograms far from overflow.
        let impossible = judged.into_iter().find(|time| !(0.0..=1e9).contains(*time));
        if let Some(time) = impossible.or(self.start_ms.as_ref().filter(|time| !(0.0..1e13).contains(*time))) {
            return Some(Defect::ImpossibleTime { time_ms: *time });
        }
        if let Some(call) = self.calls.iter().flatten().find(|call| !call.is_sound()) {
            return Some(Defect::ImpossibleTime { time_ms: call.duration_ms() });
        }
        let (tokens, gaps) = (self.tokens(), self.gaps_ms.len());
        if !self.succeeded() {
            None
        } else if times == [None; 3] {
            Some(Defect::NoTime)
        } else if let Some((total, ttft)) = self.total_ms.zip(self.ttft_ms).filter(|(total, ttft)| total + 1.0 < *ttft)
        {
            Some(Defect::TotalUnderTtft { total_ms: total, ttft_ms: ttft })
        } else {
            (gaps >= tokens).then_some(Defect::TooManyGaps { gaps, tokens })
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Defect {
    ImpossibleTime { time_ms: f64 },
    NoTime,
    TotalUnderTtft { total_ms: f64, ttft_ms: f64 },
    TooManyGaps { gaps: usize, tokens: usize },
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

/// A request of the scenario `chat`, for tests.
#[doc(hidden)]
pub fn sample_record(ttft_ms: f64, gaps_ms: &[f64]) -> Record {
    Record {
        scenario: "chat".into(),
        input_tokens: Some(16),
        output_tokens: Some(gaps_ms.len() + 1),
        ttft_ms: Some(ttft_ms),
        gaps_ms: gaps_ms.to_vec(),
        ..Record::success()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(record: &Record) -> [Vec<f64>; 4] {
        [Metric::Ttft, Metric::Tpot, Metric::Tbt, Metric::Total].map(|metric| record.samples(metric).collect())
    }

    #[test]
    fn late_tpot_is_that_of_the_last_quarter() {
        let growing = sample_record(100.0, &[10.0, 10.0, 10.0, 10.0, 10.0, 10.0, 20.0, 40.0]);
        assert_eq!([Metric::Tpot, Metric::LateTpot].map(|metric| growing.value(metric)), [Some(15.0), Some(30.0)]);
        let two_tokens_a_chunk = Record { output_tokens: Some(17), ..growing.clone() };
        assert_eq!(two_tokens_a_chunk.value(Metric::LateTpot), Some(15.0));
        assert_eq!(sample_record(100.0, &[10.0]).value(Metric::LateTpot), Some(10.0));
        assert!(Record { gaps_ms: Vec::new(), tpot_ms: Some(15.0), ..growing }.lacks(Metric::LateTpot));
    }

    #[test]
    fn metrics_follow_their_definitions() {
        let record = sample_record(100.0, &[10.0, 30.0]);
        assert_eq!(samples(&record), [vec![100.0], vec![20.0], vec![10.0, 30.0], vec![140.0]]);
        let without_gaps = Record { gaps_ms: Vec::new(), ..record };
        for record in
            [Record { tpot_ms: Some(20.0), ..without_gaps.clone() }, Record { total_ms: Some(140.0), ..without_gaps }]
        {
            assert_eq!(samples(&record), [vec![100.0], vec![20.0], vec![], vec![140.0]]);
        }
    }

    #[test]
    fn missing_is_never_zero() {
        let one_token = sample_record(100.0, &[]);
        assert_eq!(samples(&one_token), [vec![100.0], vec![], vec![], vec![100.0]]);
        let no_gaps = Record { output_tokens: Some(9), ..one_token.clone() };
        assert_eq!(samples(&no_gaps), [vec![100.0], vec![], vec![], vec![]]);
        let in_one_piece = Record { total_ms: Some(100.0), ..no_gaps.clone() };
        assert_eq!(in_one_piece.value(Metric::Tpot), None);
        let sla = Sla(vec![(Metric::Tpot, 50.0)]);
        assert_eq!([&one_token, &no_gaps].map(|record| record.breaks(&sla)), [Some(false), None]);
        let failed = Record { status: "timeout".into(), ..one_token };
        assert_eq!((failed.value(Metric::Ttft), failed.breaks(&sla)), (None, Some(true)));
    }

    #[test]
    fn a_token_comes_with_its_chunk_and_never_past_the_end() {
        let chunked = Record { output_tokens: Some(7), ..sample_record(100.0, &[30.0, 30.0]) };
        let times = [1, 2, 4, 5, 7, 8].map(|tokens| chunked.time_to_token(tokens));
        assert_eq!(times, [Some(100.0), Some(130.0), Some(130.0), Some(160.0), Some(160.0), None]);
    }
}

//! Where a token's time goes, and where it grew. The JSON form is a contract, so fields are only ever added.

pub mod calls;
pub mod flame;
pub mod focus;
pub mod functions;
pub mod gpu;
pub mod profile;
pub mod replacement;
pub mod timeline;
pub mod work;

use std::ops::Range;

use flame::Flame;
use gpu::GpuWork;
use profile::Hotspot;
use replacement::Replacement;
use serde::{Deserialize, Serialize};

use crate::describe::Sides;
use crate::metric::Metric;

/// What holds a smaller share of a slowdown is not named as its cause.
pub const LEAST_OF_SLOWDOWN: f64 = 0.1;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Up to the first token.
    Prefill,
    #[default]
    Decoding,
}

impl Stage {
    pub const BOTH: [Self; 2] = [Self::Prefill, Self::Decoding];

    /// Those whose time a metric depends on.
    pub fn of(metric: Metric) -> &'static [Self] {
        match metric {
            Metric::Ttft => &[Self::Prefill],
            _ if metric.needs_two_tokens() => &[Self::Decoding],
            Metric::Total | Metric::Queue | Metric::Sla | Metric::Throughput | Metric::Goodput => &Self::BOTH,
            _ => &[],
        }
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::Prefill => Metric::Ttft,
            Self::Decoding => Metric::Tpot,
        }
    }
}

/// A stretch of time in which one side worked on one stage of a request.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub stage: Stage,
    /// Unix times.
    pub span_ns: Range<u64>,
    /// A prefill counts as one.
    pub tokens: usize,
    /// The time between its stage and the next is only estimated, as for a request that ran straight through.
    pub is_estimated: bool,
}

impl Window {
    /// From one span for each token. The last also holds the worker's reset, so it counts only if it must.
    pub fn of_turns(turns: &[Range<u64>]) -> Vec<Self> {
        let clean = if turns.len() > 2 { &turns[..turns.len() - 1] } else { turns };
        let window = |(position, span): (usize, &Range<u64>)| Self {
            stage: if position == 0 { Stage::Prefill } else { Stage::Decoding },
            span_ns: span.clone(),
            tokens: 1,
            is_estimated: false,
        };
        clean.iter().enumerate().map(window).collect()
    }

    /// From a request that ran straight through.
    pub fn of_request(span_ns: Range<u64>, ttft_ms: f64, tokens: usize) -> Vec<Self> {
        let first_token = span_ns.start.saturating_add((ttft_ms * 1e6) as u64).min(span_ns.end);
        let prefill =
            Self { stage: Stage::Prefill, span_ns: span_ns.start..first_token, tokens: 1, is_estimated: true };
        if tokens < 2 {
            return vec![prefill];
        }
        let span_ns = first_token..span_ns.end;
        vec![prefill, Self { stage: Stage::Decoding, span_ns, tokens: tokens - 1, is_estimated: false }]
    }
}

/// Something that takes longer in the candidate. Times are of one token, or of one prefill.
///
/// Those of a function are its shares of the times of the timed run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub name: String,
    pub baseline_ms: f64,
    pub candidate_ms: f64,
    pub kind: CauseKind,
    pub stage: Stage,
    /// Of a function: its growth over the whole slowdown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// Whether it is a function of the project's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_own: bool,
    /// Of a function: the calls in which most of the growth lies, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub callees: Vec<String>,
    /// Of a function: innermost first, up to the project's own code.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<String>,
    /// Of a library's function: the last of its callers, if that is the project's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub called_from: Option<String>,
    /// Where the function is defined, and where the one that it is called from is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
    /// Of a kernel or a copy: how often the baseline and the candidate run it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<[f64; 2]>,
}

/// A function's definition in the candidate's sources.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub file: String,
    pub line: usize,
    /// Its text is not the baseline's.
    pub changed: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    #[default]
    Function,
    /// A function in which no thread ran.
    Waiting,
    Kernel,
    /// A copy or a memset on the GPU.
    Copy,
    Phase,
}

impl Cause {
    pub fn growth_ms(&self) -> f64 {
        self.candidate_ms - self.baseline_ms
    }
}

pub fn largest_first(causes: &mut [Cause]) {
    causes.sort_by(|a, b| b.growth_ms().total_cmp(&a.growth_ms()));
}

/// What an untimed pass saw of one stage of a scenario, at one prompt length.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub scenario: String,
    pub prompt_tokens: usize,
    pub stage: Stage,
    /// The candidate's time in the timed run, which no inspection has slowed.
    pub timed_ms: Option<f64>,
    /// Of a side alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hotspots: Vec<Hotspot>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flames: Vec<Flame>,
    pub gpu: Sides<GpuWork>,
}

/// What a token waits for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bottleneck {
    Host,
    Gpu,
}

impl Explanation {
    /// With the share of the time in which the GPU works.
    pub fn bottleneck(&self) -> Option<(Bottleneck, f64)> {
        /// A CUDA graph was recorded at 98%, and Candle's decoding at 22% to 43%.
        const BUSY: f64 = 0.7;
        let share = (self.gpu.candidate.as_ref()?.time_ms / self.timed_ms?).min(1.0);
        Some((if share >= BUSY { Bottleneck::Gpu } else { Bottleneck::Host }, share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(windows: Vec<Window>) -> Vec<(Stage, Range<u64>, usize)> {
        windows.into_iter().map(|window| (window.stage, window.span_ns, window.tokens)).collect()
    }

    #[test]
    fn the_turn_with_the_reset_counts_only_if_it_is_the_only_step() {
        let expected = [(Stage::Prefill, 0..5, 1), (Stage::Decoding, 6..8, 1)];
        assert_eq!(parts(Window::of_turns(&[0..5, 6..8, 9..20])), expected);
        assert_eq!(parts(Window::of_turns(&[0..5, 6..8])), expected);
    }

    #[test]
    fn a_straight_request_is_split_at_its_first_token_and_never_past_its_end() {
        let split = |ttft_ms, tokens| parts(Window::of_request(0..9_000_000, ttft_ms, tokens));
        assert_eq!(split(2.0, 8), [(Stage::Prefill, 0..2_000_000, 1), (Stage::Decoding, 2_000_000..9_000_000, 7)]);
        assert_eq!(split(1e30, 1), [(Stage::Prefill, 0..9_000_000, 1)]);
    }
}

//! The messages between the gate and a worker, one JSON object a line. See `docs/protocol.md`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sampling::Sampling;

/// Raised only by a change that an older reader cannot ignore.
pub const VERSION: u32 = 1;

/// Set by the gate to the newest version it speaks.
pub const VERSION_VARIABLE: &str = "LATENCY_GATE_PROTOCOL";

/// Precedes each of a worker's messages, which tells them from its other output.
pub const MARKER: &str = "@latency-gate ";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToWorker {
    Run(Run),
    Step,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub prompt: Prompt,
    pub output_tokens: usize,
    pub batch_size: usize,
    /// Wait for a `step` before each token, and leave the waits out of the timings.
    pub paced: bool,
    /// `None` is greedy. Sent only to a worker that said `can_sample`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// Beside a synthetic prompt's ids, natural text of about as many tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_text: Option<String>,
    /// The same in all turns of a conversation. Sent only to a worker that said `keeps_cache`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<u64>,
    /// Set where further runs may come before its `done`. Sent only to a worker that said `can_overlap`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
}

impl Run {
    /// One greedy row, straight through.
    pub fn new(prompt: Prompt, output_tokens: usize) -> Self {
        Self {
            prompt,
            output_tokens,
            batch_size: 1,
            paced: false,
            sampling: None,
            as_text: None,
            conversation: None,
            id: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prompt {
    Tokens(Vec<u32>),
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromWorker {
    Ready(Ready),
    Waiting,
    Done(Timings),
    Error { message: String },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ready {
    pub protocol: u32,
    pub load_ms: f64,
    pub device: String,
    #[serde(default)]
    pub dtype: Option<String>,
    #[serde(default)]
    pub can_pace: bool,
    /// It heeds a run's `sampling`, or answers with an error.
    #[serde(default)]
    pub can_sample: bool,
    /// It may use what it has made of earlier prompts.
    #[serde(default)]
    pub keeps_cache: bool,
    /// It takes several runs at once.
    #[serde(default)]
    pub can_overlap: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    /// Its run's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<usize>,
    pub ttft_ms: f64,
    pub gaps_ms: Vec<f64>,
    #[serde(default)]
    pub tokens: Vec<u32>,
    /// The answer.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The engine was given the run's `as_text`, and not its ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_as_text: bool,
    #[serde(default)]
    pub phases: BTreeMap<String, PhaseTime>,
    /// The time of the reset after this request, which tells it from other work off the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset_ms: Option<f64>,
}

/// One phase's share of a request: before the first token, and summed over all later ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PhaseTime {
    pub ttft_ms: f64,
    pub gaps_ms: f64,
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

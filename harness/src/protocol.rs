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

/// Asks for more than any cap, so that a server which cannot ignore the end of a sequence still fills it.
const OPENING: &str = "Write a very long story with these words:";
/// Each is one token in the common vocabularies.
const WORDS: &str = "time year people way day man thing woman life child world school state family student group \
    country problem hand part place case week company system program question work number night point home water room \
    mother area money story fact month lot right study book eye job word business issue side kind head house service \
    friend father power hour game line end member law car city name team minute idea body back face level office door \
    health person art war history party result change morning reason girl moment air teacher force river tree light";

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
}

impl Run {
    /// One greedy row, straight through.
    pub fn new(prompt: Prompt, output_tokens: usize) -> Self {
        Self { prompt, output_tokens, batch_size: 1, paced: false, sampling: None }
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<usize>,
    pub ttft_ms: f64,
    pub gaps_ms: Vec<f64>,
    #[serde(default)]
    pub tokens: Vec<u32>,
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

/// A synthetic prompt for whatever takes no token ids.
pub fn in_words(ids: &[u32]) -> String {
    let words: Vec<&str> = WORDS.split(' ').collect();
    let drawn = ids.iter().map(|&id| words[id as usize % words.len()]);
    OPENING.split(' ').chain(drawn).take(ids.len()).collect::<Vec<_>>().join(" ")
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

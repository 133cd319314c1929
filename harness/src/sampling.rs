//! How a token is drawn, where it is not simply the likeliest.

use serde::{Deserialize, Serialize};

/// A scenario's `sampling`, with one request's seed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sampling {
    /// Above 0.
    pub temperature: f64,
    /// Draw from the likeliest tokens that together have this probability.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Draw from this many of the likeliest tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    /// The same on all sides, and below 2³¹.
    pub seed: u64,
}

impl Sampling {
    /// From the whole vocabulary.
    pub fn new(temperature: f64, seed: u64) -> Self {
        Self { temperature, top_p: None, top_k: None, seed }
    }
}

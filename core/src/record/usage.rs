//! What a process took from its machine.

use serde::{Deserialize, Serialize};

use super::soak::Soak;
use crate::metric::Metric;

/// The process that served a scenario in one round.
#[derive(Debug, Clone, PartialEq)]
pub struct ProcessRecord {
    pub scenario: String,
    pub round: usize,
    /// It served only some of its target's scenarios.
    pub partial: bool,
    pub usage: Usage,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Until it was ready, in a start alone on the machine which was not the side's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_ms: Option<f64>,
    /// How much longer that start's first request took than its second, as where a model loads lazily.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_request_ms: Option<f64>,
    /// From a start beside other sides, which slows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_load_ms: Option<f64>,
    /// Peaks of the whole process tree, up to the end of the round's requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory_bytes: Option<u64>,
    #[serde(rename = "long_life", skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    /// From further starts that were traced, one for each start and prompt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_tokens: Vec<GpuToken>,
    /// Why the last of those gave no trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untraced: Option<String>,
}

/// What the GPU did for one decoded token, as a mean over an answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuToken {
    /// Which of the round's traced starts it is from.
    pub start: usize,
    pub prompt_tokens: usize,
    pub time_ms: f64,
    pub kernels: f64,
    pub reads: f64,
}

impl GpuToken {
    pub fn value(self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::GpuTime => Some(self.time_ms),
            Metric::GpuKernels => Some(self.kernels),
            Metric::GpuReads => Some(self.reads),
            _ => None,
        }
    }
}

impl Usage {
    pub fn value(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Memory => self.memory_bytes.map(|bytes| bytes as f64),
            Metric::ServingMemory => self.serving_memory_bytes.map(|bytes| bytes as f64),
            Metric::GpuMemory => self.gpu_memory_bytes.map(|bytes| bytes as f64),
            Metric::LoadTime => Some(self.load_ms? + self.first_request_ms.unwrap_or(0.0)),
            _ => None,
        }
    }
}

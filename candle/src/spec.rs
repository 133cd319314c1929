//! What the gate tells the worker.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// All that the worker needs; nothing in it takes a download or a decision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub weights: Weights,
    pub tokenizer: Option<PathBuf>,
    /// `None` for the CPU.
    pub cuda: Option<usize>,
    pub dtype: Precision,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Weights {
    Safetensors { config: Value, files: Vec<PathBuf> },
    Random { config: Value },
    Gguf(PathBuf),
}

/// The number format of weights that are not quantized.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

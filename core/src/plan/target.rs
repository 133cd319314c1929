//! What is measured.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::EndpointTarget;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub kind: TargetKind,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Run in each side's checkout before anything is timed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build: Vec<String>,
    /// Files and folders that the worker loads and git may not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weights: Vec<PathBuf>,
    /// Files and folders that each side gets a copy of from the working tree, where it lacks them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lend: Vec<PathBuf>,
    /// A route's application runs against it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_application: bool,
}

impl Target {
    /// Whether the repository's own code is what runs.
    pub fn runs_sources(&self) -> bool {
        self.has_application || !matches!(self.kind, TargetKind::Candle(_)) && !self.is_remote()
    }

    pub fn endpoint(&self) -> Option<&EndpointTarget> {
        if let TargetKind::Endpoint(endpoint) = &self.kind { Some(endpoint) } else { None }
    }

    pub fn is_remote(&self) -> bool {
        self.endpoint().is_some_and(EndpointTarget::is_remote)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetKind {
    Candle(CandleTarget),
    Cargo(CargoTarget),
    Command(Vec<String>),
    Endpoint(EndpointTarget),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CandleTarget {
    /// A hub name, a folder or a GGUF file.
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// A GGUF file inside the repository or folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Where `tokenizer.json` comes from, if not from beside the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub random_weights: bool,
    pub device: Device,
    pub dtype: Dtype,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    Auto,
    F32,
    F16,
    Bf16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CargoTarget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest_path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// `None` stands for the package's only binary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<(ProgramKind, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    pub default_features: bool,
    pub profile: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramKind {
    Bin,
    Bench,
    Example,
}

impl ProgramKind {
    /// Cargo's word, which is also the config's key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bin => "bin",
            Self::Bench => "bench",
            Self::Example => "example",
        }
    }
}

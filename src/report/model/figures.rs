//! The reports that have no verdict.

use latency_gate_core::describe::calibration::Calibration;
use latency_gate_core::describe::{CheckedValue, Details};
use latency_gate_core::note::Note;
use serde::Serialize;

use super::{VERSION, WordedNote};
use crate::machine::Facts;

/// Of `profile`, `bless` and `execute`.
#[derive(Debug, Clone, Serialize)]
pub struct Overview {
    pub version: u32,
    pub values: Vec<CheckedValue>,
    pub notes: Vec<WordedNote>,
    #[serde(flatten)]
    pub details: Details,
}

impl Overview {
    pub fn new(values: Vec<CheckedValue>, notes: &[Note], details: Details) -> Self {
        Self { version: VERSION, values, notes: WordedNote::all(notes), details }
    }
}

#[derive(Serialize)]
pub struct Calibrated {
    pub version: u32,
    pub checks: Vec<Calibration>,
    pub notes: Vec<WordedNote>,
    #[serde(flatten)]
    pub details: Details,
}

impl Calibrated {
    pub fn new(checks: Vec<Calibration>, notes: &[Note], details: Details) -> Self {
        Self { version: VERSION, checks, notes: WordedNote::all(notes), details }
    }
}

/// Of `doctor`.
#[derive(Serialize)]
pub struct Diagnosis {
    pub testbed: String,
    pub machine: Facts,
    pub health: Facts,
    pub concerns: Vec<String>,
    pub sampling: Ability,
    /// `None` where there is neither a GPU nor a check that needs one.
    pub gpu_tracing: Option<Ability>,
}

#[derive(Serialize)]
pub struct Ability {
    pub works: bool,
    /// What it works with, or else what would make it work.
    pub detail: Option<String>,
}

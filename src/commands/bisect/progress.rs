//! How far a search has come, kept in the cache so that an interrupted one goes on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use latency_gate_core::bisect::Search;
use latency_gate_core::plan::Plan;
use serde::{Deserialize, Serialize};

use super::followed::Followed;
use crate::checkout::{Cache, Commit};
use crate::commands::Gate;
use crate::error::{Error, Result};
use crate::report::model::Outcome;
use crate::{console, files};

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub followed: Followed,
    pub search: Search,
    /// The bad commit against the good one.
    pub of_ends: Outcome,
    /// The runs of two commits alone, by the later one's place.
    pub confirmed: BTreeMap<usize, Outcome>,
}

pub struct ProgressFile(PathBuf);

impl ProgressFile {
    /// Its name stands for all that the search depends on.
    pub fn of(gate: &Gate, plan: &Plan, line: &[Commit]) -> Result<Self> {
        let planned = (env!("CARGO_PKG_VERSION"), plan, line, gate.workloads_by_subject(), &gate.testbed, gate.seed);
        let name = format!("{}.json", files::hash_bytes(format!("{planned:?}")));
        Ok(Self(Cache::from_environment()?.searches().join(name)))
    }

    pub fn read(&self) -> Option<Progress> {
        serde_json::from_str(&files::read_text(&self.0).ok()?).ok()
    }

    /// A search that cannot be resumed can still be finished.
    pub fn write(&self, progress: &Progress) {
        let text = serde_json::to_string(progress).map_err(Error::measure);
        text.and_then(|text| files::write_atomically(&self.0, &text)).unwrap_or_else(console::warn);
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

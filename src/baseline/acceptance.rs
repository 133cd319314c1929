//! The files under `baselines/accepted/`: a reason and a bound each, for all testbeds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::judge::{Allowance, Span};
use latency_gate_core::plan::Plan;
use serde::{Deserialize, Serialize};

use super::VERSION;
use crate::error::{Error, Result};
use crate::{files, text, units};

/// Of the reason, in a file's name.
const MOST_WORDS: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AcceptanceFile {
    pub version: u32,
    pub reason: String,
    /// As a reviewer reads it, such as `12%`.
    pub up_to: String,
    #[serde(default)]
    pub time: String,
}

/// Older gates take every file beside the baselines for one, so these have a folder of their own.
pub fn folder(plan: &Plan) -> PathBuf {
    super::folder(plan).join("accepted")
}

pub fn is_one(plan: &Plan, path: &Path) -> bool {
    path.parent() == Some(&folder(plan)) && path.extension().is_some_and(|end| end == "json")
}

/// Those in the working tree.
pub fn listed(plan: &Plan) -> BTreeSet<PathBuf> {
    let paths = folder(plan).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_one(plan, path)).collect()
}

/// As a baseline lists it.
pub fn name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl AcceptanceFile {
    pub fn new(reason: String, up_to: f64, time: String) -> Self {
        Self { version: VERSION, reason, up_to: text::percent(up_to), time }
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let damaged = |problem: String| {
            Error::input(format!("{}: {problem}", files::shown(path)))
                .next("fix the file, or remove it and run `cargo latency-gate accept` again")
        };
        super::require_known_version(text, path, &damaged)?;
        let file: Self = serde_json::from_str(text).map_err(|error| damaged(error.to_string()))?;
        units::percentage(&file.up_to).map_err(|fix| damaged(format!("`up_to` is `{}`; {fix}", file.up_to)))?;
        if file.reason.trim().is_empty() {
            return Err(damaged("it gives no reason".into()));
        }
        Ok(file)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text_up_to(path, files::LARGEST_CONFIG)?, path)
    }

    pub fn allowance(&self) -> Allowance {
        let up_to = units::percentage(&self.up_to).unwrap_or_default();
        Allowance { reason: self.reason.clone(), up_to, span: Span::TheChangeAlone }
    }

    /// Under a name that no other branch will choose. Gives its path.
    pub fn write(&self, plan: &Plan) -> Result<PathBuf> {
        let json = serde_json::to_string_pretty(self).map_err(Error::measure)? + "\n";
        let reason = text::shortened(&self.reason.to_lowercase(), 60);
        let words = reason.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let (day, hash) = (format!("{:.10}", self.time), format!("{:.6}", files::hash_bytes(&json)));
        let parts: Vec<&str> =
            [day.as_str()].into_iter().chain(words.take(MOST_WORDS)).chain([hash.as_str()]).collect();
        let path = folder(plan).join(parts.join("-") + ".json");
        files::write_atomically(&path, &json)?;
        Ok(path)
    }
}

//! The files under `baselines/accepted/`: a reason each, and what it covers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use latency_gate_core::judge::Acceptance;
use latency_gate_core::metric::Metric;
use latency_gate_core::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::{files, text, units};

/// Version 1 has a bound for all checks. An older gate would take any other file for that, so those are version 2.
const VERSION: u32 = 2;
/// Of the reason, in a file's name.
const MOST_WORDS: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AcceptanceFile {
    pub version: u32,
    pub reason: String,
    /// Each as `SUBJECT:CHECK`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// As a reviewer reads it, such as `12%`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub up_to: Option<String>,
    /// From `bless --reason`: it goes with that testbed's new baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub testbed: Option<String>,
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

/// `SUBJECT:CHECK`, with the check spelt as reports spell it.
pub fn check_of_subject(text: &str) -> std::result::Result<String, String> {
    let (subject, check) = text.rsplit_once(':').ok_or("write the scenario or route too, as in `chat:tpot.p50`")?;
    // A config has it as a section, and so has no name for it.
    let is_sla = check.trim().eq_ignore_ascii_case(Metric::Sla.name());
    let check = if is_sla { Metric::Sla.name().into() } else { units::check_name(check.trim())?.to_string() };
    Ok(format!("{}:{check}", subject.trim()))
}

impl AcceptanceFile {
    pub fn new(Acceptance { reason, checks, removed, up_to }: Acceptance, testbed: Option<String>) -> Self {
        let version = if checks.is_empty() && removed.is_empty() && up_to.is_some() { 1 } else { VERSION };
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self { version, reason, checks, removed, up_to: up_to.map(text::percent), testbed, time }
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let damaged = |problem: String| {
            Error::input(format!("{}: {problem}", files::shown(path)))
                .next("fix the file, or remove it and run `cargo latency-gate accept` again")
        };
        super::require_known_version(text, path, VERSION, &damaged)?;
        let mut file: Self = serde_json::from_str(text).map_err(|error| damaged(error.to_string()))?;
        if let Some(up_to) = &file.up_to {
            units::percentage(up_to).map_err(|fix| damaged(format!("`up_to` is `{up_to}`; {fix}")))?;
        }
        for name in file.checks.iter_mut().chain(&mut file.removed) {
            *name = check_of_subject(name).map_err(|fix| damaged(format!("it names `{name}`; {fix}")))?;
        }
        if file.acceptance().covers_everything() != file.testbed.is_some() {
            return Err(damaged("it needs `checks`, `removed` or `up_to`, or else only a `testbed`".into()));
        }
        // A misspelt key would otherwise widen it to all checks.
        if file.version > 1 && file.testbed.is_none() && file.checks.is_empty() && file.removed.is_empty() {
            return Err(damaged("it has no `checks`; one for all checks has `\"version\": 1`".into()));
        }
        if file.reason.trim().is_empty() {
            return Err(damaged("it gives no reason".into()));
        }
        Ok(file)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text_up_to(path, files::LARGEST_CONFIG)?, path)
    }

    pub fn acceptance(&self) -> Acceptance {
        let up_to = self.up_to.as_ref().and_then(|up_to| units::percentage(up_to).ok());
        Acceptance { reason: self.reason.clone(), checks: self.checks.clone(), removed: self.removed.clone(), up_to }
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

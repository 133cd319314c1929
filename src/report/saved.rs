//! Reading a JSON report back. It may come from a stranger's pull request.

use std::path::Path;

use latency_gate_core::judge::Verdict;
use serde::Deserialize;
use serde_json::{Value, from_value};

use super::model::{Outcome, Report, VERSION};
use crate::error::{Error, Result};
use crate::files;

pub fn read(path: &Path) -> Result<Report> {
    let refuse = |why: String| Error::input(format!("{} {why}", path.display()));
    let not_a_report = |error| refuse(format!("is not a report: {error}")).next("write one with `check --out FILE`");
    let text = files::read_text(path)?;
    let version = crate::input::json::format_version(&text).map_err(not_a_report)?;
    if version > VERSION {
        return Err(refuse(format!("has format version {version}, and this gate reads up to {VERSION}"))
            .next("upgrade cargo-latency-gate"));
    }
    serde_json::from_str(&text).and_then(of_its_command).map_err(not_a_report)
}

/// A report is told by the key that only its command writes.
fn of_its_command(mut json: Value) -> serde_json::Result<Report> {
    let Outcome { verdict, checks, .. } = Outcome::deserialize(&json)?;
    // The first line is all that many read, so it may not be greener than the rest.
    let worst = Verdict::worst(checks.iter().map(|check| check.verdict));
    let verdict = verdict.max(worst).max(if json["error"].is_null() { Verdict::Pass } else { Verdict::Error });
    json["verdict"] = verdict.name().into();

    let has = |key: &str| !json[key].is_null();
    if has("error") && worst < Verdict::Error {
        from_value(json).map(Report::Error)
    } else if has("sweeps") {
        from_value(json).map(Report::Sweep)
    } else if has("audits") {
        from_value(json).map(Report::Audit)
    } else if has("migrations") {
        from_value(json).map(Report::Migration)
    } else if has("culprits") {
        from_value(json).map(Report::Bisect)
    } else {
        from_value(json).map(Report::Check)
    }
}

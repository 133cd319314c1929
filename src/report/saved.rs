//! Reading a JSON report back. It may come from a stranger's pull request.

use std::path::Path;

use crate::error::{Error, Result};
use crate::files;
use crate::verdict::{self, REPORT_VERSION, Report, Verdict};

pub fn read(path: &Path) -> Result<Report> {
    let refuse = |why: String| Error::input(format!("{} {why}", path.display()));
    let not_a_report = |error| refuse(format!("is not a report: {error}")).next("write one with `check --out FILE`");
    let text = files::read_text(path)?;
    let version = crate::input::json::format_version(&text).map_err(not_a_report)?;
    if version > REPORT_VERSION {
        return Err(refuse(format!("has format version {version}, and this gate reads up to {REPORT_VERSION}"))
            .next("upgrade cargo-latency-gate"));
    }
    let mut report: Report = serde_json::from_str(&text).map_err(not_a_report)?;
    // The first line is all that many read, so it may not be greener than the rest.
    report.verdict =
        if report.error.is_some() { Verdict::Error } else { report.verdict.max(verdict::worst(&report.checks)) };
    Ok(report)
}

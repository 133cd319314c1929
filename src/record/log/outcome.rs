//! Which of a log's requests failed.

use crate::error::Result;
use crate::input::mapping::Mappings;
use crate::input::table::{self, Column, Row, Table};
use crate::input::{Source, header};

const STATUS_NAMES: [&str; 4] = ["status", "status_code", "http_status", "success"];
const ERROR_NAMES: [&str; 4] = ["error", "error_message", "error_type", "error_code"];
/// How the names of further columns end that may tell of a failure.
const OTHER_ENDS: [&str; 8] =
    ["status", "statuscode", "responsecode", "httpcode", "returncode", "outcome", "result", "level"];
/// OpenTelemetry leaves the status of a span that went well unset, and Langfuse its level at the default.
const SUCCESSES: [&str; 14] = [
    "ok",
    "success",
    "successful",
    "succeeded",
    "completed",
    "true",
    "1",
    "unset",
    "status_code_ok",
    "status_code_unset",
    "default",
    "debug",
    "info",
    "warning",
];
const FAILURES: [&str; 9] =
    ["error", "status_code_error", "fail", "failed", "failure", "fatal", "timeout", "unavailable", "deadline_exceeded"];
const NO_ERRORS: [&str; 11] = ["false", "no", "0", "0.0", "{}", "[]", "null", "none", "nan", "n/a", "-"];

/// Any of these columns may be the one that tells of a failure: a stream can die after its 200.
pub struct Outcomes {
    /// Whatever is no known success is a failure.
    statuses: Vec<Column>,
    /// Any text is one.
    errors: Vec<Column>,
    /// They may be about something else, as `cache_status` is, so only a known failure is one.
    others: Vec<Column>,
}

impl Outcomes {
    pub fn find(table: &Table, mappings: Mappings) -> Result<Self> {
        let usual = |names: &[&str]| {
            names.iter().filter_map(|name| table.sparse_column(name).transpose()).collect::<Result<Vec<_>>>()
        };
        let errors = match mappings.of("error") {
            // Most lines have no error, so its key may come late. Any other name must be seen, or it is a slip.
            Some(mapping) if table.is_json() => usual(&[&mapping.column])?,
            Some(_) => Vec::from_iter(table.field(mappings, "error", &[])?),
            None => usual(&ERROR_NAMES)?,
        };
        if let Some(status) = table.field(mappings, "status", &[])? {
            return Ok(Self { statuses: vec![status], errors, others: Vec::new() });
        }
        let leaves = table.columns_where(|_| true);
        let mut statuses = usual(&STATUS_NAMES)?;
        statuses.retain(|status| !status.was_seen() || leaves.iter().any(|leaf| leaf.name == status.name));
        let may_tell = |name: &str| OTHER_ENDS.iter().any(|end| header::plain(name).replace('_', "").ends_with(end));
        let others = table.columns_where(|name| may_tell(name) && statuses.iter().all(|status| status.name != name));
        Ok(Self { statuses, errors, others })
    }

    /// Why the row's request failed, if it did. `None` where the row does not say how it went.
    pub fn of(&self, row: &Row) -> Option<Outcome<'_>> {
        let mut known = None;
        for column in &self.errors {
            match row.text(column) {
                Some(error) if !is_one_of(&error, &NO_ERRORS) => {
                    return Some(Outcome { column, fault: Some(error.trim().into()) });
                }
                _ => known = known.or(column.was_seen().then_some(column)),
            }
        }
        for (columns, is_a_status) in [(&self.statuses, true), (&self.others, false)] {
            for (column, text) in columns.iter().filter_map(|column| Some((column, row.text(column)?))) {
                match succeeded(&text, column) {
                    Some(true) => known = Some(column),
                    None if !is_a_status => {}
                    _ => return Some(Outcome { column, fault: Some(text.trim().into()) }),
                }
            }
        }
        known.map(|column| Outcome { column, fault: None })
    }
}

pub struct Outcome<'a> {
    /// The one that tells.
    pub column: &'a Column,
    pub fault: Option<String>,
}

/// `None` for a text that says neither.
fn succeeded(status: &str, column: &Column) -> Option<bool> {
    // nginx gives one for each upstream that it has tried.
    let status = status.rsplit(", ").next().unwrap_or_default();
    let counts_from_zero = column.name.ends_with("status.code") || header::plain(&column.name).contains("grpc");
    match status.split_whitespace().next().and_then(|code| code.parse::<f64>().ok()) {
        Some(code) if counts_from_zero && code < 100.0 => {
            Some(code == 0.0 || code == 1.0 && column.name.ends_with("status.code"))
        }
        Some(200.0..300.0) => Some(true),
        Some(400.0..600.0) => Some(false),
        // Envoy's, for a request that got no answer.
        Some(0.0) if header::plain(&column.name).ends_with("response_code") => Some(false),
        _ if is_one_of(status, &SUCCESSES) => Some(true),
        _ => is_one_of(status, &FAILURES).then_some(false),
    }
}

pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

/// Whether a file of JSON Lines tells of failures in a way that records do not.
pub fn has_own_outcomes(source: &Source) -> bool {
    let first_rows = table::first_json_rows(source);
    let status_is_text = first_rows.first().is_none_or(|row| row["status"].is_null() || row["status"].is_string());
    let mut keys = STATUS_NAMES.iter().chain(&ERROR_NAMES);
    !status_is_text || keys.any(|key| !["status", "error", "http_status"].contains(key) && source.has_key(key))
}

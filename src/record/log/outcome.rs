//! Which of a log's requests failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use latency_gate_core::note::Note;
use regex::Regex;

use crate::error::{Error, Result};
use crate::input::columns::{Column, Columns};
use crate::input::mapping::Mappings;
use crate::input::table::{self, Row};
use crate::input::{Source, header, is_missing};
use crate::text;

/// Each matches names in lower case, with their dots and no other punctuation. The first match counts.
const NAMES: [(Kind, &str); 4] = [
    (
        Kind::Error,
        r"(^|\.)((is|has)?(err|error|exception|failure|failed)s?(message|msg|type|code|reason|str|class|name|text|details?)?(\.|$)|responseflags$)",
    ),
    (Kind::Status, r"^((http|grpc)?status(\.?(status)?code)?|(is)?success(ful)?|outcome)$"),
    (Kind::Code, r"(status|(status|response|http|return)\.?code)$|^code$"),
    (Kind::Word, r"(outcome|result|level|severity(text)?|(finish|stop)reason)$"),
];
/// OpenTelemetry leaves the status of a span that went well unset, and Langfuse its level at the default.
const SUCCESSES: [&str; 13] = [
    "ok",
    "success",
    "successful",
    "succeeded",
    "complete",
    "completed",
    "done",
    "true",
    "t",
    "yes",
    "y",
    "unset",
    "default",
];
const LOG_LEVELS: [&str; 4] = ["debug", "info", "warn", "warning"];
const FAILURES: [&str; 10] = [
    "error",
    "fail",
    "failed",
    "failure",
    "fatal",
    "critical",
    "timeout",
    "timed_out",
    "unavailable",
    "deadline_exceeded",
];
const DENIALS: [&str; 4] = ["false", "f", "no", "n"];
const NO_ERRORS: [&str; 4] = ["0", "0.0", "[]", "nan"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Any text is a failure.
    Error,
    /// Whatever is no known success is one.
    Status,
    /// It may be about something else, as `cache_status` is, so only a known failure is one.
    Code,
    /// Likewise, and a number in it is no HTTP status.
    Word,
}

/// Any of these columns may be the one that tells of a failure: a stream can die after its 200.
pub struct Outcomes<'a> {
    mappings: Mappings<'a>,
    /// `--success`, which takes the place of the known ones.
    successes: &'a [String],
    columns: Vec<(Kind, Column)>,
    /// Those that have told how a request went.
    used: BTreeSet<String>,
    statuses: BTreeMap<usize, Statuses>,
}

pub struct Outcome {
    pub fault: Option<String>,
    /// It lacks the status that earlier rows had.
    pub is_untold: bool,
}

/// What one column of statuses has held.
#[derive(Default)]
struct Statuses {
    successes: usize,
    unknown: usize,
    first_unknown: String,
}

impl<'a> Outcomes<'a> {
    pub fn new(mappings: Mappings<'a>, successes: &'a [String]) -> Self {
        Self { mappings, successes, columns: Vec::new(), used: BTreeSet::new(), statuses: BTreeMap::new() }
    }

    pub fn find_in(&mut self, columns: &Columns) -> Result<()> {
        static PATTERNS: LazyLock<[(Kind, Regex); 4]> =
            LazyLock::new(|| NAMES.map(|(kind, names)| (kind, Regex::new(names).expect("the pattern is valid"))));
        let error = match self.mappings.of("error") {
            // Most lines have no error, so its key may come late.
            Some(mapping) if columns.are_of_json() => columns.column(&[&mapping.column])?,
            _ => columns.field(self.mappings, "error", &[])?,
        };
        let status = columns.field(self.mappings, "status", &[])?;
        let is_within = |name: &str, named: &Option<Column>| {
            let rest = named.as_ref().and_then(|named| name.strip_prefix(&named.name));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let kind_of = |name: &str| {
            let plain = name.to_lowercase().replace(|c: char| !c.is_alphanumeric() && c != '.', "");
            let usual = PATTERNS.iter().find(|(_, names)| names.is_match(&plain)).map(|&(kind, _)| kind);
            let is_replaced =
                |kind: &Kind| self.mappings.of(if *kind == Kind::Error { "error" } else { "status" }).is_some();
            let is_the_status = status.as_ref().is_some_and(|status| status.name == name);
            let named = is_the_status.then_some(Kind::Status).or(is_within(name, &error).then_some(Kind::Error));
            named.or(usual.filter(|kind| !is_replaced(kind) || is_within(name, &status)))
        };
        let all = columns.matching(|_| true).into_iter();
        self.columns = all.filter_map(|column| Some((kind_of(&column.name)?, column))).collect();
        Ok(())
    }

    pub fn of(&mut self, row: &Row) -> Outcome {
        let (mut fault, mut has_succeeded, mut lacks_its_status) = (None, false, false);
        for (kind, column) in &self.columns {
            let cell = row.word(column).filter(|cell| !is_missing(cell));
            let went_well = match (kind, cell.as_deref()) {
                (Kind::Error, cell) => {
                    Some(cell.is_none_or(|cell| is_one_of(cell, &NO_ERRORS) || is_one_of(cell, &DENIALS)))
                }
                (Kind::Status, Some(cell)) => {
                    let known = match self.successes {
                        [] => succeeded(cell, *kind, &column.name),
                        stated => Some(stated.iter().any(|success| is_one_of(cell, &[success]))),
                    };
                    self.statuses.entry(column.index).or_default().add(known, cell);
                    known.or(Some(false))
                }
                (Kind::Status, None) => {
                    // OTLP leaves a code of 0 out.
                    lacks_its_status |= !is_of_a_span(&column.name)
                        && self.statuses.get(&column.index).is_some_and(|seen| seen.successes > 0);
                    None
                }
                (_, cell) => cell.and_then(|cell| succeeded(cell, *kind, &column.name)),
            };
            if went_well.is_some() && !self.used.contains(&column.name) {
                self.used.insert(column.name.clone());
            }
            has_succeeded |= went_well == Some(true) && *kind != Kind::Error;
            if let (Some(false), Some(cell), None) = (went_well, cell, &fault) {
                let own = text::kind_of_error(&cell).filter(|own| !is_one_of(own, &["true", "1"]));
                fault = Some(own.map_or_else(|| format!("see its {}", column.name), str::to_owned));
            }
        }
        Outcome { is_untold: lacks_its_status && !has_succeeded && fault.is_none(), fault }
    }

    /// Refuses a log whose usual status is one that is not known, since that may be its word for a success.
    pub fn finish(self) -> Result<(BTreeSet<String>, Option<Note>)> {
        for (_, column) in &self.columns {
            let Some(seen) = self.statuses.get(&column.index).filter(|seen| seen.unknown > seen.successes) else {
                continue;
            };
            let (name, status) = (&column.name, text::shortened(&seen.first_unknown, 40));
            return Err(Error::input(format!("`{name}` is often `{status}`, which could be a success or a failure"))
                .next("give the statuses of a success, as in `--success finished`, or another column with `--column status=NAME`"));
        }
        let has_errors = self.columns.iter().any(|(kind, _)| *kind == Kind::Error);
        let never_seen = self.mappings.of("error").filter(|_| !has_errors).map(|mapping| mapping.column.clone());
        let note = (self.used.is_empty() || never_seen.is_some()).then_some(Note::NoOutcomes { never_seen });
        Ok((self.used, note))
    }
}

impl Statuses {
    fn add(&mut self, went_well: Option<bool>, status: &str) {
        self.successes += usize::from(went_well == Some(true));
        self.unknown += usize::from(went_well.is_none());
        if went_well.is_none() && self.unknown == 1 {
            self.first_unknown = status.trim().into();
        }
    }
}

fn is_of_a_span(column: &str) -> bool {
    column.ends_with("status.code")
}

/// `None` for a text that says neither.
fn succeeded(status: &str, kind: Kind, column: &str) -> Option<bool> {
    // nginx gives one for each upstream that it has tried.
    let status = status.rsplit(", ").next()?.rsplit(" : ").next()?.trim();
    let is_a_status = kind == Kind::Status;
    let code = status.split_whitespace().next()?.parse::<f64>().ok().filter(|_| kind != Kind::Word);
    match code {
        Some(200.0..300.0) => Some(true),
        Some(400.0..600.0) => Some(false),
        Some(code @ ..100.0) if is_of_a_span(column) => Some(code <= 1.0),
        Some(code @ ..100.0) if header::plain(column).contains("grpc") => Some(code == 0.0),
        // Envoy's, for a request that got no answer.
        Some(0.0) if header::plain(column).ends_with("response_code") => Some(false),
        Some(1.0) if is_a_status => Some(true),
        Some(_) => None,
        None => {
            let mut prefixes = ["STATUS_CODE_", "StatusCode."].iter();
            let word = prefixes.find_map(|prefix| status.strip_prefix(prefix)).unwrap_or(status);
            let failed = is_one_of(word, &FAILURES) || is_a_status && is_one_of(word, &DENIALS);
            let went_well = is_one_of(word, &SUCCESSES) || is_a_status && is_one_of(word, &LOG_LEVELS);
            (failed || went_well).then_some(went_well)
        }
    }
}

pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

/// Whether a file of JSON Lines tells of failures in a way that records do not.
pub fn has_own_outcomes(source: &Source) -> bool {
    let first_rows = table::first_json_rows(source);
    let status_is_text = first_rows.first().is_none_or(|row| row["status"].is_null() || row["status"].is_string());
    let keys = ["status_code", "success", "error_message", "error_type", "error_code"];
    !status_is_text || keys.iter().any(|key| source.has_key(key))
}

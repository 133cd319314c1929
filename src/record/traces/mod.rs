//! Production traces, as their model calls. Of a span's text, only its name and its model's are kept.

mod calls;
mod spans;

use std::collections::BTreeMap;

use latency_gate_core::note::Note;
use latency_gate_core::record::Record;
use latency_gate_core::route::{Span, span};
use serde_json::Value;
pub use spans::Operation;

use crate::error::{Error, Result};
use crate::input::Source;
use crate::{files, text};

pub const FORMATS: &str = "give OTLP JSON, or an export of Tempo, Jaeger or Langfuse";
/// They open the names that OpenTelemetry gives.
const OPERATIONS: [&str; 3] = ["invoke_agent ", "execute_tool ", "invoke_workflow "];
const LONGEST_NAME: usize = 48;

pub struct Traces {
    /// In the order of their starts.
    pub all: Vec<Trace>,
    pub notes: Vec<Note>,
}

pub struct Trace {
    pub id: String,
    /// Made from its root's.
    pub name: String,
    /// A Unix time.
    pub start_ms: f64,
    pub total_ms: f64,
    pub error: Option<String>,
    /// It is nothing but one model call.
    pub is_one_call: bool,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub name: String,
    pub model: Option<String>,
    pub operation: Operation,
    pub record: Record,
    /// The part of it that lies within its ancestors, which is what the route waited for.
    waited_for: Option<Span>,
}

impl Call {
    /// For where calls of one name go to several models.
    pub fn name_with_model(&self) -> String {
        name_of(&format!("{} {}", self.name, self.model.as_deref().unwrap_or_default()), true)
    }
}

impl Trace {
    /// Each call is of the kind that `name` gives it.
    pub fn spans(&self, name: impl Fn(&Call) -> String) -> Vec<Span> {
        let named = |call: &Call| Some(Span { kind: name(call), name: Some(name(call)), ..call.waited_for.clone()? });
        self.calls.iter().filter_map(named).collect()
    }

    pub fn record(&self, name: impl Fn(&Call) -> String) -> Record {
        let calls = self.spans(name);
        let steps = span::steps(&calls);
        let ttft_ms = steps
            .last()
            .filter(|step| step.calls().all(|call| call.first_token_ms.is_some()))
            .map(span::Step::first_token_ms);
        let outcome = self.error.as_ref().map_or_else(Record::success, |error| Record::failure("error", error));
        let (start_ms, total_ms) = (Some(self.start_ms), taken(self.total_ms));
        Record { start_ms, ttft_ms, total_ms, length_unknown: true, calls: Some(calls), ..outcome }
    }
}

/// A span that was written in one go, after its work, lasts no time.
fn taken(duration_ms: f64) -> Option<f64> {
    (duration_ms > 0.0).then_some(duration_ms)
}

pub fn are_in(source: &Source) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| source.has_key(key));
    let is_an_export = has_any(&["startTimeUnixNano", "start_time_unix_nano", "spanID", "parentObservationId"]);
    // A log of requests may name their traces too.
    let has_calls = ["\"gen_ai.", "\"openinference.", "\"GENERATION\""].iter().any(|sign| source.head.contains(sign));
    let has_spans = is_an_export || has_calls && has_any(&["parent_observation_id", "parent_id"]);
    let has_traces = has_any(&["traceId", "traceID", "trace_id"]);
    (source.is_json() || source.has_json_under_a_title())
        && (has_traces && has_spans
            || has_any(&["resourceSpans", "resource_spans"])
            || has_any(&["observations"]) && has_any(&["trace", "htmlPath"]))
}

/// The file is one document or several, such as one a line.
pub fn read(source: Source) -> Result<Traces> {
    let (file, text) = (source.path.display().to_string(), source.into_text()?.replace('\u{feff}', ""));
    let mut raw = BTreeMap::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let document = document.map_err(|error| Error::input(format!("{file} is not JSON: {error}")).next(FORMATS))?;
        spans::collect(&document, &mut raw).map_err(|error| error.during(&file))?;
    }
    let spans = raw.values().map(|trace| trace.spans.len()).sum();
    let (mut all, mut unfinished) = (Vec::new(), 0);
    for (id, raw) in &raw {
        let tree = calls::Tree::of(raw).map_err(|error| error.during(format!("{file}: the trace {id}")))?;
        unfinished += tree.unfinished_calls();
        all.extend(tree.trace(id));
    }
    all.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
    let calls = || all.iter().flat_map(|trace| &trace.calls);
    if calls().next().is_none() {
        let next_step = match spans {
            0 => FORMATS,
            _ => {
                "a call must have ended, and have OpenTelemetry's `gen_ai` attributes or OpenInference's, or be a Langfuse generation"
            }
        };
        return Err(
            Error::input(format!("{file} has {}, and no model call", text::count(spans, "span"))).next(next_step)
        );
    }
    let outside = calls().filter(|call| call.waited_for.is_none()).count();
    let mut notes = vec![Note::TracesRead { traces: all.len(), spans, calls: calls().count(), outside }];
    notes.extend((unfinished > 0).then_some(Note::CallsUnfinished { count: unfinished }));
    Ok(Traces { all, notes })
}

/// A span's name as a config's. Unless it `has_a_model` in it, a word with a digit is taken for an id or a count.
pub fn name_of(span: &str, has_a_model: bool) -> String {
    let span = OPERATIONS.iter().find_map(|operation| span.strip_prefix(operation)).unwrap_or(span).to_lowercase();
    let words = span.split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_a_version = |word: &str| word.len() == 2 && word.starts_with('v');
    let kept = words
        .filter(|word| !word.is_empty() && (has_a_model || is_a_version(word) || !word.contains(char::is_numeric)));
    let name = Vec::from_iter(kept).join("-");
    match name.chars().count() {
        0 => "unnamed".into(),
        1..=LONGEST_NAME => name,
        _ => format!("{name:.kept$}-{:.6}", files::hash_bytes(&name), kept = LONGEST_NAME - 7),
    }
}

#[cfg(test)]
mod tests;

//! Production traces, as their model calls. Of a span's text, only its name and its model's are kept.

mod spans;

use std::collections::BTreeMap;

use latency_gate_core::note::Note;
use latency_gate_core::record::Record;
use latency_gate_core::route::{Span, span};
use serde_json::Value;
pub use spans::Operation;
use spans::{RawSpan, RawTrace};

use crate::error::{Error, Result};
use crate::input::Source;
use crate::text;

pub const FORMATS: &str = "give OTLP JSON, or an export of Tempo, Jaeger or Langfuse";
/// A span whose name has one of these words is named for its API, and its parent may say what it is for.
const WORDS_OF_AN_API: [&str; 8] =
    ["chat", "completion", "openai", "anthropic", "generation", "llm", "messages", "embedding"];
/// They open the names that OpenTelemetry gives.
const OPERATIONS: [&str; 3] = ["invoke_agent ", "execute_tool ", "invoke_workflow "];
const LONGEST_NAME: usize = 48;
/// Of a span's ancestors. A damaged file may have a cycle.
const DEEPEST: usize = 1_000;

pub struct Traces {
    /// In the order of their starts.
    pub all: Vec<Trace>,
    pub note: Note,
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
        let (start_ms, total_ms) = (Some(self.start_ms), Some(self.total_ms));
        Record { start_ms, ttft_ms, total_ms, length_unknown: true, calls: Some(calls), ..outcome }
    }
}

pub fn are_in(source: &Source) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| source.has_key(key));
    let is_an_export = has_any(&["startTimeUnixNano", "start_time_unix_nano", "operationName", "parentObservationId"]);
    // A log of requests may name their traces too.
    let has_calls = ["\"gen_ai.", "\"openinference.", "\"GENERATION\""].iter().any(|sign| source.head.contains(sign));
    let has_spans = is_an_export || has_calls && has_any(&["parent_observation_id", "parent_id"]);
    let has_traces = has_any(&["traceId", "traceID", "trace_id"]);
    source.is_json()
        && (has_traces && has_spans
            || has_any(&["resourceSpans", "resource_spans"])
            || has_any(&["observations"]) && has_any(&["trace", "htmlPath"]))
}

/// The file is one document or several, such as one a line.
pub fn read(source: Source) -> Result<Traces> {
    let (file, text) = (source.path.display().to_string(), source.into_text()?);
    let mut raw = BTreeMap::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let document = document.map_err(|error| Error::input(format!("{file} is not JSON: {error}")).next(FORMATS))?;
        spans::collect(&document, &mut raw).map_err(|error| error.during(&file))?;
    }
    let spans = raw.values().map(|trace| trace.spans.len()).sum();
    let mut all = Vec::from_iter(raw.iter().filter_map(|(id, raw)| trace(id, raw)));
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
    Ok(Traces { note: Note::TracesRead { traces: all.len(), spans, calls: calls().count(), outside }, all })
}

fn trace(id: &str, raw: &RawTrace) -> Option<Trace> {
    let ancestors = |span| {
        let parent = |span: &&RawSpan| raw.spans.get(span.parent.as_ref()?);
        std::iter::successors(Some(span), parent).skip(1).take(DEEPEST)
    };
    let duration_ms = |span: &RawSpan| span.end_ms.map_or(0.0, |end_ms| end_ms - span.start_ms);
    let roots = Vec::from_iter(raw.spans.values().filter(|span| ancestors(span).next().is_none()));
    let root = *roots.iter().max_by(|a, b| duration_ms(a).total_cmp(&duration_ms(b)))?;
    let start_ms = roots.iter().map(|root| root.start_ms).reduce(f64::min)?;
    let ends = |spans: &mut dyn Iterator<Item = &RawSpan>| spans.filter_map(|span| span.end_ms).reduce(f64::max);
    let end_ms = ends(&mut roots.iter().copied()).or_else(|| ends(&mut raw.spans.values()))?;

    // A server may nest its own span of a call in the client's, and know more of it.
    let mut nested = BTreeMap::<&str, Vec<&RawSpan>>::new();
    for span in raw.spans.values().filter(|span| span.operation.is_some()) {
        let outermost = ancestors(span).filter(|above| above.operation.is_some()).last().unwrap_or(span);
        nested.entry(&outermost.id).or_default().push(span);
    }
    let call = |(id, mut inner): (&str, Vec<&RawSpan>)| {
        let own = &raw.spans[id];
        inner.sort_by(|a, b| (a.id != id).cmp(&(b.id != id)).then(b.start_ms.total_cmp(&a.start_ms)));
        let (own_end_ms, first_token_ms) = (own.end_ms?, inner.iter().find_map(|span| span.first_token_ms));
        let (input_tokens, output_tokens) =
            (inner.iter().find_map(|span| span.input_tokens), inner.iter().find_map(|span| span.output_tokens));
        let output_tokens = output_tokens.filter(|_| own.operation == Some(Operation::Generation));
        let record = Record {
            start_ms: Some(own.start_ms),
            ttft_ms: first_token_ms.map(|time| time.clamp(own.start_ms, own_end_ms) - own.start_ms),
            total_ms: Some(own_end_ms - own.start_ms),
            input_tokens,
            output_tokens,
            length_unknown: output_tokens.is_none(),
            ..own.error.as_ref().map_or_else(Record::success, |error| Record::failure("error", error))
        };
        let from_ms = ancestors(own).map(|above| above.start_ms).fold(own.start_ms, f64::max);
        let until_ms = ancestors(own).filter_map(|above| above.end_ms).fold(own_end_ms, f64::min);
        let waited_for = (from_ms <= until_ms).then(|| Span {
            start_ms: from_ms - start_ms,
            first_token_ms: first_token_ms.map(|time| time.clamp(from_ms, until_ms) - start_ms),
            end_ms: until_ms - start_ms,
            input_tokens,
            output_tokens,
            failed: own.error.is_some(),
            ..Span::default()
        });
        let is_generic = WORDS_OF_AN_API.iter().any(|word| own.name.to_lowercase().contains(word));
        let purpose = ancestors(own).next().filter(|parent| is_generic && parent.id != root.id);
        let (name, model) = (
            purpose.map_or_else(|| name_of(&own.name, true), |parent| name_of(&parent.name, false)),
            own.model.clone(),
        );
        Some(Call { name, model, operation: own.operation?, record, waited_for })
    };
    let mut calls = Vec::from_iter(nested.into_iter().filter_map(call));
    calls.sort_by(|a, b| a.record.start_ms.unwrap_or(0.0).total_cmp(&b.record.start_ms.unwrap_or(0.0)));
    Some(Trace {
        id: text::shortened(id, LONGEST_NAME),
        name: name_of(raw.name.as_ref().unwrap_or(&root.name), false),
        start_ms,
        total_ms: end_ms - start_ms,
        error: roots.iter().find_map(|root| root.error.clone()),
        is_one_call: roots.len() == 1 && root.operation.is_some(),
        calls,
    })
}

/// A span's name as a config's. Unless it `has_a_model` in it, a word with a digit is taken for an id or a count.
pub fn name_of(span: &str, has_a_model: bool) -> String {
    let span = OPERATIONS.iter().find_map(|operation| span.strip_prefix(operation)).unwrap_or(span).to_lowercase();
    let words = span.split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_a_version = |word: &str| word.len() == 2 && word.starts_with('v');
    let kept = words
        .filter(|word| !word.is_empty() && (has_a_model || is_a_version(word) || !word.contains(char::is_numeric)));
    let name: String = Vec::from_iter(kept).join("-").chars().take(LONGEST_NAME).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

#[cfg(test)]
mod tests;

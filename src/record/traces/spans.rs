//! The spans of a file, in any exporter's spelling: OTLP JSON, Tempo, Jaeger, Langfuse, or an SDK's console.

use std::collections::BTreeMap;

use latency_gate_core::record::counts::as_count;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::input::date;

/// The keys that lead from a document to its spans.
const CONTAINERS: [&str; 13] = [
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
    "data",
    "result",
    "trace",
    "traces",
    "observations",
    "instrumentation_library_spans",
];
const TRACE_IDS: [&str; 4] = ["/traceId", "/traceID", "/trace_id", "/context/trace_id"];
const IDS: [&str; 5] = ["/spanId", "/spanID", "/span_id", "/context/span_id", "/id"];
const PARENTS: [&str; 7] = [
    "/parentSpanId",
    "/parent_span_id",
    "/parentSpanID",
    "/references/0/spanID",
    "/parentObservationId",
    "/parent_observation_id",
    "/parent_id",
];
const STARTS: [&str; 4] = ["startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time"];
const ENDS: [&str; 4] = ["endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time"];

/// Each field's attributes, newest name first, and then where Langfuse has it.
const OPERATIONS: [&str; 4] = ["gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "/type"];
const MODELS: [&str; 6] = [
    "gen_ai.request.model",
    "gen_ai.response.model",
    "llm.model_name",
    "embedding.model_name",
    "/model",
    "/provided_model_name",
];
const INPUT_TOKENS: [&str; 7] = [
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "/usageDetails/input",
    "/usage_details/input",
    "/usage/input",
    "/promptTokens",
];
const OUTPUT_TOKENS: [&str; 7] = [
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "/usageDetails/output",
    "/usage_details/output",
    "/usage/output",
    "/completionTokens",
];
/// In seconds.
const TIMES_TO_FIRST_TOKEN: [&str; 2] = ["gen_ai.response.time_to_first_chunk", "gen_ai.latency.time_to_first_token"];
const FIRST_TOKEN_EVENT: &str = "First Token Stream Event";
const GENERATIONS: [&str; 6] = ["chat", "text_completion", "generate_content", "completion", "llm", "generation"];
const EMBEDDINGS: [&str; 2] = ["embeddings", "embedding"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Generation,
    Embedding,
}

/// What is kept of a span. Times are Unix times in ms.
pub struct RawSpan {
    pub id: String,
    pub parent: Option<String>,
    pub name: String,
    pub start_ms: f64,
    /// `None` for one that had not ended.
    pub end_ms: Option<f64>,
    pub error: Option<String>,
    /// `None` unless it is a model call.
    pub operation: Option<Operation>,
    pub model: Option<String>,
    pub first_token_ms: Option<f64>,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

#[derive(Default)]
pub struct RawTrace {
    /// Langfuse names a trace apart from its spans.
    pub name: Option<String>,
    /// By id, so that one which was exported twice counts once.
    pub spans: BTreeMap<String, RawSpan>,
}

/// Adds every span of a document to its trace, by that one's id.
pub fn collect(value: &Value, traces: &mut BTreeMap<String, RawTrace>) -> Result<()> {
    if let Value::Array(items) = value {
        return items.iter().try_for_each(|item| collect(item, traces));
    }
    if let Some(trace) = text(value, &TRACE_IDS).filter(|_| STARTS.iter().any(|key| !value[key].is_null())) {
        let span = read(value).map_err(|error| error.during(format!("a span of the trace {trace}")))?;
        traces.entry(trace).or_default().spans.insert(span.id.clone(), span);
        return Ok(());
    }
    if let (Some(id), Some(name), true) =
        (text(value, &["/id"]), text(value, &["/name"]), !value["timestamp"].is_null())
    {
        traces.entry(id).or_default().name = Some(name);
    }
    CONTAINERS.iter().filter_map(|key| value.get(key)).try_for_each(|inner| collect(inner, traces))
}

fn read(span: &Value) -> Result<RawSpan> {
    let time =
        |keys: &[&str]| keys.iter().find(|key| !span[key].is_null()).map(|key| moment(&span[key], key)).transpose();
    let start_ms = time(&STARTS)?.unwrap_or_default();
    // Jaeger's, in microseconds.
    let end_ms =
        time(&ENDS)?.or(number(&span["duration"]).map(|duration| start_ms + duration / 1e3)).filter(|&end| end > 0.0);
    if end_ms.is_some_and(|end_ms| !(0.0..=1e9).contains(&(end_ms - start_ms))) {
        return Err(
            Error::input("it ends before it begins, or over eleven days later").next("use the file as it was exported")
        );
    }
    let count = |names: &[&str]| field(span, names).and_then(number).and_then(as_count);
    let (input_tokens, output_tokens, model) = (count(&INPUT_TOKENS), count(&OUTPUT_TOKENS), text(span, &MODELS));
    let operation = match text(span, &OPERATIONS).map(|name| name.to_lowercase()) {
        Some(name) if GENERATIONS.contains(&name.as_str()) => Some(Operation::Generation),
        Some(name) => EMBEDDINGS.contains(&name.as_str()).then_some(Operation::Embedding),
        // Older conventions had no name for it.
        None => (model.is_some() || input_tokens.is_some()).then_some(Operation::Generation),
    };
    let events = ["events", "logs"].iter().filter_map(|key| span[key].as_array()).flatten();
    let event = events.into_iter().find(|event| text(event, &["/name", "event"]).as_deref() == Some(FIRST_TOKEN_EVENT));
    let of_event = event.and_then(|event| {
        ["timeUnixNano", "time_unix_nano", "timestamp"].iter().find_map(|key| moment(&event[key], key).ok())
    });
    let of_attribute = field(span, &TIMES_TO_FIRST_TOKEN).and_then(number).map(|seconds| start_ms + seconds * 1e3);
    let first_token_ms = of_attribute.or(of_event).or(time(&["completionStartTime", "completion_start_time"])?);
    Ok(RawSpan {
        id: text(span, &IDS).ok_or_else(|| Error::input("it has no id").next("use the file as it was exported"))?,
        parent: text(span, &PARENTS),
        name: text(span, &["/name", "/operationName"]).unwrap_or_default(),
        start_ms,
        end_ms,
        error: error(span),
        operation,
        model,
        first_token_ms: first_token_ms.filter(|&time| time > start_ms),
        // Langfuse gives 0 for what it was not told.
        input_tokens: input_tokens.filter(|&tokens| tokens > 0),
        output_tokens: output_tokens.filter(|&tokens| tokens > 0),
    })
}

/// Its kind alone, since a message may quote the prompt.
fn error(span: &Value) -> Option<String> {
    let says_so = |place: &&str| {
        field(span, &[place]).is_some_and(|status| {
            *status == 2
                || *status == true
                || status.as_str().is_some_and(|status| status == "true" || status.ends_with("ERROR"))
        })
    };
    let has_failed = ["/status/code", "/status/status_code", "/level", "otel.status_code", "error"].iter().any(says_so);
    text(span, &["error.type"]).or(has_failed.then(|| "ERROR".into()))
}

/// The first of these that it has. One that opens with a slash is a path in the span, and any other an attribute.
fn field<'a>(span: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let attribute = |name: &str| {
        ["attributes", "tags", "fields"].iter().find_map(|key| match &span[key] {
            Value::Array(pairs) => {
                let value = &pairs.iter().find(|pair| pair["key"] == name)?["value"];
                // OTLP wraps it in its type.
                value.as_object().map_or(Some(value), |typed| typed.values().next())
            }
            map => map.get(name),
        })
    };
    let one = |name: &&str| if name.starts_with('/') { span.pointer(name) } else { attribute(name) };
    names.iter().filter_map(one).find(|value| !value.is_null() && **value != "")
}

fn text(span: &Value, names: &[&str]) -> Option<String> {
    field(span, names)?.as_str().map(str::to_owned)
}

/// OTLP gives its integers as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number: &f64| number.is_finite())
}

/// A number is in nanoseconds where its key says so, and else in Jaeger's microseconds.
fn moment(value: &Value, key: &str) -> Result<f64> {
    let time_ms = match number(value) {
        Some(number) => number / if key.to_lowercase().ends_with("nano") { 1e6 } else { 1e3 },
        None => date::unix_ms(value.as_str().unwrap_or_default())?,
    };
    let impossible = || Error::input(format!("`{key}` is not a possible time")).next("use the file as it was exported");
    Some(time_ms).filter(|time| (0.0..1e13).contains(time)).ok_or_else(impossible)
}

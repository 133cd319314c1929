//! The spans of a file, in any exporter's spelling: OTLP JSON, Tempo, Jaeger, Langfuse, or an SDK's console.

use std::collections::BTreeMap;

use latency_gate_core::record::counts::as_count;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::input::date;
use crate::record::OTHER_KINDS;
use crate::text::kind_of_error;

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
const INPUT_TOKENS: [&str; 5] = [
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "/usage/input",
    "/promptTokens",
];
const OUTPUT_TOKENS: [&str; 5] = [
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "/usage/output",
    "/completionTokens",
];
/// In seconds.
const TIMES_TO_FIRST_TOKEN: [&str; 2] = ["gen_ai.response.time_to_first_chunk", "gen_ai.latency.time_to_first_token"];
const FIRST_TOKEN_EVENT: &str = "First Token Stream Event";
const GENERATIONS: [&str; 6] = ["chat", "text_completion", "generate_content", "completion", "llm", "generation"];
const EMBEDDINGS: [&str; 2] = ["embeddings", "embedding"];
const LONGEST_MS: f64 = 1e9;
/// By which a clock may be set back while a span is open.
const CLOCK_STEP_MS: f64 = 1e3;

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
    /// `None` for one that had neither ended nor failed.
    pub end_ms: Option<f64>,
    pub error: Option<String>,
    /// `None` unless it is a model call.
    pub operation: Option<Operation>,
    /// It is taken for one only by its model or its tokens, which a span around calls may have too.
    pub is_a_guess: bool,
    pub model: Option<String>,
    pub first_token_ms: Option<f64>,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

#[derive(Default)]
pub struct RawTrace {
    /// Langfuse names and times a trace apart from its spans.
    pub name: Option<String>,
    pub total_ms: Option<f64>,
    /// By id, so that one which was exported twice counts once.
    pub spans: BTreeMap<String, RawSpan>,
}

/// Adds every span of a document to its trace, by that one's id.
pub fn collect(value: &Value, traces: &mut BTreeMap<String, RawTrace>) -> Result<()> {
    if let Value::Array(items) = value {
        return items.iter().try_for_each(|item| collect(item, traces));
    }
    // A Langfuse observation need not be in a trace.
    let own_id = || value["type"].is_string().then(|| text(value, &IDS)).flatten();
    if let Some(trace) =
        text(value, &TRACE_IDS).or_else(own_id).filter(|_| STARTS.iter().any(|key| !value[key].is_null()))
    {
        let span = read(value).map_err(|error| error.during(format!("a span of the trace {trace}")))?;
        traces.entry(trace).or_default().spans.insert(span.id.clone(), span);
        return Ok(());
    }
    if let (Some(id), Some(name), true) =
        (text(value, &["/id"]), text(value, &["/name"]), !value["timestamp"].is_null())
    {
        let trace = traces.entry(id).or_default();
        let total_ms = number(&value["latency"]).map(|seconds| seconds * 1e3);
        (trace.name, trace.total_ms) = (Some(name), total_ms.filter(|total_ms| (0.0..=LONGEST_MS).contains(total_ms)));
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
    if end_ms.is_some_and(|end_ms| !(-CLOCK_STEP_MS..=LONGEST_MS).contains(&(end_ms - start_ms))) {
        return Err(
            Error::input("it ends before it begins, or over eleven days later").next("use the file as it was exported")
        );
    }
    let count = |names: &[&str], side: &str| {
        // Langfuse gives cached and reasoning tokens apart from the others, and 0 for what it was not told.
        let parts = field(span, &["/usageDetails", "/usage_details"]).and_then(Value::as_object).into_iter().flatten();
        let sum = parts.filter(|(key, _)| key.contains(side)).filter_map(|(_, part)| number(part)).reduce(|a, b| a + b);
        sum.or_else(|| field(span, names).and_then(number)).and_then(as_count).filter(|&tokens| tokens > 0)
    };
    let (input_tokens, output_tokens) = (count(&INPUT_TOKENS, "input"), count(&OUTPUT_TOKENS, "output"));
    let (kind, model) = (text(span, &OPERATIONS).map(|name| name.to_lowercase()), text(span, &MODELS));
    let is_among = |kinds: &[&str]| kind.as_deref().is_some_and(|kind| kinds.contains(&kind));
    let stated = is_among(&GENERATIONS)
        .then_some(Operation::Generation)
        .or(is_among(&EMBEDDINGS).then_some(Operation::Embedding));
    // Older conventions had no name for it, and newer ones have more.
    let is_a_guess = stated.is_none()
        && !is_among(&OTHER_KINDS)
        && (input_tokens.or(output_tokens).is_some() || kind.is_none() && model.is_some());
    let events = ["events", "logs"].iter().filter_map(|key| span[key].as_array()).flatten();
    let event = events.into_iter().find(|event| text(event, &["/name", "event"]).as_deref() == Some(FIRST_TOKEN_EVENT));
    let of_event = event.and_then(|event| {
        ["timeUnixNano", "time_unix_nano", "timestamp"].iter().find_map(|key| moment(&event[key], key).ok())
    });
    let of_attribute = field(span, &TIMES_TO_FIRST_TOKEN).and_then(number).map(|seconds| start_ms + seconds * 1e3);
    let first_token_ms = of_attribute.or(of_event).or(time(&["completionStartTime", "completion_start_time"])?);
    let id = text(span, &IDS).ok_or_else(|| Error::input("it has no id").next("use the file as it was exported"))?;
    let error = error(span);
    Ok(RawSpan {
        parent: text(span, &PARENTS).filter(|parent| *parent != id && parent.contains(|digit| digit != '0')),
        id,
        name: text(span, &["/name", "/operationName"]).unwrap_or_default(),
        start_ms,
        end_ms: end_ms.or(error.is_some().then_some(start_ms)).map(|end_ms| end_ms.max(start_ms)),
        error,
        operation: stated.or(is_a_guess.then_some(Operation::Generation)),
        is_a_guess,
        model,
        first_token_ms: first_token_ms.filter(|&time| time > start_ms),
        input_tokens,
        output_tokens,
    })
}

/// Its kind alone, since a message may quote the prompt.
fn error(span: &Value) -> Option<String> {
    let says_so = |place: &&str| {
        field(span, &[place]).is_some_and(|status| {
            let status = status.as_str().map_or_else(|| status.to_string(), str::to_lowercase);
            status == "2" || status == "true" || status.ends_with("error")
        })
    };
    let has_failed = ["/status/code", "/status/status_code", "/level", "otel.status_code", "error"].iter().any(says_so);
    let kind = text(span, &["error.type"]);
    (has_failed || kind.is_some()).then(|| kind.as_deref().and_then(kind_of_error).unwrap_or("ERROR").into())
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

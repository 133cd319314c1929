//! What the proxy saw, as the record of a pass. No text of a request or an answer goes into it.

use std::collections::BTreeSet;

use latency_gate_core::metric::Metric;
use latency_gate_core::plan::Api;
use latency_gate_core::record::Record;
use latency_gate_core::route::{Span, span};
use serde_json::{Value, json};

use super::events::list;
use super::proxy::Exchange;
use super::reply::{NO_TOKEN, Reply};
use super::whole;
use crate::files::hash_bytes;
use crate::text::shortened;

const APIS: [(&str, Api); 6] = [
    ("/chat/completions", Api::OpenaiChat),
    ("/completions", Api::OpenaiCompletions),
    ("/responses", Api::OpenaiResponses),
    ("/messages", Api::Anthropic),
    ("/embeddings", Api::OpenaiEmbeddings),
    ("/rerank", Api::Rerank),
];
const PROMPT_FIELDS: [&str; 8] =
    ["system", "instructions", "messages", "prompt", "input", "tools", "query", "documents"];
/// For a target that does not count a prompt.
const BYTES_A_TOKEN: usize = 4;
/// Of a system prompt. Later ones may be filled in for each request.
const WORDS_OF_A_KIND: usize = 8;
const LONGEST_NAME: usize = 40;

/// The pass has failed if all its calls have. Whether some may fail is for the judge to say.
pub fn record(exchanges: &[Exchange]) -> Record {
    let first_ms = exchanges.iter().map(|exchange| exchange.start_ms).fold(f64::INFINITY, f64::min);
    let calls = Vec::from_iter(exchanges.iter().map(|exchange| call(exchange, first_ms)));
    if let Some(fault) = calls.first().and_then(|first| first.fault.as_ref()).filter(|_| calls.iter().all(Span::failed))
    {
        return Record::failure("error", fault);
    }
    let ttft_ms = Some(span::steps(&calls).last().map_or(0.0, span::Step::first_token_ms));
    Record { ttft_ms, total_ms: Some(span::end_ms(&calls)), calls: Some(calls), ..Record::success() }
}

/// Whether every request of the pass is among those `sent` before. It adds them.
pub fn repeats(pass: &Record, sent: &mut BTreeSet<String>) -> bool {
    let hashes = Vec::from_iter(pass.calls.iter().flatten().filter_map(|call| call.request_hash.clone()));
    let are_known = !hashes.is_empty() && hashes.iter().all(|hash| sent.contains(hash));
    sent.extend(hashes);
    are_known
}

fn call(exchange: &Exchange, first_ms: f64) -> Span {
    let asked: Value = serde_json::from_slice(&exchange.request).unwrap_or_default();
    let api = APIS.into_iter().find(|(end, _)| exchange.path.ends_with(end)).map(|(_, api)| api);
    let (answer, cancelled) = api.map(|api| answer(api, &asked, exchange)).unzip();
    let is_whole = answer.as_ref().is_none_or(|answer| answer.succeeded() || answer.fault() == NO_TOKEN);
    // The target's own message may quote the prompt.
    let fault = (exchange.status.filter(|status| !status.is_success()).map(|status| format!("HTTP {status}")))
        .or(exchange
            .error
            .clone()
            .filter(|_| cancelled != Some(false) || !answer.as_ref().is_some_and(Record::succeeded)))
        .or_else(|| (!is_whole).then(|| "its answer was broken off".into()))
        .map(|why| format!("a call to {} failed: {why}", exchange.path));
    let (answer, cancelled) = (answer.filter(|_| fault.is_none()), fault.is_none() && cancelled == Some(true));
    let whole = answer.as_ref().filter(|answer| answer.succeeded() && !cancelled);
    let end_ms = whole.and_then(|answer| answer.value(Metric::Total)).unwrap_or(exchange.closed_ms);
    let name = name(exchange, &asked, api);
    let estimate =
        || PROMPT_FIELDS.iter().map(|field| text_bytes(&asked[field])).sum::<usize>().div_ceil(BYTES_A_TOKEN);
    Span {
        kind: hash_bytes(name.clone().unwrap_or_else(|| settings(exchange, &asked).to_string())),
        name,
        start_ms: exchange.start_ms - first_ms,
        first_token_ms: answer
            .as_ref()
            .filter(|_| exchange.is_a_stream)
            .and_then(|answer| Some(answer.ttft_ms? - first_ms)),
        end_ms: end_ms.max(exchange.start_ms) - first_ms,
        input_tokens: fault
            .is_none()
            .then(|| answer.as_ref().and_then(|answer| answer.input_tokens).unwrap_or_else(estimate)),
        output_tokens: answer
            .filter(|_| api.is_some_and(Api::generates))
            .map(|answer| if answer.succeeded() { answer.tokens() + answer.hidden_tokens.unwrap_or(0) } else { 0 }),
        fault,
        cancelled,
        words_hash: Some(hash_bytes(json!([asked["model"], without_numbers(&asked)]).to_string())),
        request_hash: Some(hash_bytes(&exchange.request)),
    }
}

/// With whether the application cancelled it. Its times count from the proxy's start.
fn answer(api: Api, asked: &Value, exchange: &Exchange) -> (Record, bool) {
    if exchange.is_a_stream {
        let mut reply = Reply::new(api, 0);
        exchange.chunks.iter().for_each(|(time_ms, bytes)| reply.feed(bytes, *time_ms));
        let so_far = reply.so_far().filter(|_| !exchange.has_ended);
        return so_far.map_or_else(|| (reply.into_record(), false), |record| (record, true));
    }
    let body = Vec::from_iter(exchange.chunks.iter().flat_map(|(_, bytes)| bytes).copied());
    let asked = match &asked["input"] {
        Value::Array(ids) if ids.first().is_some_and(Value::is_number) => &Value::Null,
        _ => asked,
    };
    match (serde_json::from_slice::<Value>(&body), exchange.chunks.last()) {
        (Ok(json), Some((time_ms, _))) => (whole::record(api, asked, &json, *time_ms), false),
        _ if exchange.has_ended => (Record::failure("error", "the answer is not JSON"), false),
        _ => (Record { output_tokens: Some(0), ..Record::success() }, true),
    }
}

/// The application's header, or else the name of the format or tool that it asks for.
fn name(exchange: &Exchange, asked: &Value, api: Option<Api>) -> Option<String> {
    let places =
        ["/response_format/json_schema/name", "/text/format/name", "/tool_choice/function/name", "/tool_choice/name"];
    let of_api = api.filter(|api| !api.generates()).and(exchange.path.rsplit('/').next());
    let name = exchange
        .name
        .as_deref()
        .or_else(|| places.iter().find_map(|place| asked.pointer(place)?.as_str()))
        .or(of_api)?;
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "-");
    Some(shortened(&plain, LONGEST_NAME)).filter(|name| !name.is_empty())
}

/// What stays the same where one place in the code makes many requests.
fn settings(exchange: &Exchange, asked: &Value) -> Value {
    let first = &asked["messages"][0];
    let has_system_message = first["role"] == "system" || first["role"] == "developer";
    let system =
        if has_system_message { &first["content"] } else { asked.get("system").unwrap_or(&asked["instructions"]) };
    let text = system.as_str().or(system[0]["text"].as_str()).unwrap_or_default();
    let words = text.split_whitespace().filter(|word| !word.contains(char::is_numeric)).take(WORDS_OF_A_KIND);
    let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"].map(|field| &asked[field]);
    json!([
        exchange.path,
        asked["model"],
        asked["stream"] == true,
        limits,
        list(&asked["tools"]).len(),
        Vec::from_iter(words)
    ])
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields.values().map(text_bytes).sum(),
        _ => 0,
    }
}

/// Its texts lose each word that has a digit. Its limits stay.
fn without_numbers(value: &Value) -> Value {
    match value {
        Value::String(text) => text.split_whitespace().filter(|word| !word.contains(char::is_numeric)).collect(),
        Value::Array(items) => items.iter().map(without_numbers).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), without_numbers(value))).collect(),
        other => other.clone(),
    }
}

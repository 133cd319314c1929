//! What is sent, in each API's words.

use std::hash::{BuildHasher, RandomState};

use latency_gate_core::plan::{Api, EndpointTarget};
use serde_json::{Value, json};

use crate::workload::{Message, Request};

/// In a `kserve` body, stands for the scenario's prompt.
const PROMPT: &str = "{prompt}";

/// The path under the endpoint's URL.
pub fn path(target: &EndpointTarget) -> String {
    match target.api {
        Api::OpenaiChat => "/chat/completions".into(),
        Api::OpenaiCompletions => "/completions".into(),
        Api::Anthropic => "/messages".into(),
        Api::Kserve => format!("/models/{}/infer", target.model),
    }
}

/// Opens a prompt so that no prefix cache knows it. It is not seeded, since a cache outlives a run, and each
/// side gets its own, since both may be one server. Its length is fixed, and so nearly is its count of tokens.
fn nonce() -> String {
    format!("{:09}\n", RandomState::new().hash_one(()) % 1_000_000_000)
}

pub fn body(target: &EndpointTarget, request: &Request) -> Value {
    let nonce = if target.warm_cache { String::new() } else { nonce() };
    let text = || format!("{nonce}{}", request.text());
    let messages = || {
        let mut messages: Vec<Message> =
            request.messages.iter().filter(|message| !message.content.is_empty()).cloned().collect();
        match messages.first_mut() {
            Some(first) => first.content.insert_str(0, &nonce),
            None => messages.push(Message { role: "user".into(), content: text() }),
        }
        messages
    };
    let mut body = json!({
        "model": target.model,
        "stream": true,
        "temperature": 0,
        target.max_tokens_field.as_str(): request.output_tokens,
    });
    match target.api {
        Api::Kserve => return filled(&Value::Object(target.body.clone()), &text()),
        Api::OpenaiChat => body["messages"] = json!(messages()),
        Api::OpenaiCompletions => body["prompt"] = text().into(),
        Api::Anthropic => {
            let (system, others): (Vec<_>, Vec<_>) =
                messages().into_iter().partition(|message| message.role == "system");
            body["messages"] = json!(others);
            if !system.is_empty() {
                body["system"] =
                    system.into_iter().map(|message| message.content).collect::<Vec<_>>().join("\n\n").into();
            }
        }
    }
    if target.api != Api::Anthropic {
        body["stream_options"] = json!({ "include_usage": true });
    }
    if let Value::Object(fields) = &mut body {
        fields.extend(target.body.clone());
        fields.retain(|_, value| !value.is_null());
    }
    body
}

fn filled(value: &Value, prompt: &str) -> Value {
    match value {
        Value::String(text) => text.replace(PROMPT, prompt).into(),
        Value::Array(items) => items.iter().map(|item| filled(item, prompt)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), filled(value, prompt))).collect(),
        other => other.clone(),
    }
}

//! What is sent, in each API's words.

use std::hash::{BuildHasher, RandomState};

use latency_gate_core::plan::{Api, EndpointTarget};
use latency_gate_harness::Sampling;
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
        for (name, value) in request.sampling.map(|sampling| sampling_fields(sampling, target.api)).unwrap_or_default()
        {
            // The scenario says more than the target does, unless the target removes a field that its server refuses.
            if fields.get(name) != Some(&Value::Null) {
                fields.insert(name.into(), value);
            }
        }
        fields.retain(|_, value| !value.is_null());
    }
    body
}

fn sampling_fields(sampling: Sampling, api: Api) -> Vec<(&'static str, Value)> {
    let mut fields = vec![("temperature", json!(sampling.temperature))];
    fields.extend(sampling.top_p.map(|top_p| ("top_p", json!(top_p))));
    fields.extend(sampling.top_k.map(|top_k| ("top_k", json!(top_k))));
    // Anthropic's API has none, and refuses fields that it does not know.
    fields.extend((api != Api::Anthropic).then(|| ("seed", json!(sampling.seed))));
    fields
}

fn filled(value: &Value, prompt: &str) -> Value {
    match value {
        Value::String(text) => text.replace(PROMPT, prompt).into(),
        Value::Array(items) => items.iter().map(|item| filled(item, prompt)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), filled(value, prompt))).collect(),
        other => other.clone(),
    }
}

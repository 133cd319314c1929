//! What is sent, in each API's words.

use std::hash::{BuildHasher, RandomState};

use latency_gate_core::plan::{Api, EndpointTarget};
use latency_gate_harness::Sampling;
use serde_json::{Map, Value, json};

use crate::workload::{Request, message};

/// In a `kserve` body, stands for the scenario's prompt.
const PROMPT: &str = "{prompt}";
/// Of the question that a synthetic prompt is ranked against.
const QUERY_WORDS: usize = 12;

/// The path under the endpoint's URL.
pub fn path(target: &EndpointTarget) -> String {
    match target.api {
        Api::OpenaiChat => "/chat/completions".into(),
        Api::OpenaiCompletions => "/completions".into(),
        Api::OpenaiResponses => "/responses".into(),
        Api::Anthropic => "/messages".into(),
        Api::OpenaiEmbeddings => "/embeddings".into(),
        Api::Rerank => "/rerank".into(),
        Api::Kserve => format!("/models/{}/infer", target.model),
    }
}

/// Makes the bodies of one start's requests.
pub struct Bodies<'a> {
    pub target: &'a EndpointTarget,
    /// It is not seeded, since a cache may outlive a run.
    pub salt: &'a RandomState,
}

impl Bodies<'_> {
    /// Opens a text so that no prefix cache knows it. Its length is fixed, and so nearly is its count of tokens.
    fn nonce(&self, request: &Request, text: usize) -> String {
        format!("{:09}\n", self.salt.hash_one((request.nonce, text)) % 1_000_000_000)
    }

    fn may_be_cached(&self, request: &Request) -> bool {
        self.target.warm_cache && !request.is_uncached
    }

    fn messages(&self, request: &Request) -> Vec<Value> {
        let text_type = if self.target.api == Api::OpenaiResponses { "input_text" } else { "text" };
        let (mut messages, is_warm) = (request.application().system_messages(), self.may_be_cached(request));
        for (turn, answer) in request.turns() {
            messages.extend(turn.chat());
            if let Some(last) = messages.iter_mut().rfind(|message| message["role"] != "assistant").filter(|_| is_warm)
            {
                message::insert(last, &self.nonce(turn, 0), turn.shared_bytes, text_type);
            }
            messages.extend(answer.map(|answer| message::new("assistant", &answer.text)));
        }
        if !is_warm {
            message::insert(&mut messages[0], &self.nonce(request, 0), 0, text_type);
        }
        messages
    }

    fn text(&self, request: &Request) -> String {
        message::joined(&self.messages(request), "\n\n")
    }

    /// For an API that takes several texts at once. Each is new.
    fn texts(&self, request: &Request, batch_size: usize) -> Vec<String> {
        let (prefix, chat) = (request.application().prefix_text().map(|text| text + " "), request.chat());
        let text =
            |(place, one)| prefix.clone().unwrap_or_default() + &self.nonce(request, place) + &message::text(one);
        chat.iter().cycle().take(chat.len() * batch_size).enumerate().map(text).collect()
    }

    pub fn of(&self, request: &Request, batch_size: usize) -> Value {
        let (target, own) = (self.target, &request.application().fields);
        let given: Map<_, _> = target.body.clone().into_iter().chain(own.clone()).collect();
        let mut body = match target.api {
            Api::Kserve => return filled(&given.into(), &self.text(request)),
            Api::OpenaiChat => json!({ "messages": self.messages(request) }),
            Api::OpenaiCompletions => json!({ "prompt": self.text(request) }),
            Api::OpenaiResponses => json!({ "input": as_items(self.messages(request)), "store": false }),
            Api::Anthropic => with_the_system_apart(self.messages(request)),
            Api::OpenaiEmbeddings => json!({ "input": self.texts(request, batch_size) }),
            Api::Rerank if given.contains_key("documents") => json!({ "query": self.text(request) }),
            Api::Rerank => {
                let query = Vec::from_iter(request.text().split_whitespace().take(QUERY_WORDS).map(str::to_owned));
                json!({ "query": query.join(" "), "documents": self.texts(request, batch_size) })
            }
        };
        body["model"] = target.model.as_str().into();
        if target.api.generates() {
            (body["stream"], body["temperature"]) = (true.into(), 0.into());
            body[&target.max_tokens_field] = request.output_tokens.into();
        }
        if target.streams(own) && matches!(target.api, Api::OpenaiChat | Api::OpenaiCompletions) {
            body["stream_options"] = json!({ "include_usage": true });
        }
        if let Value::Object(fields) = &mut body {
            fields.extend(given);
            // Many a chat template puts the tools before the system prompt.
            if let Some(tool) =
                fields.get_mut("tools").and_then(|tools| tools.get_mut(0)).filter(|_| !self.may_be_cached(request))
            {
                let holder = if tool["function"].is_object() { &mut tool["function"] } else { tool };
                holder
                    .get_mut("description")
                    .into_iter()
                    .for_each(|text| message::insert(text, &self.nonce(request, 0), 0, ""));
            }
            let sampling = request.sampling.map(|sampling| sampling_fields(sampling, target.api));
            for (name, value) in sampling.unwrap_or_default() {
                // The scenario says more than the target does, unless the target removes a field that its server refuses.
                if fields.get(name) != Some(&Value::Null) {
                    fields.insert(name.into(), value);
                }
            }
            fields.retain(|_, value| !value.is_null());
        }
        body
    }
}

/// OpenAI takes a message without a type for one, and llama-server does not.
fn as_items(mut messages: Vec<Value>) -> Vec<Value> {
    for message in messages.iter_mut().filter_map(Value::as_object_mut) {
        message.entry("type").or_insert("message".into());
    }
    messages
}

/// A system prompt in blocks stays so, since those say what is to be cached.
fn with_the_system_apart(messages: Vec<Value>) -> Value {
    let (system, others): (Vec<_>, Vec<_>) = messages.into_iter().partition(message::is_of_the_system);
    let system = match &system[..] {
        [] => Value::Null,
        [only] => only["content"].clone(),
        several => message::joined(several, "\n\n").into(),
    };
    json!({ "system": system, "messages": others })
}

fn sampling_fields(sampling: Sampling, api: Api) -> Vec<(&'static str, Value)> {
    let mut fields = vec![("temperature", json!(sampling.temperature))];
    fields.extend(sampling.top_p.map(|top_p| ("top_p", json!(top_p))));
    fields.extend(sampling.top_k.map(|top_k| ("top_k", json!(top_k))));
    // The other APIs have none, and refuse fields that they do not know.
    let has_a_seed = matches!(api, Api::OpenaiChat | Api::OpenaiCompletions);
    fields.extend(has_a_seed.then(|| ("seed", json!(sampling.seed))));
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

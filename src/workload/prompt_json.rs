//! One request of a JSON prompt set or log, in the shapes of the APIs, their batch files, ShareGPT and MT-Bench.

use std::collections::BTreeSet;
use std::sync::Arc;

use latency_gate_harness::protocol::Prompt;
use serde_json::{Map, Value, json};

use super::prompt_file::Row;
use super::{Application, Request, message};
use crate::error::{Error, Result};
use crate::input::count_in_json;

/// The fields of a request that say what is asked. Its model, length, sampling and streaming are the config's.
const FIELDS: [&str; 32] = [
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "response_format",
    "text",
    "output_config",
    "output_format",
    "structured_outputs",
    "grammar",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "reasoning",
    "reasoning_effort",
    "thinking",
    "chat_template_kwargs",
    "stop",
    "stop_sequences",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "frequency_penalty",
    "presence_penalty",
    "cache_control",
    "documents",
    "top_n",
    "dimensions",
    "encoding_format",
];

/// Those of a message, or of an item of the Responses API. Logs add others, which servers refuse.
const MESSAGE_KEYS: [&str; 11] = [
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
    "reasoning_content",
    "type",
    "call_id",
    "arguments",
    "output",
];

/// Where a prompt and its answer's length are looked for, as dotted paths.
pub struct Keys<'a> {
    pub prompt: Vec<&'a str>,
    pub length: Vec<&'a str>,
}

/// `None` for a recorded dialogue in which nobody asks anything, as the public sets have.
pub fn row(row: &Value, keys: &Keys) -> Result<Option<Row>> {
    let is_prompt = |value: &Value| value.is_string() || value.is_array();
    let under_keys = keys.prompt.iter().filter_map(|&path| Some((path, at(row, path)?)));
    let Some((path, prompt)) = [("", row)].into_iter().chain(under_keys).find(|(_, value)| is_prompt(value)) else {
        return Err(no_prompt(row, keys));
    };
    let (holder, key) = path.rsplit_once('.').map_or((Some(row), path), |(parent, key)| (at(row, parent), key));
    let (mut application, mut unsent) = beside(holder.and_then(Value::as_object), key);
    let turns = match prompt {
        Value::Array(texts) if texts.iter().all(Value::is_string) && key == "input" => {
            // The texts of one request for embeddings.
            vec![Request::of_chat(texts.iter().map(|text| message::new("user", &message::text(text))).collect())]
        }
        Value::Array(texts) if texts.iter().all(Value::is_string) => texts.iter().map(of_text).collect(),
        Value::Array(items) => {
            let mut messages: Vec<Value> = items.iter().map(|item| read(item, &mut unsent)).collect::<Result<_>>()?;
            messages.retain(|message| !message::is_empty(message));
            let opening = messages.iter().take_while(|message| message::is_of_the_system(message)).count();
            application.system.extend(messages.drain(..opening));
            let is_recorded = path.starts_with("conversation") || items.iter().any(|item| item.get("from").is_some());
            let is_answered = messages.last().is_some_and(is_a_whole_answer);
            let uses_tools = messages.iter().flat_map(message::other_parts).any(is_of_a_tool);
            match questions(&messages) {
                questions if is_recorded && questions.is_empty() => return Ok(None),
                questions if is_recorded || is_answered && !uses_tools => questions,
                _ => vec![Request::of_chat(messages[..messages.len() - usize::from(is_answered)].to_vec())],
            }
        }
        text => vec![of_text(text)],
    };
    if turns.is_empty() && path.starts_with("conversation") {
        return Ok(None);
    }
    if turns.is_empty() || turns.iter().any(|turn| turn.messages.is_empty() && turn.size() == 0) {
        return Err(Error::input("the prompt is empty").next("remove it, or add a user's message"));
    }
    let logged_tokens = logged_tokens(row, keys)?;
    unsent.retain(|name| keys.length.iter().all(|path| path.split('.').next() != Some(name)));
    Ok(Some(Row { turns, application: Arc::new(application), logged_tokens, unsent }))
}

fn of_text(text: &Value) -> Request {
    Request::new(Prompt::Text(message::text(text)), 1)
}

/// What stands beside the prompt: the application's part, and the names of the rest.
fn beside(fields: Option<&Map<String, Value>>, prompt: &str) -> (Application, BTreeSet<String>) {
    let (mut application, mut unsent) = (Application::default(), BTreeSet::new());
    let others =
        fields.into_iter().flatten().filter(|(key, value)| !key.eq_ignore_ascii_case(prompt) && !value.is_null());
    for (key, value) in others {
        let name = key.to_ascii_lowercase();
        // In a log, some of these names hold the answer.
        let is_an_answer = value.is_string() && ["text", "reasoning", "thinking"].contains(&&*name);
        if name == "system" || name == "instructions" {
            let system = json!({ "role": "system", "content": value });
            application.system.extend(Some(system).filter(|system| !message::is_empty(system)));
        } else if FIELDS.contains(&&*name) && !is_an_answer {
            // LLaMA-Factory's sets hold them as a text.
            let listed = value.as_str().filter(|_| name == "tools").and_then(|text| serde_json::from_str(text).ok());
            let typed = |tools: Vec<Value>| Value::from_iter(tools.into_iter().map(as_a_tool));
            if *value != "" {
                application.fields.insert(name, listed.map_or_else(|| value.clone(), typed));
            }
        } else {
            unsent.insert(key.clone());
        }
    }
    (application, unsent)
}

fn as_a_tool(tool: Value) -> Value {
    if tool.get("type").is_some() { tool } else { json!({ "type": "function", "function": tool }) }
}

fn logged_tokens(row: &Value, keys: &Keys) -> Result<Option<usize>> {
    let Some((path, value)) = keys.length.iter().find_map(|path| Some((path, at(row, path)?))) else { return Ok(None) };
    count_in_json(value).map_err(|error| error.during(format!("`{path}`")).next("write a whole number of tokens"))
}

fn no_prompt(row: &Value, keys: &Keys) -> Error {
    let wanted: Vec<&str> = keys.prompt.iter().take(3).copied().collect();
    let present = row.as_object().into_iter().flat_map(|fields| fields.keys()).take(10).map(String::as_str);
    let (wanted, present) = (wanted.join("` or `"), crate::text::quoted(present));
    Error::input(format!("there is no text under `{wanted}`; it has {present}"))
}

fn at<'a>(row: &'a Value, path: &str) -> Option<&'a Value> {
    let field = |value: &'a Value, name: &str| {
        Some(value.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1)
    };
    path.split('.').try_fold(row, field)
}

/// No application ends a request with that, so it is the record of what came back. One may end with an answer's opening.
fn is_a_whole_answer(message: &Value) -> bool {
    let text = message::text(message);
    let opens_something = text.trim_end().ends_with(['{', '[', '(', ':']) || text.matches("```").count() == 1;
    let is_a_tag = text.starts_with('<') && text.trim_end().ends_with('>') && !text.contains("</");
    message["role"] == "assistant" && !opens_something && !is_a_tag
}

fn is_of_a_tool(part: &str) -> bool {
    part.contains("call") || part.contains("tool")
}

/// The turns of a recorded dialogue. The answers are each side's to give.
fn questions(messages: &[Value]) -> Vec<Request> {
    let between_answers = messages.split(|message| message["role"] == "assistant");
    let is_asked = |turn: &&[Value]| turn.iter().any(|message| !message::text(message).trim().is_empty());
    between_answers.filter(is_asked).map(|turn| Request::of_chat(turn.to_vec())).collect()
}

/// A message, with the APIs' name for its role.
fn read(item: &Value, unsent: &mut BTreeSet<String>) -> Result<Value> {
    let written = item["role"].as_str().or(item["from"].as_str()).map(str::to_ascii_lowercase);
    let mut message = Map::new();
    match written.as_deref() {
        Some("assistant" | "gpt" | "chatgpt" | "bard" | "bing" | "ai" | "model" | "function_call") => {
            message.insert("role".into(), "assistant".into())
        }
        Some(role @ ("system" | "developer")) => message.insert("role".into(), role.into()),
        // Without the call that it answers, a server refuses a tool's result.
        Some("tool") if item.get("tool_call_id").is_some() => message.insert("role".into(), "tool".into()),
        Some("function") if item.get("name").is_some() => message.insert("role".into(), "function".into()),
        Some(_) => message.insert("role".into(), "user".into()),
        None if item["type"].is_string() => return Ok(item.clone()),
        None => return Err(Error::input("a message has no `role`")),
    };
    for (key, value) in item.as_object().into_iter().flatten() {
        let is_unset = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        match key.as_str() {
            "role" | "from" => {}
            "content" | "value" => drop(message.insert("content".into(), value.clone())),
            _ if is_unset => {}
            _ if MESSAGE_KEYS.contains(&key.as_str()) => drop(message.insert(key.clone(), value.clone())),
            _ => drop(unsent.insert(key.clone())),
        }
    }
    Ok(message.into())
}

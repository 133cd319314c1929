//! One request of a JSON prompt set or log, in the shapes of the APIs, their batch files and ShareGPT.

use latency_gate_harness::protocol::Prompt;
use serde_json::{Value, json};

use super::{Message, Request};
use crate::error::{Error, Result};
use crate::input::count_in_json;

/// Where a prompt and its answer's length are looked for, as dotted paths.
pub struct Keys<'a> {
    pub prompt: Vec<&'a str>,
    pub length: Vec<&'a str>,
}

/// `None` for a recorded dialogue in which nobody asks anything, as the public sets have.
pub fn request(row: &Value, keys: &Keys) -> Result<Option<Request>> {
    let is_prompt = |value: &Value| value.is_string() || value.is_array();
    let under_keys = keys.prompt.iter().filter_map(|&path| Some((path, at(row, path)?)));
    let found = [("", row)].into_iter().chain(under_keys).find(|(_, value)| is_prompt(value));
    let request = match found {
        Some((_, Value::String(text))) => Request::new(Prompt::Text(text.clone()), 1),
        Some((path, Value::Array(turns))) => {
            let mut messages: Vec<Message> = turns.iter().map(message).collect::<Result<_>>()?;
            let is_recorded = path.starts_with("conversation") || turns.iter().any(|turn| turn.get("from").is_some());
            if is_recorded {
                messages = up_to_the_last_question(messages);
            }
            if is_recorded && messages.is_empty() {
                return Ok(None);
            }
            if let Some(system) = system_prompt_beside(row, path) {
                messages.insert(0, message(&json!({ "role": "system", "content": system }))?);
            }
            Request::conversation(messages, 1)
        }
        _ => return Err(no_prompt(row, keys)),
    };
    if request.size() == 0 {
        return Err(Error::input("the prompt is empty").next("remove it"));
    }
    Ok(Some(Request { logged_tokens: logged_tokens(row, keys)?, ..request }))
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

/// Anthropic's requests have it there.
fn system_prompt_beside<'a>(row: &'a Value, messages: &str) -> Option<&'a Value> {
    at(row, &messages.rsplit_once('.').map_or("system".into(), |(parent, _)| format!("{parent}.system")))
}

/// The last answer is the model's to give, and a server refuses a dialogue that opens with one.
fn up_to_the_last_question(mut messages: Vec<Message>) -> Vec<Message> {
    let is_question = |message: &Message| message.role == "user" && !message.content.trim().is_empty();
    messages.truncate(messages.iter().rposition(is_question).map_or(0, |last| last + 1));
    let mut rest = messages.split_off(messages.iter().position(is_question).unwrap_or(0));
    messages.retain(|message| message.role == "system");
    messages.append(&mut rest);
    messages
}

/// Only text is kept. A tool's result becomes the user's, since the call that it answers is not replayed.
fn message(turn: &Value) -> Result<Message> {
    let role = turn["role"].as_str().or(turn["from"].as_str());
    let role = role.ok_or_else(|| Error::input("a message has no `role`"))?;
    let content = match turn.get("content").unwrap_or(&turn["value"]) {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let role = match role {
        "system" | "developer" => "system",
        "assistant" | "gpt" | "chatgpt" | "bard" | "bing" => "assistant",
        _ => "user",
    };
    Ok(Message { role: role.into(), content })
}

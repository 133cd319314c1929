//! A chat's message, which stays as it was written, in whichever API's shape.

use serde_json::{Value, json};

/// Where a message or one of its parts has its text.
const TEXT_KEYS: [&str; 3] = ["content", "text", "output"];

pub fn new(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

pub fn is_of_the_system(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => joined(parts, "\n"),
        _ => TEXT_KEYS.iter().find_map(|key| value.get(key)).map(text).unwrap_or_default(),
    }
}

pub fn joined<'a>(values: impl IntoIterator<Item = &'a Value>, between: &str) -> String {
    Vec::from_iter(values.into_iter().map(text).filter(|text| !text.is_empty())).join(between)
}

/// What it holds besides text, such as `tool_calls` or `image_url`.
pub fn other_parts(message: &Value) -> impl Iterator<Item = &str> {
    let calls = ["tool_calls", "function_call"].into_iter().filter(|key| message.get(key).is_some());
    let parts = message["content"].as_array().into_iter().flatten().chain([message]);
    let kinds = parts.filter_map(|part| part["type"].as_str());
    calls.chain(kinds.filter(|kind| !kind.ends_with("text") && *kind != "message"))
}

pub fn is_empty(message: &Value) -> bool {
    message["role"] != "tool" && text(message).is_empty() && other_parts(message).next().is_none()
}

/// Puts `words` into it, after that many bytes of a plain text. Where it opens with an image, they go before that.
///
/// `text_type` is the API's name for a part that is text.
pub fn insert(value: &mut Value, words: &str, after_bytes: usize, text_type: &str) {
    let key = TEXT_KEYS.into_iter().find(|key| value.get(key).is_some());
    match (value, key) {
        (Value::String(text), _) => text.insert_str(text.floor_char_boundary(after_bytes), words),
        (Value::Array(parts), _) => match parts.first_mut() {
            Some(first) if TEXT_KEYS.iter().any(|key| first.get(key).is_some()) => {
                insert(first, words, after_bytes, text_type);
            }
            _ => parts.insert(0, json!({ "type": text_type, "text": words })),
        },
        (holder, Some(key)) => insert(&mut holder[key], words, after_bytes, text_type),
        (nothing @ Value::Null, None) => *nothing = words.into(),
        (_, None) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_words_come_before_all_that_a_cache_could_know() {
        let image = json!({ "type": "image_url", "image_url": { "url": "data:" } });
        for (content, expected) in [
            (json!("hi"), json!("1 hi")),
            (json!([{ "type": "text", "text": "hi" }, image]), json!([{ "type": "text", "text": "1 hi" }, image])),
            (json!([image]), json!([{ "type": "text", "text": "1 " }, image])),
            (
                json!([{ "type": "tool_result", "content": "ok" }]),
                json!([{ "type": "tool_result", "content": "1 ok" }]),
            ),
        ] {
            let mut message = json!({ "role": "user", "content": content });
            insert(&mut message, "1 ", 0, "text");
            assert_eq!(message["content"], expected);
        }
    }
}

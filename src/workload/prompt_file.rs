//! The user's prompts: JSON Lines, CSV, or plain text with one prompt a line.

use std::path::Path;

use latency_gate_harness::protocol::Prompt;
use serde_json::Value;

use super::{Message, Request};
use crate::error::{Error, Result};
use crate::files;
use crate::input::Source;
use crate::input::json::{self, Unique};
use crate::input::table::Table;

const PROMPT_NAMES: [&str; 3] = ["prompt", "text", "messages"];
const LENGTH_NAMES: [&str; 3] = ["output_tokens", "completion_tokens", "usage.completion_tokens"];

/// At least one prompt, none of them empty.
pub fn read(path: &Path, output_tokens: usize) -> Result<Vec<Request>> {
    files::require_size(path, files::LARGEST_FILE)?;
    let mut prompts = Vec::new();
    for_each(Source::open(path)?, Kind::Prompts, |request| prompts.push(Request { output_tokens, ..request }))?;
    if prompts.is_empty() {
        return Err(Error::input(format!("{} holds no prompts", path.display())).next("add one prompt a line"));
    }
    Ok(prompts)
}

/// What a file is, which decides how much is taken for plain text.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Prompts,
    /// With the prompt's column, or its key as a dotted path. A line of a log is never taken whole: it holds more.
    Log(Option<&'a str>),
}

pub fn for_each(source: Source, kind: Kind, mut visit: impl FnMut(Request)) -> Result<()> {
    let (is_log, column) = if let Kind::Log(column) = kind { (true, column) } else { (false, None) };
    let names = column.map_or(PROMPT_NAMES.to_vec(), |name| vec![name]);
    let first_line = source.head.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let is_json = source.has_extension(&["jsonl", "ndjson", "json"])
        || source.is_json() && (is_log || from_json(first_line, &names).is_ok());
    let has_header = || Table::can_open(&source, &names);
    if !is_json && (column.is_some() || source.has_extension(&["csv", "tsv"]) && (is_log || has_header())) {
        let table = Table::open(source, &names)?;
        let prompt = table.column(&names)?.ok_or_else(|| table.lacks("the prompt"))?;
        let length = table.column(&LENGTH_NAMES)?;
        return table.for_each_row(|_, row| {
            let text = row.text(&prompt).ok_or_else(|| Error::input("the prompt is empty").next("remove the row"))?;
            let logged_tokens = length.as_ref().map_or(Ok(None), |column| row.count(column))?;
            visit(Request { logged_tokens, ..of_text(text.trim()) });
            Ok(())
        });
    }
    let help = if is_log {
        "name the prompt's key with `--column`, as in `request.messages`"
    } else {
        r#"write each line as {"prompt": "..."} or {"messages": [...]}, or use a .txt file with one prompt a line"#
    };
    source.for_each_line(|_, line| {
        visit(if is_json { from_json(line, &names).map_err(|error| error.next(help))? } else { of_text(line) });
        Ok(())
    })
}

fn of_text(text: &str) -> Request {
    Request::new(Prompt::Text(text.to_owned()), 1)
}

fn from_json(line: &str, names: &[&str]) -> Result<Request> {
    let Unique(value) = json::line(line)?;
    fn field<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
        Some(value.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1)
    }
    let at = |path: &&str| path.split('.').try_fold(&value, field);
    let is_prompt = |found: &&Value| found.is_string() || found.is_array();
    let request = match Some(&value).filter(is_prompt).or_else(|| names.iter().filter_map(at).find(is_prompt)) {
        Some(Value::Array(messages)) => {
            // Anthropic's requests have the system prompt beside the messages.
            let beside = names[0].rsplit_once('.').map_or("system".into(), |(parent, _)| format!("{parent}.system"));
            let system =
                at(&beside.as_str()).map(|content| serde_json::json!({ "role": "system", "content": content }));
            Request::conversation(system.iter().chain(messages).map(message).collect::<Result<_>>()?, 1)
        }
        Some(Value::String(text)) => of_text(text),
        _ => return Err(Error::input(format!("there is no text under `{}`", names.join("` or `")))),
    };
    if request.size() == 0 {
        return Err(Error::input("the prompt is empty"));
    }
    let logged_tokens = LENGTH_NAMES.iter().find_map(at).and_then(Value::as_f64).map(|tokens| tokens as usize);
    Ok(Request { logged_tokens, ..request })
}

/// Only text is kept. A tool's result becomes the user's, since the call that it answers is not replayed.
fn message(value: &Value) -> Result<Message> {
    let role = value["role"].as_str().ok_or_else(|| Error::input("a message has no `role`"))?;
    let content = match &value["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let role = match role {
        "system" | "developer" => "system",
        "assistant" => "assistant",
        _ => "user",
    };
    Ok(Message { role: role.into(), content })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, text: &str) -> Result<Vec<String>> {
        let mut prompts = Vec::new();
        for_each(Source::of_text(Path::new(name), text.into()), Kind::Prompts, |request| prompts.push(request.text()))?;
        Ok(prompts)
    }

    #[test]
    fn every_form_gives_the_same_prompts() {
        for (name, text) in [
            ("p.txt", "one\r\n\r\ntwo, 2\r\n"),
            ("p.csv", "one\ntwo, 2"),
            ("p.csv", "id,Prompt\n1,one\n2,\"two, 2\"\n"),
            ("p.jsonl", "\"one\"\n{\"text\":\"two, 2\"}"),
            (
                "p",
                "{\"Prompt\":\"one\",\"id\":1}\n\n{\"messages\":[{\"role\":\"user\",\"content\":[{\"text\":\"two, 2\"}]}]}",
            ),
        ] {
            assert_eq!(parse(name, text).unwrap(), ["one", "two, 2"], "{text}");
        }
    }

    #[test]
    fn a_log_keeps_its_system_prompt_and_is_never_taken_line_by_line() {
        let line = r#"{"user":"u","request":{"system":"Be brief.","messages":[{"role":"user","content":"hi"}]}}"#;
        let read = |column| {
            for_each(Source::of_text(Path::new("r.log"), line.into()), Kind::Log(column), |request| {
                assert_eq!(request.text(), "Be brief.\n\nhi")
            })
        };
        assert!(read(Some("request.messages")).is_ok() && read(None).unwrap_err().to_string().contains("--column"));
    }

    #[test]
    fn a_broken_line_is_never_taken_for_a_prompt() {
        for (text, cause) in [
            ("\"one\"\n{\"prompt\":\"tw", "p.jsonl:2: the line is cut short"),
            ("{\"question\":\"one\"}", "p.jsonl:1: there is no text"),
            ("{\"prompt\":\"one\",\"prompt\":\"two\"}", "p.jsonl:1: duplicate field"),
        ] {
            assert!(parse("p.jsonl", text).unwrap_err().cause.starts_with(cause), "{text}");
        }
    }
}

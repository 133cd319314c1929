//! The user's prompts: JSON, CSV, or plain text with one prompt a line.

use std::collections::BTreeSet;
use std::sync::Arc;

use latency_gate_harness::protocol::Prompt;

use super::prompt_json::{self, Keys};
use super::{Application, Request};
use crate::error::{Error, Result};
use crate::input::Source;
use crate::input::header::Header;
use crate::input::json::{self, Unique};
use crate::input::mapping::{Mapping, Mappings};
use crate::input::table::{self, Table};

const PROMPT_NAMES: [&str; 3] = ["prompt", "text", "messages"];
/// ShareGPT's, LMSYS's and MT-Bench's, those of other APIs, and those of OpenAI's and Anthropic's batch files.
const JSON_PROMPT_NAMES: [&str; 9] = [
    "conversations",
    "conversation",
    "turns",
    "input",
    "query",
    "body.messages",
    "body.prompt",
    "body.input",
    "params.messages",
];
const LENGTH_NAMES: [&str; 3] = ["output_tokens", "completion_tokens", "usage.completion_tokens"];

/// One request of a file, or one dialogue.
#[derive(Debug, Clone)]
pub struct Row {
    /// Never empty.
    pub turns: Vec<Request>,
    pub application: Arc<Application>,
    pub logged_tokens: Option<usize>,
    /// The names of its keys that are no part of a request.
    pub unsent: BTreeSet<String>,
}

impl Row {
    /// Of its users' messages, in bytes.
    pub fn size(&self) -> usize {
        self.turns.iter().map(Request::size).sum()
    }
}

/// At least one prompt, none of them empty.
pub fn read(source: Source, columns: &[Mapping]) -> Result<Vec<Row>> {
    let (mut rows, path) = (Vec::<Row>::new(), source.path.clone());
    let keep = |mut row: Row| {
        // A long system prompt is held once.
        if let Some(before) = rows.last().filter(|before| before.application == row.application) {
            row.application = Arc::clone(&before.application);
        }
        rows.push(row);
    };
    for_each(source, Kind::Prompts, Mappings::under_key("prompts", columns), keep)?;
    if rows.is_empty() {
        return Err(Error::input(format!("{} holds no prompts", path.display())).next("add one prompt a line"));
    }
    Ok(rows)
}

/// What a file is, which decides how much is taken for plain text.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Prompts,
    /// A row of a log is never taken whole: it holds more.
    Log,
}

pub fn for_each(source: Source, kind: Kind, mappings: Mappings, mut visit: impl FnMut(Row)) -> Result<()> {
    let keys = Keys {
        prompt: mappings.names("prompt", &[&PROMPT_NAMES[..], &JSON_PROMPT_NAMES].concat()),
        length: mappings.names("output_tokens", &LENGTH_NAMES),
    };
    let is_named = mappings.of("prompt").is_some();
    let first_rows = table::first_json_rows(&source);
    let opens_with_a_request = first_rows.first().is_some_and(|row| prompt_json::row(row, &keys).is_ok());
    let is_json = source.has_extension(&["jsonl", "ndjson", "json"])
        || source.is_json() && (kind == Kind::Log || is_named || opens_with_a_request);
    if is_json {
        return of_json(source, &keys, mappings, visit);
    }
    if is_named || source.has_extension(&["csv", "tsv"]) && (kind == Kind::Log || has_header(&source, mappings)?) {
        return of_table(source, mappings, visit);
    }
    source.for_each_line(|_, line| {
        visit(of_text(line));
        Ok(())
    })
}

/// A lone word above sentences may be a column's name or a prompt, and neither can be assumed.
fn has_header(source: &Source, mappings: Mappings) -> Result<bool> {
    if Header::with_any(source, &PROMPT_NAMES).or_else(|| Header::by_shape(source)).is_some() {
        return Ok(true);
    }
    let mut lines = source.head.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default().trim_matches('"');
    let is_a_name = !first.is_empty() && first.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let (sentences, others): (Vec<_>, Vec<_>) = lines.partition(|line| line.split_whitespace().count() > 2);
    if !is_a_name || sentences.len() <= others.len() {
        return Ok(false);
    }
    let example = mappings.example(&format!("prompt={first}"));
    Err(Error::input(format!("`{first}` in {} could be a column's header or a prompt", source.path.display()))
        .next(format!("name the column with {example}, or give the file the ending .txt")))
}

fn of_table(source: Source, mappings: Mappings, mut visit: impl FnMut(Row)) -> Result<()> {
    let table = Table::open(source, &mappings.names("prompt", &PROMPT_NAMES))?;
    let prompt = table.columns.required(mappings, "prompt", &PROMPT_NAMES, "NAME")?;
    let length = table.columns.field(mappings, "output_tokens", &LENGTH_NAMES)?;
    table.for_each_row(|_, row| {
        let text = row.text(&prompt).ok_or_else(|| Error::input("the prompt is empty").next("remove the row"))?;
        let logged_tokens = length.as_ref().map_or(Ok(None), |column| row.count(column))?;
        visit(Row { logged_tokens, ..of_text(text.trim()) });
        Ok(())
    })
}

fn of_json(source: Source, keys: &Keys, mappings: Mappings, mut visit: impl FnMut(Row)) -> Result<()> {
    let help = r#"write each line as {"prompt": "..."}, or use a .txt file with one prompt a line"#;
    let name_it = format!("name the prompt's key, as in {}", mappings.example("prompt=request.messages"));
    let mut add = |Unique(row)| {
        let advise = |error: Error| if error.next_step.is_some() { error } else { error.next(&name_it) };
        prompt_json::row(&row, keys).map_err(advise)?.into_iter().for_each(&mut visit);
        Ok(())
    };
    // A list of messages is one prompt, and no list of prompts.
    if table::first_json_rows(&source).first().is_some_and(|item| item.get("role").is_some()) {
        return source.for_each_line(|_, line| add(json::line(line).map_err(|error| error.next(help))?));
    }
    source.for_each_json(help, |_, row| add(row))
}

fn of_text(text: &str) -> Row {
    let turns = vec![Request::new(Prompt::Text(text.to_owned()), 1)];
    Row { turns, application: Arc::default(), logged_tokens: None, unsent: BTreeSet::new() }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;
    use crate::input::mapping;

    fn parse_with(name: &str, text: &str, kind: Kind, column: Option<&str>) -> Result<Vec<String>> {
        let given = Vec::from_iter(column.map(|text| mapping::parse(text, mapping::PROMPT_FIELDS).unwrap()));
        let (source, mut prompts) = (Source::of_text(Path::new(name), text.into()), Vec::new());
        let in_brief = |row: Row| {
            let system = row.application.system.iter().map(crate::workload::message::text);
            Vec::from_iter(system.chain(row.turns.iter().map(Request::text))).join(" | ")
        };
        for_each(source, kind, Mappings::from_options(&given), |row| prompts.push(in_brief(row)))?;
        Ok(prompts)
    }

    fn parse(name: &str, text: &str) -> Result<Vec<String>> {
        parse_with(name, text, Kind::Prompts, None)
    }

    #[test]
    fn every_form_gives_the_same_prompts() {
        for (name, text) in [
            ("p.txt", "one\r\n\r\ntwo, 2\r\n"),
            ("p.csv", "one\ntwo, 2"),
            ("p.csv", "id,Prompt\n1,one\n2,\"two, 2\"\n"),
            ("p.json", "[\n  \"one\",\n  {\"prompt\": \"two, 2\"}\n]"),
            (
                "p.jsonl",
                "{\"body\":{\"messages\":[{\"role\":\"user\",\"content\":\"one\"}]}}\n{\"body\":{\"input\":\"two, 2\"}}",
            ),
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
        let read = |column| parse_with("r.log", line, Kind::Log, column);
        assert_eq!(read(Some("prompt=request.messages")).unwrap(), ["Be brief. | hi"]);
        assert!(read(None).unwrap_err().to_string().contains("--column"));
    }

    #[test]
    fn a_recorded_dialogue_is_its_questions_and_a_chat_is_one_request() {
        let dialogue = |speakers: &str| {
            let turns =
                speakers.split_whitespace().zip(1..).map(|(from, at)| json!({ "from": from, "value": at.to_string() }));
            json!({ "id": "c", "conversations": turns.collect::<Vec<_>>() })
        };
        let set = ["human gpt", "", "gpt", "system gpt human gpt human gpt"].map(dialogue);
        let as_lines: String = set.iter().map(|row| format!("{row}\n")).collect();
        for (name, text) in [("p.jsonl", as_lines), ("p.json", serde_json::to_string_pretty(&set).unwrap())] {
            assert_eq!(parse(name, &text).unwrap(), ["1", "1 | 3 | 5"]);
        }
        assert_eq!(parse("p.jsonl", r#"{"question_id":1,"turns":["a","b"]}"#).unwrap(), ["a | b"]);
        let chat = |roles: &str| {
            let messages =
                roles.split(' ').zip(1..).map(|(role, at)| json!({ "role": role, "content": at.to_string() }));
            parse("p.jsonl", &json!({ "messages": messages.collect::<Vec<_>>() }).to_string()).unwrap()
        };
        assert_eq!(chat("user assistant user"), ["1\n\n2\n\n3"]);
        assert_eq!(chat("user assistant user assistant"), ["1 | 3"]);
        assert_eq!(chat("user assistant"), ["1"]);
    }

    #[test]
    fn a_logged_answer_is_not_sent_and_an_answers_opening_is() {
        let says = |role: &str, text: &str| json!({ "role": role, "content": text });
        let sent = |messages: &[_]| parse("p.jsonl", &json!({ "messages": messages }).to_string()).unwrap();
        for opening in ["{", "```json", "<think>", "Answer: "] {
            let chat = [says("user", "1"), says("assistant", "2"), says("user", "3"), says("assistant", opening)];
            assert_eq!(sent(&chat), [format!("1\n\n2\n\n3\n\n{opening}")]);
        }
        let call = json!({ "role": "assistant", "tool_calls": [{ "id": "c" }] });
        let result = json!({ "role": "tool", "tool_call_id": "c", "content": "2" });
        assert_eq!(sent(&[says("user", "1"), call, result, says("assistant", "Sunny.")]), ["1\n\n2"]);
    }

    #[test]
    fn tools_that_are_saved_as_a_text_are_sent_as_tools() {
        let row = json!({ "conversations": [{ "from": "human", "value": "hi" }], "tools": r#"[{"name":"find"}]"# });
        let rows = read(Source::of_text(Path::new("p.jsonl"), row.to_string()), &[]).unwrap();
        assert_eq!(
            rows[0].application.fields["tools"],
            json!([{ "type": "function", "function": { "name": "find" } }])
        );
    }

    #[test]
    fn a_table_with_another_column_is_never_sent_as_lines() {
        for text in [
            "id,question,answer\n0,How tall is it?,Five\n1,\"Who, and\nwhy?\",Nobody\n",
            "Our set\n\nQuestion;answer\nHow tall is it?;Five\n\"Who, and\nwhy?\";Nobody\n",
            "question\nHow tall is it?\n\"Who, and\nwhy is that?\"\n",
        ] {
            assert!(parse("p.csv", text).unwrap_err().to_string().contains("--column prompt="), "{text}");
            let named = parse_with("p.csv", text, Kind::Prompts, Some("prompt=question")).unwrap();
            assert_eq!((named.len(), named[0].as_str()), (2, "How tall is it?"));
        }
    }

    #[test]
    fn a_logged_length_may_be_text_or_missing() {
        let rows =
            ["23", "23.0", "\"23\"", "null", "\"n/a\""].map(|n| format!(r#"{{"prompt":"a","output_tokens":{n}}}"#));
        let (source, mut lengths) = (Source::of_text(Path::new("p.jsonl"), rows.join("\n")), Vec::new());
        for_each(source, Kind::Log, Mappings::from_options(&[]), |request| lengths.push(request.logged_tokens))
            .unwrap();
        assert_eq!(lengths, [Some(23), Some(23), Some(23), None, None]);
    }

    #[test]
    fn a_broken_line_is_never_taken_for_a_prompt() {
        for (text, cause) in [
            ("\"one\"\n{\"prompt\":\"tw", "p.jsonl:2: the line is cut short"),
            ("{\"prompt\":\"one\",\"output_tokens\":NaN}", "p.jsonl:1: `output_tokens`: `NaN` is not"),
            ("{\"question\":\"one\"}", "p.jsonl:1: there is no text"),
            ("{\"prompt\":\"one\",\"prompt\":\"two\"}", "p.jsonl:1: duplicate field"),
        ] {
            assert!(parse("p.jsonl", text).unwrap_err().cause.starts_with(cause), "{text}");
        }
    }
}

//! The user's prompts: JSON Lines, or plain text with one prompt a line.

use std::path::Path;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::files;

/// At least one prompt, none of them empty.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let text = files::read_text(path)?;
    let named_json = path
        .extension()
        .is_some_and(|end| ["jsonl", "ndjson", "json"].iter().any(|json| end.eq_ignore_ascii_case(json)));
    let prompts = parse(&text, named_json).map_err(|(line, problem)| {
        Error::input(format!("{}:{line}: {problem}", path.display()))
            .next(r#"write each line as {"prompt": "..."}, or use a .txt file with one prompt a line"#)
    })?;
    if prompts.is_empty() {
        return Err(Error::input(format!("{} holds no prompts", path.display())).next("add one prompt a line"));
    }
    Ok(prompts)
}

fn parse(text: &str, named_json: bool) -> std::result::Result<Vec<String>, (usize, String)> {
    let json = named_json
        || files::numbered_lines(text).next().is_some_and(|(_, line)| from_json(line).is_ok() && line.starts_with('{'));
    let prompt = |(number, line): (usize, &str)| match json {
        true => from_json(line).map_err(|problem| (number, problem)),
        false => Ok(line.to_owned()),
    };
    files::numbered_lines(text).map(prompt).collect()
}

fn from_json(line: &str) -> std::result::Result<String, String> {
    let value: Value = serde_json::from_str(line).map_err(|error| files::json_line_problem(&error))?;
    let field = |name: &str| value.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_str();
    match value.as_str().or_else(|| field("prompt")).or_else(|| field("text")) {
        Some("") => Err("the prompt is empty".into()),
        Some(prompt) => Ok(prompt.to_owned()),
        None => Err("there is no text under `prompt` or `text`".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_prompts() {
        assert_eq!(parse("one\r\n\r\ntwo\r\n", false).unwrap(), ["one", "two"]);
        for named_json in [true, false] {
            assert_eq!(
                parse("{\"Prompt\":\"one\",\"id\":1}\n\n{\"text\":\"two\"}", named_json).unwrap(),
                ["one", "two"]
            );
        }
    }

    #[test]
    fn a_byte_order_mark_and_any_line_ends_are_not_part_of_a_prompt() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in ["\u{feff}one\r\ntwo", "one\rtwo\r"] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(read(file.path()).unwrap(), ["one", "two"]);
        }
    }

    #[test]
    fn a_broken_line_is_never_taken_for_a_prompt() {
        assert_eq!(parse("\"one\"\n{\"prompt\":\"tw", true).unwrap_err(), (2, "the line is cut short".into()));
        assert_eq!(parse("{\"question\":\"one\"}", true).unwrap_err().0, 1);
    }
}

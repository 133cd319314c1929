//! A mistake in the config, and how it is shown.

use std::fmt::Display;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de;
use serde_saphyr::{Error as YamlError, Location, UserMessageFormatter};

use super::secrets;
use crate::error::Error;
use crate::text::suggest;

pub type Parsed<T> = Result<T, Problem>;

const LONGEST_SHOWN_LINE: usize = 2_000;
/// Serde carries an error as one text, so this stands between the mistake and its fix.
const THEN_FIX: &str = "\nhelp: ";

#[derive(Debug)]
pub struct Problem {
    at: Location,
    what: String,
    fix: String,
    secret: bool,
}

/// Refuses the value that is being deserialized. The deserializer adds its place.
pub fn refusal<E: de::Error>(what: impl Display, fix: impl Display) -> E {
    E::custom(format!("{what}{THEN_FIX}{fix}"))
}

impl Problem {
    pub fn new(at: Location, what: impl Display, fix: impl Display) -> Self {
        Self { at, what: what.to_string(), fix: fix.to_string(), secret: false }
    }

    /// To be shown by its line's number alone.
    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    /// The mistake with its file, line and text, in the style of a compiler.
    pub fn render(self, file: &str, source: &str) -> Error {
        let number = self.at.line() as usize;
        if number == 0 {
            return Error::input(format!("{file}: {}", self.what)).next(self.fix);
        }
        let line = source.lines().nth(number - 1).unwrap_or_default();
        if self.secret || line.is_empty() || line.len() > LONGEST_SHOWN_LINE || secrets::may_be_in(line) {
            return Error::input(format!("{file}:{number}: {}", self.what)).next(self.fix);
        }
        let byte = |column: u64| line.char_indices().nth(column as usize).map_or(line.len(), |(byte, _)| byte);
        let first = self.at.column().saturating_sub(1);
        let marked = AnnotationKind::Primary.span(byte(first)..byte(first + self.at.span().len().max(1)));
        let snippet = Snippet::source(line).line_start(number).path(file).annotation(marked);
        let text = Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&self.what).element(snippet)]);
        Error::input(text).next(self.fix)
    }
}

impl From<YamlError> for Problem {
    fn from(error: YamlError) -> Self {
        let at = error.location().unwrap_or(Location::UNKNOWN);
        match error {
            YamlError::AliasError { error, .. } if error.location().is_some() => Self::from(*error),
            YamlError::AliasError { error, locations, .. } => {
                Self { at: locations.defined_location, ..Self::from(*error) }
            }
            YamlError::SerdeUnknownField { field, expected, .. } => {
                Self::new(at, format!("unknown key `{field}`"), suggest(&field, expected.into_iter()))
            }
            // Only a map of names leaves this to serde, whose own words would quote the value.
            YamlError::SerdeInvalidType { .. } => {
                Self::new(at, "expected keys and values", "write `{ key: value }`, or indented `key: value` lines")
            }
            YamlError::NullIntoString { .. } => Self::new(at, "a key is missing here", "write one before the `:`"),
            YamlError::Eof { .. } => missing(at, "version"),
            YamlError::SerdeMissingField { field, .. } => missing(at, field),
            YamlError::Message { ref msg, .. } if let Some((what, fix)) = msg.rsplit_once(THEN_FIX) => {
                Self::new(at, what, fix)
            }
            _ => not_yaml(at, &error),
        }
    }
}

pub fn missing(at: Location, key: &str) -> Problem {
    let example = match key {
        "version" => "1",
        "scenarios" => "{ chat: ... }",
        "url" => "\"https://llm.example.com/v1\"",
        "api" => "openai-chat",
        "model" | "target" => "NAME",
        "env" => "VARIABLE",
        "prompts" => "{ tokens: [16, 64] }",
        "output_tokens" | "size" => "16",
        "k" | "times" => "2",
        "after" | "every" => "2s",
        "budget" | "violations" => "1%",
        "hit_rate" | "weight" => "30%",
        "graph" | "each" | "then" | "miss" | "try" | "fallback" => "{ call: SCENARIO }",
        _ => "...",
    };
    Problem::new(at, format!("`{key}` is missing"), format!("add `{key}: {example}`"))
}

fn not_yaml(at: Location, error: &YamlError) -> Problem {
    let message = error.render_with_formatter(&UserMessageFormatter);
    let what = message.split(" at line ").next().unwrap_or(&message);
    let fix = if what.contains("budget") || what.contains("limit") {
        "the config is nested too deeply or its aliases expand too far; write it more plainly"
    } else {
        "fix the YAML: indent with spaces, give each key once, and quote text that holds `:`, `{` or `#`"
    };
    Problem::new(at, what, fix)
}

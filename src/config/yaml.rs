//! A YAML document as a tree that remembers where everything was written.

use std::fmt::{self, Display};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_saphyr::{Location, Spanned};

use crate::error::Error;
use crate::text::{quoted, suggest};

pub type Parsed<T> = Result<T, Problem>;

/// A mistake at one place in the file.
#[derive(Debug)]
pub struct Problem {
    at: Option<Location>,
    what: String,
    fix: String,
    /// The text around it may not be shown.
    secret: bool,
}

impl Problem {
    /// The mistake with its file, line and text, in the style of a compiler.
    pub fn render(self, file: &str, source: &str) -> Error {
        let lines = line_starts(source);
        let is_shown =
            |at: &Location| !self.secret && line_at(source, &lines, *at).is_some_and(|(_, line)| line.len() < 2_000);
        let Some(span) = self.at.filter(is_shown).and_then(|at| byte_span(source, &lines, at)) else {
            let line = self.at.filter(|at| at.line() > 0).map(|at| format!(":{}", at.line())).unwrap_or_default();
            return Error::input(format!("{file}{line}: {}", self.what)).next(self.fix);
        };
        let snippet = Snippet::source(source).path(file).annotation(AnnotationKind::Primary.span(span));
        let text = Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&self.what).element(snippet)]);
        Error::input(text).next(self.fix)
    }
}

fn line_starts(source: &str) -> Vec<usize> {
    std::iter::once(0).chain(source.match_indices('\n').map(|(at, _)| at + 1)).collect()
}

/// A location's line, and the byte at which that starts.
fn line_at<'a>(source: &'a str, line_starts: &[usize], at: Location) -> Option<(usize, &'a str)> {
    let number = at.line() as usize;
    let start = *line_starts.get(number.checked_sub(1)?)?;
    Some((
        start,
        source[start..line_starts.get(number).copied().unwrap_or(source.len())].trim_end_matches(['\r', '\n']),
    ))
}

/// The bytes that a location covers on its first line.
fn byte_span(source: &str, line_starts: &[usize], at: Location) -> Option<Range<usize>> {
    let (skipped, line) = line_at(source, line_starts, at)?;
    let byte = |characters| line.char_indices().nth(characters).map_or(line.len(), |(byte, _)| byte);
    let first = (at.column() as usize).saturating_sub(1);
    Some(skipped + byte(first)..skipped + byte(first + at.span().len().max(1) as usize))
}

#[derive(Debug)]
enum Value {
    Null,
    Text(String),
    /// A number or a boolean, as it was written.
    Literal(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Debug)]
pub struct Node {
    value: Value,
    at: Location,
}

pub fn parse(source: &str) -> Parsed<Node> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
    };
    let mut root: Node = serde_saphyr::from_str_with_options(source, options).map_err(|error| {
        let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let what = message.split(" at line ").next().unwrap_or(&message).to_owned();
        let fix = "mend the YAML: indent with spaces, give each key once, and quote text that holds `:`, `{` or `#`";
        let is_limit = ["budget", "limit"].iter().any(|word| what.contains(word));
        let fix = if is_limit {
            "the config is nested too deeply or its aliases expand too far; write it more plainly"
        } else {
            fix
        };
        Problem { at: error.location(), what, fix: fix.into(), secret: false }
    })?;
    root.restore_numbers(source, &line_starts(source));
    Ok(root)
}

impl Node {
    /// YAML reads `1.10` and a revision such as `12e4567` as numbers; this puts back what was written.
    fn restore_numbers(&mut self, source: &str, lines: &[usize]) {
        match &mut self.value {
            Value::Text(text) | Value::Literal(text) if text.parse::<f64>().is_ok() => {
                // Finding a column walks its line, which only a number that may have changed is worth.
                let may_differ =
                    text.len() as u64 != self.at.span().len() || text.contains(['.', 'e', 'n']) || text.ends_with('0');
                let written = may_differ.then(|| byte_span(source, lines, self.at)).flatten().map(|span| &source[span]);
                if let Some(written) = written.filter(|written| written.parse::<f64>().is_ok()) {
                    *text = written.to_owned();
                }
            }
            Value::List(items) => items.iter_mut().for_each(|item| item.restore_numbers(source, lines)),
            Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| value.restore_numbers(source, lines)),
            _ => {}
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn json(&self) -> Parsed<serde_json::Value> {
        Ok(match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Literal(text) => {
                text.parse().or_else(|_| text.parse::<f64>().map(Into::into)).unwrap_or_else(|_| text.as_str().into())
            }
            Value::List(items) => items.iter().map(Self::json).collect::<Parsed<_>>()?,
            Value::Map(entries) => {
                let entry = |(key, value): &(Self, Self)| Ok((key.string()?, value.json()?));
                serde_json::Value::Object(entries.iter().map(entry).collect::<Parsed<_>>()?)
            }
        })
    }

    /// A problem that is shown by its line's number alone.
    pub fn secret(&self, what: impl Display, fix: impl Display) -> Problem {
        Problem { secret: true, ..self.problem(what, fix) }
    }

    pub fn line(&self) -> usize {
        self.at.line() as usize
    }

    pub fn problem(&self, what: impl Display, fix: impl Display) -> Problem {
        Problem { at: Some(self.at), what: what.to_string(), fix: fix.to_string(), secret: false }
    }

    pub fn text(&self) -> Parsed<&str> {
        match &self.value {
            Value::Text(text) | Value::Literal(text) => Ok(text),
            Value::Null => Err(self.problem("a value is missing here", "give a value, or remove the key")),
            _ => Err(self.problem("expected a single value", "write one word or number, not a list or keys")),
        }
    }

    pub fn string(&self) -> Parsed<String> {
        self.text().map(str::to_owned)
    }

    /// Reads a value through a function whose error says how to write it instead.
    pub fn read<T>(&self, kind: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Parsed<T> {
        let text = self.text()?;
        read(text).map_err(|fix| self.problem(format!("`{text}` is not {kind}"), fix))
    }

    pub fn count(&self, least: usize, most: usize) -> Parsed<usize> {
        let number = |text: &str| text.trim().parse().ok().filter(|count| (least..=most).contains(count));
        self.read("allowed here", |text| number(text).ok_or(format!("write a whole number from {least} to {most}")))
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Copy>(&self, options: &[(&str, T)]) -> Parsed<T> {
        self.read("one of the choices", |text| {
            let found = options.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found.map(|&(_, value)| value).ok_or_else(|| suggest(text, options.iter().map(|&(word, _)| word)))
        })
    }

    pub fn flag(&self) -> Parsed<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    /// A list that is not empty, each item read by `read`.
    pub fn list<T>(&self, read: impl FnMut(&Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        let items = self.list_or_empty(read)?;
        if items.is_empty() {
            return Err(self.problem("this list is empty", "give at least one item"));
        }
        Ok(items)
    }

    pub fn list_or_empty<T>(&self, read: impl FnMut(&Node) -> Parsed<T>) -> Parsed<Vec<T>> {
        match &self.value {
            Value::List(items) => items.iter().map(read).collect(),
            _ => Err(self.problem("expected a list", "write the items in brackets, as in `[a, b]`")),
        }
    }

    /// The keys and values of a map whose keys the user chooses.
    pub fn entries(&self) -> Parsed<&[(Node, Node)]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => {
                Err(self.problem("expected keys and values", "write `{ key: value }`, or indented `key: value` lines"))
            }
        }
    }

    /// A map that may hold the `known` keys and no others.
    pub fn fields(&self, known: &[&str]) -> Parsed<Fields<'_>> {
        let example = known.first().copied().unwrap_or("key");
        let fix = || format!("write `{{ {example}: ... }}`; the keys here are {}", quoted(known.iter().copied()));
        let entries = self.entries().map_err(|problem| Problem { fix: fix(), ..problem })?;
        for (key, _) in entries {
            let name = key.text()?;
            if !known.contains(&name) {
                return Err(key.problem(format!("unknown key `{name}`"), suggest(name, known.iter().copied())));
            }
        }
        Ok(Fields { map: self, entries })
    }
}

pub struct Fields<'a> {
    map: &'a Node,
    entries: &'a [(Node, Node)],
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name.text().is_ok_and(|name| name == key)).map(|(_, value)| value)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn required(&self, key: &str, example: &str) -> Parsed<&'a Node> {
        self.get(key).ok_or_else(|| self.map.problem(format!("`{key}` is missing"), format!("add `{key}: {example}`")))
    }

    /// The entries of an optional map of names.
    pub fn named(&self, key: &str) -> Parsed<&'a [(Node, Node)]> {
        Ok(self.optional(key, Node::entries)?.unwrap_or_default())
    }

    /// The key that is present out of some that exclude each other, if any.
    pub fn at_most_one<'k>(&self, keys: &[&'k str]) -> Parsed<Option<(&'k str, &'a Node)>> {
        let mut present = keys.iter().filter_map(|&key| Some((key, self.get(key)?)));
        match (present.next(), present.next()) {
            (Some((first, _)), Some((second, node))) => {
                Err(node.problem(format!("`{first}` and `{second}` cannot stand together"), "keep one of them"))
            }
            (found, _) => Ok(found),
        }
    }

    pub fn one_of<'k>(&self, keys: &[&'k str]) -> Parsed<(&'k str, &'a Node)> {
        let missing =
            || self.map.problem("a key is missing here", format!("add one of {}", quoted(keys.iter().copied())));
        self.at_most_one(keys)?.ok_or_else(missing)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::<Value>::deserialize(deserializer).map(|spanned| Self { value: spanned.value, at: spanned.defined })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! scalars_as_text {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $kind) -> Result<Value, E> {
            Ok(Value::Literal(value.to_string()))
        })*
    };
}

impl<'de> de::Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}

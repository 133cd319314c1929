//! JSON that is read without losing anything silently.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::marker::PhantomData;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// How a file holds its JSON values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    /// One a line.
    Lines,
    /// All in one list, on any number of lines.
    List,
    /// One object over several lines.
    Document,
}

impl Layout {
    /// `head` is the start of the file, and may end anywhere.
    pub fn of(head: &str) -> Self {
        let head = head.trim();
        let mut lines = head.lines().filter(|line| !line.trim().is_empty());
        let is_whole = |line: &str| self::line::<IgnoredAny>(line).is_ok();
        let (first_is_whole, second) = (lines.next().is_some_and(is_whole), lines.next());
        let is_one_value = |second: &str| match serde_json::from_str::<IgnoredAny>(&with_python_words_quoted(head)) {
            Ok(_) => true,
            // A first line that is cut short can run on into a whole second one.
            Err(error) => error.is_eof() && !is_whole(second),
        };
        let opens_a_list =
            head.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '[', '"', ']']));
        match second {
            Some(_) if first_is_whole => Self::Lines,
            _ if opens_a_list => Self::List,
            Some(second) if head.starts_with('{') && is_one_value(second) => Self::Document,
            _ => Self::Lines,
        }
    }
}

/// One line of a JSON Lines file.
pub fn line<T: DeserializeOwned>(text: &str) -> Result<T> {
    let read = serde_json::from_str(text).or_else(|_| serde_json::from_str(&with_python_words_quoted(text)));
    read.map_err(|error| match error.is_eof() {
        true => Error::input("the line is cut short"),
        // "at line 1" would mislead.
        false => Error::input(error.to_string().replace(" at line 1 column", " at column")),
    })
}

/// Python writes a bare `Infinity` or `NaN`. As text, it does no harm in a setting and is refused in a time.
pub fn with_python_words_quoted(text: &str) -> Cow<'_, str> {
    static STRING_OR_WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?Infinity|NaN"#).expect("the pattern is valid"));
    if !text.contains("Infinity") && !text.contains("NaN") {
        return Cow::Borrowed(text);
    }
    STRING_OR_WORD.replace_all(text, |found: &Captures| match &found[0] {
        string if string.starts_with('"') => string.to_owned(),
        word => format!("\"{word}\""),
    })
}

/// Shows `visit` each item of a list with its number, and holds one at a time. `help` is for a list that is broken.
pub fn for_each_item<T: DeserializeOwned>(
    list: impl Read,
    help: &str,
    mut visit: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let mut parser = serde_json::Deserializer::from_reader(list);
    let mut refusal = None;
    let keep_going = |number, item| {
        refusal = visit(number, item).err().map(|error| error.during(format!("item {number}")));
        refusal.is_none()
    };
    let parsed = parser.deserialize_seq(Items { keep_going, item: PhantomData }).and_then(|()| parser.end());
    match (refusal, parsed) {
        (Some(refusal), _) => Err(refusal),
        (None, Err(error)) if error.is_eof() => Err(Error::input("the JSON list has no end").next(help)),
        (None, parsed) => parsed.map_err(|error| Error::input(format!("in its JSON list: {error}")).next(help)),
    }
}

struct Items<T, F> {
    keep_going: F,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>, F: FnMut(usize, T) -> bool> Visitor<'de> for Items<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> std::result::Result<(), A::Error> {
        let mut number = 1;
        while let Some(item) = items.next_element()?
            && (self.keep_going)(number, item)
        {
            number += 1;
        }
        Ok(())
    }
}

/// A file's `version`, read before the rest, which a newer version may have changed.
pub fn format_version(json: &str) -> serde_json::Result<u32> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_str(json).map(|Versioned { version }| version)
}

/// Any value in which no object has a key twice. `Value` itself would keep the last.
pub struct Unique(pub Value);

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys).map(Self)
    }
}

struct UniqueKeys;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $kind) -> std::result::Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Unique(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<Value, A::Error> {
        let mut map = Map::with_capacity(8);
        while let Some((key, Unique(value))) = entries.next_entry::<String, _>()? {
            match map.entry(key) {
                serde_json::map::Entry::Vacant(place) => place.insert(value),
                serde_json::map::Entry::Occupied(taken) => {
                    return Err(de::Error::custom(format!("duplicate field `{}`", taken.key())));
                }
            };
        }
        Ok(Value::Object(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_document_is_told_from_lines_that_are_cut_short() {
        for (text, layout) in [
            ("{\"a\":1}\n{\"a\":2}", Layout::Lines),
            ("[{\"a\":1}]\n[{\"a\":2}]", Layout::Lines),
            ("{\"a\":\n{\"a\":2}", Layout::Lines),
            ("{\"a\":\"cut\n{\"a\":2}", Layout::Lines),
            ("[INFO] started\n{\"a\":2}", Layout::Lines),
            ("[{\"a\":1},{\"a\":2}]\n", Layout::List),
            ("\n[\r\n  {\r\n    \"a\": 1", Layout::List),
            ("{\"a\": [\n{\"b\":2}\n]}", Layout::Document),
            ("{\n  \"a\": NaN,\n  \"b\": [1", Layout::Document),
        ] {
            assert_eq!(Layout::of(text), layout, "{text}");
        }
    }

    #[test]
    fn pythons_words_become_text_and_text_stays_as_it_is() {
        let read: Value = line(r#"{"rate":Infinity,"low":[-Infinity,NaN],"NaN":"to \" Infinity"}"#).unwrap();
        assert_eq!(read.to_string(), r#"{"rate":"Infinity","low":["-Infinity","NaN"],"NaN":"to \" Infinity"}"#);
    }
}

//! Single values that are checked as they are read.

use std::time::Duration;

use schemars::json_schema;
use serde::de::{Deserialize, Deserializer};

use super::problem::{Parsed, refusal};
use super::yaml::{At, List, Text, schema};
use crate::input::mapping::{self, Mapping};
use crate::text::suggest;
use crate::units;

/// A value, or how to write it instead.
pub type Read<T> = Result<T, String>;

pub fn read<'de, D: Deserializer<'de>, T>(
    value: D,
    kind: &str,
    read: impl FnOnce(&str) -> Read<T>,
) -> Result<T, D::Error> {
    let Text(text) = Text::deserialize(value)?;
    read(&text).map_err(|fix| refusal(format!("`{text}` is not {kind}"), fix))
}

impl At<Text> {
    /// Like [`read`], for a value that depends on other keys.
    pub fn read<T>(&self, kind: &str, read: impl FnOnce(&str) -> Read<T>) -> Parsed<T> {
        read(self).map_err(|fix| self.problem(format!("`{}` is not {kind}", self.0), fix))
    }

    pub fn count(&self, least: usize, most: usize) -> Parsed<usize> {
        self.read("allowed here", |text| count(text, least, most))
    }
}

impl<const LEAST: usize> List<Text, LEAST> {
    pub fn to_vec<T: for<'a> From<&'a str>>(&self) -> Vec<T> {
        self.0.iter().map(|text| T::from(text)).collect()
    }
}

/// Declares a single value by what errors call it, the function that reads it, and its schema.
macro_rules! single {
    ($visibility:vis $name:ident($type:ty), $kind:literal, $read:expr, $schema:tt) => {
        #[derive(Clone)]
        $visibility struct $name(pub $type);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
                super::values::read(value, $kind, $read).map(Self)
            }
        }

        impl From<&$name> for $type {
            fn from(value: &$name) -> Self {
                value.0.clone()
            }
        }

        super::yaml::schema!($name, |_| schemars::json_schema!($schema));
    };
}
pub(super) use single;

/// Declares a choice of words, in any letter case.
macro_rules! choice {
    ($name:ident($type:ty): $($word:literal => $value:expr),+) => {
        super::values::single!(
            $name($type),
            "one of the choices",
            |text| super::values::choose(text, &[$(($word, $value)),+]),
            { "enum": [$($word),+] }
        );
    };
}
pub(super) use choice;

pub fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Read<T> {
    match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some(&(_, value)) => Ok(value),
        None => Err(suggest(text, choices.iter().map(|&(word, _)| word))),
    }
}

const TIME: &str = r"^\s*\+?[0-9.]+\s*[A-Za-zµμ]+\s*$";
pub const PERCENTAGE: &str = r"^\s*\+?[0-9.]+\s*%\s*$";
const RATE: &str = r"^\s*\+?[0-9.]+\s*(rps|/\s*[A-Za-zµμ]+)\s*$";

single!(pub Milliseconds(f64), "a time", units::milliseconds, { "type": "string", "pattern": TIME });
single!(pub Time(Duration), "a time", units::duration, { "type": "string", "pattern": TIME });
single!(pub TimeOrOff(Duration), "a time or `off`", time_or_off, { "type": "string", "pattern": format!("{TIME}|^off$") });
single!(pub Amount(f64), "a number", units::amount, { "type": "number", "minimum": 0 });
single!(pub Percentage(f64), "a percentage", units::percentage, { "type": "string", "pattern": PERCENTAGE });
single!(pub Share(f64), "a percentage", units::share, { "type": "string", "pattern": PERCENTAGE });
single!(pub Rate(f64), "a rate", units::per_second, { "type": "string", "pattern": RATE });
single!(pub Factor(f64), "a factor", units::factor, { "type": ["number", "string"] });
single!(pub Bytes(u64), "a size", units::bytes, { "type": "string" });
single!(pub Flag(bool), "one of the choices", flag, { "type": "boolean" });

fn time_or_off(text: &str) -> Read<Duration> {
    if text.eq_ignore_ascii_case("off") { Ok(Duration::ZERO) } else { units::duration(text) }
}

fn flag(text: &str) -> Read<bool> {
    choose(text, &[("true", true), ("false", false)])
}

pub struct Count<const LEAST: usize, const MOST: usize>(pub usize);

pub fn count(text: &str, least: usize, most: usize) -> Read<usize> {
    match text.trim().parse() {
        Ok(count) if (least..=most).contains(&count) => Ok(count),
        _ => Err(format!("write a whole number from {least} to {most}")),
    }
}

impl<'de, const LEAST: usize, const MOST: usize> Deserialize<'de> for Count<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        read(value, "allowed here", |text| count(text, LEAST, MOST)).map(Self)
    }
}

impl<const LEAST: usize, const MOST: usize> From<&Count<LEAST, MOST>> for usize {
    fn from(count: &Count<LEAST, MOST>) -> Self {
        count.0
    }
}

schema!(Count<LEAST, MOST> where [const LEAST: usize, const MOST: usize], |_| {
    json_schema!({ "type": "integer", "minimum": LEAST, "maximum": MOST })
});

/// An optional key's plain value.
pub fn plain<'a, K, T: From<&'a K>>(key: &'a Option<K>) -> Option<T> {
    key.as_ref().map(T::from)
}

pub fn mappings(columns: &Option<At<List<At<Text>>>>, fields: &[&str]) -> Parsed<Vec<Mapping>> {
    let read = |text: &At<Text>| text.read("a column's mapping", |text| mapping::parse(text, fields));
    columns.iter().flat_map(|columns| &columns.0).map(read).collect()
}

impl From<&Text> for String {
    fn from(text: &Text) -> Self {
        text.0.clone()
    }
}

//! A table's columns, and which of them holds a field.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::at;
use super::header::{is_called, split_unit};
use super::mapping::{Mapping, Mappings};
use crate::error::{Error, Result};

/// An object with more has ids for keys.
const MOST_KEYS: usize = 256;
const MOST_NAMES: usize = 4_096;

pub struct Columns {
    path: PathBuf,
    /// As written. Of JSON, the dotted paths of the rows so far.
    pub(super) names: Vec<String>,
    /// `None` for JSON.
    pub(super) header_line: Option<usize>,
    keys: Keys,
}

#[derive(Default)]
struct Keys(HashMap<String, Keys>);

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub index: usize,
    /// The milliseconds in its unit of time, if that is known.
    pub(super) scale: Option<f64>,
    /// How the user can give it one.
    unit_advice: String,
}

impl Column {
    /// With that unit of time, unless its name or the user gave another.
    pub fn or_in_unit(self, scale: Option<f64>) -> Self {
        Self { scale: self.scale.or(scale), ..self }
    }

    pub(super) fn advise(&self, error: Error) -> Error {
        let next_step = error.next_step.clone().unwrap_or_else(|| self.unit_advice.clone());
        error.next(next_step)
    }
}

impl Columns {
    pub(super) fn new(path: &Path, names: Vec<String>, header_line: Option<usize>) -> Self {
        Self { path: path.to_owned(), names, header_line, keys: Keys::default() }
    }

    /// Gives whether a row of JSON has a key that none had before.
    pub(super) fn add_keys_of(&mut self, row: &Value) -> bool {
        let before = self.names.len();
        self.keys.add(row, &mut Vec::new(), &mut self.names);
        self.names.len() > before
    }

    pub fn are_of_json(&self) -> bool {
        self.header_line.is_none()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| is_called(own, name))
    }

    /// The column that the user has named for a field, or else the first of the `usual` ones.
    pub fn field(&self, mappings: Mappings, field: &str, usual: &[&str]) -> Result<Option<Column>> {
        let column = match mappings.of(field) {
            Some(Mapping { column: name, unit_ms, .. }) => {
                let correct = format!("correct the name in {}", mappings.example(&format!("{field}={name}")));
                let column = self.column(&[name])?.ok_or_else(|| self.lacks(&format!("`{name}`")).next(correct))?;
                Some(Column { scale: unit_ms.or(column.scale), ..column })
            }
            None => self.column(usual)?,
        };
        Ok(column.map(|column| {
            let example = mappings.example(&format!("{field}={}:ms", column.name));
            let unit_advice = format!("end the column's name in `_ms` or `_s`, or give its unit as in {example}");
            Column { unit_advice, ..column }
        }))
    }

    /// Like [`Self::field`], for one that the table must have. `example` ends a mapping, as in `NAME:ms`.
    pub fn required(&self, mappings: Mappings, field: &str, usual: &[&str], example: &str) -> Result<Column> {
        let advice = || format!("name the column, as in {}", mappings.example(&format!("{field}={example}")));
        self.field(mappings, field, usual)?.ok_or_else(|| self.lacks(&format!("`{field}`")).next(advice()))
    }

    /// The column with the first of these names that the table has, with or without a unit.
    pub fn column(&self, any_of: &[&str]) -> Result<Option<Column>> {
        for wanted in any_of {
            let mut found = self.names.iter().enumerate().filter(|(_, name)| is_called(name, wanted));
            match (found.next(), found.next()) {
                (Some((_, first)), Some((_, second))) => {
                    let cause = format!("the columns `{first}` and `{second}` could both be `{wanted}`");
                    let line = self.header_line.unwrap_or(1);
                    return Err(at(&self.path, line, Error::input(cause).next("remove or rename one")));
                }
                (Some((index, name)), None) => {
                    let (name, scale) = (name.clone(), split_unit(name).1);
                    return Ok(Some(Column { name, index, scale, unit_advice: String::new() }));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn matching(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Column> {
        let wanted = self.names.iter().enumerate().filter(|(_, name)| is_wanted(name));
        wanted
            .map(|(index, name)| Column { name: name.clone(), index, scale: None, unit_advice: String::new() })
            .collect()
    }

    pub fn lacks(&self, what: &str) -> Error {
        let names: Vec<String> = self.names.iter().take(30).map(|name| format!("`{name}`")).collect();
        Error::input(format!("{} has no column for {what}; it has {}", self.path.display(), names.join(", ")))
    }
}

impl Keys {
    fn add<'a>(&mut self, value: &'a Value, path: &mut Vec<&'a str>, names: &mut Vec<String>) {
        for (key, value) in value.as_object().into_iter().flatten() {
            path.push(key);
            if !self.0.contains_key(key) && self.0.len() < MOST_KEYS && names.len() < MOST_NAMES {
                self.0.insert(key.clone(), Self::default());
                let name = path.join(".");
                names.extend((!names.contains(&name)).then_some(name));
            }
            if let Some(inner) = self.0.get_mut(key).filter(|_| value.is_object()) {
                inner.add(value, path, names);
            }
            path.pop();
        }
    }
}

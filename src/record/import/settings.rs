//! What a result file says about how its run was set up.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::files;

/// By name, in a form that is the same for equal settings. What a file does not state is absent.
#[derive(Clone, Default, PartialEq)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// The fields of an object whose names are wanted.
    pub(super) fn of(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Self {
        let fields = object.as_object().into_iter().flatten().filter(|(name, _)| is_wanted(name));
        Self(fields.map(|(name, value)| (name.clone(), shown(name, value))).collect())
    }

    /// Fields with those names at any depth, for tools whose versions move them about.
    pub(super) fn within(value: &Value, names: &[&str]) -> Self {
        let mut found = Self::of(value, |name| names.contains(&name) && !value[name].is_object());
        let inner: Vec<&Value> = match value {
            Value::Object(fields) => fields.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => Vec::new(),
        };
        for (name, value) in inner.into_iter().flat_map(|inner| Self::within(inner, names).0) {
            found.0.entry(name).and_modify(|known| *known += &format!(", {value}")).or_insert(value);
        }
        found
    }

    /// From the summary that a tool writes beside its requests, if that is there.
    pub(super) fn in_summary(file: &Path, part: &str, names: &[&str]) -> Self {
        let text = files::read_text(file).unwrap_or_default();
        let summary: Value =
            serde_json::from_str(&crate::input::json::with_python_words_quoted(&text)).unwrap_or_default();
        Self::within(summary.pointer(part).unwrap_or(&Value::Null), names)
    }

    pub(super) fn named(&self, name: &str) -> Self {
        Self(self.0.get_key_value(name).map(|(name, value)| (name.clone(), value.clone())).into_iter().collect())
    }

    pub(super) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Of those that both state: the name, and each one's value.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [&'a str; 3]> {
        let both = self.0.iter().filter_map(|(name, own)| Some([name, own, other.0.get(name)?].map(String::as_str)));
        both.filter(|[_, own, others]| own != others)
    }
}

fn shown(name: &str, value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        // llama-bench has written some as either.
        Value::Bool(is_on) => u8::from(*is_on).to_string(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::String(text) if ["inf", "infinity"].contains(&text.to_lowercase().as_str()) => "inf".into(),
        // Its folder may be each side's own.
        Value::String(path) if name == "model_filename" => path.rsplit('/').next().unwrap_or(path).into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

//! The files that `init` writes, filled in from `templates/`.

pub mod config;
mod engine;
pub mod workflows;

use std::path::PathBuf;

pub use engine::Engine;

pub struct NewFile {
    pub path: PathBuf,
    pub text: String,
}

fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values.iter().fold(template.to_owned(), |text, (name, value)| text.replace(&format!("__{name}__"), value))
}

/// Text as a YAML value, quoted where it has to be.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/@._-".contains(c));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// Compiled so that the scaffold cannot fall behind the harness.
#[cfg(test)]
#[allow(dead_code)]
#[path = "../../templates/latency.rs"]
mod worker_template;

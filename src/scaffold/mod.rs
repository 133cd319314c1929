//! The files that `init` writes, filled in from `templates/`.

pub mod config;
mod engine;
mod harness;
pub mod pipelines;
mod python;
mod scenarios;
pub mod server;
pub mod traces;
pub mod workflows;

use std::path::{Path, PathBuf};

pub use engine::Engine;
pub use python::PythonProject;

use crate::config::scalar;

pub struct NewFile {
    pub path: PathBuf,
    pub text: String,
}

fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values.iter().fold(template.to_owned(), |text, (name, value)| text.replace(&format!("__{name}__"), value))
}

/// The items of a list in YAML, without its brackets.
fn items(texts: &[String]) -> String {
    Vec::from_iter(texts.iter().map(|text| scalar(text))).join(", ")
}

/// A line of a target, which is a comment unless a model is found.
fn weights_key(config_folder: &Path) -> String {
    let shown = |path: PathBuf| scalar(&crate::files::relative(&path, config_folder).to_string_lossy());
    only_model_in(config_folder).map_or("# weights: [model]".into(), |path| format!("weights: [{}]", shown(path)))
}

/// The one file or folder beside the config that looks like a model.
fn only_model_in(folder: &Path) -> Option<PathBuf> {
    let paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    let mut models: Vec<PathBuf> = paths.filter(|path| crate::target::holds_weights(path)).collect();
    if models.len() == 1 { models.pop() } else { None }
}

/// Compiled so that the scaffold cannot fall behind the harness.
#[cfg(test)]
#[allow(dead_code)]
#[path = "../../templates/latency.rs"]
mod worker_template;

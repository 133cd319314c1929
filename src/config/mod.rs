//! `thresholds.yaml` into a validated [`Plan`]. The doc comments of its keys are also the schema's descriptions.

mod checks;
mod endpoint;
mod graph_text;
mod load;
mod measure;
mod problem;
mod root;
#[cfg(test)]
mod route_tests;
mod routes;
mod sampling;
mod scenarios;
#[cfg(test)]
mod schema_tests;
mod secrets;
mod select;
mod steps;
mod targets;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

use std::path::Path;

pub use graph_text::{graph_text, scalar};
use latency_gate_core::plan::Plan;
pub use root::testbed_name;
pub use select::Select;

use crate::error::{Error, Result};
use crate::files;

/// Beside the config, for editors.
pub const SCHEMA_FILE: &str = "thresholds.schema.json";
pub const DEFAULT_FILE: &str = "thresholds.yaml";

/// What a command does with the config, which decides the keys it must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Measure,
    JudgeRecords,
}

pub fn load(path: &Path, purpose: Purpose) -> Result<Plan> {
    if !path.exists() {
        return Err(Error::input(format!("there is no {}", path.display()))
            .next("run `cargo latency-gate init` to write one, or name yours with `--config`"));
    }
    parse(&files::read_text_up_to(path, files::LARGEST_CONFIG)?, path, purpose)
}

/// Reads `source` as if it were the file at `path`.
pub fn parse(source: &str, path: &Path, purpose: Purpose) -> Result<Plan> {
    if let Some(line) = files::conflict_line(source) {
        return Err(Error::input(format!("{}:{line}: the config has merge-conflict markers", path.display()))
            .next("finish the merge"));
    }
    let absolute = std::path::absolute(path).map_err(|error| Error::reading(path, error))?;
    // Only the folder is resolved: a config that is a link still has its paths relative to where it stands.
    let folder = absolute.parent().and_then(|folder| folder.canonicalize().ok());
    let file = folder.zip(absolute.file_name()).map_or(absolute.clone(), |(folder, name)| folder.join(name));
    yaml::parse(source, purpose)
        .and_then(|keys| root::plan(&keys, file, purpose))
        .map_err(|problem| problem.render(&path.display().to_string(), source))
}

//! `thresholds.yaml` into a validated [`Plan`].

mod endpoint;
mod load;
#[cfg(test)]
mod route_tests;
mod routes;
mod select;
mod subjects;
mod targets;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::plan::{Measure, Plan, Reference, Scenario, Target, Turns};
use latency_gate_core::stats::looks::ROUNDS_TO_FAIL;
pub use select::Select;
use yaml::{Node, Parsed};

use crate::error::{Error, Result};
use crate::{files, units};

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
    yaml::parse(source)
        .and_then(|root| plan(&root, &file, purpose))
        .map_err(|problem| problem.render(&path.display().to_string(), source))
}

fn plan(root: &Node, file: &Path, purpose: Purpose) -> Parsed<Plan> {
    let fields =
        root.fields(&["version", "targets", "scenarios", "routes", "reference", "drift", "testbed", "measure"])?;
    fields.required("version", "1")?.read("a config version that this release reads", |version| {
        (version == "1").then_some(()).ok_or("write `version: 1`, or upgrade cargo-latency-gate".into())
    })?;

    let mut targets = BTreeMap::new();
    for (name, node) in fields.named("targets")? {
        targets.insert(name.string()?, targets::target(node)?);
    }
    let listed = fields.required("scenarios", "{ chat: ... }")?;
    let scenario = |(name, node): &(Node, Node)| subjects::scenario(name, node, &targets, purpose);
    let scenarios = listed.entries()?.iter().map(scenario).collect::<Parsed<Vec<_>>>()?;
    if scenarios.is_empty() {
        return Err(listed.problem("there are no scenarios", "add one; `cargo latency-gate init` writes an example"));
    }
    let routes = routes::routes(fields.named("routes")?, &scenarios)?;
    // A remote service has no old self to replay.
    let target = |scenario: &Scenario| targets.get(&scenario.requests.as_ref()?.target);
    let all_remote = scenarios.iter().all(|scenario| target(scenario).is_some_and(Target::is_remote));
    let usual_reference = if all_remote { Reference::Stored } else { Reference::Replay };
    let references = [("replay", Reference::Replay), ("stored", Reference::Stored)];
    Ok(Plan {
        file: file.to_owned(),
        manifest_path: None,
        targets,
        scenarios,
        routes,
        reference: fields.optional("reference", |node| node.choice(&references))?.unwrap_or(usual_reference),
        fail_on_drift: fields
            .optional("drift", |node| node.choice(&[("warn", false), ("fail", true)]))?
            .unwrap_or(false),
        testbed: fields.optional("testbed", |node| node.read("a testbed's name", testbed_name))?,
        measure: fields.optional("measure", measure)?.unwrap_or_default(),
    })
}

/// A testbed's name is also its baseline's file name.
pub fn testbed_name(text: &str) -> std::result::Result<String, String> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let valid = plain && text.starts_with(|c: char| c.is_ascii_alphanumeric());
    valid.then(|| text.to_owned()).ok_or("use letters, digits, `-`, `_` and `.`, as in `h100-pcie`".into())
}

fn measure(node: &Node) -> Parsed<Measure> {
    let fields = node.fields(&[
        "turns",
        "cores",
        "memory",
        "time_limit",
        "timeout",
        "rounds",
        "max_rounds",
        "max_warm_up",
        "probe",
    ])?;
    let turns = [
        ("auto", None),
        ("token", Some(Turns::Token)),
        ("request", Some(Turns::Request)),
        ("process", Some(Turns::Process)),
    ];
    let time = |key| fields.optional(key, |node| node.read("a time", units::duration));
    let count = |key, least| fields.optional(key, |node| node.count(least, 10_000));
    let default = Measure::default();
    Ok(Measure {
        turns: fields.optional("turns", |node| node.choice(&turns))?.flatten(),
        cores: count("cores", 1)?,
        memory_bytes: fields.optional("memory", |node| node.read("a size", units::bytes))?,
        time_limit: time("time_limit")?.unwrap_or(default.time_limit),
        timeout: time("timeout")?.unwrap_or(default.timeout),
        rounds: count("rounds", 2)?.unwrap_or(default.rounds),
        // Even, so that each side is loaded first equally often.
        max_rounds: count("max_rounds", ROUNDS_TO_FAIL)?.unwrap_or(default.max_rounds).next_multiple_of(2),
        max_warm_up: count("max_warm_up", 1)?.unwrap_or(default.max_warm_up),
        probe: fields.optional("probe", Node::flag)?.unwrap_or(default.probe),
    })
}

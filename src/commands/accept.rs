//! `accept`: writes an acceptance, and measures nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use latency_gate_core::judge::Acceptance;
use latency_gate_core::plan::Plan;

use super::sides;
use crate::baseline::acceptance::AcceptanceFile;
use crate::checkout::Repository;
use crate::error::{Error, Result};
use crate::text;

/// The versions of the config in which a removed check is looked for.
const MOST_EARLIER_CONFIGS: usize = 50;

/// Gives the file written, and what it accepts. Of `checks` that the config no longer has, that is their removal.
pub fn accept(plan: &Plan, reason: String, checks: Vec<String>, up_to: Option<f64>) -> Result<(PathBuf, Acceptance)> {
    let known = names(plan);
    let (checks, removed): (Vec<_>, Vec<_>) = checks.into_iter().partition(|name| known.contains(name));
    if let Some(name) = removed.iter().find(|name| !was_once_known(plan, name)) {
        return Err(Error::input(format!("the config has no check `{name}`, and had none before"))
            .next(text::suggest(name, known.iter().map(String::as_str))));
    }
    let up_to = up_to.filter(|_| !checks.is_empty() || removed.is_empty());
    let acceptance = Acceptance { reason, checks, removed, up_to };
    Ok((AcceptanceFile::new(acceptance.clone(), None).write(plan)?, acceptance))
}

fn names(plan: &Plan) -> BTreeSet<String> {
    plan.checks().map(|(subject, check)| format!("{subject}:{}", check.name)).collect()
}

fn was_once_known(plan: &Plan, name: &str) -> bool {
    let Ok(repository) = Repository::around(plan.folder()) else { return false };
    let commits = repository.commits_that_changed("HEAD", &plan.file, MOST_EARLIER_CONFIGS);
    let mut earlier = commits.iter().filter_map(|commit| sides::config_at(&repository, commit, &plan.file).ok()?);
    earlier.any(|plan| names(&plan).contains(name))
}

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

/// Gives the file written.
pub fn accept(plan: &Plan, acceptance: Acceptance) -> Result<PathBuf> {
    let known = names(plan);
    if let Some(name) = acceptance.checks.iter().find(|name| !known.contains(*name) && !was_once_known(plan, name)) {
        return Err(Error::input(format!("the config has no check `{name}`, and had none before"))
            .next(text::suggest(name, known.iter().map(String::as_str))));
    }
    AcceptanceFile::new(acceptance, None).write(plan)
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

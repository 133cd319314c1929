//! What GitLab, Buildkite and Jenkins say of a run in its variables.

use std::path::Path;

use super::Thread;
use crate::checkout::Repository;
use crate::files;

/// For each service, the variable that only a pull request's run has, the branch that it goes into, and the checkout.
const SERVICES: [[&str; 3]; 3] = [
    ["CI_MERGE_REQUEST_IID", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "CI_PROJECT_DIR"],
    ["BUILDKITE_PULL_REQUEST", "BUILDKITE_PULL_REQUEST_BASE_BRANCH", "BUILDKITE_BUILD_CHECKOUT_PATH"],
    ["CHANGE_ID", "CHANGE_TARGET", "WORKSPACE"],
];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A run says nothing of a repository elsewhere on its machine.
pub(super) fn is_in_workspace(folder: &Path, workspace: &str) -> bool {
    let workspace = files::path_in_variable(workspace).and_then(|path| path.canonicalize().ok());
    workspace.is_none_or(|workspace| folder.starts_with(workspace))
}

/// Its base branch, and the variable of its checkout.
fn pull_request() -> Option<(String, &'static str)> {
    SERVICES.into_iter().find_map(|[number, branch, workspace]| {
        variable(number).is_none_or(|number| number != "false").then_some((variable(branch)?, workspace))
    })
}

pub fn is_of_a_proposal() -> bool {
    pull_request().is_some()
}

/// The commit whose rules judge the config in `folder`. A machine that keeps its clone may have an old branch of that name.
pub fn base(folder: &Path) -> Option<String> {
    let (branch, _) = pull_request().filter(|(_, workspace)| is_in_workspace(folder, workspace))?;
    Some(Repository::around(folder).ok().and_then(|repository| repository.remote_branch(&branch)).unwrap_or(branch))
}

/// With its project's id.
pub fn merge_request() -> Option<(u64, Thread)> {
    let number = |name| variable(name)?.parse().ok();
    // The commit of a pipeline for merged results is not the branch's.
    let head = variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA").or_else(|| variable("CI_COMMIT_SHA"));
    let project = number("CI_MERGE_REQUEST_PROJECT_ID").or_else(|| number("CI_PROJECT_ID"))?;
    Some((project, Thread::Number { number: number("CI_MERGE_REQUEST_IID")?, head }))
}

//! The event that started a GitHub workflow.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Thread;
use super::variables::{is_in_workspace, variable};
use crate::checkout::{Repository, is_commit_id};
use crate::error::{Error, Result};
use crate::files;

pub struct Event {
    name: String,
    payload: Value,
}

impl Event {
    /// `None` outside a workflow.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(path) = variable("GITHUB_EVENT_PATH").map(PathBuf::from) else { return Ok(None) };
        let payload: Value = serde_json::from_str(&files::read_text(&path)?)
            .map_err(|error| Error::reading(&path, error).next("GITHUB_EVENT_PATH must name the event's JSON"))?;
        let implied = if payload.get("pull_request").is_some() { "pull_request" } else { "" };
        Ok(Some(Self { name: variable("GITHUB_EVENT_NAME").unwrap_or(implied.into()), payload }))
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.payload.pointer(pointer)?.as_str()
    }

    /// Refuses the events that run with the repository's secrets on a stranger's request.
    pub fn require_unprivileged(&self) -> Result<()> {
        let from_fork = self.text("/workflow_run/head_repository/full_name") != self.text("/repository/full_name");
        if self.name == "pull_request_target" || self.name == "workflow_run" && from_fork {
            return Err(Error::input(format!("under `{}`, building a pull request would hand its author the workflow's secrets", self.name))
                .next("measure under `pull_request`, and post the report from a `workflow_run` workflow; `init --github` writes both"));
        }
        Ok(())
    }

    /// Whether code that has not been merged may have set it off.
    pub fn is_of_a_proposal(&self) -> bool {
        let cause = self.text("/workflow_run/event").unwrap_or(&self.name);
        cause.starts_with("pull_request") || ["merge_group", "issue_comment"].contains(&cause)
    }

    /// The commit whose rules judge the config in `folder`, for the events that propose a change.
    pub fn base(&self, folder: &Path) -> Result<Option<String>> {
        if !is_in_workspace(folder, "GITHUB_WORKSPACE") {
            return Ok(None);
        }
        let named = match self.name.as_str() {
            "merge_group" => self.text("/merge_group/base_sha"),
            "pull_request" => self.text("/pull_request/base/sha"),
            _ => return Ok(None),
        };
        // The event's base can be older than the commit that the test merge was made on.
        let parents = Repository::around(folder).map(|repository| repository.parents("HEAD")).unwrap_or_default();
        let base = match &parents[..] {
            [first, second] if Some(second.as_str()) == self.text("/pull_request/head/sha") => Some(first.as_str()),
            _ => named.filter(|commit| is_commit_id(commit)),
        };
        let unnamed = || {
            Error::measure(format!("the `{}` event names no base commit", self.name))
                .next("name it with `--pull-request-base`")
        };
        base.map(|commit| Some(commit.to_owned())).ok_or_else(unnamed)
    }

    /// Where the branch stood, for a push to one that was there before.
    pub fn before_push(&self, folder: &Path) -> Option<String> {
        let before =
            self.text("/before").filter(|commit| is_commit_id(commit) && commit.contains(|digit| digit != '0'))?;
        (self.name == "push" && is_in_workspace(folder, "GITHUB_WORKSPACE")).then(|| before.to_owned())
    }

    /// `None` for an event without a pull request.
    pub fn thread(&self) -> Option<Thread> {
        if self.name == "workflow_run" {
            let field = |name: &str| self.text(&format!("/workflow_run/{name}")).map(str::to_owned);
            field("event").filter(|event| event == "pull_request")?;
            return Some(Thread::Branch {
                repository: field("head_repository/full_name")?,
                branch: field("head_branch")?,
                head: field("head_sha")?,
            });
        }
        let pull_request = self.payload.get("pull_request")?;
        let number = pull_request.get("number").or(self.payload.get("number"))?.as_u64()?;
        Some(Thread::Number { number, head: self.text("/pull_request/head/sha").map(str::to_owned) })
    }
}

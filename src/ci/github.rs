//! Comments on GitHub.

use serde_json::{Value, json};

use super::api::{Answer, Api, Request};
use super::forge::{Edit, Forge, Posted, Thread};

/// Whose comments a workflow's own token writes. Such a token may not ask who it is.
const WORKFLOW_AUTHOR: &str = "github-actions[bot]";

pub struct GitHub<'a> {
    pub api: &'a Api,
    /// As `owner/name`.
    pub repository: &'a str,
}

impl Forge for GitHub<'_> {
    fn author(&self) -> Answer<String> {
        match self.api.send(Request::Get, "/user") {
            Err(fault) if fault.is_refusal() => Ok(WORKFLOW_AUTHOR.into()),
            answer => Ok(answer?["login"].as_str().unwrap_or(WORKFLOW_AUTHOR).into()),
        }
    }

    fn pull_request(&self, thread: &Thread) -> Answer<Option<u64>> {
        let (api, pulls) = (self.api, format!("/repos/{}/pulls", self.repository));
        match thread {
            Thread::Number { number, head: None } => Ok(Some(*number)),
            Thread::Number { number, head: Some(head) } => match api.send(Request::Get, &format!("{pulls}/{number}")) {
                // A token for issues alone may comment without seeing the pull request.
                Err(fault) if fault.is_refusal() => Ok(Some(*number)),
                answer => Ok(answer?["head"]["sha"].as_str().is_none_or(|now| now == head).then_some(*number)),
            },
            // Nothing in the report is believed: it comes from the pull request's own run.
            Thread::Branch { repository, branch, head } => {
                let owner = repository.split('/').next().unwrap_or_default();
                let open = api.list(&format!(
                    "{pulls}?state=open&per_page=100&head={}",
                    percent_encoded(&format!("{owner}:{branch}"))
                ))?;
                let is_measured =
                    |pull: &&Value| pull["head"]["sha"] == **head && pull["head"]["repo"]["full_name"] == **repository;
                Ok(open.iter().find(is_measured).and_then(|pull| pull["number"].as_u64()))
            }
        }
    }

    fn comments(&self, pull_request: u64) -> Answer<Vec<Posted>> {
        let route = format!("/repos/{}/issues/{pull_request}/comments?per_page=100", self.repository);
        Ok(Posted::all_of(&self.api.list(&route)?, "/user/login"))
    }

    fn create(&self, pull_request: u64, body: &str) -> Answer<()> {
        let route = format!("/repos/{}/issues/{pull_request}/comments", self.repository);
        self.api.send(Request::Post(&json!({ "body": body })), &route).map(drop)
    }

    fn update(&self, _: u64, comment: u64, body: &str) -> Answer<Edit> {
        let route = format!("/repos/{}/issues/comments/{comment}", self.repository);
        Edit::of(self.api.send(Request::Patch(&json!({ "body": body })), &route))
    }
}

fn percent_encoded(text: &str) -> String {
    text.bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

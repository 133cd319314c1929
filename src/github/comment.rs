//! One comment for each gate on a pull request, edited in place.

use serde_json::{Value, json};

use super::Thread;
use super::api::{Answer, Api, Request};
use crate::replay::is_commit_id;
use crate::report::{self, Audience, markdown};
use crate::verdict::{Note, Report, Verdict};

/// Whose comments a workflow's own token writes. Such a token may not ask who it is.
const WORKFLOW_AUTHOR: &str = "github-actions[bot]";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum When {
    Always,
    /// On a regression, an error, or a change to the gate's rules. An existing comment is always brought up to date.
    #[value(alias = "on-regression")]
    Regression,
    Never,
}

pub struct Comment<'a> {
    /// As `owner/name`.
    pub repository: &'a str,
    /// Tells the gates of one repository apart.
    pub key: &'a str,
    pub author: Option<&'a str>,
    pub when: When,
    pub report: &'a Report,
}

pub enum Outcome {
    Created(u64),
    Updated(u64),
    NothingToSay,
    /// The pull request has moved on, and a newer run speaks for it.
    Outdated,
}

impl Comment<'_> {
    /// Every try lists the comments first, so a comment that was created despite an error is found and not repeated.
    pub fn post(&self, api: &Api, thread: &Thread) -> Answer<Outcome> {
        let repository = self.repository;
        api.with_retries(|| {
            let author = self.author(api)?;
            let Some(number) = self.pull_request(api, thread)? else { return Ok(Outcome::Outdated) };
            let comments = format!("/repos/{repository}/issues/{number}/comments");
            let marker = self.marker();
            let is_ours = |comment: &&Value| {
                // Anyone can paste the marker.
                comment["body"].as_str().is_some_and(|body| body.starts_with(&marker))
                    && comment["user"]["login"].as_str().is_some_and(|login| login.eq_ignore_ascii_case(&author))
            };
            let existing = api
                .list(&format!("{comments}?per_page=100"))?
                .iter()
                .find(is_ours)
                .and_then(|comment| comment["id"].as_u64());
            let body = json!({ "body": self.body(thread) });
            if let Some(id) = existing {
                match api.send(Request::Patch(&body), &format!("/repos/{repository}/issues/comments/{id}")) {
                    Err(fault) if fault.status == Some(404) => {}
                    answer => return answer.map(|_| Outcome::Updated(number)),
                }
            }
            if self.when != When::Always && !self.needs_attention() {
                return Ok(Outcome::NothingToSay);
            }
            api.send(Request::Post(&body), &comments).map(|_| Outcome::Created(number))
        })
    }

    fn needs_attention(&self) -> bool {
        self.report.verdict >= Verdict::Regression || self.report.notes.iter().any(Note::changes_rules)
    }

    fn marker(&self) -> String {
        format!("<!-- latency-gate: {} -->\n", self.key)
    }

    fn body(&self, thread: &Thread) -> String {
        let head = match thread {
            Thread::Number { head, .. } => head.as_deref(),
            Thread::Branch { head, .. } => Some(head.as_str()),
        };
        let commit = head.filter(|head| is_commit_id(head)).map(|head| format!(" at {head:.12}")).unwrap_or_default();
        let report = markdown::render(&report::of_verdict(self.report, Audience::Reviewer));
        format!("{}{report}\n<sub>latency gate <code>{}</code>{commit}</sub>\n", self.marker(), self.key)
    }

    fn author(&self, api: &Api) -> Answer<String> {
        if let Some(author) = self.author {
            return Ok(author.to_owned());
        }
        match api.send(Request::Get, "/user") {
            Err(fault) if fault.is_refusal() => Ok(WORKFLOW_AUTHOR.into()),
            answer => Ok(answer?["login"].as_str().unwrap_or(WORKFLOW_AUTHOR).into()),
        }
    }

    /// The pull request's number, if its head is still the commit that was measured.
    fn pull_request(&self, api: &Api, thread: &Thread) -> Answer<Option<u64>> {
        let pulls = format!("/repos/{}/pulls", self.repository);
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
}

fn percent_encoded(text: &str) -> String {
    text.bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

//! Notes on GitLab's merge requests.

use serde_json::{Value, json};

use super::api::{Answer, Api, Request};
use super::forge::{Edit, Forge, Posted, Thread};

pub struct GitLab<'a> {
    pub api: &'a Api,
    /// The id of the one that is merged into.
    pub project: u64,
}

impl GitLab<'_> {
    fn route(&self, merge_request: u64) -> String {
        format!("/projects/{}/merge_requests/{merge_request}", self.project)
    }
}

/// GitLab runs a line that opens with a slash as a command, such as `/merge`.
fn note(body: &str) -> Value {
    json!({ "body": body.replace("\n/", "\n&#47;") })
}

impl Forge for GitLab<'_> {
    fn author(&self) -> Answer<String> {
        Ok(self.api.send(Request::Get, "/user")?["username"].as_str().unwrap_or_default().into())
    }

    fn pull_request(&self, thread: &Thread) -> Answer<Option<u64>> {
        let Thread::Number { number, head } = thread else { return Ok(None) };
        let Some(head) = head else { return Ok(Some(*number)) };
        let now = self.api.send(Request::Get, &self.route(*number))?;
        Ok(now["sha"].as_str().is_none_or(|now| now == head).then_some(*number))
    }

    fn comments(&self, merge_request: u64) -> Answer<Vec<Posted>> {
        let notes = self.api.list(&format!("{}/notes?per_page=100&sort=asc", self.route(merge_request)))?;
        Ok(Posted::all_of(&notes, "/author/username"))
    }

    fn create(&self, merge_request: u64, body: &str) -> Answer<()> {
        self.api.send(Request::Post(&note(body)), &format!("{}/notes", self.route(merge_request))).map(drop)
    }

    fn update(&self, merge_request: u64, comment: u64, body: &str) -> Answer<Edit> {
        Edit::of(self.api.send(Request::Put(&note(body)), &format!("{}/notes/{comment}", self.route(merge_request))))
    }
}

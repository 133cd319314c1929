//! What the gate asks of the service that hosts a pull request.

use serde_json::Value;

use super::api::Answer;

/// The pull request that a report belongs to.
pub enum Thread {
    /// `head` is the commit that was measured, if that is known.
    Number { number: u64, head: Option<String> },
    /// Under `workflow_run`, whose event names no pull request for a fork.
    Branch { repository: String, branch: String, head: String },
}

pub trait Forge {
    /// The login that the gate writes as.
    fn author(&self) -> Answer<String>;

    /// The number of the event's pull request, if its head is still the commit that was measured.
    fn pull_request(&self, thread: &Thread) -> Answer<Option<u64>>;

    fn comments(&self, pull_request: u64) -> Answer<Vec<Posted>>;

    fn create(&self, pull_request: u64, body: &str) -> Answer<()>;

    fn update(&self, pull_request: u64, comment: u64, body: &str) -> Answer<Edit>;
}

#[derive(Clone)]
pub struct Posted {
    pub id: u64,
    pub author: String,
    pub body: String,
}

#[derive(PartialEq)]
pub enum Edit {
    Made,
    CommentIsGone,
}

impl Posted {
    /// `author` is a JSON pointer. One that lacks a field is nobody's.
    pub(super) fn all_of(comments: &[Value], author: &str) -> Vec<Self> {
        let posted = |comment: &Value| {
            let text = |pointer: &str| comment.pointer(pointer)?.as_str().map(str::to_owned);
            Some(Self { id: comment["id"].as_u64()?, author: text(author)?, body: text("/body")? })
        };
        comments.iter().filter_map(posted).collect()
    }
}

impl Edit {
    pub(super) fn of<T>(answer: Answer<T>) -> Answer<Self> {
        match answer {
            Err(fault) if fault.status == Some(404) => Ok(Self::CommentIsGone),
            answer => answer.map(|_| Self::Made),
        }
    }
}

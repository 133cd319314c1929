//! The CI run that the gate is part of, and its one comment on a pull request.

mod api;
pub mod buildkite;
pub mod comment;
mod forge;
mod github;
mod github_event;
mod gitlab;
pub mod variables;

pub use api::Api;
pub use forge::{Forge, Thread};
pub use github::GitHub;
pub use github_event::Event;
pub use gitlab::GitLab;

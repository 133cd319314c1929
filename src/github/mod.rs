//! The workflow run that the gate is part of, and its one comment on a pull request.

mod api;
pub mod comment;
mod event;
mod forge;

pub use api::Api;
pub use event::{Event, Thread};
pub use forge::GitHub;

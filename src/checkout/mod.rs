//! Getting another commit's sources, without touching the user's tree, index or branches.

mod cache;
mod find;
mod git;
mod history;
mod isolation;
mod ledger;
mod links;
mod range;
mod read;
mod tree;
mod watcher;

pub use cache::Cache;
pub use find::{Blessed, blessed_commit};
pub use git::{Repository, is_commit_id};
pub use history::Arrival;
pub use isolation::Isolation;
pub use ledger::LEDGER;
pub use range::{Commit, Range};
pub use tree::Checkout;
pub use watcher::FileWatcher;

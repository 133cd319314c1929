//! Giving each side a checkout of its own, without touching the user's tree, index or branches.

mod cache;
mod export;
mod find;
mod git;
mod git_folder;
mod history;
mod isolation;
mod ledger;
mod lend;
mod listing;
mod range;
mod read;
mod seed;
mod state;
mod surroundings;
mod sync;
mod tree;

pub use cache::Cache;
pub use find::{Blessed, blessed_commit};
pub use git::{Repository, is_commit_id};
pub use history::Arrival;
pub use isolation::Isolation;
pub use ledger::LEDGER;
pub use lend::{Inputs, redirect};
pub use range::{Commit, Range};
pub use state::Maker;
pub use tree::Checkout;

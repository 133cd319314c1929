//! Getting another commit's sources, without touching the user's tree, index or branches.

mod cache;
mod checkout;
mod find;
mod git;
mod history;
mod isolation;
mod ledger;
mod links;
mod lookout;
mod range;
mod read;

pub use cache::Cache;
pub use checkout::Checkout;
pub use find::{Blessed, blessed_commit};
pub use git::{Repository, is_commit_id};
pub use history::Arrival;
pub use isolation::Isolation;
pub use ledger::LEDGER;
pub use lookout::Lookout;
pub use range::{Commit, Range};

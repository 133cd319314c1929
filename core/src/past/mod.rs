//! Questions about a range of commits.

pub mod bisect;
pub mod history;

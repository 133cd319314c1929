//! The judge: observations and checks in, a [`Case`] for each check out. [`Case::verdict`] is the verdict.

mod case;
mod evidence;
mod finding;
#[cfg(test)]
pub(crate) mod samples;

pub use case::{Case, Verdict};
pub use evidence::*;
pub use finding::*;

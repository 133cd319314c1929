//! Reports in each format. Rendering decides nothing.

pub mod annotations;
mod details;
mod document;
pub mod figures;
mod findings;
pub mod junit;
pub mod markdown;
pub mod saved;
pub mod terminal;
#[cfg(test)]
mod tests;
pub mod text;
mod verdict;

pub use document::Block;
pub use verdict::{Audience, of_verdict};

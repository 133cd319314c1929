//! Reports in each format. Rendering decides nothing.

pub mod annotations;
mod audit;
pub mod batching;
pub mod csv;
mod details;
mod document;
pub mod figures;
mod findings;
mod gauge;
pub mod html;
pub mod junit;
mod load;
pub mod loosening;
pub mod markdown;
mod migration;
mod routes;
pub mod saved;
pub mod terminal;
#[cfg(test)]
mod tests;
mod verdict;

pub use document::Block;
pub use verdict::{Audience, of_verdict};

//! Reports in each format. Rendering decides nothing.

pub mod annotations;
mod audit;
pub mod batching;
mod bisect;
mod calls;
mod causes;
mod checks;
mod contrasts;
pub mod csv;
mod details;
mod document;
mod explanations;
pub mod figures;
mod findings;
mod headline;
pub mod history;
pub mod html;
pub mod junit;
mod load;
pub mod markdown;
mod migration;
pub mod model;
mod next_steps;
mod notes;
pub mod progress;
mod routes;
pub mod saved;
mod sensitivity;
mod settings;
pub mod terminal;
#[cfg(test)]
mod tests;
mod verdict;
pub mod words;

pub use document::Block;
pub use verdict::{Audience, of_verdict};

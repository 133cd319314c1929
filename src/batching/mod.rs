//! Triton's dynamic batcher: its settings, its rule, and a simulator and a tuner on that rule. Pure.

mod costs;
mod pbtxt;
mod rule;
mod settings;
pub mod simulate;
#[cfg(test)]
mod tests;
pub mod tune;

pub use costs::Costs;
pub use rule::{Batcher, Outcome, Request};
pub use settings::Settings;

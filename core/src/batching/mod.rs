//! Triton's dynamic batcher: its settings, its rule, and a simulator and a tuner on that rule.

mod costs;
mod rule;
mod settings;
pub mod simulate;
pub mod tune;

pub use costs::{Costs, UnmeasuredSize};
pub use rule::{Batcher, Outcome, Rejection, Request};
pub use settings::{LARGEST_BATCH, MOST_INSTANCES, Policy, Settings};

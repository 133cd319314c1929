//! The judge: observations and checks in, a [`Case`] for each check out. [`Case::verdict`] is the verdict.

mod allowance;
mod budget;
mod case;
mod causes;
pub mod change;
mod clock;
pub mod creep;
pub mod cross_check;
mod doubts;
pub mod drift;
mod evidence;
mod finding;
pub mod gpu;
mod lag;
pub mod long_life;
mod rates;
pub mod reason;
mod refusal;
#[cfg(test)]
pub(crate) mod samples;
pub mod speed_up;
mod tolerance;
mod trial;
mod untimed;
mod usage;

pub use allowance::{Allowance, Span};
pub use case::{Case, Verdict};
pub use clock::Clocks;
pub use doubts::{MOST_MISSING, Miscounts, doubt_tolerances};
pub use evidence::*;
pub use finding::*;
pub use refusal::{Refusal, require_budget, require_sound};
pub use trial::{Baseline, Trial, UNKNOWN_MACHINE_CHANGE};

#[cfg(test)]
mod laws;
#[cfg(test)]
mod tests;

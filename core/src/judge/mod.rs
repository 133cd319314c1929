//! The judge: observations and checks in, a [`CheckResult`] for each check out. [`CheckResult::verdict`] is the verdict.

mod allowance;
pub mod answers;
mod budget;
mod causes;
pub mod change;
mod clock;
mod comparison;
mod counts;
pub mod cross_check;
mod difference;
mod doubts;
mod drift;
mod evidence;
mod finding;
pub mod gpu;
mod lag;
pub(crate) mod log;
pub mod pull_request;
mod rates;
mod refusal;
mod result;
mod routes;
#[cfg(test)]
pub(crate) mod samples;
pub mod soak;
pub mod speed_up;
mod tolerance;
mod untimed;
mod usage;

pub use allowance::{Acceptance, Allowance};
pub use clock::Clocks;
pub use comparison::{Baseline, Comparison, Repeats, UNKNOWN_MACHINE_CHANGE};
pub use doubts::{Miscounts, doubt_tolerances};
pub use evidence::*;
pub use finding::*;
pub use rates::Shares;
pub use refusal::{Refusal, require_budget, require_sound};
pub use result::{CheckResult, Verdict};
pub use routes::FALLS_BACK_OFTEN;
pub use tolerance::ROUNDS_FOR_A_TAIL;

#[cfg(test)]
mod laws;
#[cfg(test)]
mod tests;

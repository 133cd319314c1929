//! The sentences for what the core finds. The core itself has none.

mod finding;
mod loosening;
mod note;
mod refusal;

pub use finding::{finding, reason, shortfall};
pub use note::{accepted, concern, disturbance, is_warning, note, switch};

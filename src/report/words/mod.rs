//! The sentences for what the core finds. The core itself has none.

mod finding;
mod loosening;
mod machine;
mod note;
mod refusal;
mod seen;

pub use finding::{finding, reason, shortfall};
pub use machine::{concern, disturbance, switch};
pub use note::{accepted, is_warning, note};

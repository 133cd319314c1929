//! The sentences for what the core finds. The core itself has none.

mod finding;
mod loosening;
mod note;
mod progress;
mod refusal;

pub use finding::{finding, reason, shortfall};
pub use note::{accepted, concern, is_warning, note};
pub use progress::show_progress;

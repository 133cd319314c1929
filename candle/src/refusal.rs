//! The worker's own errors.

use std::fmt::{self, Display};

/// Why a model or request cannot be run, and what to do about it.
#[derive(Debug)]
pub struct Refusal {
    pub cause: String,
    pub next_step: String,
}

impl Refusal {
    pub(crate) fn new(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { cause: cause.into(), next_step: next_step.into() }
    }
}

/// In the form of the gate's own errors, since the protocol carries one text.
impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nhelp: {}", self.cause, self.next_step)
    }
}

impl std::error::Error for Refusal {}

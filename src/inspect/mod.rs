//! Looking into a started target: its call stacks through the kernel and py-spy, and its GPU's work through CUPTI.

pub mod cupti;
mod lines;
mod names;
mod ownership;
mod python;
mod recording;
mod sampler;
mod source;
#[path = "../../tracer/terms.rs"]
mod terms;
mod trace;
mod tracer;
mod unwind;

use std::time::{SystemTime, UNIX_EPOCH};

pub use ownership::Ownership;
pub use sampler::Sampler;
pub use source::{SourceHints, Sources};
pub use tracer::Tracer;

/// By the clock of both the samples and the traces.
pub fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

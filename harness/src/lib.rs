//! Makes a decode loop measurable by `cargo latency-gate`.
//!
//! [`SlaMonitor`] holds the same limits inside a running service.
//!
//! Implement [`Decoder`] in a bin, example or bench (`harness = false`) and hand it to [`serve`]:
//!
//! ```no_run
//! use latency_gate_harness::{Decoder, Result, phase, serve};
//! # struct Model;
//! # impl Model {
//! #     fn load() -> Result<Self> { Ok(Model) }
//! #     fn clear_kv_cache(&mut self) {}
//! #     fn forward(&mut self, _: &[u32]) -> Result<Vec<f32>> { Ok(vec![]) }
//! # }
//! # fn argmax(_: &[f32]) -> u32 { 0 }
//!
//! struct Engine(Model);
//!
//! impl Decoder for Engine {
//!     fn device(&self) -> String {
//!         "cpu".into()
//!     }
//!
//!     fn reset(&mut self) -> Result<()> {
//!         self.0.clear_kv_cache();
//!         Ok(())
//!     }
//!
//!     fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
//!         let logits = phase("prefill", || self.0.forward(prompt))?;
//!         Ok(phase("sample", || argmax(&logits)))
//!     }
//!
//!     fn step(&mut self, previous: u32) -> Result<u32> {
//!         let logits = phase("forward", || self.0.forward(&[previous]))?;
//!         Ok(phase("sample", || argmax(&logits)))
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     serve(|| Ok(Engine(Model::load()?)))
//! }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs, unused_crate_dependencies)]

mod decoder;
mod monitor;
mod phases;
mod serve;
mod timed_loop;

// Shared with the gate. The wire format is the stable interface; these types are not.
#[doc(hidden)]
pub mod protocol;

pub use decoder::{Closures, Decoder, Error, Result};
pub use monitor::{Sla, SlaMonitor, SlaRecord, SlaReport, SlaRequest, SlaWindow};
pub use phases::phase;
pub use serve::serve;

// For the gate's benchmark of the loop's own cost.
#[doc(hidden)]
pub use timed_loop::time_request;

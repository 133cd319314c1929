//! Makes an engine measurable by `cargo latency-gate`.
//!
//! In a bin, example or bench (`harness = false`), load the engine and hand its own loop to [`serve`]:
//!
//! ```no_run
//! use latency_gate_harness::{Generator, serve};
//! # use latency_gate_harness::{Result, Sampling};
//! # struct Engine;
//! # impl Engine {
//! #     fn load(_: &str) -> Result<Self> { Ok(Self) }
//! #     fn generate(&mut self, _: &[u32], _: usize, _: Option<Sampling>, _: impl FnMut(u32)) -> Result<()> { Ok(()) }
//! # }
//!
//! fn main() -> std::process::ExitCode {
//!     serve(|| {
//!         let mut engine = Engine::load("model")?;
//!         Ok(Generator::new("cpu", move |request, on_token| {
//!             engine.generate(request.tokens()?, request.output_tokens(), request.sampling(), on_token)
//!         }))
//!     })
//! }
//! ```
//!
//! [`Generator::new_async`] takes a future or a stream, [`Generator::new_concurrent`] an engine that batches, and
//! [`Generator::with_cache`] one that keeps its KV cache. [`SlaMonitor`] holds the same limits inside a running service.
//!
//! For a model without a loop of its own, implement [`Decoder`]:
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

mod block_on;
mod decoder;
mod generator;
mod link;
mod monitor;
mod phases;
mod request;
mod sampling;
mod serve;
mod sources;
mod stopwatch;
mod timed_loop;

// Shared with the gate. The wire format is the stable interface; these types are not.
#[doc(hidden)]
pub mod protocol;

pub use block_on::block_on;
pub use decoder::{Closures, Decoder, Error, Result};
pub use generator::{Generator, OnToken};
pub use monitor::{Sla, SlaMonitor, SlaRecord, SlaReport, SlaRequest, SlaWindow};
pub use phases::phase;
pub use request::Request;
pub use sampling::Sampling;
pub use serve::{Measurable, serve};

#[doc(hidden)]
pub use sources::SOURCES;

// For the gate's benchmark of the loop's own cost.
#[doc(hidden)]
pub use timed_loop::time_request;

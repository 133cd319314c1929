//! The built-in worker of `cargo-latency-gate`: a stock model on Candle, behind the harness's protocol.

#![cfg(feature = "worker")]

mod by_hand;
mod decoder;
mod families;
mod gemma3;
mod gguf;
mod gguf_header;
mod model_config;
mod random;
mod refusal;
mod sampler;
mod spec;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

pub use gguf_header::{GGUF_HEADER_BYTES, require_runnable_gguf};
pub use model_config::{Family, family};
pub use refusal::Refusal;
pub use spec::{Precision, Spec, Weights};

/// The worker's `main`, given a [`Spec`] as JSON.
pub fn serve(spec: &str) -> ExitCode {
    let load = || decoder::CandleDecoder::load(&serde_json::from_str(spec)?);
    if std::env::var_os(by_hand::VARIABLE).is_some() {
        return by_hand::serve(load);
    }
    latency_gate_harness::serve(load)
}

//! The worker that `cargo latency-gate` measures. Replace each `Err` with a call into your engine.

use latency_gate_harness::{Decoder, Result, phase, serve};

/// Holds your model, its KV cache and its device.
struct Engine;

impl Engine {
    fn load() -> Result<Self> {
        Err("benches/latency.rs does not load a model yet".into())
    }

    /// The last position's logits, after the model has read `tokens`.
    fn forward(&mut self, _tokens: &[u32]) -> Result<Vec<f32>> {
        Err("benches/latency.rs does not run a model yet".into())
    }

    /// Greedy. On a GPU, read the token back to the host before returning it.
    fn sample(_logits: &[f32]) -> Result<u32> {
        Err("benches/latency.rs does not sample yet".into())
    }
}

impl Decoder for Engine {
    fn device(&self) -> String {
        "cpu".into()
    }

    fn reset(&mut self) -> Result<()> {
        Err("benches/latency.rs does not clear its KV cache yet".into())
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        let logits = phase("prefill", || self.forward(prompt))?;
        phase("sample", || Self::sample(&logits))
    }

    fn step(&mut self, previous: u32) -> Result<u32> {
        let logits = phase("forward", || self.forward(&[previous]))?;
        phase("sample", || Self::sample(&logits))
    }
}

fn main() -> std::process::ExitCode {
    serve(Engine::load)
}

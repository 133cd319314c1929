//! The same worker as a `Decoder`, with phases: the form for an engine that has no loop of its own.

use example_engine::Engine;
use latency_gate_harness::{Decoder, Result, phase, serve};

struct Gated(Engine);

impl Decoder for Gated {
    fn device(&self) -> String {
        "cpu".into()
    }

    fn reset(&mut self) -> Result<()> {
        self.0.start_over();
        Ok(())
    }

    fn tokenize(&mut self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenize(text)
    }

    fn prefill(&mut self, prompt: &[u32]) -> Result<u32> {
        let logits = phase("prefill", || self.0.forward(prompt))?;
        phase("sample", || example_engine::sample(&logits))
    }

    fn step(&mut self, previous: u32) -> Result<u32> {
        let logits = phase("forward", || self.0.forward(&[previous]))?;
        phase("sample", || example_engine::sample(&logits))
    }
}

fn main() -> std::process::ExitCode {
    serve(|| Ok(Gated(Engine::load("model".as_ref())?)))
}

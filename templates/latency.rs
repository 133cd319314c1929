//! The worker that `cargo latency-gate` measures: your engine's own loop, as your users run it.

use latency_gate_harness::{Generator, Result, Sampling, serve};

fn main() -> std::process::ExitCode {
    serve(|| {
        let mut engine = Engine::load("model")?;
        // Name the device that it really runs on, such as "cuda:0". `Generator::new_async` takes a future or a stream.
        // For an engine that batches, use `Generator::new_concurrent`. If it keeps its KV cache, add `.with_cache()`.
        Ok(Generator::new("cpu", move |request, on_token| {
            // `request.text()` gives the prompt as text.
            engine.generate(request.tokens()?, request.output_tokens(), request.sampling(), on_token)
        }))
    })
}

// Replace all that follows with your own engine, as in: __IMPORT__
struct Engine;

impl Engine {
    fn load(_folder: &str) -> Result<Self> {
        Err("the scaffold has no engine yet\nhelp: call yours in benches/latency.rs".into())
    }

    /// Ignores end-of-sequence, and reports exactly `tokens` tokens, from any thread.
    fn generate(&mut self, _prompt: &[u32], _tokens: usize, _: Option<Sampling>, _: impl Fn(u32)) -> Result<()> {
        Err("the scaffold has no engine yet".into())
    }
}

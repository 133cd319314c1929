//! The engine as a worker of the gate. This file is all that gating it takes.

use example_engine::{Engine, Sampler};
use latency_gate_harness::{Generator, Sampling, serve};

fn main() -> std::process::ExitCode {
    serve(|| {
        let mut engine = Engine::load("model".as_ref())?;
        Ok(Generator::new("cpu", move |request, on_token| {
            let sampler = request.sampling().map(sampler);
            engine.generate(request.tokens()?, request.output_tokens(), sampler, |token, _text| on_token(token))
        })
        .with_cache())
    })
}

fn sampler(Sampling { temperature, top_p, top_k, seed, .. }: Sampling) -> Sampler {
    Sampler::new(temperature as f32, top_p.unwrap_or(1.0) as f32, top_k.unwrap_or(usize::MAX), seed)
}

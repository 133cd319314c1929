//! What the loop itself adds to a token: the gaps of a decoder that does nothing.

use std::hint::black_box;

use latency_gate_harness::protocol::{Prompt, Run};
use latency_gate_harness::{Closures, Result, phase, time_request};

fn nanoseconds_a_token(next: impl FnMut(&mut (), &[u32]) -> Result<u32>) -> Result<f64> {
    let run = Run { prompt: Prompt::Tokens(vec![1]), output_tokens: 1_000_000, batch_size: 1, paced: false };
    let gaps = time_request(&mut Closures::new("cpu", (), |()| Ok(()), next), &run, || Ok(()))?.gaps_ms;
    Ok(gaps.iter().sum::<f64>() * 1e6 / gaps.len() as f64)
}

fn main() -> Result<()> {
    let bare = nanoseconds_a_token(|(), tokens| Ok(black_box(tokens[0])))?;
    let with_phases = nanoseconds_a_token(|(), tokens| {
        let logits = phase("forward", || black_box(tokens[0]));
        Ok(phase("sample", || black_box(logits)))
    })?;
    println!("the loop: {bare:.0} ns a token; with two phases: {with_phases:.0} ns");
    Ok(())
}

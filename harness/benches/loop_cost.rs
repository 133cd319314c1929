//! What the timed loop and the SLA monitor add to a token, around a decoder that does nothing.

use std::hint::black_box;
use std::time::Instant;

use latency_gate_harness::protocol::{Prompt, Run};
use latency_gate_harness::{Closures, Result, Sla, SlaMonitor, phase, time_request};

fn nanoseconds_a_token(next: impl FnMut(&mut (), &[u32]) -> Result<u32>) -> Result<f64> {
    let run = Run::new(Prompt::Tokens(vec![1]), 1_000_000);
    let gaps = time_request(&mut Closures::new("cpu", (), |()| Ok(()), next), &run, || Ok(()))?.gaps_ms;
    Ok(gaps.iter().sum::<f64>() * 1e6 / gaps.len() as f64)
}

/// With each request's beginning and end shared among its 100 tokens.
fn monitor_nanoseconds_a_token(threads: usize) -> f64 {
    const REQUESTS: usize = 50_000;
    let (monitor, start) = (SlaMonitor::new("chat", Sla::default()), Instant::now());
    let serve = |_| {
        let mut request = monitor.begin();
        (0..100).for_each(|_| black_box(&mut request).token());
        request.finish();
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(|| (0..REQUESTS).for_each(serve)))));
    start.elapsed().as_nanos() as f64 / (REQUESTS * 100) as f64
}

fn main() -> Result<()> {
    let bare = nanoseconds_a_token(|(), tokens| Ok(black_box(tokens[0])))?;
    let with_phases = nanoseconds_a_token(|(), tokens| {
        let logits = phase("forward", || black_box(tokens[0]));
        Ok(phase("sample", || black_box(logits)))
    })?;
    println!("the loop: {bare:.0} ns a token; with two phases: {with_phases:.0} ns");
    let [alone, shared] = [1, 2].map(monitor_nanoseconds_a_token);
    println!("the monitor: {alone:.0} ns a token; on two threads at once: {shared:.0} ns");
    Ok(())
}

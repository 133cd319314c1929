//! The workload as a whole command, for hyperfine and perfgate. Prints the share of its time that is decoding.

use std::time::Instant;

use latency_gate_harness::Result;
use live_benchmark::Slowed;

const REQUESTS: usize = 4;

fn main() -> Result<()> {
    let start = Instant::now();
    let mut engine = Slowed::load()?;
    let decoding_ms = (0..REQUESTS).map(|_| Ok(engine.request()?.gaps_ms.iter().sum::<f64>())).sum::<Result<f64>>()?;
    drop(engine);
    println!("{}", decoding_ms / 1e3 / start.elapsed().as_secs_f64());
    Ok(())
}

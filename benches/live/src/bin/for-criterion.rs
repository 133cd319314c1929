//! The workload as a criterion benchmark that times decoding alone.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use latency_gate_harness::Result;
use live_benchmark::Slowed;

fn main() -> Result<()> {
    let mut engine = Slowed::load()?;
    let mut decoding =
        |_| Duration::from_secs_f64(engine.request().expect("the engine failed").gaps_ms.iter().sum::<f64>() / 1e3);
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("chat");
    group
        .sampling_mode(SamplingMode::Flat)
        .bench_function("decoding", |bencher| bencher.iter_custom(|count| (0..count).map(&mut decoding).sum()));
    group.finish();
    Ok(())
}

//! Fixed work, timed at `bless` and again at a stored check, to tell a slower machine from slower code.
//!
//! Baselines hold its timings, so the work must never change.

use std::hint::black_box;
use std::time::Instant;

use latency_gate_core::stats::describe::median;
use serde::{Deserialize, Serialize};

use super::Cores;

/// 128 MiB: past any cache, as a model's weights are.
const MEMORY_WORDS: usize = 16 << 20;
const COMPUTE_STEPS: u32 = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub compute_ms: f64,
    pub memory_ms: f64,
}

impl Probe {
    /// Runs on the workers' cores.
    pub fn take(cores: Option<&Cores>) -> Option<Self> {
        let work = || {
            cores.map_or(Ok(()), Cores::confine_this_thread).ok()?;
            let words = vec![1_u64; MEMORY_WORDS];
            let memory_ms = time(|| black_box(&words).iter().fold(0_u64, |sum, &word| sum.wrapping_add(word)));
            let mut lanes = [1.0_f32; 2048];
            let compute_ms = time(|| {
                (0..COMPUTE_STEPS)
                    .for_each(|_| black_box(&mut lanes).iter_mut().for_each(|lane| *lane = *lane * 0.5 + 1.0))
            });
            Some(Self { compute_ms, memory_ms })
        };
        std::thread::scope(|scope| scope.spawn(work).join().ok().flatten())
    }

    pub fn median(probes: &[Self]) -> Option<Self> {
        let of = |part: fn(&Self) -> f64| median(&probes.iter().map(part).collect::<Vec<_>>());
        (!probes.is_empty())
            .then(|| Self { compute_ms: of(|probe| probe.compute_ms), memory_ms: of(|probe| probe.memory_ms) })
    }

    /// How much slower the machine has become, as a fraction, in whichever respect changed more.
    pub fn change_since(self, then: Self) -> f64 {
        let (compute, memory) = ((self.compute_ms / then.compute_ms).ln(), (self.memory_ms / then.memory_ms).ln());
        (if compute.abs() > memory.abs() { compute } else { memory }).exp_m1()
    }
}

fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_micros().max(1) as f64 / 1e3
}

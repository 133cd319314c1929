//! Times in buckets of a fixed ratio. It is this crate's own so that users get no further dependency.

/// Half a bucket is then under 2% of its time.
pub const BUCKETS_A_DOUBLING: usize = 20;
const BUCKETS: usize = 32 * BUCKETS_A_DOUBLING;
/// About a microsecond, and a power of two, so that every doubling ends on a round number of ms.
const SHORTEST_MS: f64 = 1.0 / 1024.0;

#[derive(Clone)]
pub struct Histogram {
    pub counts: [u64; BUCKETS],
    pub sum_ms: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], sum_ms: 0.0 }
    }
}

/// The longest time of a bucket.
pub fn upper_end_ms(bucket: f64) -> f64 {
    SHORTEST_MS * (bucket / BUCKETS_A_DOUBLING as f64).exp2()
}

impl Histogram {
    pub fn add(&mut self, time_ms: f64) {
        let bucket = ((time_ms / SHORTEST_MS).log2() * BUCKETS_A_DOUBLING as f64).ceil() as usize;
        self.counts[bucket.min(BUCKETS - 1)] += 1;
        self.sum_ms += time_ms;
    }

    /// The p50, p95 and p99.
    pub fn percentiles_ms(&self) -> Option<[f64; 3]> {
        let count: u64 = self.counts.iter().sum();
        let at = |percent: u64| {
            let mut seen = 0;
            let is_before = |more: &&u64| {
                seen += **more;
                seen * 100 < count * percent
            };
            upper_end_ms(self.counts.iter().take_while(is_before).count() as f64 - 0.5)
        };
        (count > 0).then(|| [50, 95, 99].map(at))
    }
}

//! A pool of times in bounded memory.

use hdrhistogram::Histogram;

/// Nanoseconds to four significant figures.
pub struct Pool(Histogram<u64>);

impl Pool {
    pub fn of(times_ms: impl IntoIterator<Item = f64>) -> Self {
        let mut histogram = Histogram::new(4).expect("4 is among hdrhistogram's precisions");
        for time in times_ms {
            let nanoseconds = (time * 1e6).round() as u64;
            // `record` grows the histogram, and fails only near the end of u64.
            histogram.record(nanoseconds).unwrap_or_else(|_| histogram.saturating_record(nanoseconds));
        }
        Self(histogram)
    }

    pub fn count(&self) -> usize {
        self.0.len() as usize
    }

    pub fn mean_ms(&self) -> f64 {
        self.0.mean() / 1e6
    }

    pub fn percentile_ms(&self, percent: f64) -> f64 {
        self.0.median_equivalent(self.0.value_at_percentile(percent)) as f64 / 1e6
    }
}

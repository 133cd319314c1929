//! What a process took from its machine, and what its long life showed.

use serde::{Deserialize, Serialize};

use crate::metric::Metric;
use crate::stats::describe::median;

/// A request is a stall when it takes this many times the usual, and this much more.
const STALL_FACTOR: f64 = 3.0;
const LEAST_STALL_MS: f64 = 5.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// From a start alone on the machine, which was not the side's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_ms: Option<f64>,
    /// From a start beside other sides, which slows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_load_ms: Option<f64>,
    /// Peaks of the whole process tree, up to the end of the round's requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub long_life: Option<Soak>,
    /// From further starts that were traced, one for each start and prompt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_tokens: Vec<GpuToken>,
    /// Why the last of those gave no trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untraced: Option<String>,
}

/// What the GPU did for one decoded token, as a mean over an answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuToken {
    /// Which of the round's traced starts it is from.
    pub start: usize,
    pub prompt_tokens: usize,
    pub time_ms: f64,
    pub kernels: f64,
    pub reads: f64,
}

impl GpuToken {
    pub fn value(self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::GpuTime => Some(self.time_ms),
            Metric::GpuKernels => Some(self.kernels),
            Metric::GpuReads => Some(self.reads),
            _ => None,
        }
    }
}

impl Usage {
    pub fn value(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Memory => self.memory_bytes.map(|bytes| bytes as f64),
            Metric::ServingMemory => self.serving_memory_bytes.map(|bytes| bytes as f64),
            Metric::GpuMemory => self.gpu_memory_bytes.map(|bytes| bytes as f64),
            Metric::LoadTime => self.load_ms,
            _ => None,
        }
    }
}

/// Many equal short requests to one process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Soak {
    pub requests: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub failures: usize,
    pub total: Times,
    /// A prefill can be so much longer that it hides what happens to these.
    pub tpot: Times,
    /// In bytes a request, where it grew from each third to the next.
    #[serde(skip_serializing_if = "is_zero")]
    pub memory_growth: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub gpu_memory_growth: f64,
}

/// One metric over a long life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    pub usual_ms: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub stalls: usize,
    /// What the stalls took beyond the usual.
    #[serde(skip_serializing_if = "is_zero")]
    pub stalled_ms: f64,
    /// The usual time in the last third, less that in the first.
    #[serde(skip_serializing_if = "is_zero")]
    pub ageing_ms: f64,
}

impl Times {
    fn of(times: &[f64]) -> Self {
        let usual_ms = if times.is_empty() { 0.0 } else { median(times) };
        let stalls: Vec<f64> =
            times.iter().copied().filter(|&time| time > STALL_FACTOR * usual_ms + LEAST_STALL_MS).collect();
        Self {
            usual_ms,
            stalls: stalls.len(),
            stalled_ms: stalls.iter().map(|time| time - usual_ms).sum(),
            ageing_ms: thirds(times).map_or(0.0, |[first, _, last]| last - first),
        }
    }
}

/// One request of a long life, and what the process held after it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    /// `None` if it failed.
    pub time_ms: Option<f64>,
    pub step_ms: Option<f64>,
    pub bytes: Option<u64>,
    pub gpu_bytes: Option<u64>,
}

impl Soak {
    pub fn of(moments: &[Moment]) -> Self {
        let times: Vec<f64> = moments.iter().filter_map(|moment| moment.time_ms).collect();
        let steps: Vec<f64> = moments.iter().filter_map(|moment| moment.step_ms).collect();
        let growth = |held: fn(&Moment) -> Option<u64>| {
            let sizes: Vec<f64> = moments.iter().filter_map(held).map(|bytes| bytes as f64).collect();
            match thirds(&sizes) {
                Some([first, second, last]) if first < second && second < last => {
                    (last - first) / (sizes.len() - sizes.len() / 3) as f64
                }
                _ => 0.0,
            }
        };
        Self {
            requests: moments.len(),
            failures: moments.len() - times.len(),
            total: Times::of(&times),
            tpot: Times::of(&steps),
            memory_growth: growth(|moment| moment.bytes),
            gpu_memory_growth: growth(|moment| moment.gpu_bytes),
        }
    }

    pub fn times(self, metric: Metric) -> Times {
        if metric == Metric::Tpot { self.tpot } else { self.total }
    }

    pub fn growth(self, metric: Metric) -> f64 {
        if metric == Metric::GpuMemory { self.gpu_memory_growth } else { self.memory_growth }
    }
}

fn is_zero<T: Default + PartialEq>(figure: &T) -> bool {
    *figure == T::default()
}

/// The median of each.
fn thirds(values: &[f64]) -> Option<[f64; 3]> {
    let (size, end) = (values.len() / 3, values.len());
    (size > 0).then(|| [&values[..size], &values[size..end - size], &values[end - size..]].map(median))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn life(moment: impl Fn(u64) -> Moment) -> Soak {
        Soak::of(&(0..60).map(moment).collect::<Vec<_>>())
    }

    #[test]
    fn stalls_and_ageing_are_told_apart() {
        let timed =
            |time: fn(u64) -> f64| life(|index| Moment { time_ms: Some(time(index)), ..Moment::default() }).total;
        let stalling = timed(|index| if index % 20 == 19 { 100.0 } else { 2.0 });
        assert_eq!((stalling.stalls, stalling.stalled_ms, stalling.ageing_ms), (3, 294.0, 0.0));
        let ageing = timed(|index| 100.0 + index as f64);
        assert_eq!((ageing.stalls, ageing.ageing_ms), (0, 40.0));
    }

    #[test]
    fn memory_that_keeps_growing_is_told_from_a_cache_that_fills() {
        let growth =
            |held: fn(u64) -> u64| life(|index| Moment { bytes: Some(held(index)), ..Moment::default() }).memory_growth;
        assert_eq!(growth(|index| 5000 + 700 * index), 700.0);
        assert_eq!(growth(|index| 700 * index.min(20)), 0.0);
        assert_eq!(growth(|index| 700 * (index % 10)), 0.0);
    }
}

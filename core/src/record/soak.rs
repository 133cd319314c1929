//! What many short requests to one process showed.

use serde::{Deserialize, Serialize};

use crate::metric::Metric;
use crate::stats::describe::median;

/// A request is a stall when it takes this many times the usual, and this much more.
const STALL_FACTOR: f64 = 3.0;
const LEAST_STALL_MS: f64 = 5.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Soak {
    pub requests: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub failures: usize,
    pub total: Times,
    /// A prefill can be so much longer that it hides what happens to these.
    pub tpot: Times,
    /// In bytes a request, over the typical stretch of the soak. A garbage collection leaves it as it is.
    #[serde(skip_serializing_if = "is_zero")]
    pub memory_growth: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub gpu_memory_growth: f64,
    /// The most that it held, less what it held at first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_rise_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory_rise_bytes: Option<u64>,
    /// Time ran out while its memory still climbed towards a limit.
    #[serde(skip_serializing_if = "is_zero")]
    pub cut_short: bool,
}

/// One metric over a soak.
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
        let third = times.len() / 3;
        Self {
            usual_ms,
            stalls: stalls.len(),
            stalled_ms: stalls.iter().map(|time| time - usual_ms).sum(),
            ageing_ms: if third == 0 { 0.0 } else { median(&times[times.len() - third..]) - median(&times[..third]) },
        }
    }
}

/// One request of a soak, and what the process held after it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    /// `None` if it failed.
    pub time_ms: Option<f64>,
    pub step_ms: Option<f64>,
    pub bytes: Option<u64>,
    pub gpu_bytes: Option<u64>,
}

/// What was held of a kind of memory after each request.
fn held(moments: &[Moment], memory: Metric) -> impl Iterator<Item = u64> {
    moments.iter().filter_map(move |moment| if memory == Metric::GpuMemory { moment.gpu_bytes } else { moment.bytes })
}

/// The most that was held, less what was held at first.
pub fn rise_bytes(moments: &[Moment], memory: Metric) -> Option<u64> {
    Some(held(moments, memory).max()? - held(moments, memory).next()?)
}

impl Soak {
    pub fn of(moments: &[Moment]) -> Self {
        let times: Vec<f64> = moments.iter().filter_map(|moment| moment.time_ms).collect();
        let steps: Vec<f64> = moments.iter().filter_map(|moment| moment.step_ms).collect();
        let growth = |memory| {
            let (sizes, stretch) = (Vec::from_iter(held(moments, memory)), (moments.len() / 5).max(1));
            let rate = |sizes: &[u64]| (sizes[stretch] as f64 - sizes[0] as f64) / stretch as f64;
            let rates: Vec<f64> = sizes.windows(stretch + 1).map(rate).collect();
            if rates.is_empty() { 0.0 } else { median(&rates).max(0.0) }
        };
        Self {
            requests: moments.len(),
            failures: moments.len() - times.len(),
            total: Times::of(&times),
            tpot: Times::of(&steps),
            memory_growth: growth(Metric::Memory),
            gpu_memory_growth: growth(Metric::GpuMemory),
            memory_rise_bytes: rise_bytes(moments, Metric::Memory),
            gpu_memory_rise_bytes: rise_bytes(moments, Metric::GpuMemory),
            cut_short: false,
        }
    }

    pub fn times(self, metric: Metric) -> Times {
        if metric == Metric::Tpot { self.tpot } else { self.total }
    }

    pub fn growth(self, memory: Metric) -> f64 {
        if memory == Metric::GpuMemory { self.gpu_memory_growth } else { self.memory_growth }
    }

    pub fn rise(self, memory: Metric) -> Option<f64> {
        let bytes = if memory == Metric::GpuMemory { self.gpu_memory_rise_bytes } else { self.memory_rise_bytes };
        bytes.map(|bytes| bytes as f64)
    }
}

fn is_zero<T: Default + PartialEq>(figure: &T) -> bool {
    *figure == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn soak(moment: impl Fn(u64) -> Moment) -> Soak {
        Soak::of(&(0..60).map(moment).collect::<Vec<_>>())
    }

    #[test]
    fn stalls_and_ageing_are_told_apart() {
        let timed =
            |time: fn(u64) -> f64| soak(|index| Moment { time_ms: Some(time(index)), ..Moment::default() }).total;
        let stalling = timed(|index| if index % 20 == 19 { 100.0 } else { 2.0 });
        assert_eq!((stalling.stalls, stalling.stalled_ms, stalling.ageing_ms), (3, 294.0, 0.0));
        let ageing = timed(|index| 100.0 + index as f64);
        assert_eq!((ageing.stalls, ageing.ageing_ms), (0, 40.0));
    }

    #[test]
    fn the_pace_of_growth_ignores_a_collection_and_a_cache_that_has_filled() {
        let found = |held: fn(u64) -> u64| {
            let soak = soak(|index| Moment { bytes: Some(held(index)), ..Moment::default() });
            (soak.memory_growth, soak.memory_rise_bytes.unwrap())
        };
        assert_eq!(found(|index| 5000 + 700 * index), (700.0, 700 * 59));
        assert_eq!(found(|index| 700 * index.min(20)), (0.0, 700 * 20));
        assert_eq!(found(|index| 700 * ((index + 70) % 100)), (700.0, 700 * 29));
    }
}

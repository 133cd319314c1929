//! A log by windows of time, or of requests where it has no times.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::judge::Refusal;
use crate::metric::Metric;
use crate::record::Record;
use crate::stats::histogram::Pool;

const MOST_WINDOWS: usize = 30;
const MOST_FIXED_WINDOWS: usize = 1_000;
/// From a second through 5, 10 and 30 s, the same in minutes, then 1, 3, 6 and 12 hours, to a day and a week.
const WIDENINGS: [u64; 13] = [5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2, 7];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    /// A Unix time in ms, or the number of requests before it.
    pub start: f64,
    pub requests: usize,
    /// Of the SLA, or without one the failures.
    pub violations: usize,
    pub ttft_p95_ms: Option<f64>,
    pub tpot_p95_ms: Option<f64>,
}

struct Counts {
    requests: usize,
    violations: usize,
    pools: [Pool; 2],
}

impl Default for Counts {
    fn default() -> Self {
        Self { requests: 0, violations: 0, pools: [Pool::coarse(), Pool::coarse()] }
    }
}

pub struct Trend {
    fixed_ms: Option<f64>,
    /// Settled by the first request.
    by_time: bool,
    width: f64,
    widened: usize,
    windows: BTreeMap<u64, Counts>,
}

impl Trend {
    pub fn new(fixed_ms: Option<f64>) -> Self {
        Self { fixed_ms, by_time: false, width: 10.0, widened: 0, windows: BTreeMap::new() }
    }

    /// `earlier` is the number of requests before this one.
    pub fn add(&mut self, earlier: usize, record: &Record, is_violation: bool) -> Result<(), Refusal> {
        if earlier == 0 && record.start_ms.is_some() {
            (self.by_time, self.width) = (true, self.fixed_ms.unwrap_or(1e3));
        } else if earlier == 0 && self.fixed_ms.is_some() {
            return Err(Refusal::WindowsNeedTimes);
        }
        let Some(position) = (if self.by_time { record.start_ms } else { Some(earlier as f64) }) else { return Ok(()) };
        let counts = self.windows.entry((position / self.width) as u64).or_default();
        counts.requests += 1;
        counts.violations += usize::from(is_violation);
        for (pool, metric) in counts.pools.iter_mut().zip([Metric::Ttft, Metric::Tpot]) {
            record.value(metric).into_iter().for_each(|time| pool.add(time));
        }
        while self.fixed_ms.is_none() && self.windows.len() > MOST_WINDOWS {
            self.widen();
        }
        if self.windows.len() > MOST_FIXED_WINDOWS {
            return Err(Refusal::TooManyWindows { most: MOST_FIXED_WINDOWS });
        }
        Ok(())
    }

    fn widen(&mut self) {
        let factor =
            if self.by_time { WIDENINGS.get(self.widened).copied().unwrap_or(2) } else { [5, 2][self.widened % 2] };
        (self.width, self.widened) = (self.width * factor as f64, self.widened + 1);
        for (index, narrow) in std::mem::take(&mut self.windows) {
            let wide = self.windows.entry(index / factor).or_default();
            wide.requests += narrow.requests;
            wide.violations += narrow.violations;
            wide.pools.iter_mut().zip(&narrow.pools).for_each(|(wide, narrow)| wide.absorb(narrow));
        }
    }

    pub fn width_ms(&self) -> Option<f64> {
        self.by_time.then_some(self.width)
    }

    pub fn into_windows(self) -> Vec<Window> {
        let window = |(index, Counts { requests, violations, pools }): (u64, Counts)| {
            let [ttft_p95_ms, tpot_p95_ms] = pools.map(|pool| (pool.count() > 0).then(|| pool.percentile_ms(95.0)));
            Window { start: index as f64 * self.width, requests, violations, ttft_p95_ms, tpot_p95_ms }
        };
        self.windows.into_iter().map(window).collect()
    }
}

//! A pool of times in bounded memory.

use hdrhistogram::Histogram;

use super::describe::{TAIL_SHARE, samples_needed, student};
use super::share::rank_bounds;
use super::{Estimate, Risk};
use crate::metric::Statistic;

/// Where the tail begins is itself uncertain.
const TAIL_MARGIN: f64 = 1.5;

/// Of nanoseconds.
pub struct Pool(Histogram<u64>);

impl Pool {
    /// To four significant figures.
    pub fn fine() -> Self {
        Self(Histogram::new(4).expect("4 is among hdrhistogram's precisions"))
    }

    /// To two, in a hundredth of the memory.
    pub fn coarse() -> Self {
        Self(Histogram::new(2).expect("2 is among hdrhistogram's precisions"))
    }

    pub fn of(times_ms: impl IntoIterator<Item = f64>) -> Self {
        let mut pool = Self::fine();
        times_ms.into_iter().for_each(|time| pool.add(time));
        pool
    }

    pub fn add(&mut self, time_ms: f64) {
        let nanoseconds = (time_ms * 1e6 + 0.5) as u64;
        // `record` grows the histogram, and fails only near the end of u64.
        self.0.record(nanoseconds).unwrap_or_else(|_| self.0.saturating_record(nanoseconds));
    }

    pub fn absorb(&mut self, other: &Self) {
        // It cannot fail, since the histogram grows.
        let _ = self.0.add(&other.0);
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

    /// For a budget. The samples come from `requests` independent requests, and `failures` more rank as the slowest.
    pub fn estimate(&self, statistic: Statistic, requests: usize, failures: usize, risk: Risk) -> Estimate {
        let all = requests + failures;
        // The bucket's lower end, so that a time right at its budget is not over it.
        let at = |share: f64| {
            self.0.lowest_equivalent(self.0.value_at_quantile(share * all as f64 / requests as f64)) as f64 / 1e6
        };
        let estimate = match statistic {
            _ if requests == 0 => return Estimate::default(),
            Statistic::Percentile(percent) => {
                let (low, high) = rank_bounds(all, percent / 100.0, risk);
                let of_rank = |rank: usize| at((rank as f64 + 0.999) / all as f64);
                Estimate {
                    value: Some(at(percent / 100.0 - 1e-12)),
                    low: low.map(of_rank),
                    high: high.filter(|&rank| rank < requests).map(of_rank),
                }
            }
            Statistic::Mean => self.mean_of_slowest(1.0, requests as f64, risk),
            Statistic::Tail => {
                self.mean_of_slowest(TAIL_SHARE, requests as f64 * TAIL_SHARE / TAIL_MARGIN.powi(2), risk)
            }
        };
        if self.count() < samples_needed(statistic) {
            Estimate { low: estimate.low, ..Estimate::default() }
        } else {
            estimate
        }
    }

    fn mean_of_slowest(&self, share: f64, units: f64, risk: Risk) -> Estimate {
        let wanted = (self.0.len() as f64 * share).ceil();
        let (mut passed_over, mut sum, mut squares) = (self.0.len() as f64 - wanted, 0.0, 0.0);
        for bucket in self.0.iter_recorded() {
            let count = (bucket.count_at_value() as f64 - passed_over).max(0.0);
            passed_over -= bucket.count_at_value() as f64 - count;
            let time = self.0.lowest_equivalent(bucket.value_iterated_to()) as f64 / 1e6;
            (sum, squares) = (sum + count * time, squares + count * time * time);
        }
        let mean = sum / wanted;
        let error = ((squares / wanted - mean * mean).max(0.0) / (units - 1.0)).sqrt();
        let reach = |risk| student(risk, (units as usize).saturating_sub(1)) * error;
        Estimate::around(mean, reach(risk.false_failure), reach(risk.false_pass))
            .map(|time| if time < 0.0 { 0.0 } else { time })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimates_agree_with_the_values_and_rank_failures_as_slowest() {
        let (pool, risk) = (Pool::of((1..=1000).map(f64::from)), Risk { false_failure: 0.005, false_pass: 0.05 });
        let value = |statistic, failures| pool.estimate(statistic, 1000, failures, risk).value.unwrap().round();
        let p95 = Statistic::Percentile(95.0);
        assert_eq!([value(p95, 0), value(p95, 40), value(p95, 100)], [950.0, 988.0, 1000.0]);
        assert_eq!([value(Statistic::Mean, 0), value(Statistic::Tail, 0)], [500.0, 985.0]);
        let bounds = pool.estimate(p95, 1000, 0, risk).map(f64::round);
        assert_eq!(
            (bounds.low, bounds.high, pool.estimate(p95, 1000, 100, risk).high),
            (Some(931.0), Some(962.0), None)
        );
        assert!(Pool::of([150.0; 99]).estimate(p95, 99, 0, risk).is_under(150.0));
    }
}

//! When requests are due, counted from the first.

use latency_gate_core::plan::{Arrivals, Load, MOST_REQUESTS};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::trace::Arrival;

/// Enough requests in a round for a queue to form.
pub fn usual_count(load: &Load) -> usize {
    let count = match &load.arrivals {
        None => 4 * load.concurrency.unwrap_or(1),
        Some(Arrivals::Poisson(rate) | Arrivals::Constant(rate)) => (2.0 * rate) as usize,
        Some(Arrivals::Bursts { size, .. }) => return (2 * size).min(MOST_REQUESTS),
        Some(Arrivals::Trace { .. }) => 32,
    };
    count.clamp(16, MOST_REQUESTS)
}

/// `window` is the part of the trace to be played, if the arrivals are a trace's.
pub fn times_ms(arrivals: &Arrivals, count: usize, window: &[Arrival], random: &mut ChaCha8Rng) -> Vec<f64> {
    let each = |time: &dyn Fn(usize) -> f64| (0..count).map(time).collect();
    match *arrivals {
        Arrivals::Constant(rate) => each(&|index| index as f64 * 1e3 / rate),
        Arrivals::Bursts { size, every_ms } => each(&|index| (index / size) as f64 * every_ms),
        Arrivals::Trace { scale, .. } => window.iter().map(|arrival| arrival.at_ms / scale).collect(),
        Arrivals::Poisson(rate) => poisson_ms(rate, count, random),
    }
}

/// Exponential gaps, stretched to exactly the rate: a short run's own could be far off it.
pub fn poisson_ms(rate: f64, count: usize, random: &mut ChaCha8Rng) -> Vec<f64> {
    let mut clock = 0.0;
    let mut next = |_| {
        let now = clock;
        clock -= (1.0 - random.random::<f64>()).ln();
        now
    };
    let times: Vec<f64> = (0..count).map(&mut next).collect();
    let last = times.last().copied().filter(|&last| last > 0.0).unwrap_or(1.0);
    times.iter().map(|time| time / last * (count - 1) as f64 * 1e3 / rate).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use latency_gate_core::stats::describe::{deviation, mean};

    #[test]
    fn each_kind_of_load_keeps_its_schedule() {
        let times = |arrivals, count| times_ms(&arrivals, count, &[], &mut ChaCha8Rng::seed_from_u64(1));
        assert_eq!(times(Arrivals::Constant(4.0), 3), [0.0, 250.0, 500.0]);
        assert_eq!(times(Arrivals::Bursts { size: 2, every_ms: 900.0 }, 5), [0.0, 0.0, 900.0, 900.0, 1800.0]);
        assert_eq!(times(Arrivals::Poisson(4.0), 1), [0.0]);
        let gaps: Vec<f64> = times(Arrivals::Poisson(4.0), 5000).windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!((mean(&gaps) - 250.0).abs() < 1e-6 && (deviation(&gaps) / 250.0 - 1.0).abs() < 0.05);
    }
}

//! Counting: the share of requests that did something, and the ranks that bound a percentile.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal};

use super::{Estimate, Risk};

/// From this variance on, the normal curve is as good, and the exact sum converges too slowly.
const LARGE_VARIANCE: f64 = 1_000.0;

/// The chance of at most `count` in `of` tries.
fn chance_of_at_most(count: usize, of: usize, share: f64) -> f64 {
    let (mean, variance) = (of as f64 * share, of as f64 * share * (1.0 - share));
    match variance < LARGE_VARIANCE {
        true => Binomial::new(share, of as u64).map_or(1.0, |binomial| binomial.cdf(count as u64)),
        false => Normal::standard().cdf((count as f64 + 0.5 - mean) / variance.sqrt()),
    }
}

/// `count` in `of`, with Clopper and Pearson's interval.
pub fn share(count: usize, of: usize, risk: Risk) -> Estimate {
    let where_chance_is = |chance: f64, count: usize| {
        let halve = |(low, high): (f64, f64), _| match low.midpoint(high) {
            middle if chance_of_at_most(count, of, middle) > chance => (middle, high),
            middle => (low, middle),
        };
        (0..50).fold((0.0, 1.0), halve).1
    };
    match of {
        0 => Estimate::default(),
        _ => Estimate {
            value: Some(count as f64 / of as f64),
            low: Some(count.checked_sub(1).map_or(0.0, |fewer| where_chance_is(1.0 - risk.false_failure, fewer))),
            high: Some(where_chance_is(risk.false_pass, count)),
        },
    }
}

/// Whether `count` in `of` is surely a larger share than `other`, or without one than none at all.
pub fn is_surely_more([count, of]: [usize; 2], other: Option<[usize; 2]>, risk: Risk) -> bool {
    let most = other.map_or(Some(0.0), |[count, of]| share(count, of, risk).high);
    most.is_some_and(|most| share(count, of, risk).is_over(most))
}

/// The ranks, from 0, of the order statistics that a binomial test would accept as the quantile `share`.
pub fn rank_bounds(count: usize, share: f64, risk: Risk) -> (Option<usize>, Option<usize>) {
    let first_rank_past = |chance: f64| {
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if chance_of_at_most(middle, count, share) > chance { (low, middle) } else { (middle + 1, high) };
        }
        low
    };
    (
        first_rank_past(risk.false_failure).checked_sub(1),
        Some(first_rank_past(1.0 - risk.false_pass)).filter(|&rank| rank < count),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_have_their_known_intervals() {
        let risk = Risk { false_failure: 0.025, false_pass: 0.025 };
        for (count, of, low, high) in [
            (5, 20, 0.086_57, 0.491_05),
            (10, 1_000_000, 4.795e-6, 1.839e-5),
            (10_000, 1_000_000, 0.009_806, 0.010_197),
        ] {
            let found = share(count, of, risk);
            assert!(
                (found.low.unwrap() / low - 1.0).abs() < 1e-3 && (found.high.unwrap() / high - 1.0).abs() < 1e-3,
                "{found:?}"
            );
        }
        let none_in = |of| share(0, of, Risk { false_pass: 0.05, ..risk }).is_under(0.01);
        assert_eq!((none_in(298), none_in(299), share(3, 3, risk).high), (false, true, Some(1.0)));
    }
}

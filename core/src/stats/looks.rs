//! How many starts a verdict takes, and how much risk each look at the data may spend.

use super::{GROSS_FACTOR, Risk};

/// One pair of processes cannot show whether the known variance between processes holds.
pub const STARTS_TO_PASS: usize = 2;

/// Fewer agree by chance where an engine has two speeds, as after an autotuner's choice.
pub const STARTS_TO_FAIL: usize = 7;

/// For a whole report, at a true change of half the tolerance: half of the promised 1%, for noise that is not normal.
const FALSE_FAILURE: f64 = 0.005;

/// For each check. A report passes only if all checks do, so it needs no sharing between them.
const FALSE_PASS: f64 = 0.05;

/// Found by simulation: the independent looks that rounds growing by a factor of e are worth.
const LOOKS_A_FACTOR_E: f64 = 3.5;

/// Likewise for passes, which must all hold at one and the same look.
const LOOKS_TO_PASS: f64 = 4.0;

/// A run is judged after every round, and each of those looks is a chance to err.
#[derive(Debug, Clone, Copy)]
pub struct Looks {
    /// `None` for data that is looked at once.
    most_rounds: Option<usize>,
    is_last: bool,
    other_tests: usize,
    comparisons: usize,
}

impl Looks {
    pub fn up_to(most_rounds: usize) -> Self {
        Self { most_rounds: Some(most_rounds), is_last: false, ..Self::once() }
    }

    /// For data that is already complete.
    pub fn once() -> Self {
        Self { most_rounds: None, is_last: true, other_tests: 0, comparisons: 1 }
    }

    /// For a run that may send no more requests.
    pub fn last(self) -> Self {
        Self { is_last: true, ..self }
    }

    /// Leaves their share of the risk to tests that are judged elsewhere.
    pub fn beside(self, other_tests: usize) -> Self {
        Self { other_tests, ..self }
    }

    /// Shares the risk of a false failure among that many comparisons of one candidate.
    pub fn for_each_of(self, comparisons: usize) -> Self {
        Self { comparisons, ..self }
    }

    /// What each of `tests` tests may spend at each look.
    pub fn risk(self, tests: usize) -> Risk {
        let tests = (tests.max(1) as f64 + self.other_tests as f64) * self.comparisons as f64;
        // Close looks see nearly the same data, so their risk grows with the logarithm of the rounds that they span.
        let worth = |most: usize| 1.0 + LOOKS_A_FACTOR_E * (most as f64 / STARTS_TO_FAIL as f64).ln().max(0.0);
        Risk {
            false_failure: FALSE_FAILURE / tests / self.most_rounds.map_or(1.0, worth),
            false_pass: FALSE_PASS / self.most_rounds.map_or(1.0, |_| LOOKS_TO_PASS),
        }
    }

    /// The factor by which a figure from so many starts must be past its limit in order to fail.
    ///
    /// With too few, that is possible only where no more can be had, and by more than a slow core could explain.
    pub fn least_excess(self, starts: usize) -> f64 {
        match starts {
            STARTS_TO_FAIL.. => 1.0,
            _ if self.is_last => GROSS_FACTOR,
            _ => f64::INFINITY,
        }
    }

    /// Whether what so many starts agree on is confirmed.
    pub fn confirms(self, starts: usize) -> bool {
        self.least_excess(starts).is_finite()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_risk_is_shared_among_the_tests_and_by_the_span_of_the_looks() {
        let Risk { false_failure, false_pass } = Looks::up_to(40).risk(6);
        assert!((false_failure * 6.0 * 7.100_4 - 0.005).abs() < 1e-6 && false_pass == 0.0125);
        assert_eq!(Looks::once().risk(2), Risk { false_failure: 0.0025, false_pass: 0.05 });
    }

    #[test]
    fn few_starts_fail_only_what_is_gross_and_only_where_no_more_can_be_had() {
        let live = Looks::up_to(40);
        assert_eq!([6, 7].map(|starts| live.least_excess(starts)), [f64::INFINITY, 1.0]);
        assert_eq!([live.last(), Looks::once()].map(|looks| looks.least_excess(2)), [1.5; 2]);
    }
}

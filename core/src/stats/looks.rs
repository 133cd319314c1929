//! When the data may be looked at, and how much risk each look may spend.

use super::Risk;

/// Before this many rounds, their own spread says little, and only sides that take turns are looked at.
pub const FIRST_LOOK: usize = 6;

/// Below this many rounds, luck with cores can make one side look steadily slower, unless it is allowed for.
pub const ROUNDS_TO_FAIL: usize = 10;

/// For a whole report: half of the promised 1%, as a margin for noise that is not normal.
const FALSE_FAILURE: f64 = 0.005;

/// For each check. A report passes only if all checks do, so it needs no sharing between them.
const FALSE_PASS: f64 = 0.05;

/// Found by simulation: the independent looks that rounds growing by a factor of e are worth.
const LOOKS_A_FACTOR_E: f64 = 3.5;

/// The round counts at which a verdict may be given, fixed before measuring.
#[derive(Debug, Clone)]
pub struct Looks {
    rounds: Vec<usize>,
    other_tests: usize,
    comparisons: usize,
}

impl Looks {
    /// 6, 8, 10, 12, 16, 20, 26, 32, 40 and on by a quarter each, ending at `most_rounds`.
    pub fn up_to(most_rounds: usize) -> Self {
        let next = |rounds: &usize| Some(rounds.checked_add(rounds / 4)?.next_multiple_of(2));
        let planned =
            [FIRST_LOOK, 8, ROUNDS_TO_FAIL, 12, 16, 20, 26].into_iter().chain(std::iter::successors(Some(32), next));
        Self {
            rounds: planned.take_while(|&rounds| rounds < most_rounds).chain([most_rounds]).collect(),
            other_tests: 0,
            comparisons: 1,
        }
    }

    /// Also after 2, 3, 4 and 5 rounds, for sides that take turns.
    pub fn early(self) -> Self {
        Self { rounds: (2..FIRST_LOOK).chain(self.rounds).collect(), ..self }
    }

    /// For data that is already complete.
    pub fn once() -> Self {
        Self { rounds: vec![ROUNDS_TO_FAIL], other_tests: 0, comparisons: 1 }
    }

    /// Leaves their share of the risk to tests that are judged elsewhere.
    pub fn beside(self, other_tests: usize) -> Self {
        Self { other_tests, ..self }
    }

    /// Shares the risk of a false failure among that many comparisons of one candidate.
    pub fn for_each_of(self, comparisons: usize) -> Self {
        Self { comparisons, ..self }
    }

    pub fn includes(&self, rounds: usize) -> bool {
        self.rounds.contains(&rounds)
    }

    pub fn is_last(&self, rounds: usize) -> bool {
        self.after(rounds).is_none()
    }

    /// The next look.
    pub fn after(&self, rounds: usize) -> Option<usize> {
        self.rounds.iter().copied().find(|&look| look > rounds)
    }

    /// What each of `tests` tests may spend at each look.
    pub fn risk(&self, tests: usize) -> Risk {
        let tests = (tests.max(1) as f64 + self.other_tests as f64) * self.comparisons as f64;
        // The early looks leave room for luck, and together are worth about one more.
        Risk {
            false_failure: FALSE_FAILURE / tests / self.worth(ROUNDS_TO_FAIL - 2),
            false_pass: FALSE_PASS / self.worth(FIRST_LOOK - 2),
        }
    }

    /// How many independent looks those from `first` on are worth. Close looks see nearly the same data, so their
    /// risk grows with the logarithm of the rounds that they span, and hardly with their number.
    fn worth(&self, first: usize) -> f64 {
        let [_, .., last] = self.rounds[..] else { return 1.0 };
        1.0 + LOOKS_A_FACTOR_E * (last as f64 / first as f64).ln().max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_risk_is_shared_among_the_tests_and_by_the_span_of_the_looks() {
        let Risk { false_failure, false_pass } = Looks::up_to(40).risk(6);
        assert!((false_failure * 6.0 * 6.633_0 - 0.005).abs() < 1e-6 && (false_pass * 9.059_0 - 0.05).abs() < 1e-6);
        assert_eq!(Looks::once().risk(2), Risk { false_failure: 0.0025, false_pass: 0.05 });
    }

    #[test]
    fn the_last_round_is_always_a_look() {
        assert_eq!(Looks::up_to(70).rounds, [6, 8, 10, 12, 16, 20, 26, 32, 40, 50, 62, 70]);
        assert_eq!(Looks::up_to(10).early().rounds, [2, 3, 4, 5, 6, 8, 10]);
    }
}

//! When the data may be looked at, and how much risk each look may spend.

use super::Risk;

/// Before this many rounds, only the time limit brings a look.
pub const FIRST_LOOK: usize = 6;

/// Below this many rounds, luck with cores can make one side look steadily slower.
pub const ROUNDS_TO_FAIL: usize = 10;

/// For a whole report: half of the promised 1%, as a margin for noise that is not normal.
const FALSE_FAILURE: f64 = 0.005;

/// For each check. A report passes only if all checks do, so it needs no sharing between them.
const FALSE_PASS: f64 = 0.05;

/// The round counts at which a verdict may be given, fixed before measuring.
#[derive(Debug, Clone)]
pub struct Looks {
    rounds: Vec<usize>,
    other_tests: usize,
}

impl Looks {
    /// 6, 10, 16, 26, 40, 64, 104 and so on, ending at `most_rounds`.
    pub fn up_to(most_rounds: usize) -> Self {
        let later = std::iter::successors(Some((40_usize, 64)), |&(a, b)| Some((b, a.checked_add(b)?)));
        let planned = [FIRST_LOOK, ROUNDS_TO_FAIL, 16, 26].into_iter().chain(later.map(|(rounds, _)| rounds));
        Self {
            rounds: planned.take_while(|&rounds| rounds < most_rounds).chain([most_rounds]).collect(),
            other_tests: 0,
        }
    }

    /// For data that is already complete.
    pub fn once() -> Self {
        Self { rounds: vec![ROUNDS_TO_FAIL], other_tests: 0 }
    }

    /// Leaves their share of the risk to tests that are judged elsewhere.
    pub fn beside(self, other_tests: usize) -> Self {
        Self { other_tests, ..self }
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
        let failing_looks = self.rounds.iter().filter(|&&rounds| rounds >= ROUNDS_TO_FAIL).count();
        Risk {
            false_failure: FALSE_FAILURE
                / (tests.max(1) as f64 + self.other_tests as f64)
                / failing_looks.max(1) as f64,
            false_pass: FALSE_PASS / self.rounds.len() as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::describe::student;

    #[test]
    fn six_checks_over_five_looks_match_the_worked_example() {
        let looks = Looks::up_to(40);
        assert_eq!(looks.rounds, [6, 10, 16, 26, 40]);
        let risk = looks.risk(6);
        let critical =
            |risk| looks.rounds.iter().map(|n| (student(risk, n - 1) * 100.0).round() / 100.0).collect::<Vec<_>>();
        assert_eq!(critical(risk.false_failure)[1..], [5.43, 4.51, 4.07, 3.86]);
        assert_eq!(critical(risk.false_pass), [3.36, 2.82, 2.60, 2.49, 2.43]);
    }

    #[test]
    fn the_last_round_is_always_a_look() {
        assert_eq!(Looks::up_to(120).rounds, [6, 10, 16, 26, 40, 64, 104, 120]);
        assert_eq!(Looks::up_to(10).rounds, [6, 10]);
    }
}

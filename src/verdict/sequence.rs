//! When to look at the rounds so far, and when to stop.

use std::collections::BTreeSet;

use latency_gate_core::stats::looks::{Looks, ROUNDS_TO_FAIL};

use super::{CheckResult, Verdict};

/// The results of a run that is judged at planned looks.
pub struct Sequence<'a> {
    pub results: Vec<CheckResult>,
    looks: &'a Looks,
    /// False where a failure may yet be put down to the base branch, so that the other checks still matter.
    stop_at_failure: bool,
    /// Time ran out on something that looks slower, and the run goes on to where it can fail.
    overtime: bool,
}

impl<'a> Sequence<'a> {
    pub fn new(looks: &'a Looks, stop_at_failure: bool) -> Self {
        Self { results: Vec::new(), looks, stop_at_failure, overtime: false }
    }

    /// `out_of_time` says that two more rounds would pass the time limit.
    pub fn is_look(&self, rounds: usize, out_of_time: bool) -> bool {
        match self.overtime {
            true => rounds >= ROUNDS_TO_FAIL,
            // After an even number of rounds, each side was loaded first equally often.
            false => self.looks.includes(rounds) || out_of_time && rounds.is_multiple_of(2),
        }
    }

    /// Takes in a look's results, and says whether the run is over.
    pub fn look(&mut self, judged: Vec<CheckResult>, rounds: usize, out_of_time: bool) -> bool {
        for new in judged {
            match self.results.iter_mut().find(|old| old.is_same_check(&new)) {
                // Each look has paid for its own risk, so a decision stands unless a later look fails the check.
                // A share passes on what has been seen, so later requests can take that back.
                Some(old)
                    if old.open
                        || new.is_of_a_share()
                        || new.verdict == old.verdict
                        || new.verdict == Verdict::Regression =>
                {
                    *old = new
                }
                Some(_) => {}
                None => self.results.push(new),
            }
        }
        let failed = self.results.iter().any(|result| result.verdict == Verdict::Regression);
        if failed && self.stop_at_failure || self.open_subjects().is_empty() || self.looks.is_last(rounds) {
            return true;
        }
        let looks_slower = |result: &CheckResult| result.open && result.leans_over_a_limit();
        self.overtime = out_of_time && rounds < ROUNDS_TO_FAIL && self.results.iter().any(looks_slower);
        out_of_time && !self.overtime
    }

    /// The subjects that more rounds could still decide.
    pub fn open_subjects(&self) -> BTreeSet<&str> {
        self.results.iter().filter(|result| result.open).map(|result| result.subject.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Figures;
    use latency_gate_core::stats::Estimate;

    fn result(subject: &str, verdict: Verdict, change: f64) -> CheckResult {
        let figures = Figures { change: Some(Estimate::around(change, 0.03, 0.03)), ..Figures::default() };
        let open = verdict == Verdict::Inconclusive;
        CheckResult { subject: subject.into(), verdict, open, figures, tolerance: Some(0.05), ..CheckResult::default() }
    }

    #[test]
    fn a_decision_stands_while_other_subjects_go_on() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, true);
        assert!(!sequence.look(
            vec![result("a", Verdict::Pass, 0.0), result("b", Verdict::Inconclusive, 0.04)],
            6,
            false
        ));
        assert_eq!(sequence.open_subjects(), ["b"].into());
        assert!(sequence.look(
            vec![result("a", Verdict::Inconclusive, 0.03), result("b", Verdict::Pass, 0.0)],
            10,
            false
        ));
        assert!(sequence.results.iter().all(|result| result.verdict == Verdict::Pass));
    }

    #[test]
    fn a_failure_ends_the_run_unless_it_may_be_the_bases() {
        let looks = Looks::up_to(40);
        let judged = || vec![result("a", Verdict::Regression, 0.2), result("b", Verdict::Inconclusive, 0.04)];
        assert!(Sequence::new(&looks, true).look(judged(), 10, false));
        assert!(!Sequence::new(&looks, false).look(judged(), 10, false));
    }

    #[test]
    fn the_time_limit_does_not_let_a_slower_candidate_go() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, true);
        assert!(!sequence.is_look(3, true) && sequence.is_look(4, true) && !sequence.is_look(4, false));
        assert!(!sequence.look(vec![result("a", Verdict::Inconclusive, 0.2)], 4, true));
        assert!(!sequence.is_look(6, true) && sequence.is_look(10, true));
        assert!(sequence.look(vec![result("a", Verdict::Inconclusive, 0.06)], 10, true));
        assert!(Sequence::new(&looks, true).look(vec![result("a", Verdict::Inconclusive, 0.04)], 4, true));
    }
}

//! When to look at the rounds so far, and when to stop.

use std::collections::BTreeSet;

use crate::judge::{About, CheckResult, Limit, Outlook, Verdict};
use crate::stats::looks::{Looks, ROUNDS_TO_FAIL};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AtFailure {
    Stop,
    /// The failure may yet be excused, so the other checks still matter.
    GoOn,
    /// Only a broken budget may yet be excused.
    StopUnlessOfBudget,
}

impl AtFailure {
    /// Whether one of the results has failed for good.
    pub fn ends_the_run(self, results: &[CheckResult]) -> bool {
        let is_final = |result: &CheckResult| match self {
            Self::Stop => result.verdict() == Verdict::Regression,
            Self::GoOn => false,
            Self::StopUnlessOfBudget => {
                result.breaches().any(|breach| breach.limit != Limit::Budget && result.excuse_for(breach).is_none())
            }
        };
        results.iter().any(is_final)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Progress {
    pub rounds: usize,
    pub room: Room,
}

/// Whether there is room for two more rounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Room {
    /// And a round takes only moments.
    Ample,
    Enough,
    OutOfTime,
    /// An endpoint may not be sent that many more.
    OutOfRequests,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Measuring,
    /// Time ran out on something that looks slower, and the run goes on to where it can fail.
    Overtime,
    Over,
}

/// The results of a run that is judged at planned looks.
pub struct Sequence<'a> {
    results: Vec<CheckResult>,
    looks: &'a Looks,
    at_failure: AtFailure,
    stage: Stage,
    /// Rounds that held only one subject, and so may be missing from any result.
    narrow_rounds: usize,
}

impl<'a> Sequence<'a> {
    pub fn new(looks: &'a Looks, at_failure: AtFailure) -> Self {
        Self { results: Vec::new(), looks, at_failure, stage: Stage::Measuring, narrow_rounds: 0 }
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    pub fn is_look(&self, Progress { rounds, room }: Progress) -> bool {
        match self.stage {
            Stage::Measuring if self.looks.is_last(rounds) => true,
            // After an even number of rounds, each side was loaded first equally often.
            Stage::Measuring => {
                self.looks.includes(rounds) || !matches!(room, Room::Ample | Room::Enough) && rounds.is_multiple_of(2)
            }
            Stage::Overtime => self.looks.includes(rounds),
            Stage::Over => false,
        }
    }

    /// The open result that is nearest to a failure which would end the run, with the share of the way that it has come.
    pub fn prime_suspect(&self) -> Option<(&CheckResult, f64)> {
        let nearness = |result: &CheckResult| {
            let (tolerance, change) = result.evidence.tolerance.zip(result.evidence.figures.change)?;
            let margin = change.value? - tolerance;
            (margin > 0.0).then_some(margin / (change.value? - change.low?))
        };
        let suspects =
            self.open_results()?.filter(|result| self.at_failure != AtFailure::GoOn && result.is_undecided());
        suspects.filter_map(|result| Some((result, nearness(result)?))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn count_narrow_round(&mut self) {
        self.narrow_rounds += 1;
    }

    /// Takes in the results of a look.
    pub fn look(&mut self, judged: Vec<CheckResult>, progress: Progress) {
        for new in judged {
            match self.results.iter_mut().find(|old| old.is_same_check(&new)) {
                Some(old) if stands(old, &new) => {}
                Some(old) => *old = new,
                None => self.results.push(new),
            }
        }
        self.stage = self.next_stage(progress);
    }

    fn next_stage(&self, Progress { rounds, room }: Progress) -> Stage {
        let outlook = self.results.iter().filter(|result| result.is_open()).map(CheckResult::outlook).max();
        // A report that names all that got slower is worth a few moments.
        let awaits_more_failures =
            room == Room::Ample && rounds < ROUNDS_TO_FAIL && outlook > Some(Outlook::WithinLimits);
        let has_its_answer = self.at_failure.ends_the_run(&self.results) && !awaits_more_failures;
        if has_its_answer || outlook.is_none() || self.looks.is_last(rounds) {
            return Stage::Over;
        }
        let lacks_rounds_to_fail = rounds < ROUNDS_TO_FAIL + self.narrow_rounds;
        match (room, outlook) {
            (Room::Ample | Room::Enough, _) => Stage::Measuring,
            (Room::OutOfTime, Some(Outlook::FarSlower)) => Stage::Overtime,
            (_, Some(Outlook::Slower | Outlook::FarSlower)) if lacks_rounds_to_fail => Stage::Overtime,
            _ => Stage::Over,
        }
    }

    /// `None` before the first look.
    pub fn open_results(&self) -> Option<impl Iterator<Item = &CheckResult>> {
        (!self.results.is_empty()).then(|| self.results.iter().filter(|result| result.is_open()))
    }

    /// The subjects that more rounds could still decide; `None` before the first look.
    pub fn open_subjects(&self) -> Option<BTreeSet<&str>> {
        Some(self.open_results()?.map(|result| result.subject.as_str()).collect())
    }

    pub fn results(&self) -> &[CheckResult] {
        &self.results
    }

    pub fn into_results(self) -> Vec<CheckResult> {
        self.results
    }
}

/// Each look has paid for its own risk, so a decision stands where a later interval is merely wider.
fn stands(old: &CheckResult, new: &CheckResult) -> bool {
    match (old.verdict(), new.verdict()) {
        (Verdict::Regression, later) => later != Verdict::Regression,
        (Verdict::Pass, Verdict::Inconclusive) if !old.evidence.is_thin => {
            new.breaches().next().is_none() && new.reservations().all(|found| found.about == About::Interval)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::samples::{doubt, over_tolerance, result, undecided};
    use crate::judge::{Evidence, Finding};

    fn of(subject: &str, findings: impl IntoIterator<Item = Finding>) -> CheckResult {
        CheckResult { subject: subject.into(), ..result(findings) }
    }

    fn after(rounds: usize) -> Progress {
        Progress { rounds, room: Room::Enough }
    }

    fn late(rounds: usize) -> Progress {
        Progress { rounds, room: Room::OutOfTime }
    }

    #[test]
    fn only_undecided_subjects_are_measured_on() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        assert_eq!(sequence.open_subjects(), None);
        sequence.look(vec![of("a", []), of("b", [undecided(false)]), of("c", [doubt()])], after(6));
        assert!(!sequence.is_over());
        assert_eq!(sequence.open_subjects(), Some(["b"].into()));
        sequence.look(vec![of("b", [])], after(10));
        assert!(sequence.is_over() && !sequence.is_look(after(16)));
        assert_eq!(sequence.into_results(), [of("a", []), of("b", []), of("c", [doubt()])]);
    }

    #[test]
    fn a_decision_stands_against_a_wider_interval_and_not_against_a_failure_or_a_doubt() {
        let excused = || vec![over_tolerance(1.1), Finding::SendLag { limit: Limit::Tolerance(None), up_to: 2.0 }];
        for (first, later, kept) in [
            (vec![], vec![undecided(true)], vec![]),
            (vec![], vec![undecided(true), doubt()], vec![undecided(true), doubt()]),
            (vec![], vec![Finding::ShareLooksOver], vec![Finding::ShareLooksOver]),
            (vec![], excused(), excused()),
            (vec![], vec![over_tolerance(1.1)], vec![over_tolerance(1.1)]),
            (vec![over_tolerance(1.1)], vec![], vec![over_tolerance(1.1)]),
            (vec![over_tolerance(1.1)], vec![over_tolerance(1.2)], vec![over_tolerance(1.2)]),
            (vec![doubt()], vec![], vec![]),
        ] {
            let looks = Looks::up_to(40);
            let mut sequence = Sequence::new(&looks, AtFailure::GoOn);
            let other_check = || CheckResult { check: "tpot.p50".into(), ..result([undecided(false)]) };
            sequence.look(vec![other_check(), result(first)], after(10));
            sequence.look(vec![other_check(), result(later)], after(16));
            assert_eq!(sequence.into_results(), [other_check(), result(kept)]);
        }
    }

    #[test]
    fn a_failure_ends_the_run_unless_it_may_be_excused() {
        let looks = Looks::up_to(40);
        let is_over = |at_failure| {
            let mut sequence = Sequence::new(&looks, at_failure);
            sequence.look(vec![of("a", [over_tolerance(1.1)]), of("b", [undecided(false)])], after(10));
            sequence.is_over()
        };
        assert!(is_over(AtFailure::Stop) && is_over(AtFailure::StopUnlessOfBudget) && !is_over(AtFailure::GoOn));
        assert!(!AtFailure::StopUnlessOfBudget.ends_the_run(&[result([Finding::OverBudget { excess: 2.0 }])]));
    }

    #[test]
    fn a_result_that_waited_for_another_still_gets_its_rounds_to_fail() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        (0..5).for_each(|_| sequence.count_narrow_round());
        sequence.look(vec![result([undecided(true)])], late(12));
        assert!(!sequence.is_over());
        sequence.look(vec![result([undecided(true)])], late(16));
        assert!(sequence.is_over());
    }

    #[test]
    fn a_pass_on_few_requests_is_looked_at_again_while_there_is_time() {
        let thin = || CheckResult { evidence: Evidence { is_thin: true, ..result([]).evidence }, ..result([]) };
        let looks = Looks::up_to(40).early();
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        sequence.look(vec![thin()], after(2));
        assert!(!sequence.is_over());
        sequence.look(vec![result([undecided(false)])], after(3));
        assert!(!sequence.is_over());
        sequence.look(vec![thin()], late(4));
        assert!(sequence.is_over());
    }

    #[test]
    fn an_early_failure_waits_for_others_that_look_slower_only_where_rounds_are_cheap() {
        let looks = Looks::up_to(40).early();
        let is_over = |rounds, room, looks_slower| {
            let mut sequence = Sequence::new(&looks, AtFailure::Stop);
            sequence.look(
                vec![of("a", [over_tolerance(2.0)]), of("b", [undecided(looks_slower)])],
                Progress { rounds, room },
            );
            sequence.is_over()
        };
        assert!(!is_over(2, Room::Ample, true));
        assert!(is_over(2, Room::Ample, false) && is_over(2, Room::Enough, true) && is_over(10, Room::Ample, true));
    }

    #[test]
    fn the_last_look_ends_the_run() {
        let looks = Looks::up_to(16);
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        sequence.look(vec![result([undecided(true)])], after(16));
        assert!(sequence.is_over());
    }

    #[test]
    fn the_time_limit_does_not_let_a_slower_candidate_go() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        assert!(!sequence.is_look(late(3)) && sequence.is_look(late(4)));
        assert!(!sequence.is_look(after(4)) && sequence.is_look(after(6)));
        sequence.look(vec![result([undecided(true)])], late(4));
        assert!(!sequence.is_over() && !sequence.is_look(late(7)) && sequence.is_look(late(10)));
        sequence.look(vec![result([undecided(true)])], late(10));
        assert!(sequence.is_over());
    }

    #[test]
    fn a_tail_that_looks_far_slower_goes_on_from_look_to_look_while_requests_may_be_sent() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, AtFailure::Stop);
        sequence.look(vec![result([Finding::FarSlowerOnFewSamples])], late(10));
        assert!(!sequence.is_look(late(14)) && sequence.is_look(late(16)));
        sequence
            .look(vec![result([Finding::FarSlowerOnFewSamples])], Progress { rounds: 16, room: Room::OutOfRequests });
        assert!(sequence.is_over());
    }

    #[test]
    fn the_time_limit_ends_a_run_in_which_nothing_open_looks_slower() {
        let looks = Looks::up_to(40);
        let mut sequence = Sequence::new(&looks, AtFailure::GoOn);
        sequence.look(vec![of("a", [undecided(false)]), of("b", [over_tolerance(2.0)])], late(4));
        assert!(sequence.is_over());
    }
}

//! The search for the commit that made a check slower.
//!
//! Commits are places in a line: 0 is the good one, and the last is the bad one. The line is cut into stretches,
//! each with its own measured change, and the most suspicious one is cut again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::judge::{Verdict, speed_up};
use crate::stats::Estimate;

/// A culprit surely holds this share of the whole slowdown.
const CULPRITS_SHARE: f64 = 1.0 / 3.0;
/// Runs that may end undecided before the search gives up.
const MOST_UNDECIDED_RUNS: usize = 3;

/// The commits after `from`, up to and with `to`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub from: usize,
    pub to: usize,
    pub change: Estimate,
    /// Against [`Search::least_change`].
    pub verdict: Verdict,
    /// It was measured in a run of its own, after it had been picked. So its change is not the largest of many.
    pub is_confirmed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Search {
    /// From the good commit to the bad one.
    pub whole: Estimate,
    /// In order, and without gaps.
    stretches: Vec<Stretch>,
    undecided_runs: usize,
    /// A search that is resumed tries them again, since the cause may have been fixed.
    #[serde(skip)]
    cannot_run: BTreeSet<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    /// These commits in one run, and each one's change from the one before.
    Measure(Vec<usize>),
    Answer(Answer),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    /// It has one commit, or else all but its last cannot run.
    Culprit(Stretch),
    /// No commit holds a culprit's share.
    Spread,
    /// With the most suspicious stretch.
    Undecided(Stretch),
}

impl Search {
    /// `last` is the bad commit's place.
    pub fn new(last: usize, whole: Estimate) -> Self {
        let all = Stretch { from: 0, to: last, change: whole, verdict: Verdict::Regression, is_confirmed: false };
        Self { whole, stretches: vec![all], undecided_runs: 0, cannot_run: BTreeSet::new() }
    }

    /// What a commit must be surely slower by to be named.
    pub fn least_change(&self) -> f64 {
        let whole = self.whole.value.unwrap_or_default();
        let share = (1.0 + whole).powf(CULPRITS_SHARE) - 1.0;
        // Mere linking can move a build by a third of a small slowdown.
        share.max(speed_up::LEAST.min(whole / 2.0))
    }

    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    pub fn step_over(&mut self, place: usize) {
        self.cannot_run.insert(place);
    }

    /// A run is to have up to `sides` commits, and at least three where there are so many.
    pub fn next(&self, sides: usize) -> Next {
        let suspects = self.suspects();
        let is_closed = |stretch: &&Stretch| stretch.is_confirmed && self.inside(stretch).is_empty();
        if let Some(&culprit) = suspects.iter().filter(is_closed).find(|found| found.verdict == Verdict::Regression) {
            return Next::Answer(Answer::Culprit(culprit));
        }
        let Some(&likeliest) = suspects.first() else { return Next::Answer(Answer::Spread) };
        match suspects.iter().find(|stretch| !is_closed(stretch)) {
            Some(open) if self.undecided_runs < MOST_UNDECIDED_RUNS || open.verdict == Verdict::Regression => {
                Next::Measure(self.cuts(open, sides))
            }
            _ => Next::Answer(Answer::Undecided(likeliest)),
        }
    }

    /// Takes in a run of the commits at `places`, with a change and a verdict for each but the first.
    pub fn learn(&mut self, places: &[usize], changes: &[(Estimate, Verdict)]) {
        let Some(old) = self.stretches.iter().position(|stretch| places.first() == Some(&stretch.from)) else { return };
        let is_confirmed = places.len() == 2;
        let stretch = |(ends, &(change, verdict)): (&[usize], &(Estimate, Verdict))| Stretch {
            from: ends[0],
            to: ends[1],
            change,
            verdict,
            is_confirmed,
        };
        self.stretches.splice(old..=old, places.windows(2).zip(changes).map(stretch));
        if Verdict::worst(changes.iter().map(|&(_, verdict)| verdict)) == Verdict::Inconclusive {
            self.undecided_runs += 1;
        }
    }

    /// The likeliest first.
    fn suspects(&self) -> Vec<Stretch> {
        let least = self.least_change().ln_1p();
        let mut suspects: Vec<(f64, Stretch)> =
            self.lasting().into_iter().zip(self.stretches.iter().copied()).collect();
        suspects.retain(|&(lasting, stretch)| match stretch.verdict {
            Verdict::Pass => false,
            Verdict::Regression => lasting > least / 2.0,
            Verdict::Inconclusive | Verdict::Error => true,
        });
        suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
        suspects.into_iter().map(|(_, stretch)| stretch).collect()
    }

    /// The logarithm of each stretch's change, less what only gives an earlier gain back or is undone later.
    ///
    /// Each gain cancels against the slowdown that is nearest to it in size, as a revert's does.
    fn lasting(&self) -> Vec<f64> {
        // A run stops as soon as a stretch is cleared, often by chance, so only a sure gain counts as one.
        let logarithm = |stretch: &Stretch| match stretch.change.value.unwrap_or_default().ln_1p() {
            gain if stretch.change.is_under(-speed_up::LEAST) => gain,
            other => other.max(0.0),
        };
        let mut changes: Vec<f64> = self.stretches.iter().map(logarithm).collect();
        loop {
            let gains = (0..changes.len()).filter(|&place| changes[place] < 0.0);
            let Some(gain) = gains.min_by(|&a, &b| changes[a].total_cmp(&changes[b])) else { return changes };
            let distance = |place: usize| (changes[place] + changes[gain]).abs();
            let slowdowns = (0..changes.len()).filter(|&place| changes[place] > 0.0);
            let Some(slowdown) = slowdowns.min_by(|&a, &b| distance(a).total_cmp(&distance(b))) else { return changes };
            let cancelled = changes[slowdown].min(-changes[gain]);
            changes[slowdown] -= cancelled;
            changes[gain] += cancelled;
        }
    }

    fn inside(&self, stretch: &Stretch) -> Vec<usize> {
        (stretch.from + 1..stretch.to).filter(|place| !self.cannot_run.contains(place)).collect()
    }

    /// Its ends, and evenly spaced commits between them.
    fn cuts(&self, stretch: &Stretch, sides: usize) -> Vec<usize> {
        let inside = self.inside(stretch);
        let parts = (sides.max(3) - 1).min(inside.len() + 1);
        let mut places = vec![stretch.from, stretch.to];
        // Spaced among all commits, so that one which cannot run moves only its own cut, and no build is wasted.
        for part in 1..parts {
            let ideal = stretch.from + (stretch.to - stretch.from) * part / parts;
            let free = inside.iter().copied().filter(|place| !places.contains(place));
            places.extend(free.min_by_key(|place| place.abs_diff(ideal)));
        }
        places.sort_unstable();
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over 50 commits, whose changes are known to within `noise`. Also gives the commits that were measured.
    fn search(changes: &[(usize, f64)], broken: &[usize], noise: f64) -> (Answer, BTreeSet<usize>) {
        let level = |place| changes.iter().filter(|(at, _)| *at <= place).map(|(_, by)| 1.0 + by).product::<f64>();
        let change = |from, to| Estimate::around(level(to) / level(from) - 1.0, noise, noise);
        let (mut search, mut measured) = (Search::new(50, change(0, 50)), BTreeSet::new());
        loop {
            let places = match search.next(5) {
                Next::Answer(answer) => return (answer, measured),
                Next::Measure(places) => places,
            };
            if let Some(&place) = places.iter().find(|place| broken.contains(place)) {
                search.step_over(place);
                continue;
            }
            let least = search.least_change();
            let judged = |ends: &[usize]| {
                let change = change(ends[0], ends[1]);
                (change, crate::judge::against_tolerance(change, least, 1.0))
            };
            search.learn(&places, &places.windows(2).map(judged).collect::<Vec<_>>());
            measured.extend(places);
        }
    }

    fn culprit(changes: &[(usize, f64)], broken: &[usize]) -> Option<(usize, usize)> {
        let Answer::Culprit(stretch) = search(changes, broken, 0.01).0 else { return None };
        Some((stretch.from, stretch.to))
    }

    #[test]
    fn every_place_is_found_with_about_a_dozen_builds() {
        for place in 1..=50 {
            assert_eq!(culprit(&[(place, 0.1)], &[]), Some((place - 1, place)));
            assert!(search(&[(place, 0.1)], &[], 0.01).1.len() <= 11);
        }
    }

    #[test]
    fn commits_that_cannot_run_hide_the_culprit_only_beside_it() {
        assert_eq!(culprit(&[(30, 0.1)], &[25, 31]), Some((29, 30)));
        assert_eq!(culprit(&[(30, 0.1)], &[29, 30]), Some((28, 31)));
        assert_eq!(culprit(&[(30, 0.1)], &Vec::from_iter(1..50)), Some((0, 50)));
    }

    #[test]
    fn a_slowdown_that_was_undone_or_that_gave_a_gain_back_is_not_the_culprit() {
        assert_eq!(culprit(&[(5, 0.5), (20, 1.0 / 1.5 - 1.0), (44, 0.1)], &[]), Some((43, 44)));
        assert_eq!(culprit(&[(5, -0.5), (20, 1.0), (44, 0.1)], &[]), Some((43, 44)));
        assert_eq!(culprit(&[(5, 0.1), (20, -0.5), (30, 1.0)], &[]), Some((4, 5)));
        assert_eq!(culprit(&[(5, 0.5), (20, 1.1 / 1.5 - 1.0)], &[]), Some((4, 5)));
    }

    #[test]
    fn of_two_slowdowns_the_larger_is_named() {
        assert_eq!(culprit(&[(5, 0.08), (40, 0.12)], &[]), Some((39, 40)));
    }

    #[test]
    fn many_small_slowdowns_have_no_culprit_wherever_they_lie() {
        for places in [1..51, 20..30] {
            let each = 0.2 / places.len() as f64;
            assert_eq!(search(&Vec::from_iter(places.map(|place| (place, each))), &[], 0.01).0, Answer::Spread);
        }
    }

    #[test]
    fn noise_names_no_culprit_and_does_not_call_a_slowdown_spread() {
        let Answer::Undecided(likeliest) = search(&[(30, 0.1)], &[], 0.095).0 else { panic!() };
        assert!((likeliest.from + 1..=likeliest.to).contains(&30));
    }
}

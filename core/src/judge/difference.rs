//! How much larger some figure of a request is on the candidate's side, such as its untimed work.

use std::collections::BTreeMap;

use super::Comparison;
use crate::observations::{Observations, Subject};
use crate::record::Record;
use crate::stats::Risk;
use crate::stats::describe::mean;
use crate::stats::paired::Mean;

pub struct Difference {
    /// With each request as a unit, which is quick to show and easy to fool.
    pub by_request: Mean,
    /// With each round as a unit, or each request of a single one.
    pub by_round: Mean,
    pub rounds: usize,
}

impl Difference {
    /// From values by round and request.
    fn of(values: &BTreeMap<(usize, usize), f64>) -> Option<Self> {
        let values = Vec::from_iter(values);
        let of_round =
            |round: &[(&(usize, usize), &f64)]| mean(&Vec::from_iter(round.iter().map(|(_, value)| **value)));
        let rounds: Vec<f64> = values.chunk_by(|a, b| a.0.0 == b.0.0).map(of_round).collect();
        rounds.first()?;
        let by_request = Mean::plain(&Vec::from_iter(values.iter().map(|(_, value)| **value)));
        let by_round = if rounds.len() > 1 { Mean::plain(&rounds) } else { by_request };
        Some(Self { by_request, by_round, rounds: rounds.len() })
    }
}

impl Comparison<'_> {
    /// Whether it is over zero beyond chance, on as many rounds as a failure takes.
    pub(super) fn confirms(&self, difference: &Difference, risk: Risk) -> bool {
        self.looks.confirms(difference.rounds) && difference.by_round.is_over(risk.false_failure)
    }

    /// The candidate's `figure` less the baseline's. `None` where a side has no request with one.
    pub(super) fn difference(&self, part: Subject, figure: impl Fn(&Record) -> Option<f64>) -> Option<Difference> {
        self.difference_of(part, &figure, &figure)
    }

    /// The same with a figure for each side.
    pub(super) fn difference_of(
        &self,
        part: Subject,
        of_baseline: &dyn Fn(&Record) -> Option<f64>,
        of_candidate: &dyn Fn(&Record) -> Option<f64>,
    ) -> Option<Difference> {
        let values = |side: Observations, figure: &dyn Fn(&Record) -> Option<f64>| -> BTreeMap<_, f64> {
            let held = side.all_of(part.name).filter(|record| part.holds(record));
            held.filter_map(|record| Some(((record.round, record.request), figure(record)?))).collect()
        };
        let (before, after) = (values(self.baseline_side()?, of_baseline), values(self.candidate, of_candidate));
        if self.pair_in_turns().is_some() {
            let matched = after.iter().filter_map(|(key, value)| Some((*key, value - before.get(key)?)));
            return Difference::of(&matched.collect());
        }
        let (before, after) = (Difference::of(&before)?, Difference::of(&after)?);
        let (by_request, by_round) = (after.by_request.less(before.by_request), after.by_round.less(before.by_round));
        Some(Difference { by_request, by_round, rounds: after.rounds })
    }
}

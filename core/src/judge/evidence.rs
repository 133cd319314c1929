//! The intervals that a check is judged by. Their JSON form is a contract, so fields are only ever added.

use serde::{Deserialize, Serialize};

use super::Verdict;
use crate::explain::Cause;
use crate::explain::calls::CallChange;
use crate::explain::work::WorkChange;
use crate::metric::Unit;
use crate::record::{Length, Parting};
use crate::stats::Estimate;
use crate::stats::looks::STARTS_TO_FAIL;
use crate::stats::variance::Variance;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    #[serde(flatten)]
    pub figures: Figures,
    /// Set when one prompt length decided the check; the figures are then that length's.
    pub length: Option<Length>,
    /// The change over all prompt lengths, where the figures are of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overall_change: Option<Estimate>,
    pub tolerance: Option<f64>,
    pub budget: Option<Budget>,
    /// Set in place of the times, for a check that is not of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The replayed baseline against its stored numbers.
    pub drift: Option<Estimate>,
    /// The smallest slowdown that this run would have failed nine times in ten.
    pub detectable: Option<f64>,
    pub rounds: usize,
    pub no_baseline: bool,
    /// Rare requests could move it, and there have been few.
    #[serde(skip)]
    pub is_thin: bool,
    /// It looks over its tolerance, and rounds of its scenario alone could confirm that.
    #[serde(skip)]
    pub is_suspect: bool,
    /// Of the prompt length that decides it, where its interval rests on that.
    #[serde(skip)]
    pub variance: Option<Variance>,
    /// Of the answer that differs soonest from the baseline's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parting: Option<Parting>,
    pub phase: Option<PhaseGrowth>,
    /// Of a check that is slower, largest growth first.
    pub causes: Vec<Cause>,
    pub driver: Option<Driver>,
    /// Of a check that is slower: how the sides' work differs, in its scenario or in the one that drives its route.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub work: Vec<WorkChange>,
    /// What a route's application does otherwise than the baseline's, the largest change first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub call_changes: Vec<CallChange>,
    pub blame: Option<Blame>,
    /// Whose figures these are, where there were two comparisons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Against>,
    pub lengths: Vec<LengthResult>,
}

impl Evidence {
    pub fn is_held_to_a_limit(&self) -> bool {
        let is_compared = self.tolerance.is_some() && self.figures.change.is_some();
        is_compared || self.budget.is_some() || self.rate.is_some_and(|rate| rate.limit.is_some())
    }

    /// The change of one prompt length, or of all together.
    pub fn change_at(&self, length: Option<Length>) -> Option<Estimate> {
        match self.lengths.iter().find(|part| Some(part.length) == length) {
            Some(part) => part.figures.change,
            None => self.overall_change.or(self.figures.change),
        }
    }

    /// The change as it is shown, and each prompt length's.
    pub fn changes(&self) -> impl Iterator<Item = Estimate> {
        self.figures.change.into_iter().chain(self.lengths.iter().filter_map(|part| part.figures.change))
    }

    /// Whether its change is the share of a rate that was lost.
    pub fn is_of_a_loss(&self) -> bool {
        self.rate.is_some_and(|rate| rate.unit == Unit::PerSecond)
    }

    pub fn is_over_tolerance(&self) -> bool {
        self.tolerance.zip(self.figures.change).is_some_and(|(tolerance, change)| is_over_tolerance(change, tolerance))
    }

    pub fn breaks_budget(&self) -> bool {
        self.budget.is_some_and(|budget| budget.verdict == Verdict::Regression)
            || self.rate.is_some_and(|rate| rate.broken)
    }
}

pub const REQUESTS_FOR_A_RARE_ONE: usize = 36;

/// Whether a run is too short to have met a slow or failed request that comes now and then.
pub(super) fn is_thin(rounds: usize, requests: usize) -> bool {
    rounds < STARTS_TO_FAIL && requests < REQUESTS_FOR_A_RARE_ONE
}

/// What an interval says of a budget. `least_excess` is from [`Looks`](crate::stats::looks::Looks).
pub fn against_budget(estimate: Estimate, limit: f64, least_excess: f64) -> Verdict {
    if estimate.is_over(limit * least_excess) {
        Verdict::Regression
    } else if estimate.is_under(limit) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}

/// What an interval says of a tolerance. A change that lies near it is decided by its value, once that is precise.
pub fn against_tolerance(change: Estimate, tolerance: f64, least_excess: f64) -> Verdict {
    let margin = change.high.zip(change.value).map(|(high, value)| high - value);
    let is_narrow = least_excess == 1.0 && margin.is_some_and(|margin| margin <= tolerance / 4.0);
    if excess(change, tolerance) > least_excess + 1e-9 {
        Verdict::Regression
    } else if change.is_under(tolerance) || is_narrow && change.value <= Some(tolerance) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}

/// The factor by which a change is over its tolerance, and its whole interval over half of that.
pub fn excess(change: Estimate, tolerance: f64) -> f64 {
    let low = 1.0 + change.low.unwrap_or(-1.0);
    f64::min(change.value.map_or(low, |value| 1.0 + value) / (1.0 + tolerance), low / (1.0 + tolerance / 2.0))
}

pub fn is_over_tolerance(change: Estimate, tolerance: f64) -> bool {
    against_tolerance(change, tolerance, 1.0) == Verdict::Regression
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub baseline_ms: Option<Estimate>,
    pub candidate_ms: Option<Estimate>,
    pub change: Option<Estimate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LengthResult {
    pub length: Length,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub limit_ms: f64,
    /// Over all prompt lengths.
    pub candidate_ms: Estimate,
    pub verdict: Verdict,
    /// False on a testbed without a baseline of its own, where a broken budget only warns.
    pub enforced: bool,
}

impl Budget {
    pub fn new(limit_ms: f64, candidate_ms: Estimate, least_excess: f64, enforced: bool) -> Self {
        Self { limit_ms, candidate_ms, verdict: against_budget(candidate_ms, limit_ms, least_excess), enforced }
    }
}

/// A share of requests, bytes, a count, or requests a second. For the last, the check's `change` is the share that was lost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub unit: Unit,
    pub baseline: Option<Estimate>,
    pub candidate: Estimate,
    pub limit: Option<f64>,
    /// The whole interval is past the limit.
    pub broken: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PhaseGrowth {
    /// `None` for time outside every named phase.
    pub name: Option<String>,
    pub baseline_ms: f64,
    pub candidate_ms: f64,
}

/// The largest part of a failing route's growth, or of its time where it did not grow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Driver {
    /// `None` for a change of the graph itself.
    pub scenario: Option<String>,
    pub ms: f64,
}

/// A change against the blessed commit, split at the pull request's base.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub own: Estimate,
    pub inherited: Estimate,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Against {
    Base,
    Blessed,
}

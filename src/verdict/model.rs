//! The Report: everything that any output format says. Its JSON form is a contract, so fields are
//! only ever added, and every added field has a default.

use std::collections::BTreeMap;

use latency_gate_core::metric::{Check, Metric, Unit};
use latency_gate_core::plan::Turns;
use latency_gate_core::record::Length;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

use super::audit::Audit;
use super::migration::Migration;
use super::routes::RouteFacts;
use super::shard::Part;
use super::summary::Summary;
use super::sweep::Sweep;

pub const REPORT_VERSION: u32 = 1;

/// Ordered from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    #[default]
    Inconclusive,
    Regression,
    Error,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Regression => "regression",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default)]
    pub checks: Vec<CheckResult>,
    #[serde(default)]
    pub notes: Vec<Note>,
    #[serde(default)]
    pub reference: Option<Comparison>,
    /// The config's path from the repository's root.
    #[serde(default)]
    pub config: Option<String>,
    #[serde(flatten)]
    pub details: Details,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Part>,
}

/// What was measured, and on what.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub testbed: Option<String>,
    pub seconds: Option<f64>,
    pub scenarios: BTreeMap<String, Sides<Summary>>,
    pub targets: BTreeMap<String, TargetFacts>,
    pub machine: BTreeMap<String, String>,
    pub health: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub routes: BTreeMap<String, RouteFacts>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub migrations: BTreeMap<String, Migration>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub audits: BTreeMap<String, Audit>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sweeps: BTreeMap<String, Sweep>,
}

/// One earlier version of a testbed's baseline.
pub struct PastBaseline {
    pub commit: String,
    pub time: String,
    pub reason: Option<String>,
    /// By metric and scenario.
    pub medians_ms: BTreeMap<(Metric, String), f64>,
}

/// What `profile` and `bless` say: figures without a verdict.
#[derive(Debug, Clone, Serialize)]
pub struct Overview {
    pub version: u32,
    pub values: Vec<CheckedValue>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub details: Details,
}

/// The statistic that a check is about.
#[derive(Debug, Clone, Serialize)]
pub struct CheckedValue {
    pub subject: String,
    pub check: String,
    pub budget_ms: Option<f64>,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Report {
    pub fn new(checks: Vec<CheckResult>, notes: Vec<Note>) -> Self {
        Self { version: REPORT_VERSION, verdict: worst(&checks), checks, notes, ..Self::default() }
    }

    pub fn failed(error: String) -> Self {
        Self { version: REPORT_VERSION, verdict: Verdict::Error, error: Some(error), ..Self::default() }
    }
}

/// Takes back the passes of the tolerances of each subject in `doubts`, for the reason given there.
pub fn withhold_passes(checks: &mut [CheckResult], doubts: &BTreeMap<String, String>) {
    for check in checks.iter_mut().filter(|check| check.tolerance.is_some()) {
        doubts.get(&check.subject).into_iter().for_each(|doubt| check.withhold_pass(doubt));
    }
}

/// No checks are no pass.
pub fn worst(checks: &[CheckResult]) -> Verdict {
    checks.iter().map(|check| check.verdict).max().unwrap_or_default()
}

/// What the candidate was held against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Replay,
    Stored,
    Paired,
    Unpaired,
    None,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub baseline: Option<T>,
    pub candidate: Option<T>,
}

impl<T> Default for Sides<T> {
    fn default() -> Self {
        Self { baseline: None, candidate: None }
    }
}

impl<T> Sides<T> {
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &T)> {
        [("baseline", &self.baseline), ("candidate", &self.candidate)]
            .into_iter()
            .filter_map(|(name, side)| Some((name, side.as_ref()?)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub subject: String,
    pub check: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub figures: Figures,
    /// Set when one prompt length decided the check; the figures are then that length's.
    #[serde(default)]
    pub length: Option<Length>,
    #[serde(default)]
    pub tolerance: Option<f64>,
    #[serde(default)]
    pub budget: Option<Budget>,
    /// Set in place of the times, for a check that is not of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The replayed baseline against its stored numbers.
    #[serde(default)]
    pub drift: Option<Estimate>,
    /// The smallest slowdown that this run would have failed nine times in ten.
    #[serde(default)]
    pub detectable: Option<f64>,
    #[serde(default)]
    pub rounds: usize,
    #[serde(default)]
    pub no_baseline: bool,
    /// Why the check is undecided and what would settle it, or what failed if not its limits.
    #[serde(default)]
    pub reason: Option<String>,
    #[serde(default)]
    pub phase: Option<PhaseGrowth>,
    #[serde(default)]
    pub driver: Option<Driver>,
    /// The reason that `bless --reason` gave for a slowdown which therefore passes.
    #[serde(default)]
    pub accepted: Option<String>,
    /// The check's line in the config.
    #[serde(default)]
    pub line: Option<usize>,
    #[serde(default)]
    pub blame: Option<Blame>,
    #[serde(default)]
    pub lengths: Vec<LengthResult>,
    /// Whether more rounds could still decide it.
    #[serde(skip)]
    pub open: bool,
    /// Its interval would pass, and other evidence says that it is slower.
    #[serde(skip)]
    pub suspect: bool,
}

impl CheckResult {
    /// A pass, until something is found against it.
    pub fn of(subject: &str, check: &Check) -> Self {
        let (tolerance, line) = (check.tolerance, check.line);
        Self {
            subject: subject.into(),
            check: check.name.to_string(),
            verdict: Verdict::Pass,
            tolerance,
            line,
            ..Self::default()
        }
    }

    pub fn undecided(subject: &str, check: &str, reason: &str) -> Self {
        Self { subject: subject.into(), check: check.into(), reason: Some(reason.into()), ..Self::default() }
    }

    /// The unit, the baseline's and the candidate's figure, and the budget, whether or not they are times.
    pub fn absolutes(&self) -> (Unit, Option<Estimate>, Option<Estimate>, Option<f64>) {
        match self.rate {
            Some(rate) => (rate.unit, rate.baseline, Some(rate.candidate), rate.limit),
            None => (
                Unit::Milliseconds,
                self.figures.baseline_ms,
                self.figures.candidate_ms,
                self.budget.map(|budget| budget.limit_ms),
            ),
        }
    }

    /// The change as a reader expects it: a rate that fell is negative.
    pub fn shown_change(&self) -> Option<Estimate> {
        let negated = |loss: Estimate| Estimate { value: loss.value, low: loss.high, high: loss.low }.map(|loss| -loss);
        self.figures.change.map(|change| if self.rate.is_some() { negated(change) } else { change })
    }

    pub fn is_of_a_share(&self) -> bool {
        self.rate.is_some_and(|rate| rate.unit == Unit::Share)
    }

    pub fn is_over_tolerance(&self) -> bool {
        self.tolerance.zip(self.figures.change).is_some_and(|(tolerance, change)| change.is_over(tolerance))
    }

    pub fn is_same_check(&self, other: &Self) -> bool {
        (&self.subject, &self.check) == (&other.subject, &other.check)
    }

    /// Whether the best guess is over a limit, whatever the interval.
    pub fn leans_over_a_limit(&self) -> bool {
        let over = |found: Estimate, limit| found.value.or(found.low).is_some_and(|value| value > limit);
        let mut changes =
            self.lengths.iter().map(|part| part.figures).chain([self.figures]).filter_map(|figures| figures.change);
        self.suspect
            || self.tolerance.is_some_and(|tolerance| changes.any(|change| over(change, tolerance)))
            || self.budget.is_some_and(|budget| budget.enforced && over(budget.candidate_ms, budget.limit_ms))
    }

    pub fn breaks_budget(&self) -> bool {
        self.budget.is_some_and(|budget| budget.verdict == Verdict::Regression)
            || self.rate.is_some_and(|rate| rate.broken)
    }

    /// Takes back a pass that the evidence does not cover.
    pub fn withhold_pass(&mut self, reason: &str) {
        if self.verdict == Verdict::Pass {
            (self.verdict, self.reason) = (Verdict::Inconclusive, Some(reason.to_owned()));
        }
    }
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

/// A share of requests, or requests a second. For the latter, the check's `change` is the share that was lost.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// A stable name for scripts, such as `outputs_differ`.
    pub kind: String,
    pub warning: bool,
    pub message: String,
}

impl Note {
    pub const LOOSENED: &str = "loosened";
    pub const NEW_BASELINE: &str = "new_baseline";

    /// Whether it tells of a pull request's change to the gate itself.
    pub fn changes_rules(&self) -> bool {
        [Self::LOOSENED, Self::NEW_BASELINE].contains(&self.kind.as_str())
    }

    pub fn info(kind: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), warning: false, message: message.into() }
    }

    pub fn warning(kind: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::info(kind, message) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetFacts {
    #[serde(default)]
    pub turns: Option<Turns>,
    #[serde(flatten)]
    pub sides: Sides<WorkerFacts>,
}

/// What ran on one side, and what it cost before the first measured request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerFacts {
    pub description: String,
    pub commit: Option<String>,
    pub binary_hash: Option<String>,
    pub device: String,
    pub dtype: Option<String>,
    /// The median of the times that it loaded alone.
    pub load_ms: f64,
    pub warm_up: WarmUp,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WarmUp {
    /// The first start's passes over every prompt shape.
    pub passes_ms: Vec<f64>,
    pub settled: bool,
}

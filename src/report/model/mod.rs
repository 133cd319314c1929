//! What each command reports. The JSON form is a contract, so fields are only ever added, each with a default.

mod check;
mod commits;
mod figures;

use std::collections::BTreeMap;

pub use check::{ReportedCheck, Shown, balanced, baseline_in_a_row, times_in_a_row};
pub use commits::{BisectReport, BisectResult, Bisection, Commits, Curve, History, MeasuredStretch, Skipped, Slowdown};
pub use figures::{Ability, Calibrated, Diagnosis, Overview};
use latency_gate_core::audit::Audit;
use latency_gate_core::describe::Details;
use latency_gate_core::describe::migration::Migration;
use latency_gate_core::judge::{CheckResult, Verdict};
use latency_gate_core::note::Note;
use latency_gate_core::shard::Part;
use latency_gate_core::sweep::{Achieved, Search, Step};
use serde::{Deserialize, Serialize};

use super::words;

pub const VERSION: u32 = 1;

/// Any report with a verdict, as it is saved.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Report {
    Check(Box<CheckReport>),
    Audit(AuditReport),
    Sweep(SweepReport),
    Migration(MigrationReport),
    Bisect(Box<BisectReport>),
    /// With no checks.
    Error(Outcome),
}

impl Report {
    pub fn of_check(outcome: Outcome, shard: Option<Part>) -> Self {
        Self::Check(Box::new(CheckReport { outcome, shard }))
    }

    pub fn of_error(error: String) -> Self {
        Self::Error(Outcome { version: VERSION, verdict: Verdict::Error, error: Some(error), ..Outcome::default() })
    }

    pub fn outcome(&self) -> &Outcome {
        match self {
            Self::Check(report) => &report.outcome,
            Self::Audit(report) => &report.outcome,
            Self::Sweep(report) => &report.outcome,
            Self::Migration(report) => &report.outcome,
            Self::Bisect(report) => &report.outcome,
            Self::Error(outcome) => outcome,
        }
    }

    /// Why there are no checks.
    pub fn error(&self) -> Option<&str> {
        let Self::Error(outcome) = self else { return None };
        outcome.error.as_deref()
    }
}

/// Of `check`, `compare` and `merge`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Part>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub audits: BTreeMap<String, Audit>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SweepReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub sweeps: BTreeMap<String, Sweep>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MigrationReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub migrations: BTreeMap<String, Migration>,
}

/// What every report with a verdict has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub version: u32,
    pub verdict: Verdict,
    /// Set where that is the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default)]
    pub checks: Vec<ReportedCheck>,
    #[serde(default)]
    pub notes: Vec<WordedNote>,
    #[serde(default)]
    pub reference: Option<ReferenceKind>,
    /// The config's path from the repository's root.
    #[serde(default)]
    pub config: Option<String>,
    /// Only some of the config's scenarios were asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commits: Option<Commits>,
    /// What `--base` named, or the commit before a push that had nothing else to go by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The commit whose rules judged a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request_base: Option<String>,
    #[serde(flatten)]
    pub details: Details,
}

impl Outcome {
    pub fn new(results: &[CheckResult], notes: &[Note], details: Details) -> Self {
        Self::of_results(results.iter().map(ReportedCheck::from).collect(), WordedNote::all(notes), details)
    }

    pub fn of_results(checks: Vec<ReportedCheck>, notes: Vec<WordedNote>, details: Details) -> Self {
        let verdict = Verdict::worst(checks.iter().map(|check| check.verdict));
        let unjudged = checks.iter().find(|check| check.verdict == Verdict::Error && verdict == Verdict::Error);
        let error = unjudged.and_then(super::findings::finding);
        Self { version: VERSION, verdict, error, checks, notes, details, ..Self::default() }
    }

    /// Whether a pull request's author should hear of it, even if the build is green.
    pub fn needs_attention(&self) -> bool {
        self.verdict >= Verdict::Error
            || self.checks.iter().any(|check| check.may_hide_a_slowdown() || check.is_faster())
            || self.notes.iter().any(WordedNote::needs_attention)
    }

    pub fn against(self, reference: ReferenceKind) -> Self {
        Self { reference: Some(reference), ..self }
    }
}

/// What the candidate was held against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferenceKind {
    Replay,
    Stored,
    Paired,
    Unpaired,
    None,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WordedNote {
    /// A stable name for scripts, such as `outputs_differ`.
    pub kind: String,
    pub warning: bool,
    pub message: String,
}

impl WordedNote {
    pub fn all(notes: &[Note]) -> Vec<Self> {
        let worded = |note: &Note| Self {
            kind: note.kind().into(),
            warning: words::is_warning(note),
            message: words::note(note),
        };
        Self::distinct(notes.iter().map(worded))
    }

    pub fn distinct(notes: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut distinct = Vec::new();
        for note in notes {
            if !distinct.contains(&note) {
                distinct.push(note);
            }
        }
        distinct
    }

    pub fn needs_attention(&self) -> bool {
        let kinds = ["outputs_differ", "no_repository_code", "source_not_run", "drift_unprobed", "worth_blessing"];
        self.changes_rules() || kinds.contains(&self.kind.as_str())
    }

    /// Whether it tells of a pull request's change to the gate itself.
    pub fn changes_rules(&self) -> bool {
        ["loosened", "new_baseline", "new_acceptance"].contains(&self.kind.as_str())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    /// In requests a second; `None` if no rate that was tried meets the budgets.
    pub highest_rate: Option<f64>,
    /// By rate.
    pub steps: Vec<SweepStep>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepStep {
    #[serde(flatten)]
    pub achieved: Achieved,
    /// Why the rate is too high, if it is.
    pub shortfall: Option<String>,
}

impl From<&Search> for Sweep {
    fn from(search: &Search) -> Self {
        let worded = |step: &Step| SweepStep {
            achieved: step.achieved.clone(),
            shortfall: step.shortfall.as_ref().map(words::shortfall),
        };
        Self { highest_rate: search.highest_rate(), steps: search.steps().iter().map(worded).collect() }
    }
}

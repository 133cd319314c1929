//! The reports about a range of commits.

use std::collections::BTreeMap;

use latency_gate_core::history::Point;
use latency_gate_core::judge::Verdict;
use latency_gate_core::record::Length;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::checkout::Commit;

/// The two commits that a check compared, where its result holds for them and for nothing else.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commits {
    pub baseline: String,
    pub candidate: String,
    /// The candidate's first parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The fingerprint of each subject's requests.
    pub workloads: BTreeMap<String, String>,
}

/// Its outcome is that of the culprit against the commit before it, and without one that of the range's two ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BisectReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Oldest first. There are several where commits that cannot run hide which it is.
    pub culprits: Vec<String>,
    pub bisect: Bisection,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bisection {
    pub result: BisectResult,
    pub good: String,
    pub bad: String,
    pub commits: usize,
    /// What was followed, if the ends showed a slowdown.
    pub slowdown: Option<Slowdown>,
    /// The culprits' stretch, or the likeliest one of an undecided search.
    pub suspect: Option<MeasuredStretch>,
    pub suspects: Vec<Commit>,
    /// The ends of the branch that the culprit merged, if it is a merge.
    pub merged_branch: Option<[String; 2]>,
    /// The whole range, in order.
    pub stretches: Vec<MeasuredStretch>,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BisectResult {
    Found,
    /// Behind commits that cannot run.
    Hidden,
    Spread,
    Absent,
    #[default]
    Undecided,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slowdown {
    pub subject: String,
    pub check: String,
    pub length: Option<Length>,
    /// From the good commit to the bad one.
    pub change: Estimate,
    /// What a commit must be surely slower by to be named.
    pub least_change: f64,
}

/// The commits after `from`, up to and with `to`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MeasuredStretch {
    pub from: String,
    pub to: String,
    pub commits: usize,
    pub change: Estimate,
    /// Against the least change.
    pub verdict: Verdict,
}

/// A commit that cannot run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub commit: Commit,
    pub cause: String,
}

#[derive(Serialize)]
pub struct History {
    pub version: u32,
    pub testbed: String,
    /// The commit that every change is against.
    pub reference: String,
    /// Oldest first.
    pub commits: Vec<Commit>,
    pub checks: Vec<Curve>,
    pub missing: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// Results that are left out, since their requests were not today's.
    pub of_other_workloads: usize,
    /// Those that also have results in the range.
    pub other_testbeds: Vec<String>,
}

#[derive(Serialize)]
pub struct Curve {
    pub subject: String,
    pub check: String,
    /// One for each commit.
    pub points: Vec<Option<Point>>,
}

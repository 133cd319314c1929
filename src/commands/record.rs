//! `record`: the results that are kept in git, each one commit's paired changes against another.

use latency_gate_core::judge::Verdict;
use latency_gate_core::metric::Unit;
use latency_gate_core::stats::Estimate;
use serde::{Deserialize, Serialize};

use crate::checkout::{LEDGER, Repository, is_commit_id};
use crate::console;
use crate::error::{Error, Result};
use crate::report::model::{Commits, Outcome, Report, ReportedCheck};
use crate::text::count;

const VERSION: u32 = 1;

/// Fields are only ever added, each with a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    pub testbed: String,
    /// Its path from the repository's root.
    pub config: String,
    pub baseline: String,
    pub candidate: String,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub subject: String,
    pub check: String,
    /// The fingerprint of the subject's requests.
    pub workload: String,
    /// Over all prompt lengths. A rate that fell is negative.
    pub change: Estimate,
}

impl Entry {
    /// `None` where it compares no two commits.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let Commits { baseline, candidate, workloads, .. } = outcome.commits.clone()?;
        let change = |check: &ReportedCheck| {
            Some(Change {
                subject: check.subject.clone(),
                check: check.check.clone(),
                workload: workloads.get(&check.subject)?.clone(),
                change: check.shown_overall_change().filter(|_| is_trusted(check))?,
            })
        };
        let changes: Vec<Change> = outcome.checks.iter().filter_map(change).collect();
        let (testbed, config) = (outcome.details.testbed.clone()?, outcome.config.clone()?);
        let has_two_commits = is_commit_id(&baseline) && is_commit_id(&candidate) && baseline != candidate;
        let entry = Self { version: VERSION, testbed, config, baseline, candidate, changes };
        (has_two_commits && !entry.changes.is_empty()).then_some(entry)
    }

    /// In this clone, or else on a remote.
    pub fn keep(&self, repository: &Repository, remote: Option<&str>) -> Result<()> {
        let text = serde_json::to_string(self).map_err(Error::measure)?;
        let Some(remote) = remote else { return repository.add_entry(&text) };
        repository.push_entry(remote, &text).map_err(|error| {
            error.during(format!("the result was not kept on {remote}")).next(
                "check that git can push there; a workflow's job needs `contents: write` and the checkout's credentials",
            )
        })
    }
}

/// A wide interval tells its own weakness, and a doubt does not.
fn is_trusted(check: &ReportedCheck) -> bool {
    let is_a_share = check.evidence.rate.is_some_and(|rate| rate.unit == Unit::Share);
    !is_a_share && check.verdict != Verdict::Error && !check.in_doubt
}

pub fn record(report: &Report, repository: &Repository, remote: Option<&str>) -> Result<()> {
    let entry = matches!(report, Report::Check(_)).then(|| Entry::of(report.outcome())).flatten();
    let Some(entry) = entry else {
        console::warn(
            "the report has nothing to keep: that takes a `check` of committed code, outside a pull request, \
             beside a replay of another commit",
        );
        return Ok(());
    };
    entry.keep(repository, remote)?;
    let place = remote.map(|remote| format!(" on {remote}")).unwrap_or_default();
    let changes = count(entry.changes.len(), "change");
    console::status("Recorded", format!("{changes} of {:.12} in {LEDGER}{place}", entry.candidate));
    Ok(())
}

/// This clone's and its first remote's.
pub fn all(repository: &Repository) -> Result<Vec<Entry>> {
    if let Some(remote) = repository.remotes().first()
        && let Err(error) = repository.fetch_ledger(remote)
    {
        console::warn(format!("the newest results on {remote} may be missing: {}", error.first_line()));
    }
    let texts = repository.entries()?;
    let read = |text: &String| serde_json::from_str(text).ok().filter(|entry: &Entry| entry.version <= VERSION);
    let entries: Vec<Entry> = texts.iter().filter_map(read).collect();
    if entries.len() < texts.len() {
        let unread = count(texts.len() - entries.len(), "result");
        console::warn(format!("this version of the gate cannot read {unread} in {LEDGER}"));
    }
    Ok(entries)
}

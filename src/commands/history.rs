//! `history`: each commit's change against one reference, from kept results and from new runs.

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::describe::Details;
use latency_gate_core::history::{self, Link};
use latency_gate_core::judge::{Baseline, Comparison};
use latency_gate_core::metric::{Check, CheckName};
use latency_gate_core::plan::Plan;
use latency_gate_core::stats::looks::Looks;

use super::record::{self, Entry};
use super::sides::commits::{CommitError, CommitSides};
use crate::checkout::{Commit, Range};
use crate::commands::Gate;
use crate::console;
use crate::error::{Error, Result};
use crate::report::model::{Commits, Curve, History, Outcome, Skipped, VERSION};
use crate::text::count;

const MOST_COMMITS: usize = 1_000;

pub struct Options {
    pub range: Range,
    pub check: Option<CheckName>,
    /// `None` measures nothing.
    pub measuring: Option<Measuring>,
}

#[derive(Clone, Copy)]
pub struct Measuring {
    /// The most commits in one run, with the reference.
    pub at_once: usize,
    pub rounds: usize,
}

pub fn history(gate: &Gate, options: &Options) -> Result<History> {
    let plan = super::commit_checks::comparing_plan(gate, options.check, None)?;
    let repository = gate.require_repository()?;
    let line = repository.line(&options.range)?;
    if line.len() - 1 > MOST_COMMITS {
        return Err(Error::input(format!(
            "the range has {} commits, and a history at most {MOST_COMMITS}",
            line.len() - 1
        ))
        .next("name a shorter one"));
    }

    let mut entries = record::all(repository)?;
    entries.retain(|entry| Some(&entry.config) == gate.config_in_repository().as_ref());
    let testbeds = testbeds_of(&entries, &line);
    let has_a_choice = gate.plan.testbed.is_none() && options.measuring.is_none() && !testbeds.contains(&gate.testbed);
    let testbed = testbeds.first().filter(|_| has_a_choice).unwrap_or(&gate.testbed).clone();
    entries.retain(|entry| entry.testbed == testbed);

    let mut chronicle = Chronicle { plan: &plan, workloads: gate.workloads_by_subject(), line, entries };
    let skipped = match options.measuring {
        Some(measuring) => chronicle.measure_missing(gate, measuring)?,
        None => Vec::new(),
    };
    let reference = chronicle.reference().to_owned();
    Ok(History {
        version: VERSION,
        other_testbeds: testbeds.into_iter().filter(|other| *other != testbed).collect(),
        testbed,
        checks: chronicle.curves(&reference),
        missing: chronicle.missing(&reference).into_iter().map(|commit| commit.id).collect(),
        of_other_workloads: chronicle.of_other_workloads(),
        reference,
        skipped,
        commits: chronicle.line,
    })
}

/// Those with results of these commits, the one with the most first.
fn testbeds_of(entries: &[Entry], line: &[Commit]) -> Vec<String> {
    let mut results = BTreeMap::<&String, usize>::new();
    for entry in entries.iter().filter(|entry| line.iter().any(|commit| commit.id == entry.candidate)) {
        *results.entry(&entry.testbed).or_default() += 1;
    }
    let mut testbeds: Vec<String> = results.keys().copied().cloned().collect();
    testbeds.sort_by_key(|testbed| std::cmp::Reverse(results[testbed]));
    testbeds
}

/// A line of commits, and one testbed's results.
struct Chronicle<'a> {
    plan: &'a Plan,
    /// By subject.
    workloads: BTreeMap<String, String>,
    line: Vec<Commit>,
    entries: Vec<Entry>,
}

impl Chronicle<'_> {
    fn links(&self, subject: &str, check: &Check) -> Vec<Link<'_>> {
        let (name, workload) = (check.name.to_string(), self.workloads.get(subject));
        let mut links = Vec::new();
        for Entry { baseline, candidate, changes, .. } in &self.entries {
            let of_check = changes.iter().filter(|found| found.subject == subject && found.check == name);
            let alike = of_check.filter(|found| Some(&found.workload) == workload);
            links.extend(alike.map(|found| Link { baseline, candidate, change: found.change }));
        }
        links
    }

    fn curves(&self, reference: &str) -> Vec<Curve> {
        let commits: Vec<&str> = self.line.iter().map(|commit| commit.id.as_str()).collect();
        let curve = |(subject, check): (&str, &Check)| Curve {
            subject: subject.into(),
            check: check.name.to_string(),
            points: history::curve(reference, &commits, &self.links(subject, check)),
        };
        self.plan.checks().map(curve).collect()
    }

    /// The range's start if any result leads to it, and else what the oldest result in the range was held against.
    fn reference(&self) -> &str {
        let start = &self.line[0].id;
        if self.missing(start).len() < self.line.len() - 1 {
            return start;
        }
        let links: Vec<Link> = self.plan.checks().flat_map(|(subject, check)| self.links(subject, check)).collect();
        let baseline = |commit: &Commit| Some(links.iter().find(|link| link.candidate == commit.id)?.baseline);
        self.line.iter().find_map(baseline).unwrap_or(start)
    }

    /// The commits of which some subject has no point at all.
    fn missing(&self, reference: &str) -> Vec<Commit> {
        let curves = self.curves(reference);
        // A subject with no results of any commit may be one that the reference cannot run.
        let has_results = |curve: &&Curve| curve.points.iter().flatten().count() > 1;
        let known: BTreeSet<&String> = curves.iter().filter(has_results).map(|curve| &curve.subject).collect();
        let is_missing = |place: usize| {
            let present: BTreeSet<&String> =
                curves.iter().filter(|curve| curve.points[place].is_some()).map(|curve| &curve.subject).collect();
            present.is_empty() || !known.is_subset(&present)
        };
        self.line.iter().enumerate().filter(|&(place, _)| is_missing(place)).map(|(_, commit)| commit.clone()).collect()
    }

    /// The results in the range that are left out for having sent other requests than the config does now.
    fn of_other_workloads(&self) -> usize {
        let is_other =
            |change: &record::Change| self.workloads.get(&change.subject).is_some_and(|now| *now != change.workload);
        let in_range = self.entries.iter().filter(|entry| self.line.iter().any(|commit| commit.id == entry.candidate));
        in_range.filter(|entry| entry.changes.iter().any(is_other)).count()
    }

    /// Each beside the range's start. A run's results are kept at once, so an interruption loses only that run.
    fn measure_missing(&mut self, gate: &Gate, measuring: Measuring) -> Result<Vec<Skipped>> {
        let reference = self.line[0].id.clone();
        let (mut tried, mut skipped) = (BTreeSet::new(), Vec::new());
        if self.missing(&reference).is_empty() {
            return Ok(skipped);
        }
        let mut builds = CommitSides::new(gate)?;
        loop {
            let mut batch = self.missing(&reference);
            batch.retain(|commit| !tried.contains(&commit.id));
            let left = batch.len();
            batch.truncate(measuring.at_once - 1);
            if batch.is_empty() {
                return Ok(skipped);
            }
            console::status("Measuring", format!("{} of {left} beside {reference:.12}", count(batch.len(), "commit")));
            match self.measure(gate, &mut builds, &batch, measuring.rounds) {
                Ok(entries) => {
                    entries.iter().try_for_each(|entry| entry.keep(gate.require_repository()?, None))?;
                    self.entries.extend(entries);
                }
                Err(CommitError::Failed(error)) => return Err(error),
                Err(CommitError::CannotRun { commit, error }) => {
                    batch.retain(|found| found.id == commit);
                    let Some(commit) = batch.first().cloned() else { return Err(unusable_start(&reference, error)) };
                    console::status("Skipping", format!("{:.12}, which cannot run: {}", commit.id, error.first_line()));
                    skipped.push(Skipped { commit, cause: error.first_line().into() });
                }
            }
            batch.iter().for_each(|commit| builds.release(&commit.id));
            tried.extend(batch.into_iter().map(|commit| commit.id));
        }
    }

    fn measure(
        &self,
        gate: &Gate,
        builds: &mut CommitSides,
        batch: &[Commit],
        rounds: usize,
    ) -> std::result::Result<Vec<Entry>, CommitError> {
        let commits: Vec<&str> = self.line[..1].iter().chain(batch).map(|commit| commit.id.as_str()).collect();
        builds.run(&commits, self.plan, |run, subjects| {
            run.measure(rounds)?;
            let (mut entries, looks) = (Vec::new(), Looks::once());
            for (side, &commit) in commits.iter().enumerate().skip(1) {
                let reference = Baseline::Paired(run.observations(0));
                let comparison = Comparison::new(self.plan, reference, run.observations(side), looks, gate.seed);
                let results = comparison.judge(|subject| subjects.contains(subject))?;
                super::sides::commits::require_measured(&results)?;
                let details = Details { testbed: Some(gate.testbed.clone()), ..Details::default() };
                let pair = Commits {
                    baseline: commits[0].into(),
                    candidate: commit.into(),
                    parent: None,
                    workloads: self.workloads.clone(),
                };
                let config = gate.config_in_repository();
                entries.extend(Entry::of(&Outcome {
                    config,
                    commits: Some(pair),
                    ..Outcome::new(&results, &[], details)
                }));
            }
            Ok(entries)
        })
    }
}

fn unusable_start(commit: &str, error: Error) -> Error {
    let step =
        "start at a commit that can; if it lacks a model or the worker, name those in the target's `weights` or `lend`";
    Error::measure(format!("{commit:.12}, the start of the range, cannot run: {}", error.cause)).next(step)
}

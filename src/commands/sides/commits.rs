//! Commits as sides, each built once, and whose fault it is when a run of them fails.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::judge::{Baseline, CheckResult, Comparison, Finding};
use latency_gate_core::plan::Plan;
use latency_gate_core::stats::looks::Looks;

use crate::commands::Gate;
use crate::commands::sides::{self, sharing, vetting};
use crate::console;
use crate::error::{Error, Exit, Result};
use crate::report::progress;
use crate::report::words;
use crate::run::{Conditions, Run, Side};

/// The fewest that the judge looks at.
const ROUNDS_ALONE: usize = 2;

pub struct CommitSides<'a> {
    gate: &'a Gate,
    /// It is neither built nor measured, and says which scenarios and routes are wanted.
    working_tree: Side,
    sides: BTreeMap<String, Side>,
    is_verified: Cell<bool>,
}

/// What kept some commits from being measured together.
pub enum CommitError {
    CannotRun { commit: String, error: Error },
    Failed(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl CommitError {
    fn of(commit: &str) -> impl FnOnce(Error) -> Self {
        move |error| {
            if error.is_the_runners() { Self::Failed(error) } else { Self::CannotRun { commit: commit.into(), error } }
        }
    }
}

impl<'a> CommitSides<'a> {
    pub fn new(gate: &'a Gate) -> Result<Self> {
        Ok(Self {
            gate,
            working_tree: sides::unprepared(gate, &gate.plan)?,
            sides: BTreeMap::new(),
            is_verified: Cell::default(),
        })
    }

    /// Opens a run of the commits, and gives it to `measure` with those of the plan's subjects that all of them have.
    pub fn run<T>(
        &mut self,
        commits: &[&str],
        plan: &Plan,
        measure: impl Fn(&mut Run, &BTreeSet<&str>) -> Result<T>,
    ) -> std::result::Result<T, CommitError> {
        // The last side stands for the candidate, whose build comes first.
        for commit in commits.iter().rev() {
            self.build(commit).map_err(CommitError::of(commit))?;
        }
        self.gate.trim_cache()?;
        loop {
            let subjects = self.common_subjects(commits, plan)?;
            let attempt = || -> Result<T> {
                let mut run = self.open(commits, plan, &subjects)?;
                let result = measure(&mut run, &subjects)?;
                self.require_separate_code(commits, &run)?;
                Ok(result)
            };
            match attempt() {
                Ok(result) => return Ok(result),
                Err(error) => self.fix(commits, plan, &subjects, error)?,
            }
        }
    }

    /// Lets the cache evict it.
    pub fn release(&mut self, commit: &str) {
        self.sides.remove(commit);
        self.gate.checkouts.borrow_mut().remove(&Some(commit.to_owned()));
    }

    fn build(&mut self, commit: &str) -> Result<()> {
        if !self.sides.contains_key(commit) {
            let recipe = sides::recipe_at(self.gate, commit)?;
            let side = sides::replayed(self.gate, &recipe, &self.working_tree, || Ok(commit.to_owned()))?;
            self.sides.insert(commit.to_owned(), side);
        }
        Ok(())
    }

    fn require_separate_code(&self, commits: &[&str], run: &Run) -> Result<()> {
        // What the targets open is much the same at each commit, and to see it takes a start of each.
        if commits.len() < 2 || self.is_verified.replace(true) {
            return Ok(());
        }
        let Some(finding) = sharing::find(self.gate, run)?.finding else { return Ok(()) };
        Err(Error::of_runner(words::finding(&finding)))
    }

    fn common_subjects<'p>(
        &self,
        commits: &[&str],
        plan: &'p Plan,
    ) -> std::result::Result<BTreeSet<&'p str>, CommitError> {
        let mut subjects: BTreeSet<&str> = plan.checks().map(|(subject, _)| subject).collect();
        for &commit in commits {
            let side = &self.sides[commit];
            subjects.retain(|&name| side.recipe.scenarios.contains_key(name) || side.recipe.routes.contains_key(name));
            if subjects.is_empty() {
                let why = side.why_it_gave_up().unwrap_or("it has none of the scenarios");
                return Err(CommitError::of(commit)(Error::measure(why)));
            }
        }
        Ok(subjects)
    }

    fn open<'r>(&'r self, commits: &[&str], plan: &Plan, subjects: &BTreeSet<&str>) -> Result<Run<'r>> {
        let sides: Vec<&Side> = commits.iter().map(|&commit| &self.sides[commit]).collect();
        let needed: BTreeSet<&str> = sides.iter().flat_map(|side| side.scenarios_in(subjects)).collect();
        // A process's memory is that of all the scenarios which it serves.
        let is_of_processes = plan.checks().any(|(_, check)| check.name.metric.is_of_process());
        let is_common = |scenario: &str| sides.iter().all(|side| side.recipe.scenarios.contains_key(scenario));

        let mut jobs = self.gate.jobs(&sides)?;
        jobs.retain(|job| needed.contains(job.scenario.as_str()) || is_of_processes && is_common(&job.scenario));
        for job in &mut jobs {
            job.checks = plan.scenario(&job.scenario).map(|scenario| scenario.checks.clone()).unwrap_or_default();
        }
        Run::open(&sides, jobs, Conditions { show: progress::show_rounds, ..self.gate.conditions() })
    }

    /// After a run has failed with `error`. It may be tried again if this succeeds.
    fn fix(
        &mut self,
        commits: &[&str],
        plan: &Plan,
        subjects: &BTreeSet<&str>,
        error: Error,
    ) -> std::result::Result<(), CommitError> {
        if error.exit != Exit::CouldNotMeasure || error.is_the_runners() {
            return Err(error.into());
        }
        console::status("Trying", "each commit alone, since the run has failed");
        let mut is_fixed = false;
        for (commit, side) in self.sides.iter_mut().filter(|(commit, _)| commits.contains(&commit.as_str())) {
            is_fixed |= vetting::fix(self.gate, side).map_err(CommitError::of(commit))?;
        }
        if is_fixed {
            return Ok(());
        }
        for commit in commits {
            self.run_alone(commit, plan, subjects).map_err(CommitError::of(commit))?;
        }
        Err(error.into())
    }

    /// Some faults take more than one request to show, and some only the judge sees.
    fn run_alone(&self, commit: &str, plan: &Plan, subjects: &BTreeSet<&str>) -> Result<()> {
        let mut run = self.open(&[commit], plan, subjects)?;
        run.measure(ROUNDS_ALONE)?;
        let (own, looks) = (run.candidate(), Looks::once());
        let results = Comparison::new(plan, Baseline::Paired(own), own, looks, self.gate.seed)
            .judge(|name| subjects.contains(name))?;
        require_measured(&results)?;
        Ok(())
    }
}

/// A commit that cannot be judged must be skipped, and not searched around.
pub fn require_measured(results: &[CheckResult]) -> Result<()> {
    let refusal = results.iter().flat_map(|result| &result.findings).find_map(|finding| match finding {
        Finding::Unmeasurable(refusal) => Some(Error::from(refusal.clone())),
        Finding::RequestsFailed { .. } => Some(Error::measure(words::finding(finding))),
        _ => None,
    });
    refusal.map_or(Ok(()), Err)
}

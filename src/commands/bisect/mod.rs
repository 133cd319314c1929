//! `bisect`: the commit that made a check slower.

mod followed;
mod progress;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, BTreeSet};

use followed::Followed;
use latency_gate_core::bisect::{Answer, Next, Search, Stretch};
use latency_gate_core::judge::{CheckResult, Verdict};
use latency_gate_core::metric::CheckName;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Length;
use progress::{Progress, ProgressFile};

use super::sides::commits::{self, CommitError, CommitSides};
use crate::checkout::{Commit, Range};
use crate::commands::decide::{self, ComparisonPlan};
use crate::commands::{Gate, causes};
use crate::console;
use crate::error::{Error, Result};
use crate::report::model::{
    BisectReport, BisectResult, Bisection, MeasuredStretch, Outcome, ReferenceKind, Report, Skipped, Slowdown,
};
use crate::run::Run;
use crate::text::count;

pub struct Options {
    pub range: Range,
    pub check: Option<CheckName>,
    /// In place of the config's, for the range as a whole.
    pub tolerance: Option<f64>,
    /// The most commits in one run.
    pub at_once: usize,
    pub restart: bool,
}

pub fn bisect(gate: &Gate, options: &Options) -> Result<Report> {
    let plan = super::commit_checks::comparing_plan(gate, options.check, options.tolerance)?;
    let line = gate.require_repository()?.line(&options.range)?;
    let file = ProgressFile::of(gate, &plan, &line)?;
    let mut bisect = Bisect { gate, line: &line, builds: CommitSides::new(gate)?, skipped: BTreeMap::new() };

    let mut progress = match file.read().filter(|_| !options.restart) {
        Some(progress) => {
            console::status("Resuming", "an earlier search of this range; `--restart` begins anew");
            progress
        }
        None => match bisect.compare_ends(&plan)? {
            (of_ends, Some((followed, search))) => Progress { followed, search, of_ends, confirmed: BTreeMap::new() },
            (of_ends, None) => return Ok(bisect.report_without_search(of_ends)),
        },
    };
    loop {
        file.write(&progress);
        match progress.search.next(options.at_once) {
            Next::Measure(places) => bisect.narrow(&mut progress, &plan, &places)?,
            Next::Answer(answer) => {
                file.remove();
                return Ok(bisect.report(progress, answer));
            }
        }
    }
}

/// Each side against the side before it, at one prompt length or at all.
fn comparisons<'a>(
    run: &Run,
    plan: &'a Plan,
    subjects: &BTreeSet<&'a str>,
    length: Option<Length>,
    seed: u64,
) -> Vec<ComparisonPlan<'a>> {
    let of_side = |side: usize| ComparisonPlan {
        subjects: subjects.clone(),
        enforce_budgets: false,
        length,
        ..ComparisonPlan::between([side - 1, side], plan, seed)
    };
    (1..run.sides.len()).map(of_side).collect()
}

fn answer(run: &mut Run, planned: &[ComparisonPlan]) -> Result<Vec<Vec<CheckResult>>> {
    let judge = |run: &Run| planned.iter().map(|planned| planned.judge(run)).collect::<Result<Vec<_>>>();
    commits::require_measured(&decide::decide(run, planned[0].plan, 0, |run| Ok(judge(run)?.concat()))?)?;
    judge(run)
}

struct Bisect<'a> {
    gate: &'a Gate,
    /// From the good commit to the bad one.
    line: &'a [Commit],
    builds: CommitSides<'a>,
    /// Why each cannot run, by place.
    skipped: BTreeMap<usize, String>,
}

/// What one run showed.
struct Step {
    /// For each commit but the first.
    results: Vec<Vec<CheckResult>>,
    /// Of the last two commits.
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
enum Causes {
    Wanted,
    Unwanted,
}

impl Bisect<'_> {
    /// Also gives the check to follow and the search for its slowdown, if there is one.
    fn compare_ends(&mut self, plan: &Plan) -> Result<(Outcome, Option<(Followed, Search)>)> {
        let last = self.line.len() - 1;
        console::status("Comparing", format!("the two ends of {}", count(last, "commit")));
        let step = self.measure(&[0, last], plan, None, Causes::Unwanted).map_err(|error| match error {
            CommitError::Failed(error) => error,
            CommitError::CannotRun { commit, error } => unusable_end(&commit, error),
        })?;
        let slowest = Followed::slowest(&step.results[0]);
        Ok((step.outcome, slowest.map(|(followed, whole)| (followed, Search::new(last, whole)))))
    }

    fn narrow(&mut self, progress: &mut Progress, plan: &Plan, places: &[usize]) -> Result<()> {
        let Progress { followed, search, confirmed, .. } = progress;
        let (from, to) = (places[0], places[places.len() - 1]);
        let causes = if places.len() == 2 { Causes::Wanted } else { Causes::Unwanted };
        let stretch = format!("{:.12}..{:.12}", self.line[from].id, self.line[to].id);
        match causes {
            Causes::Wanted => console::status("Confirming", format!("{stretch} in a run of its own")),
            Causes::Unwanted => {
                let name = format!("`{}` {}", followed.subject, followed.check);
                console::status("Narrowing", format!("{name} in {stretch}, {}", count(to - from, "commit")));
            }
        }

        match self.measure(places, &followed.plan(plan, search.least_change()), followed.length, causes) {
            Ok(step) => {
                search.learn(places, &followed.changes(&step.results));
                confirmed.extend((causes == Causes::Wanted).then_some((to, step.outcome)));
                Ok(())
            }
            Err(CommitError::Failed(error)) => Err(error),
            Err(CommitError::CannotRun { commit, error }) => {
                let inner = (from + 1..to).find(|&place| self.line[place].id == commit);
                let place = inner.ok_or_else(|| stopped_running(&commit, error.clone()))?;
                console::status("Skipping", format!("{commit:.12}, which cannot run: {}", error.first_line()));
                self.skipped.insert(place, error.first_line().to_owned());
                search.step_over(place);
                Ok(())
            }
        }
    }

    fn measure(
        &mut self,
        places: &[usize],
        plan: &Plan,
        length: Option<Length>,
        causes: Causes,
    ) -> std::result::Result<Step, CommitError> {
        let gate = self.gate;
        let commits: Vec<&str> = places.iter().map(|&place| self.line[place].id.as_str()).collect();
        self.builds.run(&commits, plan, |run, subjects| {
            let planned = comparisons(run, plan, subjects, length, gate.seed);
            let results = answer(run, &planned)?;

            let (planned, mut last) = (&planned[planned.len() - 1], results[results.len() - 1].clone());
            let (mut details, mut notes) = gate.describe(run, &planned.comparison(run));
            details.differences = causes::differences(planned, run, None, &details);
            if causes == Causes::Wanted {
                notes.extend(causes::explain(&mut last, |_| planned, run, &mut details));
            }
            let outcome = Outcome::new(&last, &notes, details).against(ReferenceKind::Replay);
            Ok(Step { results, outcome: Outcome { config: gate.config_in_repository(), ..outcome } })
        })
    }

    fn bisection(&self, result: BisectResult) -> Bisection {
        let skipped =
            |(&place, cause): (&usize, &String)| Skipped { commit: self.line[place].clone(), cause: cause.clone() };
        Bisection {
            result,
            good: self.line[0].id.clone(),
            bad: self.line[self.line.len() - 1].id.clone(),
            commits: self.line.len() - 1,
            skipped: self.skipped.iter().map(skipped).collect(),
            ..Bisection::default()
        }
    }

    fn report_without_search(&self, outcome: Outcome) -> Report {
        let result = if outcome.verdict == Verdict::Pass { BisectResult::Absent } else { BisectResult::Undecided };
        Report::Bisect(Box::new(BisectReport { outcome, culprits: Vec::new(), bisect: self.bisection(result) }))
    }

    fn report(&self, progress: Progress, answer: Answer) -> Report {
        let Progress { followed, search, of_ends, mut confirmed } = progress;
        let (result, suspect) = match answer {
            Answer::Culprit(stretch) if stretch.to - stretch.from == 1 => (BisectResult::Found, Some(stretch)),
            Answer::Culprit(stretch) => (BisectResult::Hidden, Some(stretch)),
            Answer::Spread => (BisectResult::Spread, None),
            Answer::Undecided(stretch) => (BisectResult::Undecided, Some(stretch)),
        };
        let suspects = suspect.map(|stretch| self.line[stretch.from + 1..=stretch.to].to_vec()).unwrap_or_default();
        let (culprits, confirmation) = match answer {
            Answer::Culprit(stretch) => {
                (suspects.iter().map(|commit| commit.id.clone()).collect(), confirmed.remove(&stretch.to))
            }
            Answer::Spread | Answer::Undecided(_) => (Vec::new(), None),
        };
        let merged_branch = match (&culprits[..], &self.gate.repository) {
            ([culprit], Some(repository)) => repository.merged_branch(culprit),
            _ => None,
        };
        let Followed { subject, check, length } = followed;
        let bisect = Bisection {
            slowdown: Some(Slowdown {
                subject,
                check,
                length,
                change: search.whole,
                least_change: search.least_change(),
            }),
            suspect: suspect.map(|stretch| self.by_commits(&stretch)),
            suspects,
            merged_branch,
            stretches: search.stretches().iter().map(|stretch| self.by_commits(stretch)).collect(),
            ..self.bisection(result)
        };
        Report::Bisect(Box::new(BisectReport { outcome: confirmation.unwrap_or(of_ends), culprits, bisect }))
    }

    fn by_commits(&self, &Stretch { from, to, change, verdict, .. }: &Stretch) -> MeasuredStretch {
        MeasuredStretch {
            from: self.line[from].id.clone(),
            to: self.line[to].id.clone(),
            commits: to - from,
            change,
            verdict,
        }
    }
}

fn unusable_end(commit: &str, error: Error) -> Error {
    let step =
        "name a commit that can; if it lacks a model or the worker, name those in the target's `weights` or `lend`";
    Error::measure(format!("{commit:.12}, an end of the range, cannot run: {}", error.cause)).next(step)
}

fn stopped_running(commit: &str, error: Error) -> Error {
    Error::measure(format!("{commit:.12} ran before, and now cannot: {}", error.cause))
        .next("the same command goes on from here")
}

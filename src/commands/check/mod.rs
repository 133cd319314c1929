//! `check`: the working tree against its baseline, and a pull request against its base as well.

mod accepted;
mod baselines;
mod built;
mod comparisons;
mod proposal;
mod pull_request;
mod reference;
mod remarks;
mod removed;
mod subjects;

use std::collections::BTreeMap;

use baselines::{AfterAcceptance, Baselines};
use built::{BuiltSides, SideError};
use comparisons::{Comparisons, Decided};
use latency_gate_core::judge::{self, Effect, Finding, Verdict, speed_up};
use latency_gate_core::note::Note;
use latency_gate_core::plan;
use latency_gate_core::shard::Part;
pub use pull_request::PullRequest;
use reference::{Origin, Reference};
use subjects::Subjects;

use super::sides::sharing::{self, Sharing};
use super::sides::{coverage, vetting};
use super::snapshot::Snapshot;
use super::{Gate, Measured, causes, gpus, measuring, sides};
use crate::error::{Error, Exit, Result};
use crate::report::model::{Commits, Outcome, ReferenceKind, Report};
use crate::report::words;
use crate::run::Side;
use crate::{baseline, console, files};

pub struct Options {
    /// Replayed in place of the blessed recipe.
    pub base: Option<String>,
    pub pull_request: Option<PullRequest>,
    /// What a push is held against where there is nothing else.
    pub before_push: Option<String>,
    pub stored: bool,
    pub strict: bool,
    /// Drift is what this run is for, so having none to judge is an error.
    pub require_drift: bool,
    /// A search for a slowdown must step over a commit that crashes.
    pub is_bisecting: bool,
}

pub fn check(gate: &Gate, options: &Options) -> Result<Measured> {
    gpus::require_as_blessed(gate)?;
    let has_a_baseline = subjects::require_something_to_judge_by(gate, options)?;
    // Stored numbers were measured where `bless` ran it.
    let is_replayable = options.base.is_some() || gate.plan.reference == plan::Reference::Replay;
    let candidate = if has_a_baseline && is_replayable { sides::candidate(gate)? } else { sides::working_tree(gate)? };
    let mut baselines = Baselines::of(gate, options, &candidate, AfterAcceptance::ItsCommit)?;
    let run_id = run_id(gate, &baselines);
    loop {
        let SideError { error, origin } = match check_under(&mut baselines, gate, options, &candidate, &run_id) {
            Ok(measured) => return Ok(measured),
            Err(error) => error,
        };
        // Otherwise no pull request could fix its base, or replace a baseline that has stopped working.
        let can_go_on = match origin {
            _ if error.exit != Exit::CouldNotMeasure => false,
            Some(Origin::Accepted) => {
                baselines = Baselines::of(gate, options, &candidate, AfterAcceptance::Baseline)?;
                baselines.first.is_some()
            }
            Some(Origin::Base) if !error.is_the_runners() && baselines.give_up_base(gate, &error) => true,
            _ => baselines.fall_back_on_own_baseline(&error),
        };
        if !can_go_on {
            return Err(if error.side.is_some() { vetting::with_what_is_lacking(gate, error) } else { error });
        }
        console::warn(&error.cause);
    }
}

fn check_under(
    baselines: &mut Baselines,
    gate: &Gate,
    options: &Options,
    candidate: &Side,
    run_id: &str,
) -> std::result::Result<Measured, SideError> {
    let mut built = BuiltSides::replay(gate, baselines, candidate)?;
    gate.trim_cache()?;
    loop {
        match measure(gate, options, baselines, &built, run_id) {
            Ok(measured) => return Ok(measured),
            Err(error) => built.fix(gate, baselines, error)?,
        }
    }
}

fn measure(
    gate: &Gate,
    options: &Options,
    baselines: &Baselines,
    built: &BuiltSides,
    run_id: &str,
) -> Result<Measured> {
    let reference = baselines.first.as_ref().map(|first| &first.reference);
    let subjects = Subjects::of(gate, options, baselines, built)?;
    let comparisons = Comparisons::new(gate, baselines, built, &subjects);
    let weights = Snapshot::of_weights(built.candidate);
    let Decided { mut results, mut run, second_routes } = comparisons.decide(!options.is_bisecting)?;
    run.crashes.iter().for_each(console::error);
    if let Some(file) = weights.first_changed().filter(|_| built.first().is_some()) {
        return Err(Error::of_runner(format!(
            "{} was written during the run, and all sides share it",
            files::shown(file)
        ))
        .next("have the target only read its `weights`, and name what it writes under `lend`"));
    }
    if options.pull_request.as_ref().is_none_or(|pull_request| pull_request.with_new_baseline.is_none()) {
        gpus::require_used(gate, &run)?;
    }
    let has_failed = results.iter().any(|result| result.verdict() == Verdict::Regression);
    let sharing = if has_failed { Sharing::default() } else { sharing::find(gate, &run)? };
    let doubts = subjects::doubts(gate, baselines, sharing.finding);
    judge::doubt_tolerances(&mut results, &doubts);

    let (mut details, of_run) = gate.describe(&run, &comparisons.first.comparison(&run));
    let of_worst = causes::worst(&results).map_or(&comparisons.first, |result| comparisons.plan_of(result));
    details.differences = causes::differences(of_worst, &run, reference.map(|found| &found.recipe), &details);
    let of_explaining = causes::explain(&mut results, |result| comparisons.plan_of(result), &mut run, &mut details);
    let comparison = comparisons.first.comparison(&run);
    let mut notes = [baselines.all_notes(), of_explaining].concat();
    notes.extend(baselines.all().filter_map(|baseline| remarks::on_machine(gate, &baseline.reference)));
    if let (Some(reference), false) = (reference, baselines.replay) {
        notes.extend(remarks::on_stored_numbers(gate, reference, &run)?);
    }
    if !results.iter().any(coverage::has_moved) && sharing.notes.is_empty() && gate.shard.is_none() {
        notes.extend(coverage::source_not_run(gate, &run, &sharing.used)?);
    }
    notes.extend(sharing.notes);
    notes.extend(remarks::on_code_in_use(reference, built.first(), built.candidate));
    notes.extend(remarks::on_toolchains(&details));
    if options.pull_request.is_none()
        && reference.is_some_and(|reference| matches!(reference.origin, Origin::Blessed | Origin::Accepted))
    {
        notes.extend(speed_up::worth_blessing(&results));
    }
    notes.extend(gate.shard.map(Note::Shard));
    notes.extend(gate.note_of_choice());
    notes.extend(of_run);

    if gate.shard.is_none_or(|shard| shard.index == 1) {
        results.extend(baselines.removed.iter().filter(|result| gate.is_chosen(&result.subject)).cloned());
    }
    results.extend(subjects.unjudged(&gate.plan).into_iter().filter(|result| gate.reports(&result.subject)));
    let is_of_commits = options.pull_request.is_none() && doubts.is_empty();
    let commits = built.first().filter(|_| is_of_commits).and_then(|first| commits(gate, first, built.candidate));
    let routes = comparisons.routes_for_merge(&comparison);
    let part = gate.shard.zip(routes).map(|(shard, routes)| {
        let (errors, doubts) = doubts.into_iter().partition(|(_, doubt)| matches!(doubt.effect(), Effect::Fails(_)));
        let (errors, doubts) = (in_words(errors), in_words(doubts));
        Part { shard, run: run_id.into(), routes, creep: second_routes, doubts, errors }
    });
    let kind = match (built.first(), comparisons.first.stored) {
        (Some(_), _) => ReferenceKind::Replay,
        (None, Some(_)) => ReferenceKind::Stored,
        (None, None) => ReferenceKind::None,
    };
    let (config, partial) = (gate.config_in_repository(), gate.chosen.is_some());
    let is_against_a_push =
        reference.is_some_and(|found| found.origin == Origin::Base) && options.pull_request.is_none();
    let base = options.base.clone().or(options.before_push.clone().filter(|_| is_against_a_push));
    let pull_request_base = options.pull_request.as_ref().map(|pull_request| pull_request.base.clone());
    let judged = Outcome::new(&results, &notes, details).against(kind);
    let outcome = Outcome { config, partial, commits, base, pull_request_base, ..judged };
    Ok(Measured { report: Report::of_check(outcome, part), records: measuring::records(&comparison) })
}

/// `None` unless the candidate is a commit, and not merely a working tree.
fn commits(gate: &Gate, baseline: &Side, candidate: &Side) -> Option<Commits> {
    let (repository, head) = (gate.repository.as_ref()?, gate.head()?);
    let uncommitted = repository.uncommitted(&[baseline::folder(&gate.plan)], &candidate.weights());
    let replayed =
        baseline.checkout.as_ref().and_then(|checkout| checkout.commit.as_ref()).or(baseline.recipe.commit.as_ref())?;
    let parent = repository.parents(&head).into_iter().next();
    let commits =
        Commits { baseline: replayed.clone(), candidate: head, parent, workloads: gate.workloads_by_subject() };
    uncommitted.ok()?.is_empty().then_some(commits)
}

fn in_words(doubts: BTreeMap<String, Finding>) -> BTreeMap<String, String> {
    doubts.into_iter().map(|(subject, doubt)| (subject, words::finding(&doubt))).collect()
}

/// What the shards of one run have in common.
fn run_id(gate: &Gate, baselines: &Baselines) -> String {
    let plan = &gate.plan;
    let workloads: Vec<String> = gate.workloads.values().map(|workload| workload.fingerprint()).collect();
    let identity =
        |Reference { recipe, .. }: &Reference| format!("{:?}", (&recipe.commit, &recipe.targets, &recipe.routes));
    let references: Vec<String> = baselines.all().map(|baseline| identity(&baseline.reference)).collect();
    // Stored numbers are of one testbed, while a replay is at home on any.
    let testbed = (!baselines.replay || plan.fail_on_drift).then_some(&gate.testbed);
    let subjects: Vec<_> = plan.subjects().collect();
    files::hash_bytes(format!(
        "{:?}",
        (gate.head(), workloads, references, testbed, subjects, plan.graphs(), gate.seed)
    ))
}

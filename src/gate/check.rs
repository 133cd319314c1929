//! `check`: the working tree against its reference.

use latency_gate_core::policy;
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::Looks;

use super::contender::Contender;
use super::decide::{Contest, Stored};
use super::pull_request::PullRequest;
use super::reference::Reference;
use super::terms::Terms;
use super::{Gate, blame};
use crate::error::{Exit, Result};
use crate::measure::{self, Session};
use crate::text::change;
use crate::verdict::shard::{self, Evidence, Part};
use crate::verdict::{self, Comparison, Note, Report, Verdict};
use crate::{console, files};

/// A smaller change of the probe is its own noise, and not worth a word.
const NOTABLE_MACHINE_CHANGE: f64 = 0.03;

pub struct Options {
    /// Replayed in place of the blessed recipe.
    pub base: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub stored: bool,
    pub strict: bool,
    /// Drift is what this run is for, so having none to judge is an error.
    pub require_drift: bool,
}

/// The report, and each side's records.
pub fn check(gate: &Gate, options: &Options) -> Result<(Report, [Vec<Record>; 2])> {
    let terms = Terms::of(gate, options)?;
    let has_new_baseline = terms.acceptance.is_some();
    let candidate = Contender::working_tree(gate)?;
    match run(gate, options, &candidate, terms) {
        // Otherwise no pull request could ever replace a baseline that has stopped working.
        Err(error) if has_new_baseline && error.exit == Exit::CouldNotMeasure => {
            console::warn(&error.cause);
            run(gate, options, &candidate, Terms::of_own_baseline(gate, options, &error)?)
        }
        outcome => outcome,
    }
}

fn run(gate: &Gate, options: &Options, candidate: &Contender, mut terms: Terms) -> Result<(Report, [Vec<Record>; 2])> {
    let to_replay = terms.reference.as_mut().filter(|_| terms.replay);
    let replayed = to_replay.map(|found| found.replay(gate, candidate)).transpose()?;
    let doubts = terms.doubts(gate);
    let Terms { plan, reference, acceptance, subjects, unmeasured, mut notes, .. } = terms;
    notes.extend(reference.iter().flat_map(|found| found.notes.clone()));
    let built_on = options.pull_request.as_ref().and_then(|pull_request| pull_request.built_on.as_deref());
    let blessed = reference.as_ref().filter(|found| replayed.is_some() && found.found.is_some());
    let base = built_on
        .zip(blessed)
        .and_then(|(commit, blessed)| blame::base_to_measure(gate, commit, &blessed.recipe, candidate, &mut notes));

    let looks = Looks::up_to(plan.measure.max_rounds);
    let is_ours = |subject: &&str| gate.shard.is_none() || plan.scenario(subject).is_some() && gate.runs(subject);
    let contest = Contest {
        gate,
        plan: &plan,
        candidate,
        replayed: replayed.as_ref(),
        stored: reference.as_ref().and_then(|found| found.stored(gate)),
        subjects: subjects.iter().copied().filter(is_ours).collect(),
        looks: &looks,
        enforce_budgets: terms.enforce_budgets,
        stop_at_failure: base.is_none() && acceptance.is_none(),
    };
    let (mut report, records) = judge(&contest, reference.as_ref(), notes)?;
    if let Some(((reason, blessed), pull_request)) = acceptance.zip(options.pull_request.as_ref()) {
        accept(&contest, pull_request, blessed, reason, &mut report)?;
    }
    if let Some(base) = base {
        blame::apportion(&contest, &base, &mut report);
    }
    verdict::withhold_passes(&mut report.checks, &doubts);
    if let Some(part) = &mut report.shard {
        part.routes.retain(|route| subjects.contains(route));
        part.doubts = doubts;
    }
    if gate.shard.is_none_or(|shard| shard.index == 1) {
        report.checks.extend(unmeasured);
    }
    report.verdict = verdict::worst(&report.checks);
    Ok((report, records))
}

fn judge(contest: &Contest, reference: Option<&Reference>, mut notes: Vec<Note>) -> Result<(Report, [Vec<Record>; 2])> {
    let Contest { gate, candidate, replayed, .. } = *contest;
    let (checks, mut session) = contest.decide()?;
    let comparison = match (replayed, contest.stored.zip(reference.and_then(|reference| reference.found.as_ref()))) {
        (Some(replayed), _) => {
            notes.extend(replayed.is_same_stock_model_as(candidate).then(stock_model_note));
            Comparison::Replay
        }
        (None, Some((stored, found))) => {
            for (scenario, now) in session.devices() {
                let then = found.file.newest().devices.get(&scenario).filter(|then| **then != now);
                then.map_or(Ok(()), |then| Err(measure::devices_differ(&scenario, then, &now)))?;
            }
            notes.extend(machine_note(stored, &session));
            Comparison::Stored
        }
        (None, None) => Comparison::None,
    };
    notes.extend(gate.notes(&session, &replayed.into_iter().chain([candidate]).collect::<Vec<_>>()));
    notes.extend(gate.shard.map(shard::partial_note));

    let trial = contest.trial(&session);
    let mut report = trial.report(checks, notes);
    report.reference = Some(comparison);
    report.config = gate.repository.as_ref().map(|repository| repository.inside(&gate.plan.file).display().to_string());
    report.shard = gate.shard.map(|shard| Part {
        shard,
        run: run_id(contest, reference),
        routes: Evidence::of(&trial, contest.rounds_for_merge()),
        acceptance: None,
        doubts: Default::default(),
    });
    gate.add_details(&mut report.details, &session);
    Ok((report, std::mem::take(&mut session.records)))
}

/// Holds what failed against the baseline that the pull request blessed on purpose.
fn accept(
    contest: &Contest,
    pull_request: &PullRequest,
    mut blessed: Reference,
    reason: String,
    report: &mut Report,
) -> Result<()> {
    let gate = contest.gate;
    let mut subjects = contest.subjects.clone();
    subjects.retain(|subject| {
        report.checks.iter().any(|check| check.subject == *subject && check.verdict == Verdict::Regression)
    });
    if subjects.is_empty() && report.shard.is_none() {
        return Ok(());
    }
    console::status("Measuring", "against the pull request's own baseline, to see what its reason covers");
    let replayed = contest.replayed.map(|_| blessed.replay(gate, contest.candidate)).transpose()?;
    if blessed.has_other_sources {
        let message = "The commit that this pull request blessed is gone and its sources have changed since, so its reason covers nothing; `bless` again.";
        report.notes.push(Note::warning("stand_in_differs", message));
        return Ok(());
    }
    let plan = policy::with_budgets_of(&pull_request.own_plan, &gate.plan);
    let again =
        Contest { plan: &plan, replayed: replayed.as_ref(), stored: blessed.stored(gate), subjects, ..*contest };
    let (checks, session) = again.decide()?;
    verdict::blame::accept(&mut report.checks, &checks, &reason);
    if let Some(part) = &mut report.shard {
        part.acceptance = Some((reason, Evidence::of(&again.trial(&session), again.rounds_for_merge())));
    }
    Ok(())
}

/// What the shards of one run have in common.
fn run_id(contest: &Contest, reference: Option<&Reference>) -> String {
    let Contest { gate, plan, .. } = *contest;
    let commit = gate.repository.as_ref().and_then(|repository| repository.local_commit("HEAD"));
    let workloads: Vec<String> = gate.workloads.values().map(|workload| workload.fingerprint()).collect();
    let blessed = reference.map(|Reference { recipe, .. }| (&recipe.commit, &recipe.targets, &recipe.routes));
    // Stored numbers are of one testbed, while a replay is at home on any.
    let testbed = (contest.replayed.is_none() || plan.fail_on_drift).then_some(&gate.testbed);
    let subjects: Vec<_> = plan.subjects().collect();
    files::hash_bytes(format!("{:?}", (commit, workloads, blessed, testbed, subjects, plan.graphs(), gate.seed)))
}

fn stock_model_note() -> Note {
    let message = "Both sides are the same built-in model, so none of this repository's code was exercised; \
                   a `cargo` or `command` target gates that.";
    Note::warning("no_repository_code", message)
}

fn machine_note(stored: Stored, session: &Session) -> Option<Note> {
    let message = match stored.machine_change(session) {
        _ if stored.driver_changed => {
            "The GPU driver changed since `bless`, so stored numbers decide no tolerance; bless again.".into()
        }
        moved if moved.abs() < NOTABLE_MACHINE_CHANGE => return None,
        moved => format!(
            "The machine changed: a fixed probe's time moved by {} since `bless`, and the intervals allow for that.",
            change(moved)
        ),
    };
    Some(Note::warning("machine_changed", message))
}

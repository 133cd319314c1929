//! `check`: the working tree against its reference.

use std::collections::BTreeSet;

use super::contender::Contender;
use super::decide::{Contest, Stored};
use super::pull_request::{self, PullRequest};
use super::reference::Reference;
use super::{Gate, blame};
use crate::config::{self, overlay};
use crate::error::Result;
use crate::files;
use crate::measure::{self, Session};
use crate::record::Record;
use crate::report::text::change;
use crate::stats::looks::Looks;
use crate::verdict::shard::{self, Evidence, Part};
use crate::verdict::{self, CheckResult, Comparison, Note, Report, Verdict};

/// A smaller change of the probe is its own noise, and not worth a word.
const NOTABLE_MACHINE_CHANGE: f64 = 0.03;

pub struct Options {
    /// Replayed in place of the blessed recipe.
    pub base: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub stored: bool,
    pub strict: bool,
}

/// The report, and each side's records.
pub fn check(gate: &Gate, options: &Options) -> Result<(Report, [Vec<Record>; 2])> {
    let plan = &gate.plan;
    plan.require_checks()?;
    let replay = options.base.is_some() || !options.stored && plan.reference == config::Reference::Replay;
    let mut reference = match (&options.base, &options.pull_request) {
        (Some(name), _) => Some(Reference::at(gate, name)?),
        (None, Some(pull_request)) => pull_request.reference(gate)?,
        (None, None) => Reference::blessed(gate)?,
    };
    let acceptance = options.pull_request.as_ref().map(|_| pull_request::acceptance(gate, reference.as_ref()));
    let acceptance = acceptance.filter(|_| options.base.is_none()).transpose()?.flatten();
    let is_covered = |subject: &str| reference.as_ref().is_some_and(|found| found.covers(gate, subject, replay));
    let newly_blessed =
        |subject: &str| options.pull_request.is_some() && is_blessed_in_working_tree(gate, subject, replay);
    let mut subjects: BTreeSet<&str> = plan.checks().map(|(subject, _)| subject).collect();
    let mut unjudged = Vec::new();
    for subject in subjects.clone().into_iter().filter(|subject| !is_covered(subject)) {
        match verdict::require_budget(plan, subject) {
            // The pull request has done what the error would ask of it.
            Err(_) if newly_blessed(subject) => unjudged.extend(subjects.take(subject)),
            outcome => outcome?,
        }
    }
    subjects.retain(|subject| gate.shard.is_none() || plan.scenario(subject).is_some() && gate.runs(subject));

    let candidate = Contender::working_tree(gate)?;
    let replayed = reference.as_mut().filter(|_| replay).map(|found| found.replay(gate, &candidate)).transpose()?;
    let mut notes: Vec<Note> =
        options.pull_request.iter().flat_map(|pull_request| pull_request.notes.clone()).collect();
    notes.extend(reference.iter().flat_map(|found| found.notes.clone()));
    let built_on = options.pull_request.as_ref().and_then(|pull_request| pull_request.built_on.as_deref());
    let base = built_on.zip(reference.as_ref().filter(|_| replay && options.base.is_none()));
    let base = base.and_then(|(commit, blessed)| blame::base_to_measure(gate, commit, &blessed.recipe, &mut notes));

    let looks = Looks::up_to(plan.measure.max_rounds);
    let contest = Contest {
        gate,
        plan,
        candidate: &candidate,
        replayed: replayed.as_ref(),
        stored: reference.as_ref().and_then(|found| found.stored(gate)),
        subjects,
        looks: &looks,
        enforce_budgets: options.strict || !reference.as_ref().is_some_and(Reference::is_from_another_testbed),
        stop_at_failure: base.is_none() && acceptance.is_none(),
    };
    let (mut report, records) = judge(&contest, reference.as_ref(), notes)?;
    if let Some(((reason, blessed), pull_request)) = acceptance.zip(options.pull_request.as_ref()) {
        accept(&contest, pull_request, blessed, reason, &mut report)?;
    }
    if let Some(base) = base {
        blame::apportion(&contest, &base, &mut report);
    }
    if let Some(doubt) = reference.as_ref().and_then(|found| found.doubt.as_ref()) {
        report.checks.iter_mut().for_each(|check| check.withhold_pass(doubt));
    }
    if gate.shard.is_none_or(|shard| shard.index == 1) {
        report.checks.extend(not_measured(gate, reference.as_ref(), options.pull_request.as_ref(), &unjudged));
    }
    report.verdict = verdict::worst(&report.checks);
    Ok((report, records))
}

fn is_blessed_in_working_tree(gate: &Gate, subject: &str, replay: bool) -> bool {
    Reference::blessed(gate).ok().flatten().is_some_and(|own| own.covers(gate, subject, replay))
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
        run: run_id(gate),
        routes: Evidence::of(&trial, contest.rounds_for_merge()),
        acceptance: None,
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
    crate::console::status("Measuring", "against the pull request's own baseline, to see what its reason covers");
    let replayed = contest.replayed.map(|_| blessed.replay(gate, contest.candidate)).transpose()?;
    let plan = overlay::with_budgets_of(&pull_request.own_plan, &gate.plan);
    let again =
        Contest { plan: &plan, replayed: replayed.as_ref(), stored: blessed.stored(gate), subjects, ..*contest };
    let (checks, session) = again.decide()?;
    verdict::blame::accept(&mut report.checks, &checks, &reason);
    if let Some(part) = &mut report.shard {
        part.acceptance = Some((reason, Evidence::of(&again.trial(&session), again.rounds_for_merge())));
    }
    Ok(())
}

/// An undecided entry for each check that is gone or has only the pull request's own baseline, so that neither is a pass.
fn not_measured(
    gate: &Gate,
    reference: Option<&Reference>,
    pull_request: Option<&PullRequest>,
    unjudged: &[&str],
) -> Vec<CheckResult> {
    let names = |plan: &config::Plan| -> BTreeSet<_> {
        plan.checks().map(|(subject, check)| (subject.to_owned(), check.name.to_string())).collect()
    };
    let mut earlier: BTreeSet<_> = reference.into_iter().flat_map(Reference::checks).collect();
    earlier
        .extend(pull_request.and_then(|pull_request| pull_request.base_plan.as_ref()).map(names).unwrap_or_default());
    let now = names(&gate.plan);
    let entry = |(subject, check): &(String, String), reason: &str, no_baseline| CheckResult {
        subject: subject.clone(),
        check: check.clone(),
        reason: Some(reason.into()),
        no_baseline,
        ..CheckResult::default()
    };
    let gone = earlier
        .difference(&now)
        .map(|name| entry(name, "the config no longer has it; put it back, or `bless` to drop it", false));
    let new = now.iter().filter(|(subject, _)| unjudged.contains(&subject.as_str()));
    gone.chain(
        new.map(|name| entry(name, "it is new and has no budget, so its baseline applies once this is merged", true)),
    )
    .collect()
}

/// What the shards of one run have in common.
fn run_id(gate: &Gate) -> String {
    let commit = gate.repository.as_ref().and_then(|repository| repository.local_commit("HEAD")).unwrap_or_default();
    let workloads: Vec<String> = gate.workloads.values().map(|workload| workload.fingerprint()).collect();
    let subjects: Vec<_> = gate.plan.subjects().collect();
    files::hash_bytes(format!("{commit} {workloads:?} {subjects:?} {:?} {}", gate.plan.graphs(), gate.seed))
}

fn stock_model_note() -> Note {
    let message = "Both sides are the same built-in model, so none of this repository's code was exercised; \
                   a `cargo` or `command` target gates that.";
    Note::warning("no_repository_code", message)
}

fn machine_note(stored: Stored, session: &Session) -> Option<Note> {
    let message = match stored.machine_change(session) {
        _ if stored.driver_changed => {
            "The GPU driver changed since `bless`, so stored numbers cannot fail a check; bless again.".into()
        }
        moved if moved.abs() < NOTABLE_MACHINE_CHANGE => return None,
        moved => format!(
            "The machine changed: a fixed probe's time moved by {} since `bless`, and the intervals allow for that.",
            change(moved)
        ),
    };
    Some(Note::warning("machine_changed", message))
}

//! What to do after a verdict.

use latency_gate_core::judge::{Against, Verdict};
use latency_gate_core::metric::Unit;

use super::document::Block;
use super::model::{Commits, Outcome, ReferenceKind, Report, ReportedCheck};
use crate::checkout::is_commit_id;
use crate::text::{code, for_a_shell};

/// What an error's next step opens with.
pub const HELP: &str = "help: ";

pub fn blocks(report: &Report) -> Vec<Block> {
    let say = |text: &str| vec![Block::Paragraph(format!("Next: {text}"))];
    let outcome = report.outcome();
    let is_of_files = matches!(outcome.reference, Some(ReferenceKind::Paired | ReferenceKind::Unpaired));
    let can_be_accepted = outcome.checks.iter().any(|check| check.can_be_accepted);
    match (report, outcome.verdict) {
        (_, Verdict::Pass) if outcome.notes.iter().any(|note| note.kind == "source_not_run") => {
            say("if that code affects latency, add a scenario that runs it. Otherwise there is nothing to do.")
        }
        (Report::Sweep(_), _) | (_, Verdict::Pass) => Vec::new(),
        (Report::Error(_), _) => {
            let steps = Vec::from_iter(
                report.error().iter().flat_map(|text| text.lines()).filter_map(|line| line.strip_prefix(HELP)),
            );
            say(&if steps.is_empty() { "fix that, and run the gate again.".into() } else { steps.join("; ") + "." })
        }
        (_, Verdict::Inconclusive) if outcome.checks.is_empty() => Vec::new(),
        (_, Verdict::Inconclusive) => {
            say(&format!("{} An inconclusive run fails the build only under `--strict`.", to_settle(report)))
        }
        (Report::Audit(_), Verdict::Regression) => say("look into the worst requests and the trend below."),
        (Report::Check(_), Verdict::Error) if can_be_accepted && !is_of_files => fix_or_accept(outcome),
        (_, Verdict::Error) if is_of_files => say("fix that, run your benchmark again, and `compare` its new files."),
        (_, Verdict::Error) => say("fix that, and run the gate again."),
        (Report::Check(_), Verdict::Regression) if !is_of_files => fix_or_accept(outcome),
        (_, Verdict::Regression) if outcome.checks.iter().any(has_failed_on_figures) => {
            say("make the candidate faster, or raise the limit in the config if the slowdown is intended.")
        }
        (_, Verdict::Regression) => say("fix what the candidate fails on."),
    }
}

fn to_settle(report: &Report) -> String {
    let outcome = report.outcome();
    let advice = match outcome.reference {
        _ if outcome.checks.iter().all(|check| check.verdict == Verdict::Pass || check.has_finding("inherited")) => {
            "fix it on the base branch, since this pull request is not to blame."
        }
        _ if outcome.checks.iter().any(|check| check.in_doubt) => "do what would settle it, and run the gate again.",
        _ if matches!(report, Report::Audit(_)) => "audit a longer log.",
        Some(ReferenceKind::Paired | ReferenceKind::Unpaired) => {
            "measure both sides again, in turns and for longer, or on a quieter machine."
        }
        _ => &format!(
            "allow a longer run under `measure` in {}. {} If that does not help, \
             `cargo latency-gate doctor` looks for noise.",
            code(outcome.config.as_deref().unwrap_or(crate::config::DEFAULT_FILE)),
            (outcome.notes.iter().rfind(|note| note.kind == "limit_reached"))
                .map_or("Its limits are `time_limit` and `max_rounds`.", |note| &note.message)
        ),
    };
    advice.into()
}

/// And not by a crash or by failed requests, which leave none.
fn has_failed_on_figures(check: &ReportedCheck) -> bool {
    check.verdict == Verdict::Regression && check.evidence.is_held_to_a_limit()
}

/// The words may come from a stranger's report, and people paste these lines into a shell.
fn pasted(word: &str) -> Option<String> {
    let is_tame = !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || " /._-:".contains(c));
    is_tame.then(|| for_a_shell(word))
}

fn config_option(outcome: &Outcome) -> String {
    let config = outcome.config.as_deref().filter(|path| *path != crate::config::DEFAULT_FILE);
    config.and_then(pasted).map(|path| format!(" --config {path}")).unwrap_or_default()
}

fn revision_option(option: &str, revision: Option<&str>) -> String {
    let is_plain = |word: String| pasted(&word) == Some(word);
    match revision {
        None => String::new(),
        Some(commit) if is_commit_id(commit) => format!(" {option} {commit:.12}"),
        Some(name) if is_plain(name.replace(['~', '^'], "")) => format!(" {option} {name}"),
        Some(_) => format!(" {option} REF"),
    }
}

/// A command line of `bisect` or `history`.
pub fn over_a_range(outcome: &Outcome, command: &str, [oldest, newest]: [&str; 2], flags: &str) -> Option<String> {
    let line = format!("cargo latency-gate {command} {oldest:.12}..{newest:.12}{}{flags}", config_option(outcome));
    (is_commit_id(oldest) && is_commit_id(newest)).then_some(line)
}

/// Only where there is more than one commit to choose from. A merge, such as a pull request's, counts as one.
fn bisect(outcome: &Outcome) -> Option<String> {
    let is_a_range =
        |found: &&Commits| found.baseline != found.candidate && found.parent.as_ref() != Some(&found.baseline);
    let Commits { baseline, candidate, .. } = outcome.commits.as_ref().filter(is_a_range)?;
    outcome.checks.iter().find(|check| check.verdict == Verdict::Regression && check.evidence.is_over_tolerance())?;
    over_a_range(outcome, "bisect", [baseline, candidate], "")
}

fn fix_or_accept(outcome: &Outcome) -> Vec<Block> {
    let config = config_option(outcome);
    let stored = if outcome.reference == Some(ReferenceKind::Stored) { " --stored" } else { "" };
    let base = revision_option("--base", outcome.base.as_deref());
    let pull_request = revision_option("--pull-request-base", outcome.pull_request_base.as_deref());
    let reason = "--reason \"why it is worth it\"";

    let mut commands = Vec::from_iter(bisect(outcome));
    let mut text = String::from(match outcome.verdict {
        Verdict::Error => "Next: make both sides do the same work",
        _ if commands.is_empty() => "Next: fix it",
        _ => "Next: find the commit with `bisect`, fix it",
    });
    text += " and run `check` again.";
    commands.push(format!("cargo latency-gate check{config}{stored}{base}{pull_request}"));
    let acceptances = acceptances(&outcome.checks);
    let breaks_budget = |check: &ReportedCheck| {
        check.verdict == Verdict::Regression && check.evidence.breaks_budget() && check.line.is_some()
    };
    let raise = if outcome.checks.iter().any(breaks_budget) { "raise the budget, " } else { "" };
    if !acceptances.is_empty() {
        let is_open = outcome.checks.iter().any(|check| check.verdict == Verdict::Inconclusive);
        let unless = if is_open { " unless an undecided check fails too" } else { "" };
        text += &format!(
            " If it is intended, {raise}run `accept` and commit the file that it writes, which lets it pass{unless}."
        );
        commands.extend(acceptances.iter().map(|covers| format!("cargo latency-gate accept{config}{covers} {reason}")));
    } else if outcome.checks.iter().any(|check| check.has_finding("drifted")) {
        text += " If the machine is meant to be slower, run `bless` on it and commit the baseline.";
        commands.push(format!("cargo latency-gate bless{config} {reason}"));
    }
    vec![Block::Paragraph(text), Block::Verbatim(commands.join("\n"))]
}

/// The options of each `accept` that it takes for these checks to pass.
fn acceptances(checks: &[ReportedCheck]) -> Vec<String> {
    /// Checks whose bounds are this close share a command.
    const POINTS_SHARED: f64 = 2.0;
    let option = |check: &ReportedCheck| {
        format!(" --check {}", pasted(&format!("{}:{}", check.subject, check.check)).unwrap_or("SUBJECT:CHECK".into()))
    };
    let unbounded: String = checks.iter().filter(|check| check.can_be_accepted).map(option).collect();
    // A doubt, such as what the base carries, is nothing to accept.
    let not_passed = checks
        .iter()
        .filter(|check| check.verdict >= Verdict::Error || check.undecided_slowdown().is_some() && !check.in_doubt);
    let not_passed = not_passed.filter(|check| !check.fails_outright || check.can_be_accepted);
    let mut bounded = Vec::from_iter(not_passed.filter_map(|check| Some(((bound(check)? * 100.0).ceil(), check))));
    bounded.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut groups: Vec<(f64, String)> = Vec::new();
    for (bound, check) in bounded {
        match groups.last_mut().filter(|(shared, _)| *shared - bound <= POINTS_SHARED) {
            Some((_, options)) => *options += &option(check),
            None => groups.push((bound, option(check))),
        }
    }
    let commands = groups.into_iter().map(|(bound, options)| format!("{options} --up-to {bound:.0}%"));
    commands.chain(Some(unbounded).filter(|options| !options.is_empty())).collect()
}

/// What its figures would pass under, with room for noise. A run that fails one check may leave another undecided.
fn bound(check: &ReportedCheck) -> Option<f64> {
    const ROOM: f64 = 0.02;
    let (evidence, shown) = (&check.evidence, check.measured());
    let changes: Vec<_> = match evidence.blame.filter(|_| evidence.against == Some(Against::Blessed)) {
        Some(blame) => vec![blame.own],
        None => evidence.changes().collect(),
    };
    let looks_over = evidence.tolerance.is_some() && evidence.changes().any(|change| change.value > evidence.tolerance);
    let of_tolerance = changes.iter().filter(|_| looks_over).filter_map(|change| change.high.or(change.value));
    let of_budget =
        shown.candidate.zip(shown.budget).filter(|_| evidence.breaks_budget()).and_then(|(figure, budget)| {
            Some(match shown.unit {
                Unit::Share => figure.high.or(figure.value)?.min(1.0 - ROOM),
                Unit::PerSecond => budget / figure.low.or(figure.value)? - 1.0,
                _ => figure.high.or(figure.value)? / budget - 1.0,
            })
        });
    of_tolerance.chain(of_budget).filter(|bound| bound.is_finite()).reduce(f64::max).map(|largest| largest + ROOM)
}

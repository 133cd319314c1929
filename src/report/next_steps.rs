//! What to do after a verdict.

use latency_gate_core::judge::{Against, Verdict};
use latency_gate_core::metric::Unit;

use super::document::Block;
use super::model::{Commits, Outcome, ReferenceKind, Report, ReportedCheck};
use crate::checkout::is_commit_id;
use crate::text::for_a_shell;

pub fn blocks(report: &Report) -> Vec<Block> {
    let say = |text: &str| vec![Block::Paragraph(text.into())];
    let outcome = report.outcome();
    let is_of_files = matches!(outcome.reference, Some(ReferenceKind::Paired | ReferenceKind::Unpaired));
    match (report, outcome.verdict) {
        (Report::Sweep(_), _) => Vec::new(),
        (Report::Audit(_), Verdict::Regression) => say("Next: look into the worst requests and windows above."),
        (_, Verdict::Inconclusive) if !outcome.checks.is_empty() => {
            say("Next: settle the checks named above. An inconclusive run fails only under `--strict`.")
        }
        (_, Verdict::Regression) if !outcome.checks.iter().any(has_failed_on_figures) => {
            say("Next: fix what the candidate fails on.")
        }
        (_, Verdict::Regression) if is_of_files => {
            say("Next: make the candidate faster, or raise the limit in the config if the slowdown is intended.")
        }
        (_, Verdict::Regression) => {
            find_the_commit(outcome).into_iter().flatten().chain(fix_or_accept(outcome)).collect()
        }
        (Report::Check(_), Verdict::Error)
            if !is_of_files && outcome.checks.iter().any(|check| check.can_be_accepted) =>
        {
            fix_or_accept(outcome)
        }
        _ => Vec::new(),
    }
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

fn find_the_commit(outcome: &Outcome) -> Option<[Block; 2]> {
    let Commits { baseline, candidate, .. } =
        outcome.commits.as_ref().filter(|found| found.baseline != found.candidate)?;
    outcome.checks.iter().find(|check| check.verdict == Verdict::Regression && check.evidence.is_over_tolerance())?;
    let command = over_a_range(outcome, "bisect", [baseline, candidate], "")?;
    let sentence = format!("The slowdown came in within `{baseline:.12}..{candidate:.12}`. This finds the commit:");
    Some([Block::Paragraph(sentence), Block::Verbatim(command)])
}

fn fix_or_accept(outcome: &Outcome) -> Vec<Block> {
    let config = config_option(outcome);
    let stored = if outcome.reference == Some(ReferenceKind::Stored) { " --stored" } else { "" };
    let breaks_budget = |check: &ReportedCheck| check.verdict == Verdict::Regression && check.evidence.breaks_budget();
    let raise = if outcome.checks.iter().any(breaks_budget) { "raise the budget, " } else { "" };
    let testbed = outcome.details.testbed.as_ref();
    let testbed = testbed.map_or("the same testbed".into(), |name| format!("the testbed `{name}`"));
    let acceptances = acceptances(&outcome.checks);
    let accept = if acceptances.is_empty() { "" } else { "accept it from any machine or " };
    let base = revision_option("--base", outcome.base.as_deref());
    let pull_request = revision_option("--pull-request-base", outcome.pull_request_base.as_deref());

    let reason = "--reason \"why it is worth it\"";
    let mut commands = vec![format!("cargo latency-gate check{config}{stored}{base}{pull_request}")];
    commands.extend(acceptances.iter().map(|covers| format!("cargo latency-gate accept{config}{covers} {reason}")));
    commands.push(format!("cargo latency-gate bless{config} {reason}"));
    vec![
        Block::Paragraph(format!(
            "Next: reproduce it and fix it. If it is intended, {raise}{accept}bless it on {testbed}, and commit what that writes."
        )),
        Block::Verbatim(commands.join("\n")),
    ]
}

/// The options of each `accept` that it takes for these checks to pass.
fn acceptances(checks: &[ReportedCheck]) -> Vec<String> {
    let option = |check: &ReportedCheck| {
        format!(" --check {}", pasted(&format!("{}:{}", check.subject, check.check)).unwrap_or("SUBJECT:CHECK".into()))
    };
    let bounded = |check| Some(format!("{} --up-to {:.0}%", option(check), (bound(check)? * 100.0).ceil()));
    let unbounded: String = checks.iter().filter(|check| check.can_be_accepted).map(option).collect();
    // A doubt, such as what the base carries, is nothing to accept.
    let not_passed = checks.iter().filter(|check| check.verdict != Verdict::Pass && !check.in_doubt);
    let not_passed = not_passed.filter(|check| !check.fails_outright || check.can_be_accepted);
    not_passed.filter_map(bounded).chain(Some(unbounded).filter(|options| !options.is_empty())).collect()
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

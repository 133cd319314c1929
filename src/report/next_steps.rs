//! What to do after a verdict.

use latency_gate_core::judge::Verdict;

use super::document::Block;
use super::model::{Commits, Outcome, ReferenceKind, Report, ReportedCheck};
use crate::checkout::is_commit_id;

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
        _ => Vec::new(),
    }
}

/// And not by a crash or by failed requests, which leave none.
fn has_failed_on_figures(check: &ReportedCheck) -> bool {
    check.verdict == Verdict::Regression && check.evidence.is_held_to_a_limit()
}

/// The words may come from a stranger's report, and people paste these lines into a shell.
fn is_plain(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
}

fn config_option(outcome: &Outcome) -> String {
    let config = outcome.config.as_ref().filter(|path| is_plain(path) && *path != crate::config::DEFAULT_FILE);
    config.map(|path| format!(" --config {path}")).unwrap_or_default()
}

fn revision_option(option: &str, revision: Option<&str>) -> String {
    match revision {
        None => String::new(),
        Some(commit) if is_commit_id(commit) => format!(" {option} {commit:.12}"),
        Some(name) if is_plain(&name.replace(['~', '^'], "")) && !name.starts_with('-') => format!(" {option} {name}"),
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
    let failed = || outcome.checks.iter().filter(|check| check.verdict == Verdict::Regression);
    let raise = if failed().any(|check| check.evidence.breaks_budget()) { "raise the budget, " } else { "" };
    let testbed = outcome.details.testbed.as_ref();
    let testbed = testbed.map_or("the same testbed".into(), |name| format!("the testbed `{name}`"));
    let bound = bound_to_accept(failed());
    let accept = if bound.is_some() { "accept it from any machine or " } else { "" };
    let base = revision_option("--base", outcome.base.as_deref());
    let pull_request = revision_option("--pull-request-base", outcome.pull_request_base.as_deref());

    let reason = "--reason \"why it is worth it\"";
    let mut commands = vec![format!("cargo latency-gate check{config}{stored}{base}{pull_request}")];
    commands.extend(bound.map(|bound| format!("cargo latency-gate accept{config} --up-to {bound} {reason}")));
    commands.push(format!("cargo latency-gate bless{config} {reason}"));
    vec![
        Block::Paragraph(format!(
            "Next: reproduce it and fix it. If it is intended, {raise}{accept}bless it on {testbed}, and commit the file."
        )),
        Block::Verbatim(commands.join("\n")),
    ]
}

/// A bound that these failures would pass under, with room for noise. `None` if one is of a kind that no bound covers.
fn bound_to_accept<'a>(failed: impl Iterator<Item = &'a ReportedCheck>) -> Option<String> {
    const ROOM: f64 = 0.02;
    let of_check = |check: &ReportedCheck| {
        if !check.evidence.is_over_tolerance() || check.fails_outright {
            return None;
        }
        check.evidence.changes().filter_map(|change| change.high.or(change.value)).reduce(f64::max)
    };
    let largest = failed.map(of_check).collect::<Option<Vec<f64>>>()?.into_iter().reduce(f64::max)?;
    Some(format!("{:.0}%", ((largest + ROOM) * 100.0).ceil()))
}

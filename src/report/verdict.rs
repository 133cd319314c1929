//! A verdict: the answer, its causes and the next step, and then the table.

use std::cmp::Reverse;

use latency_gate_core::judge::Verdict;

use super::document::{Block, Item};
use super::model::{Outcome, ReferenceKind, Report, ReportedCheck};
use super::{
    audit, bisect, causes, checks, contrasts, details, findings, headline, load, migration, next_steps, notes, routes,
    sensitivity, settings,
};
use crate::text::{self, change, count};

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Whoever ran the gate.
    Developer,
    /// Reads a pull request's comment, in which checks that passed beside a failure are folded away.
    Reviewer,
    /// Has asked for everything.
    Analyst,
}

pub fn of_verdict(report: &Report, audience: Audience) -> Vec<Block> {
    if let Report::Bisect(report) = report {
        return bisect::blocks(report);
    }
    let (outcome, is_full) = (report.outcome(), audience == Audience::Analyst);
    let is_left_undecided = |check: &&ReportedCheck| {
        !is_full && outcome.verdict >= Verdict::Error && check.verdict == Verdict::Inconclusive
    };
    let (undecided, mut shown): (Vec<&ReportedCheck>, Vec<_>) = outcome.checks.iter().partition(is_left_undecided);
    shown.sort_by_key(|check| Reverse(concern(check)));
    let worst = shown.first().copied().filter(|check| check.verdict > Verdict::Pass);

    // An undecided check that is not even slower has no cause.
    let explained = worst.filter(|check| check.verdict >= Verdict::Error || check.undecided_slowdown().is_some());
    let mut lines = explained.map(|check| causes::ranked(outcome, check)).unwrap_or_default();
    lines.extend(other_checks(&shown[usize::from(worst.is_some())..], worst, &lines, is_full));
    lines.extend(explained.and_then(|check| causes::of_positions(outcome, check)));
    let further = lines.split_off(lines.len().min(causes::MOST_LINES));
    let list = |lines: Vec<String>| Block::List(lines.into_iter().map(Item::plain).collect());
    let answer = [headline::of(report, worst), Block::List(notes::on_rules(outcome)), list(lines)];
    let mut blocks = vec![Block::Together(answer.into_iter().chain(next_steps::blocks(report)).collect())];
    if let Some(error) = report.error() {
        let quoted = error.lines().skip(1).filter(|line| !line.starts_with(next_steps::HELP));
        blocks.push(Block::Verbatim(Vec::from_iter(quoted).join("\n")));
        return blocks;
    }

    // A crash leaves no figures, and the headline has counted its checks.
    shown.retain(|check| is_full || check.verdict != Verdict::Regression || !check.has_finding("crashed"));
    let is_folded =
        |check: &&ReportedCheck| audience == Audience::Reviewer && worst.is_some() && check.verdict == Verdict::Pass;
    let (folded, open): (Vec<&ReportedCheck>, Vec<_>) = shown.iter().copied().partition(is_folded);
    blocks.extend([checks::table(open, is_full), Block::Paragraph(left_undecided(report, &undecided)), list(further)]);
    if is_full {
        blocks.extend(everything_else(report, explained));
    } else {
        blocks.extend(own_sections(report).into_iter().chain([Block::List(notes::brief(outcome, explained))]));
        let shows_routes =
            matches!(report, Report::Migration(_)) || worst.is_some_and(|check| check.has_finding("other_graph"));
        blocks.extend(if shows_routes { routes::blocks(&outcome.details) } else { Vec::new() });
        let title = format!("{} passed", count(folded.len(), "check"));
        blocks.push(Block::Folded { title, blocks: vec![checks::table(folded, false)] });
    }
    blocks
}

/// Among undecided checks, one that is surely slower or in doubt matters more than one that is only noisy.
fn concern(check: &ReportedCheck) -> (Verdict, bool, bool) {
    (check.verdict, check.undecided_slowdown().is_some(), check.in_doubt)
}

/// What their rows do not show, and the report has not `said`.
fn other_checks(
    checks: &[&ReportedCheck],
    worst: Option<&ReportedCheck>,
    said: &[String],
    is_full: bool,
) -> Vec<String> {
    let mut reasons = Vec::from_iter(worst.and_then(|check| check.reason.as_ref()));
    let mut causes = Vec::from_iter(worst.iter().flat_map(|check| &check.evidence.causes).map(|cause| &cause.name));
    let mut lines: Vec<String> = Vec::new();
    for check in checks.iter().filter(|check| !check.is_faster()) {
        let Some(finding) = findings::finding(check) else { continue };
        let has_other_code = check.evidence.causes.first().is_none_or(|cause| !causes.contains(&&cause.name));
        let is_new =
            |sentence: &String| has_other_code && !said.iter().chain(&lines).any(|line| line.contains(sentence));
        let unsaid = Vec::from_iter(causes::of_check(check).into_iter().filter(is_new));
        let is_only_noisy =
            check.verdict == Verdict::Inconclusive && !check.in_doubt && check.undecided_slowdown().is_none();
        let has_another_reason =
            check.reason.as_ref().is_some_and(|reason| !reasons.contains(&reason) && !is_only_noisy);
        if is_full || has_another_reason || !unsaid.is_empty() || check.verdict == Verdict::Pass {
            lines.push([vec![finding], unsaid].concat().join(" "));
            reasons.extend(&check.reason);
            causes.extend(check.evidence.causes.iter().map(|cause| &cause.name));
        }
    }
    lines
}

fn left_undecided(report: &Report, checks: &[&ReportedCheck]) -> String {
    if checks.is_empty() {
        return String::new();
    }
    let outcome = report.outcome();
    let was_stopped = matches!(report, Report::Check(_))
        && outcome.verdict == Verdict::Regression
        && !matches!(outcome.reference, Some(ReferenceKind::Paired | ReferenceKind::Unpaired));
    let number = count(checks.len(), "other check");
    let mut text = match was_stopped {
        true => format!("The run stopped at the failure, and left {number} undecided."),
        false => format!("It leaves {number} undecided."),
    };
    let slower = |check: &&ReportedCheck| {
        let found = check.undecided_slowdown().filter(|found| found.value.map(f64::abs) > check.evidence.tolerance)?;
        Some(format!("{} ({})", findings::name(check), change(found.value?)))
    };
    let slower = text::listed(checks.iter().filter_map(slower).collect());
    text.extend((!slower.is_empty()).then(|| format!(" Also likely to be worse: {slower}.")));
    text
}

fn own_sections(report: &Report) -> Vec<Block> {
    let details = &report.outcome().details;
    match report {
        // A log's percentiles are what an audit is for.
        Report::Audit(report) => {
            details::measurements(details).into_iter().chain(audit::blocks(&report.audits)).collect()
        }
        Report::Sweep(report) => report.sweeps.values().map(load::steps).collect(),
        Report::Migration(report) => {
            migration::blocks(&report.migrations).into_iter().chain([load::achieved(details)]).collect()
        }
        Report::Check(_) | Report::Bisect(_) | Report::Error(_) => Vec::new(),
    }
}

fn everything_else(report: &Report, explained: Option<&ReportedCheck>) -> Vec<Block> {
    let outcome @ Outcome { checks, details, .. } = report.outcome();
    let is_untold = |subject: &String| explained.is_none_or(|check| check.subject != *subject);
    let mut facts = if explained.is_some() { Vec::new() } else { settings::sentences(&details.differences) };
    facts.extend(
        checks.iter().filter(|check| findings::over_its_tolerance(check).is_none()).filter_map(contrasts::of_lengths),
    );
    let positions = details.positions.iter().filter(|(scenario, _)| is_untold(scenario));
    facts.extend(positions.map(|(scenario, split)| contrasts::of_positions(scenario, split)));
    facts.extend(findings::parting(checks.iter().filter(|check| check.verdict == Verdict::Pass)));
    facts.push(details::method(report));

    let facts = facts.into_iter().map(Item::plain).chain(details::targets(details));
    let mut blocks = own_sections(report);
    blocks.extend([Block::List(notes::all(outcome)), Block::Paragraph(sensitivity::sentences(checks))]);
    blocks.extend([Block::List(facts.collect()), details::usage(details)]);
    if let Report::Check(_) | Report::Sweep(_) = report {
        blocks.push(load::achieved(details));
    }
    if !matches!(report, Report::Audit(_)) {
        blocks.push(Block::Folded { title: "Measurements".into(), blocks: details::measurements(details) });
    }
    blocks.push(Block::Folded { title: "Routes".into(), blocks: routes::blocks(details) });
    blocks
}

//! A verdict: the answer, the table, and what to do next.

use latency_gate_core::judge::Verdict;
use latency_gate_core::stats::Estimate;

use super::checks::table;
use super::document::{Block, Item};
use super::model::{Outcome, ReferenceKind, Report, ReportedCheck, WordedNote};
use super::{audit, bisect, causes, contrasts, details, findings, load, migration, next_steps, routes, sensitivity};
use crate::text::{self, count};

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Whoever ran the gate, and sees every check.
    Developer,
    /// Sees only the checks that matter, unless they ask.
    Reviewer,
}

pub fn of_verdict(report: &Report, audience: Audience) -> Vec<Block> {
    if let Report::Bisect(report) = report {
        return bisect::blocks(report);
    }
    let outcome = report.outcome();
    let (rule_changes, notes): (Vec<&WordedNote>, Vec<_>) = outcome.notes.iter().partition(|note| note.changes_rules());
    let (warnings, remarks): (Vec<&WordedNote>, Vec<_>) = notes.into_iter().partition(|note| note.warning);
    let (mut matter, passed): (Vec<&ReportedCheck>, Vec<_>) =
        outcome.checks.iter().partition(|check| findings::finding(check).is_some());
    matter.sort_by_key(|check| std::cmp::Reverse(check.verdict));

    let mut blocks = vec![headline(report, matter.first().copied(), !rule_changes.is_empty())];
    blocks.push(Block::List(rule_changes.into_iter().map(Item::from).collect()));
    if let Some(error) = report.error() {
        blocks.push(Block::Verbatim(error.into()));
        return blocks;
    }

    blocks.push(Block::List(explanations(outcome, &matter).into_iter().map(Item::plain).collect()));
    let warnings = Block::List(warnings.into_iter().map(Item::from).collect());
    let mut background = vec![Item::plain(method(report))];
    // Answers that differ within their budget are nothing to act on.
    let is_told = matter.iter().any(|check| check.evidence.parting.is_some());
    background.extend(findings::parting(passed.iter().copied()).filter(|_| !is_told).map(Item::plain));
    background.extend(details::targets(&outcome.details));
    background.extend(remarks.into_iter().map(Item::from));
    let background = vec![Block::Paragraph(sensitivity::sentences(&outcome.checks)), Block::List(background)];
    let (usage, of_routes) = (details::usage(&outcome.details), routes::blocks(&outcome.details));
    // A failed route needs explaining.
    let shows_routes = matches!(report, Report::Migration(_))
        || matter.iter().any(|check| outcome.details.routes.contains_key(&check.subject));
    let folded = |title: &str, blocks| Block::Folded { title: title.into(), blocks };
    match audience {
        Audience::Developer => {
            blocks.extend([table(&outcome.checks), warnings, usage]);
            // A log's percentiles are what an audit is for.
            let shows_measurements = matches!(report, Report::Audit(_));
            let measurements = details::measurements(&outcome.details);
            let mut folds = Vec::new();
            for (title, part, is_open) in
                [("Measurements", measurements, shows_measurements), ("Routes", of_routes, shows_routes)]
            {
                if is_open { blocks.extend(part) } else { folds.push(folded(title, part)) }
            }
            blocks.extend(own_sections(report).into_iter().chain(background).chain(folds));
            blocks.extend(next_steps::blocks(report));
        }
        Audience::Reviewer => {
            blocks.extend([table(matter), warnings]);
            if !matches!(report, Report::Check(_)) {
                blocks.extend(own_sections(report));
            }
            blocks.extend(next_steps::blocks(report));
            blocks.extend([
                folded(&format!("{} passed", count(passed.len(), "check")), vec![table(passed)]),
                folded("Routes", if shows_routes { of_routes } else { Vec::new() }),
                folded("How it was measured", background.into_iter().chain([usage]).collect()),
            ]);
        }
    }
    blocks
}

/// The headline's causes, what else the run shows about them, and then the other checks. Nothing is said twice.
pub fn explanations(outcome: &Outcome, matter: &[&ReportedCheck]) -> Vec<String> {
    let in_headline = matter.first().filter(|check| check.verdict >= Verdict::Error);
    let mut lines = in_headline.map(|check| findings::causes(check)).unwrap_or_default();
    lines.extend(findings::parting(matter.iter().copied()));
    let mut traced = outcome.details.explanations.iter().filter(|found| found.gpu.candidate.is_some());
    let of_headline = traced.clone().find(|found| in_headline.is_some_and(|check| check.subject == found.scenario));
    match (of_headline, traced.next()) {
        (Some(found), _) => lines.extend(causes::of_gpu(found)),
        (None, Some(found)) => lines.push(format!("`{}`: {}", found.scenario, causes::of_gpu(found).join(" "))),
        (None, None) => {}
    }
    // Its row says as much of a faster one.
    for check in matter.iter().skip(usize::from(in_headline.is_some())).filter(|check| !check.is_faster()) {
        let unsaid = findings::causes(check).into_iter().filter(|cause| !lines.iter().any(|line| line.contains(cause)));
        lines.push(findings::finding(check).into_iter().chain(unsaid).collect::<Vec<_>>().join(" "));
    }
    lines.extend(
        outcome
            .checks
            .iter()
            .filter(|check| findings::over_its_tolerance(check).is_none())
            .filter_map(contrasts::of_lengths),
    );
    lines.extend(outcome.details.positions.iter().map(|(scenario, split)| contrasts::of_positions(scenario, split)));
    lines.extend(causes::of_differences(&outcome.details.differences));
    lines
}

fn own_sections(report: &Report) -> Vec<Block> {
    let mut blocks = match report {
        Report::Audit(report) => audit::blocks(&report.audits),
        Report::Sweep(report) => report.sweeps.values().map(load::steps).collect(),
        Report::Migration(report) => migration::blocks(&report.migrations),
        Report::Check(_) | Report::Bisect(_) | Report::Error(_) => Vec::new(),
    };
    blocks.push(load::achieved(&report.outcome().details));
    blocks
}

fn headline(report: &Report, worst: Option<&ReportedCheck>, changes_rules: bool) -> Block {
    let Outcome { verdict, checks, .. } = report.outcome();
    if let Report::Sweep(report) = report
        && let Some((scenario, sweep)) = report.sweeps.first_key_value()
    {
        let verdict = if sweep.highest_rate.is_some() { Verdict::Pass } else { *verdict };
        return Block::Headline { verdict, word: "Swept", text: load::answer(scenario, sweep) };
    }

    let with = |verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let accepted = checks.iter().filter(|check| check.accepted.is_some()).count();
    let all = count(checks.len(), "check");
    let (word, mut text) = match verdict {
        Verdict::Error => {
            ("Error", worst.and_then(findings::finding).unwrap_or("latency could not be checked.".into()))
        }
        Verdict::Regression => {
            let first = worst.and_then(findings::finding).unwrap_or("a check failed.".into());
            let failed = with(Verdict::Regression);
            ("Regression", if failed > 1 { format!("{first} {failed} of {all} failed.") } else { first })
        }
        Verdict::Inconclusive if checks.is_empty() => ("Inconclusive", "nothing was checked.".into()),
        Verdict::Inconclusive => {
            let slower = |check| Some(format!("{} {}, and", findings::name(check), findings::slowdown(check)?));
            let opening = checks.iter().find_map(slower).unwrap_or("no regression is shown, but".into());
            ("Inconclusive", format!("{opening} {} of {all} did not pass.", with(Verdict::Inconclusive)))
        }
        Verdict::Pass if accepted > 0 => {
            ("Accepted", format!("{accepted} of {all} changed on purpose, and nothing is beyond its limits."))
        }
        Verdict::Pass if matches!(report, Report::Audit(_)) => {
            ("Pass", format!("the log is within its limits in {all}."))
        }
        Verdict::Pass if checks.iter().all(|check| check.evidence.no_baseline) => {
            ("Pass", format!("{all} within budget, with no baseline."))
        }
        Verdict::Pass => ("Pass", format!("no slowdown beyond the limits in {all}.")),
    };
    if let (Some(gain), true) = (largest_gain(checks), *verdict <= Verdict::Inconclusive) {
        text += &format!(" {gain}");
    }
    if report.outcome().partial {
        text += " The run is partial.";
    }
    if changes_rules {
        text += " This pull request also changes how it is judged:";
    }
    Block::Headline { verdict: *verdict, word, text }
}

fn largest_gain(checks: &[ReportedCheck]) -> Option<String> {
    let size = |check: &ReportedCheck| check.evidence.figures.change.and_then(|change| change.value).unwrap_or(0.0);
    findings::speed_up(checks.iter().filter(|check| check.is_faster()).min_by(|a, b| size(a).total_cmp(&size(b)))?)
}

fn method(report: &Report) -> String {
    let Outcome { reference, checks, details, .. } = report.outcome();
    let mut text = match reference {
        _ if matches!(report, Report::Migration(_)) => "Compared the two targets request by request, in random order",
        Some(ReferenceKind::Replay) => "Compared with the baseline replayed beside the candidate",
        Some(ReferenceKind::Stored) => "Compared with the baseline's stored numbers",
        Some(ReferenceKind::Paired) => "Compared the two files request by request",
        Some(ReferenceKind::Unpaired) => "Compared the two files as runs from different times",
        Some(ReferenceKind::None) => "Held against budgets alone",
        None => "Checked",
    }
    .to_owned();
    if let Some(rounds @ 1..) = checks.iter().map(|check| check.evidence.rounds).max() {
        text += &format!(", in {}", count(rounds, "round"));
    }
    text.extend(details.seconds.map(|time| format!(" ({})", text::seconds(time))));
    text.extend(details.testbed.as_ref().map(|testbed| format!(" on `{testbed}`")));
    text += ".";
    if checks.iter().any(shows_another_time) {
        text += " A row's two times differ by its change; the JSON report has each side's own figure.";
    }
    if checks.iter().any(|check| check.evidence.drift.is_some()) {
        text += " Drift is the replay against its stored numbers.";
    }
    text
}

fn shows_another_time(check: &ReportedCheck) -> bool {
    let (shown, measured) = (check.shown(), check.measured());
    let differ = |shown: Option<Estimate>, measured: Option<Estimate>| {
        let ratio = || Some(shown?.value? / measured?.value?);
        ratio().is_some_and(|ratio| (ratio - 1.0).abs() > 0.01)
    };
    differ(shown.baseline, measured.baseline) || differ(shown.candidate, measured.candidate)
}

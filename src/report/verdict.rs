//! A verdict: the answer, the table, and what to do next.

use super::document::{Block, Item, Row};
use super::gauge::Gauge;
use super::{audit, details, findings, load, migration, routes};
use crate::text::{self, ABSENT, change, count, percent};
use crate::verdict::{CheckResult, Comparison, Note, Report, Verdict};

pub(super) const GAUGE_TITLE: &str = "against the limit";

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Whoever ran the gate, and sees every check.
    Developer,
    /// Sees only the checks that matter, unless they ask.
    Reviewer,
}

pub fn of_verdict(report: &Report, audience: Audience) -> Vec<Block> {
    let (rule_changes, notes): (Vec<&Note>, Vec<&Note>) = report.notes.iter().partition(|note| note.changes_rules());
    let mut by_weight: Vec<&CheckResult> = report.checks.iter().collect();
    by_weight.sort_by_key(|check| std::cmp::Reverse((check.verdict, findings::finding(check).is_some())));
    let mut blocks = vec![headline(report, &by_weight, !rule_changes.is_empty())];
    blocks.push(Block::List(rule_changes.into_iter().map(Item::from).collect()));
    if let Some(error) = &report.error {
        blocks.push(Block::Verbatim(error.clone()));
        return blocks;
    }

    let (matter, passed) = by_weight.split_at(by_weight.partition_point(|check| findings::finding(check).is_some()));
    let explained = |(index, check): (usize, &&CheckResult)| match index == 0 && check.verdict == Verdict::Regression {
        // The headline has its finding.
        true => Some(findings::causes(check).join(" ")).filter(|causes| !causes.is_empty()),
        false => findings::explained(check),
    };
    let mut items: Vec<Item> = matter.iter().enumerate().filter_map(explained).map(Item::plain).collect();
    items.extend(notes.iter().filter(|note| note.warning).map(|&note| Item::from(note)));
    let mut background = vec![Item::plain(method(report))];
    background.extend(
        details::targets(&report.details)
            .into_iter()
            .chain(notes.iter().filter(|note| !note.warning).map(|&note| note.into())),
    );
    let sensitivity = Block::Paragraph(sensitivity(report));
    let folded = |title: &str, blocks| Block::Folded { title: title.into(), blocks };
    let (measurements, of_routes) = (details::measurements(&report.details), routes::blocks(&report.details));
    let own_sections =
        [migration::blocks, audit::blocks, load::blocks].into_iter().flat_map(|section| section(&report.details));
    match audience {
        Audience::Developer => {
            blocks.extend([table(&report.checks), Block::List(items)]);
            // A log's percentiles are what an audit is for, and a failed route needs explaining.
            let explains = !report.details.migrations.is_empty()
                || matter.iter().any(|check| report.details.routes.contains_key(&check.subject));
            let mut folds = Vec::new();
            for (title, part, is_open) in
                [("Measurements", measurements, !report.details.audits.is_empty()), ("Routes", of_routes, explains)]
            {
                if is_open { blocks.extend(part) } else { folds.push(folded(title, part)) }
            }
            blocks.extend(own_sections.chain([sensitivity, Block::List(background)]).chain(folds));
        }
        Audience::Reviewer => {
            blocks.extend([table(matter.iter().copied()), Block::List(items)].into_iter().chain(own_sections));
            blocks.extend([
                folded(&format!("{} passed", count(passed.len(), "check")), vec![table(passed.iter().copied())]),
                folded("How it was measured", vec![sensitivity, Block::List(background)]),
                folded("Routes", of_routes),
                folded("Measurements", measurements),
            ]);
        }
    }
    blocks.extend(next_steps(report));
    blocks
}

fn headline(report: &Report, by_weight: &[&CheckResult], changes_rules: bool) -> Block {
    let with = |verdict| report.checks.iter().filter(|check| check.verdict == verdict).count();
    let checks = count(report.checks.len(), "check");
    let accepted = report.checks.iter().filter(|check| check.accepted.is_some()).count();
    let (word, mut text) = match report.verdict {
        Verdict::Error => ("Error", "latency could not be checked.".to_owned()),
        Verdict::Regression => {
            let first =
                by_weight.first().and_then(|check| findings::finding(check)).unwrap_or("a check failed.".into());
            let failed = with(Verdict::Regression);
            ("Regression", if failed > 1 { format!("{first} {failed} of {checks} failed.") } else { first })
        }
        Verdict::Inconclusive if report.checks.is_empty() => ("Inconclusive", "nothing was checked.".into()),
        Verdict::Inconclusive => (
            "Inconclusive",
            format!("no regression is shown, but {} of {checks} did not pass.", with(Verdict::Inconclusive)),
        ),
        Verdict::Pass if accepted > 0 => {
            ("Accepted", format!("{accepted} of {checks} changed on purpose, and nothing else got slower."))
        }
        Verdict::Pass if !report.details.audits.is_empty() => {
            ("Pass", format!("the log is within its limits in {checks}."))
        }
        Verdict::Pass if report.checks.iter().all(|check| check.no_baseline) => {
            ("Pass", format!("{checks} within budget, with no baseline."))
        }
        Verdict::Pass => ("Pass", format!("no slowdown beyond the limits in {checks}.")),
    };
    if let Some(answer) = load::answer(&report.details) {
        let is_found = report.details.sweeps.values().all(|sweep| sweep.highest_rate.is_some());
        return Block::Headline {
            verdict: if is_found { Verdict::Pass } else { report.verdict },
            word: "Swept",
            text: answer,
        };
    }
    if changes_rules {
        text += " This pull request also changes how it is judged:";
    }
    Block::Headline { verdict: report.verdict, word, text }
}

fn table<'a>(checks: impl IntoIterator<Item = &'a CheckResult>) -> Block {
    let row = |check: &CheckResult| {
        let (unit, baseline, candidate, budget) = check.absolutes();
        let show = text::in_unit(unit);
        let interval = match check.shown_change() {
            Some(found) => text::interval(found, change),
            None => candidate.map_or(ABSENT.into(), |found| text::interval(found, show)),
        };
        let limits: Vec<String> = check.tolerance.map(percent).into_iter().chain(budget.map(show)).collect();
        let cells = vec![
            format!("`{}`", check.subject),
            check.length.map_or(check.check.clone(), |length| format!("{} ({})", check.check, text::length(length))),
            match (check.no_baseline, check.rounds) {
                // A log, which has no rounds, is never compared.
                (true, 0) => String::new(),
                (true, _) => "no baseline".into(),
                (false, _) => text::value(baseline, show),
            },
            text::value(candidate, show),
            if check.no_baseline { String::new() } else { text::value(check.shown_change(), change) },
            interval,
            limits.join(", "),
            Gauge::of(check).map(|gauge| format!("`{}`", gauge.bar())).unwrap_or_default(),
            check.drift.map(|drift| text::value(Some(drift), change)).unwrap_or_default(),
            if check.accepted.is_some() { "accepted" } else { check.verdict.name() }.into(),
        ];
        Row { cells, verdict: Some(check.verdict) }
    };
    let titles = [
        "subject",
        "check",
        ">baseline",
        ">candidate",
        ">change",
        ">interval",
        ">limit",
        GAUGE_TITLE,
        ">drift",
        "verdict",
    ];
    Block::table(&titles, checks.into_iter().map(row))
}

fn sensitivity(report: &Report) -> String {
    const MOST_NAMED: usize = 6;
    let compared: Vec<&CheckResult> = report
        .checks
        .iter()
        .filter(|check| check.tolerance.is_some() && check.figures.change.is_some() && check.rate.is_none())
        .collect();
    let mut known: Vec<(f64, &CheckResult)> =
        compared.iter().filter_map(|&check| Some((check.detectable?, check))).collect();
    known.sort_by(|a, b| a.0.total_cmp(&b.0));
    let named =
        |&(size, check): &(f64, &CheckResult)| format!("{} in `{}` {}", change(size), check.subject, check.check);
    let sizes = match &known[..] {
        [] if compared.is_empty() => return String::new(),
        [] => return "This run was too short to say how small a slowdown it could have caught.".into(),
        [first, .., last] if known.len() > MOST_NAMED => format!("from {} to {}", named(first), named(last)),
        _ => known.iter().map(named).collect::<Vec<_>>().join(", "),
    };
    format!("Smallest slowdown that this run would catch 9 times in 10: {sizes}.")
}

fn method(report: &Report) -> String {
    let mut text = match report.reference {
        _ if !report.details.migrations.is_empty() => "Compared the two targets request by request, in random order",
        Some(Comparison::Replay) => "Compared with the baseline replayed beside the candidate",
        Some(Comparison::Stored) => "Compared with the baseline's stored numbers",
        Some(Comparison::Paired) => "Compared the two files request by request",
        Some(Comparison::Unpaired) => "Compared the two files as runs from different times",
        Some(Comparison::None) => "Held against budgets alone",
        None => "Checked",
    }
    .to_owned();
    text.extend(
        report
            .checks
            .iter()
            .map(|check| check.rounds)
            .max()
            .filter(|&rounds| rounds > 0)
            .map(|rounds| format!(", in {}", count(rounds, "round"))),
    );
    text.extend(report.details.seconds.map(|time| format!(" ({})", text::seconds(time))));
    text.extend(report.details.testbed.as_ref().map(|testbed| format!(" on `{testbed}`")));
    let has_drift = report.checks.iter().any(|check| check.drift.is_some());
    text + if has_drift { ". Drift is that replay against its stored numbers: the machine, not the code." } else { "." }
}

fn next_steps(report: &Report) -> Vec<Block> {
    let say = |text: &str| Block::Paragraph(text.into());
    let of_files = matches!(report.reference, Some(Comparison::Paired | Comparison::Unpaired));
    let failed = || report.checks.iter().filter(|check| check.verdict == Verdict::Regression);
    match report.verdict {
        _ if !report.details.sweeps.is_empty() => Vec::new(),
        Verdict::Regression if !report.details.audits.is_empty() => {
            vec![say("Next: look into the worst requests and windows above.")]
        }
        Verdict::Inconclusive if !report.checks.is_empty() => {
            vec![say("Next: settle the checks named above. An inconclusive run fails only under `--strict`.")]
        }
        Verdict::Regression if of_files => {
            vec![say("Next: make the candidate faster, or raise the limit in the config if the slowdown is intended.")]
        }
        Verdict::Regression => {
            // The path may come from a stranger's report, and people paste these lines into a shell.
            let is_plain = |path: &&String| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
            let config = report.config.as_ref().filter(is_plain).filter(|path| *path != crate::config::DEFAULT_FILE);
            let config = config.map(|path| format!(" --config {path}")).unwrap_or_default();
            let stored = if report.reference == Some(Comparison::Stored) { " --stored" } else { "" };
            let testbed = report
                .details
                .testbed
                .as_ref()
                .map_or("the same testbed".into(), |name| format!("the testbed `{name}`"));
            let raise = if failed().any(CheckResult::breaks_budget) { "raise the budget, " } else { "" };
            vec![
                Block::Paragraph(format!(
                    "Next: reproduce it and mend it. If it is intended, {raise}bless it on {testbed} and commit the baseline."
                )),
                Block::Verbatim(format!(
                    "cargo latency-gate check{config}{stored}\ncargo latency-gate bless{config} --reason \"why it is worth it\""
                )),
            ]
        }
        _ => Vec::new(),
    }
}

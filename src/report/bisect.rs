//! A bisection: the culprit, its change and its cause, or why there is none.

use latency_gate_core::judge::Verdict;

use super::document::{Block, Item, Row};
use super::model::{
    BisectReport, BisectResult, Bisection, MeasuredStretch, ReportedCheck, Skipped, Slowdown, balanced,
};
use super::{causes, checks, contrasts, findings, next_steps};
use crate::checkout::Commit;
use crate::text::{self, change, count, percent};

const LONGEST_TITLE: usize = 60;
const MOST_SUSPECTS_LISTED: usize = 20;

pub fn blocks(report: &BisectReport) -> Vec<Block> {
    let BisectReport { outcome, bisect, .. } = report;
    let mut lines = Vec::new();
    if bisect.result == BisectResult::Hidden {
        lines.extend(bisect.suspects.iter().take(MOST_SUSPECTS_LISTED).map(titled));
    }
    if let (false, Some(check)) = (report.culprits.is_empty(), outcome.checks.first()) {
        lines.extend(contrasts::of_lengths(check));
        lines.extend(causes::ranked(outcome, check));
        lines.extend(causes::of_positions(outcome, check));
    }
    if bisect.slowdown.is_none() {
        let undecided = outcome.checks.iter().filter(|check| check.verdict != Verdict::Pass);
        lines.extend(undecided.filter_map(findings::finding));
    }
    let warnings = outcome.notes.iter().filter(|note| note.warning).map(Item::from);
    let mut blocks = vec![
        headline(report),
        Block::List(lines.into_iter().map(Item::plain).collect()),
        if bisect.slowdown.is_some() { stretches(&bisect.stretches) } else { checks::table(&outcome.checks, false) },
        Block::List(bisect.skipped.iter().map(skipped).chain(warnings).collect()),
    ];
    blocks.extend(next_step(report));
    blocks
}

/// Such as "`0123456789ab` (`Cast the logits`)".
pub fn titled(commit: &Commit) -> String {
    format!("{} ({})", short(&commit.id), title(commit))
}

pub fn title(commit: &Commit) -> String {
    if commit.title.is_empty() { "no title".into() } else { text::code(&text::shortened(&commit.title, LONGEST_TITLE)) }
}

pub fn short(commit: &str) -> String {
    text::code(&format!("{commit:.12}"))
}

pub fn skipped(Skipped { commit, cause }: &Skipped) -> Item {
    Item::plain(format!("{} cannot run: {cause}", titled(commit)))
}

fn headline(BisectReport { outcome, bisect, .. }: &BisectReport) -> Block {
    let Bisection { result, good, bad, commits, slowdown, suspect, suspects, .. } = bisect;
    let range = format!("the {} from {} to {}", count(*commits, "commit"), short(good), short(bad));
    let Some(slowdown) = slowdown else {
        return match result {
            BisectResult::Absent => Block::Headline {
                verdict: Verdict::Pass,
                word: "Not there",
                text: format!("no check got slower beyond its tolerance over {range}."),
            },
            _ => undecided(format!("no slowdown is shown over {range}, and none is ruled out.")),
        };
    };

    let Slowdown { subject, check, length, .. } = slowdown;
    let name = format!("`{subject}` {check}");
    let length = length.map(|length| format!(" on {}", text::length(length))).unwrap_or_default();
    let is_followed = |found: &&ReportedCheck| found.subject == *subject && found.check == *check;
    let worse = outcome.checks.iter().find(is_followed).map_or("slower", |found| contrasts::adjectives(found)[0]);
    let whole = text::estimate(balanced(slowdown.change, 0.0), change);
    let culprit = match (result, &suspects[..]) {
        (BisectResult::Found, [commit]) => titled(commit),
        (BisectResult::Hidden, _) => format!("one of {}, which cannot be told apart,", count(suspects.len(), "commit")),
        (BisectResult::Spread, _) => {
            let least = percent((slowdown.least_change * 1e3).round() / 1e3);
            let text =
                format!("{name} got {worse}{length} by {whole} over {range}, and no one of them by over {least}.");
            return Block::Headline { verdict: Verdict::Regression, word: "Spread", text };
        }
        _ => return undecided(format!("{name} got {worse}{length} by {whole} over {range}, but noise hides where.")),
    };
    let own = text::estimate(suspect.as_ref().map(|stretch| balanced(stretch.change, 0.0)).unwrap_or_default(), change);
    let text = format!("{culprit} made {name} {worse}{length} by {own}. Over {range} it is {whole}.");
    Block::Headline { verdict: Verdict::Regression, word: "Found", text }
}

fn undecided(text: String) -> Block {
    Block::Headline { verdict: Verdict::Inconclusive, word: "Undecided", text }
}

fn stretches(stretches: &[MeasuredStretch]) -> Block {
    let row = |stretch: &MeasuredStretch| {
        let word = match stretch.verdict {
            Verdict::Pass => "cleared",
            Verdict::Regression => "worse",
            Verdict::Inconclusive | Verdict::Error => "open",
        };
        let found = balanced(stretch.change, if stretch.verdict == Verdict::Pass { f64::INFINITY } else { 0.0 });
        let (value, interval) = (text::value(Some(found), change), text::interval(found, change));
        let cells =
            vec![short(&stretch.from), short(&stretch.to), stretch.commits.to_string(), value, interval, word.into()];
        Row { cells, verdict: Some(stretch.verdict) }
    };
    Block::table(&["from", "to", ">commits", ">change", ">interval", "finding"], stretches.iter().map(row))
}

fn next_step(BisectReport { outcome, bisect, .. }: &BisectReport) -> Vec<Block> {
    let command = |name: &str, ends: [&str; 2], flags: &str| next_steps::over_a_range(outcome, name, ends, flags);
    let whole = [bisect.good.as_str(), &bisect.bad];
    let is_surely_slower =
        outcome.checks.iter().flat_map(|check| check.evidence.changes()).any(|found| found.is_over(0.0));
    let (advice, command) = match (bisect.result, &bisect.merged_branch, &bisect.suspect) {
        (BisectResult::Found, Some([fork, tip]), _) => {
            ("the culprit is a merge, so search the branch that it brought.", command("bisect", [fork, tip], ""))
        }
        (BisectResult::Spread, ..) => ("see each commit's part.", command("history", whole, " --measure")),
        (BisectResult::Absent, ..) if is_surely_slower => {
            ("to follow a smaller slowdown, lower the tolerance.", command("bisect", whole, " --tolerance 1%"))
        }
        (BisectResult::Undecided, _, suspect) => (
            "raise `measure.max_rounds` and `measure.time_limit`, or use a quieter machine, and search the likeliest part.",
            command("bisect", suspect.as_ref().map_or(whole, |stretch| [&stretch.from, &stretch.to]), ""),
        ),
        _ => return Vec::new(),
    };
    vec![Block::Paragraph(format!("Next: {advice}")), Block::Verbatim(command.unwrap_or_default())]
}

//! A history: its steps, and each commit's change against the reference.

use latency_gate_core::history::Point;

use super::bisect::{self, short, title, titled};
use super::document::{Block, Item};
use super::model::{Curve, History};
use crate::text::{self, ABSENT, change, count};

/// What there is to know before the figures.
pub fn summary(history: &History) -> Vec<Block> {
    let History { testbed, reference, commits, .. } = history;
    if !has_results(history) {
        let text = format!("There are no results of these {} on `{testbed}`.", count(commits.len(), "commit"));
        return vec![Block::Paragraph(text)];
    }
    let steps: Vec<Item> = history.checks.iter().flat_map(|curve| steps(history, curve)).map(Item::plain).collect();
    let found = if steps.is_empty() { "No step is shown".into() } else { count(steps.len(), "step") };
    let opening = format!(
        "{found} in {} on `{testbed}`. Changes are against {}.",
        count(commits.len(), "commit"),
        short(reference)
    );
    vec![Block::Paragraph(opening), Block::List(steps)]
}

/// A table for each subject, and what is lacking.
pub fn figures(history: &History) -> Vec<Block> {
    let mut blocks = Vec::new();
    for curves in history.checks.chunk_by(|a, b| a.subject == b.subject).filter(|_| has_results(history)) {
        blocks.extend([Block::Paragraph(format!("`{}`", curves[0].subject)), table(history, curves)]);
    }
    blocks.push(Block::List(history.skipped.iter().map(bisect::skipped).chain(remarks(history)).collect()));
    blocks
}

fn has_results(history: &History) -> bool {
    let of_others = |curve: &Curve| {
        history
            .commits
            .iter()
            .zip(&curve.points)
            .any(|(commit, point)| commit.id != history.reference && point.is_some())
    };
    history.checks.iter().any(of_others)
}

fn steps(history: &History, curve: &Curve) -> Vec<String> {
    let mut sentences = Vec::new();
    let mut previous = 0;
    for (place, point) in curve.points.iter().enumerate() {
        let Some(point) = point else { continue };
        if let Some(step) = point.step {
            let at = match place - previous {
                1 => format!("at {}", titled(&history.commits[place])),
                many => format!(
                    "within the {many} commits `{:.12}..{:.12}`",
                    history.commits[previous].id, history.commits[place].id
                ),
            };
            sentences.push(format!(
                "`{}` {} changed by {} {at}.",
                curve.subject,
                curve.check,
                text::estimate(step, change)
            ));
        }
        previous = place;
    }
    sentences
}

fn table(history: &History, curves: &[Curve]) -> Block {
    let checks: Vec<String> = curves.iter().map(|curve| format!(">{}", curve.check)).collect();
    let titles: Vec<&str> = ["commit"].into_iter().chain(checks.iter().map(String::as_str)).chain(["title"]).collect();
    let rows = history.commits.iter().enumerate().map(|(place, commit)| {
        let is_reference = commit.id == history.reference;
        let cells =
            curves.iter().map(|curve| if is_reference { "reference".into() } else { cell(curve.points[place]) });
        [short(&commit.id)].into_iter().chain(cells).chain([title(commit)]).collect::<Vec<_>>()
    });
    Block::table(&titles, rows)
}

fn cell(point: Option<Point>) -> String {
    let Some(Point { change: found, step }) = point else { return ABSENT.into() };
    let mark = match step.map(|step| step.is_over(0.0)) {
        Some(true) => "▲ ",
        Some(false) => "▼ ",
        None => "",
    };
    let reach = || Some((found.high? - found.value?).max(found.value? - found.low?));
    let reach = reach().map(|reach| format!(" ±{:.1}%", reach * 100.0)).unwrap_or_default();
    format!("{mark}{}{reach}", text::value(Some(found), change))
}

fn remarks(history: &History) -> Vec<Item> {
    let mut remarks = Vec::new();
    let unmeasured = history.missing.len().saturating_sub(history.skipped.len());
    if unmeasured > 0 {
        remarks
            .push(format!("Results are missing for {}. `--measure` measures them here.", count(unmeasured, "commit")));
    }
    if history.of_other_workloads > 0 {
        let results = count(history.of_other_workloads, "result");
        remarks.push(format!("Left out for having other requests than the config has now: {results}."));
    }
    if !history.other_testbeds.is_empty() {
        let others = text::quoted(history.other_testbeds.iter().map(String::as_str));
        remarks.push(format!("There are also results on {others}; choose with `--testbed`."));
    }
    remarks.into_iter().map(Item::plain).collect()
}

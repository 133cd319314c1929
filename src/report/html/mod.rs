//! One self-contained page: no script, and nothing that it would fetch.

mod chart;
mod flame;
mod gauge;
mod graph;
mod pictures;
mod timeline;

use latency_gate_core::explain::Explanation;

use super::document::{Block, Item, Table};
use super::model::{History, Report};
use super::{Audience, explanations, history, of_verdict};
use crate::text::printable;

pub fn render(report: &Report) -> String {
    let words = of_verdict(report, Audience::Analyst);
    let (answer, rest) = words.split_at(1);
    let explanations = report.outcome().details.explanations.iter().map(explanation).collect();
    let parts = [blocks(answer), pictures::checks(report), blocks(rest), explanations, pictures::all(report)];
    page(report.outcome().verdict.name(), &parts.concat())
}

pub fn of_history(found: &History) -> String {
    let heading = "<h1>Latency by commit</h1>\n".to_owned();
    let parts = [heading, blocks(&history::summary(found)), pictures::history(found), blocks(&history::figures(found))];
    page("history", &parts.concat())
}

fn page(title: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Latency gate: {title}</title>\n<style>\n{}</style>\n<main>\n{body}</main>\n</html>\n",
        include_str!("style.css"),
    )
}

fn explanation(found: &Explanation) -> String {
    let tables = blocks(&[explanations::totals(found), explanations::operations(found, usize::MAX)]);
    format!("<h2>{}</h2>\n{}{tables}", inline(&explanations::title(found)), flame::render(&found.flames))
}

fn escaped(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

/// What stands between backticks becomes code.
fn inline(text: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 { format!("<code>{}</code>", escaped(part)) } else { escaped(part) }
    };
    text.split('`').enumerate().map(part).collect()
}

fn blocks(all: &[Block]) -> String {
    let item = |item: &Item| {
        format!(
            "<li>{}{}</li>",
            if item.warning { "<b class=\"inconclusive\">Warning:</b> " } else { "" },
            inline(&item.text)
        )
    };
    let block = |block: &Block| match block {
        Block::Headline { verdict, word, text } => {
            format!("<h1><b class=\"{}\">{word}:</b> {}</h1>\n", verdict.name(), inline(text))
        }
        Block::Paragraph(text) => format!("<p>{}</p>\n", inline(text)),
        Block::List(items) => format!("<ul>{}</ul>\n", items.iter().map(item).collect::<String>()),
        Block::Table(rows) => table(rows),
        Block::Verbatim(text) => format!("<pre>{}</pre>\n", text.lines().map(escaped).collect::<Vec<_>>().join("\n")),
        Block::Together(inner) => blocks(inner),
        Block::Folded { title, blocks: inner } => {
            format!("<details><summary>{}</summary>\n{}</details>\n", escaped(title), blocks(inner))
        }
    };
    all.iter().filter(|block| !block.is_empty()).map(block).collect()
}

fn table(Table { columns, rows }: &Table) -> String {
    let shown = || columns.iter().enumerate();
    let class = |is_number| if is_number { "number" } else { "text" };
    let head: String = shown()
        .map(|(_, column)| format!("<th class=\"{}\">{}</th>", class(column.is_number), escaped(&column.title)))
        .collect();
    let mut text = format!("<div class=\"wide\"><table>\n<tr>{head}</tr>\n");
    for row in rows {
        let cell = |(index, column): (usize, &super::document::Column)| {
            let verdict = if index + 1 == columns.len() { row.verdict } else { None };
            format!(
                "<td class=\"{}\">{}</td>",
                verdict.map_or(class(column.is_number), |verdict| verdict.name()),
                inline(&row.cells[index])
            )
        };
        text += &format!("<tr>{}</tr>\n", shown().map(cell).collect::<String>());
    }
    text + "</table></div>\n"
}

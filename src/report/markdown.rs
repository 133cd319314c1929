//! GitHub's Markdown. Every word may be a stranger's, so none of it can format, link or mention.

use latency_gate_core::judge::Verdict;

use super::document::{Block, Item, Table};
use crate::text::{printable, shortened};

/// GitHub refuses a comment past 65,536 characters; this leaves room for its marker and footer.
pub const MOST_BYTES: usize = 64_000;

const ZERO_WIDTH_SPACE: &str = "&#8203;";

const LONGEST_CELL: usize = 120;
const LONGEST_SENTENCE: usize = 900;
const LONGEST_VERBATIM: usize = 4_000;

/// Tables and lists lose their last rows until the whole fits.
pub fn render(blocks: &[Block]) -> String {
    let mut most_rows = 512;
    loop {
        let text = render_rows(blocks, most_rows);
        if text.len() <= MOST_BYTES || most_rows == 0 {
            return text;
        }
        most_rows /= 2;
    }
}

fn render_rows(blocks: &[Block], most_rows: usize) -> String {
    let shown = blocks.iter().filter(|block| !block.is_empty()).map(|block| match block {
        Block::Headline { verdict, word, text } => format!("{} **{word}:** {}\n", sign(*verdict), sentence(text)),
        Block::Paragraph(text) => sentence(text) + "\n",
        Block::List(items) => {
            items.iter().take(most_rows).map(item).collect::<String>() + &left_out(items.len(), most_rows)
        }
        Block::Table(rows) => table(rows, most_rows),
        Block::Verbatim(text) => {
            let lines: String = shortened(text, LONGEST_VERBATIM).lines().map(|line| printable(line) + "\n").collect();
            format!("```text\n{}```\n", lines.replace("```", "'''"))
        }
        Block::Together(blocks) => render_rows(blocks, most_rows),
        Block::Folded { title, blocks } => {
            format!(
                "<details><summary>{}</summary>\n\n{}\n</details>\n",
                escaped(title),
                render_rows(blocks, most_rows)
            )
        }
    });
    shown.collect::<Vec<_>>().join("\n")
}

fn item(item: &Item) -> String {
    format!("- {}{}\n", if item.warning { "**Warning:** " } else { "" }, sentence(&item.text))
}

fn table(Table { columns, rows }: &Table, most_rows: usize) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = line(columns.iter().map(|column| column.title.clone()).collect());
    text += &line(columns.iter().map(|column| if column.is_number { "--:" } else { ":--" }.to_owned()).collect());
    for row in rows.iter().take(most_rows) {
        let mut cells: Vec<String> = row.cells.iter().map(|cell| inline(&shortened(cell, LONGEST_CELL))).collect();
        if let (Some(verdict), Some(last)) = (row.verdict, cells.last_mut()) {
            *last = format!("{}&nbsp;{last}", sign(verdict));
        }
        text += &line(cells);
    }
    text + &left_out(rows.len(), most_rows)
}

fn left_out(count: usize, shown: usize) -> String {
    if count > shown { format!("\n{} more are in the JSON report.\n", count - shown) } else { String::new() }
}

fn sign(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "🟢",
        Verdict::Inconclusive => "🟡",
        Verdict::Regression | Verdict::Error => "🔴",
    }
}

fn sentence(text: &str) -> String {
    let text = inline(shortened(text, LONGEST_SENTENCE).trim_start());
    // Only at the start of a line do these begin a list or underline a heading.
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    match text[digits..].starts_with(['-', '+', '=', '.', ')']) {
        true => format!("{}\\{}", &text[..digits], &text[digits..]),
        false => text,
    }
}

/// What stands between backticks becomes code, and the rest is escaped.
fn inline(text: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        // Left out, an empty span would let the text on its two sides join into a link.
        1 if part.is_empty() => ZERO_WIDTH_SPACE.into(),
        // A bar ends a table's cell even inside code.
        1 => format!("`{}`", part.replace('|', "¦")),
        _ => escaped(part),
    };
    printable(text).split('`').enumerate().map(part).collect()
}

fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        match c {
            '<' | '>' | '&' | '\\' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '`' => {
                safe += &format!("&#{};", c as u32)
            }
            // GitHub finds mentions and references after escapes are resolved.
            '@' | '#' => safe += &format!("&#{};{ZERO_WIDTH_SPACE}", c as u32),
            _ => safe.push(c),
        }
    }
    safe.replace("://", &format!(":{ZERO_WIDTH_SPACE}//")).replace("www.", &format!("www{ZERO_WIDTH_SPACE}."))
}

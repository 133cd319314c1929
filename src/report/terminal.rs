//! Plain text with colour, which the output stream removes where it is not wanted.

use anstyle::{AnsiColor, Style};
use latency_gate_core::judge::Verdict;

use super::document::{Block, Item, Table};
use crate::text::printable;

const BOLD: Style = Style::new().bold();

pub fn render(blocks: &[Block], unfold: bool) -> String {
    let shown = blocks.iter().filter(|block| !block.is_empty()).filter_map(|block| match block {
        Block::Headline { verdict, word, text } => {
            Some(format!("{}: {}\n", styled(word, color(*verdict).bold()), printable(text)))
        }
        Block::Paragraph(text) => Some(printable(text) + "\n"),
        Block::List(items) => Some(items.iter().map(item).collect()),
        Block::Table(rows) => Some(table(rows)),
        Block::Verbatim(text) => Some(text.lines().map(|line| format!("    {}\n", printable(line))).collect()),
        Block::Together(blocks) => Some(blocks.chunks(1).map(|block| render(block, unfold)).collect()),
        Block::Folded { title, blocks } => {
            unfold.then(|| format!("{}\n\n{}", styled(&printable(title), BOLD), render(blocks, true)))
        }
    });
    shown.collect::<Vec<_>>().join("\n")
}

fn item(item: &Item) -> String {
    let mark = if item.warning { styled("warning:", color(Verdict::Inconclusive).bold()) } else { "-".into() };
    format!("{mark} {}\n", printable(&item.text))
}

fn table(Table { columns, rows }: &Table) -> String {
    let titles = (columns.iter().map(|column| column.title.clone()).collect::<Vec<_>>(), None);
    let body =
        rows.iter().map(|row| (row.cells.iter().map(|cell| printable(&cell.replace('`', ""))).collect(), row.verdict));
    let lines: Vec<(Vec<String>, Option<Verdict>)> = [titles].into_iter().chain(body).collect();
    let width = |index: usize| lines.iter().map(|(cells, _)| cells[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(width).collect();

    let mut text = String::new();
    for (number, (cells, verdict)) in lines.iter().enumerate() {
        let mut line = String::new();
        for (index, cell) in cells.iter().enumerate() {
            let room = " ".repeat(widths[index] - cell.chars().count());
            let colored = if index + 1 == cells.len() { verdict.map(color) } else { None };
            let cell = styled(cell, if number == 0 { BOLD } else { colored.unwrap_or_default() });
            line += &if columns[index].is_number { format!("{room}{cell}  ") } else { format!("{cell}{room}  ") };
        }
        text = text + line.trim_end() + "\n";
    }
    text
}

fn styled(text: &str, style: Style) -> String {
    format!("{style}{text}{style:#}")
}

fn color(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => AnsiColor::Green,
        Verdict::Inconclusive => AnsiColor::Yellow,
        Verdict::Regression | Verdict::Error => AnsiColor::Red,
    }
    .on_default()
}

//! What a report says, apart from how a terminal or Markdown shows it. In text, backticks mark names.

use latency_gate_core::judge::Verdict;

use super::model::WordedNote;

pub enum Block {
    /// The answer: a word that carries the verdict, and a sentence.
    Headline {
        verdict: Verdict,
        word: &'static str,
        text: String,
    },
    Paragraph(String),
    List(Vec<Item>),
    Table(Table),
    /// Lines to be kept as they are.
    Verbatim(String),
    /// A terminal leaves no empty lines between these.
    Together(Vec<Block>),
    /// Shown only on request.
    Folded {
        title: String,
        blocks: Vec<Block>,
    },
}

pub struct Item {
    pub warning: bool,
    pub text: String,
}

impl Item {
    pub fn plain(text: String) -> Self {
        Self { warning: false, text }
    }
}

impl From<&WordedNote> for Item {
    fn from(note: &WordedNote) -> Self {
        Self { warning: note.warning, text: note.message.clone() }
    }
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

pub struct Column {
    pub title: String,
    pub is_number: bool,
}

pub struct Row {
    pub cells: Vec<String>,
    /// Colours the last cell.
    pub verdict: Option<Verdict>,
}

impl From<Vec<String>> for Row {
    fn from(cells: Vec<String>) -> Self {
        Self { cells, verdict: None }
    }
}

impl Block {
    /// A title that begins with `>` is of a column of numbers. Columns with nothing in them are left out.
    pub fn table<R: Into<Row>>(titles: &[&str], rows: impl IntoIterator<Item = R>) -> Self {
        let mut rows: Vec<Row> = rows.into_iter().map(Into::into).collect();
        let column =
            |title: &&str| Column { title: title.trim_start_matches('>').into(), is_number: title.starts_with('>') };
        let mut columns: Vec<Column> = titles.iter().map(column).collect();
        for index in (0..columns.len()).rev() {
            if rows.iter().all(|row| row.cells[index].is_empty()) {
                columns.remove(index);
                rows.iter_mut().for_each(|row| drop(row.cells.remove(index)));
            }
        }
        Self::Table(Table { columns, rows })
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Headline { .. } => false,
            Self::Paragraph(text) | Self::Verbatim(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Table(table) => table.rows.is_empty(),
            Self::Together(blocks) | Self::Folded { blocks, .. } => blocks.iter().all(Self::is_empty),
        }
    }
}

//! Rows with named columns, from CSV or JSON Lines.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use serde_json::Value;

use super::columns::{Column, Columns};
use super::header::{Header, csv_reader};
use super::json::{self, Layout, Unique};
use super::{LONGEST_LINE, Numbers, Source, at, number, too_long};
use crate::error::{Error, Result};
use crate::files;

const JSON_ROWS_SAMPLED: usize = 200;

pub struct Table {
    source: Source,
    pub columns: Columns,
    /// `None` for JSON.
    delimiter: Option<u8>,
}

impl Table {
    /// A CSV file's header is the first line that has one of the `expected` columns, or else the first that looks like one.
    pub fn open(source: Source, expected: &[&str]) -> Result<Self> {
        if source.is_json() || source.has_json_under_a_title() {
            source.require_rows("give one object a line, or a list of them, or CSV")?;
            let mut columns = Columns::new(&source.path, Vec::new(), None);
            first_json_rows(&source).iter().for_each(|row| _ = columns.add_keys_of(row));
            return Ok(Self { source, columns, delimiter: None });
        }
        let header = Header::with_any(&source, expected).or_else(|| Header::by_shape(&source));
        let Header { names, delimiter, line } = header.ok_or_else(|| {
            Error::input(format!("{} has no header with a column such as `{}`", source.path.display(), expected[0]))
                .next("give it CSV with a header, or JSON Lines")
        })?;
        Ok(Self { columns: Columns::new(&source.path, names, Some(line)), source, delimiter: Some(delimiter) })
    }

    /// Shows `visit` every row that holds something. Its errors gain the file and line.
    pub fn for_each_row(mut self, mut visit: impl FnMut(usize, &Row) -> Result<()>) -> Result<()> {
        let Some((delimiter, header_line)) = self.delimiter.zip(self.columns.header_line) else {
            let numbers = Numbers::default();
            return self.source.for_each_json("fix or remove that line", |line, Unique(value)| {
                let new_columns = self.columns.add_keys_of(&value).then_some(&self.columns);
                visit(line, &Row { cells: Cells::Json(&value), numbers: &numbers, new_columns })
            });
        };
        let Source { path, mut reader, .. } = self.source;
        (0..header_line)
            .try_for_each(|_| reader.skip_until(b'\n').map(drop))
            .map_err(|error| Error::reading(&path, error))?;
        let (numbers, row_bytes) = (Numbers::between(delimiter), Rc::new(Cell::new(0)));
        // The line of the last row, if that has line ends inside it.
        let mut long_row = None;
        let mut rows = csv_reader(delimiter, Metered { reader, row_bytes: Rc::clone(&row_bytes), in_quotes: false });
        let names = &self.columns.names;
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut cells = csv::StringRecord::new();
        loop {
            let start = header_line + rows.position().line() as usize;
            let has_row = rows.read_record(&mut cells).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => at(&path, start, files::not_utf8()),
                _ if row_bytes.get() > LONGEST_LINE => at(&path, start, too_long()),
                _ => Error::reading(&path, error),
            })?;
            if !has_row {
                break;
            }
            row_bytes.set(0);
            // Counted back from the row's end, since its start is given before the blank lines above it.
            let inner_lines = cells.as_slice().bytes().filter(|&byte| byte == b'\n').count();
            let line = (header_line + rows.position().line() as usize - 1).saturating_sub(inner_lines).max(start);
            long_row = (inner_lines > 0).then_some(line);
            let filled = (0..cells.len()).rfind(|&index| !cells[index].trim().is_empty()).map_or(0, |last| last + 1);
            // Files that were joined have it at each seam.
            let is_the_header = cells.iter().map(|cell| cell.trim_start_matches('\u{feff}').trim()).eq(names);
            if filled > 0 && (cells.len() < width || filled > names.len()) {
                let cause = format!("the row has {} cells and the header {width}", cells.len());
                let fix = "remove the row if it was cut short, and quote any cell that holds the delimiter";
                return Err(at(&path, line, Error::input(cause).next(fix)));
            } else if filled > 0 && !is_the_header {
                visit(line, &Row { cells: Cells::Csv(&cells), numbers: &numbers, new_columns: None })
                    .map_err(|error| at(&path, line, error))?;
            }
        }
        if let Some(line) = long_row
            && rows.get_ref().in_quotes
        {
            let unclosed = Error::input("a quote is not closed, and takes in the rest of the file");
            return Err(at(&path, line, unclosed.next("close it, or remove the row")));
        }
        numbers.require_unambiguous().map_err(|error| error.during(path.display()))
    }
}

/// Those that are whole within the file's head.
pub fn first_json_rows(source: &Source) -> Vec<Value> {
    if Layout::of(&source.head) == Layout::Lines {
        return source.head.lines().take(JSON_ROWS_SAMPLED).filter_map(|line| json::line(line).ok()).collect();
    }
    let mut rows = Vec::new();
    // The head ends in the middle of a long list.
    let _ = json::for_each_item(source.head.as_bytes(), "", |number, row| {
        rows.extend((number <= JSON_ROWS_SAMPLED).then_some(row));
        Ok(())
    });
    rows
}

/// A key may have dots of its own.
fn at_path<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let nested = |(at, _): (usize, &str)| at_path(value.get(&path[..at])?, &path[at + 1..]);
    value.get(path).or_else(|| path.match_indices('.').find_map(nested))
}

/// Stops an unclosed quote from pulling the whole file into one row.
struct Metered<R> {
    reader: R,
    row_bytes: Rc<Cell<u64>>,
    in_quotes: bool,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        // CRs are dropped, since with them the CSV reader would count a line only at the next row.
        let (mut kept, bytes) = (0, &mut buffer[..count]);
        for index in 0..count {
            self.in_quotes ^= bytes[index] == b'"';
            bytes[kept] = bytes[index];
            kept += usize::from(bytes[index] != b'\r');
        }
        if kept == 0 && count > 0 {
            return self.read(buffer);
        }
        self.row_bytes.update(|bytes| bytes + count as u64);
        if self.row_bytes.get() > LONGEST_LINE { Err(io::ErrorKind::InvalidData.into()) } else { Ok(kept) }
    }
}

enum Cells<'a> {
    Csv(&'a csv::StringRecord),
    Json(&'a Value),
}

pub struct Row<'a> {
    cells: Cells<'a>,
    numbers: &'a Numbers,
    /// All of them, if this row has a key that none had before.
    pub new_columns: Option<&'a Columns>,
}

impl Row<'_> {
    /// `None` in a CSV file.
    pub fn json(&self, column: &Column) -> Option<&Value> {
        let Cells::Json(row) = self.cells else { return None };
        at_path(row, &column.name).filter(|value| !value.is_null())
    }

    /// `None` for an empty cell.
    pub fn text(&self, column: &Column) -> Option<Cow<'_, str>> {
        let text = match (&self.cells, self.json(column)) {
            (Cells::Csv(cells), _) => Cow::Borrowed(cells.get(column.index)?),
            (_, Some(Value::String(text))) => Cow::Borrowed(text.as_str()),
            (_, other) => Cow::Owned(other?.to_string()),
        };
        Some(text).filter(|text| !text.trim().is_empty())
    }

    /// Like [`Self::text`], but `None` for an object, whose keys are columns of their own.
    pub fn word(&self, column: &Column) -> Option<Cow<'_, str>> {
        self.text(column).filter(|_| !self.json(column).is_some_and(Value::is_object))
    }

    fn quantity<T>(
        &self,
        column: &Column,
        of_number: impl Fn(f64) -> Result<T>,
        of_text: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let read = match self.json(column).and_then(Value::as_f64) {
            Some(number) => Some(of_number(number)),
            None => self.text(column).filter(|text| !number::is_missing(text)).map(|text| of_text(&text)),
        };
        read.transpose().map_err(|error| error.during(format!("`{}`", column.name)))
    }

    pub fn milliseconds(&self, column: &Column) -> Result<Option<f64>> {
        let scale = column.scale;
        // nginx gives one time for each upstream that it has tried.
        let of_text = |text: &str| {
            let tries = text.split(", ").flat_map(|group| group.split(" : ")).filter(|time| !number::is_missing(time));
            tries.map(|time| self.numbers.milliseconds(time, scale)).sum()
        };
        self.quantity(column, |time| number::in_milliseconds(time, scale), of_text)
            .map_err(|error| column.advise(error))
    }

    pub fn count(&self, column: &Column) -> Result<Option<usize>> {
        self.quantity(column, number::count, |text| self.numbers.count(text))
    }

    /// As a Unix time in ms.
    pub fn moment(&self, column: &Column) -> Result<Option<f64>> {
        let of_text = |text: &str| self.numbers.moment(text, column.scale);
        self.quantity(column, |time| number::moment(time, column.scale), of_text).map_err(|error| column.advise(error))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn read(text: &str) -> Result<Vec<(Option<usize>, Option<f64>)>> {
        let table = Table::open(Source::of_text(Path::new("f"), text.into()), &["ttft", "tokens"])?;
        let (tokens, ttft) = (table.columns.column(&["tokens"])?.unwrap(), table.columns.column(&["ttft"])?.unwrap());
        let mut rows = Vec::new();
        table.for_each_row(|_, row| {
            rows.push((row.count(&tokens)?, row.milliseconds(&ttft)?));
            Ok(())
        })?;
        Ok(rows)
    }

    #[test]
    fn a_table_as_people_save_it_gives_the_clean_result() {
        for text in [
            "tokens,ttft_ms\n3,150.5\n4,\n",
            "Export of May, all regions\r\n\r\nTokens;TTFT (ms)\r\n3;150,5\r\n;\r\n4;n/a",
            "tokens,ttft_ms\n3,150.5\n\u{feff}tokens,ttft_ms\n4,\n",
            "sep=;\nTOKENS;ttft_s;\n3.0;0,1505;\n4;;\n",
            "tokens;ttft_ms\n3.000;150.5\n4;\n",
            "tokens\tttft\n3\t150.5 ms\n\n4\t\n",
            "\"tokens\",\"ttft_ms\"\n\"3\",\"150,5\"\n4,null\n",
            "{\"Tokens\":3,\"ttft_ms\":150.5}\n\n{\"Tokens\":\"4\",\"ttft_ms\":null}",
        ] {
            assert_eq!(read(text).unwrap(), [(Some(3), Some(150.5)), (Some(4), None)], "{text}");
        }
    }

    #[test]
    fn nothing_is_misread_silently() {
        for (text, message) in [
            ("tokens,ttft_ms\n3,1\n\n\n4,-2\n", "f:5: `ttft_ms`: `-2` is not a possible value"),
            ("Title\r\ntokens,ttft_ms\r\n3,1\r\n4,NaN\r\n5,1\r\n", "f:4: `ttft_ms`: `NaN` is not a possible value"),
            ("tokens,ttft_ms\n3,1\n4", "f:3: the row has 1 cells and the header 2"),
            ("tokens,ttft_ms\n3,1,5\n", "f:2: the row has 3 cells and the header 2"),
            ("tokens,ttft_ms,prompt\n3,1,\"cut\n4,9000,hi\n", "f:2: a quote is not closed"),
            ("tokens;ttft_ms\n3;950\n4;1.450\n", "f: `1.450` is ambiguous"),
            ("// May\n{\"tokens\":3,\"ttft_ms\":1}\n", "f:1: expected value"),
            ("tokens,ttft\n3,150\n", "f:2: `ttft`: `150` has no unit"),
            ("tokens,ttft_ms,TTFT_s\n", "f:1: the columns `ttft_ms` and `TTFT_s` could both be `ttft`"),
            ("{\"tokens\":3,\"ttft_ms\":1}\n{\"tokens\":3,\"tokens\":4}", "f:2: duplicate field `tokens`"),
            ("{\"tokens\":3,\"ttft_ms\":1}\n{\"tok", "f:2: the line is cut short"),
        ] {
            let cause = read(text).unwrap_err().cause;
            assert!(cause.starts_with(message), "{cause}");
        }
    }
}

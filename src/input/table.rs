//! Rows with named columns, from CSV or JSON Lines.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use serde_json::Value;

use super::header::{Header, csv_reader, is_called, split_unit};
use super::json::{self, Layout, Unique};
use super::mapping::{Mapping, Mappings};
use super::{LONGEST_LINE, Numbers, Source, at, number, too_long};
use crate::error::{Error, Result};
use crate::files;

const JSON_ROWS_SAMPLED: usize = 200;

pub struct Table {
    source: Source,
    /// As written. Of JSON Lines, the dotted paths in the first lines.
    names: Vec<String>,
    /// The delimiter and the header's line; `None` for JSON Lines.
    csv: Option<(u8, usize)>,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    index: Option<usize>,
    /// The milliseconds in its unit of time, if that is known.
    scale: Option<f64>,
    /// How the user can give it one.
    unit_advice: String,
}

impl Column {
    /// With that unit of time, unless its name or the user gave another.
    pub fn or_in_unit(self, scale: Option<f64>) -> Self {
        Self { scale: self.scale.or(scale), ..self }
    }

    /// Otherwise it is a key that later lines may have.
    pub fn was_seen(&self) -> bool {
        self.index.is_some()
    }

    fn advise(&self, error: Error) -> Error {
        let next_step = error.next_step.clone().unwrap_or_else(|| self.unit_advice.clone());
        error.next(next_step)
    }
}

impl Table {
    /// A CSV file's header is the first line that has one of the `expected` columns, or else the first that looks like one.
    pub fn open(source: Source, expected: &[&str]) -> Result<Self> {
        if source.is_json() || source.has_json_under_a_title() {
            source.require_rows("give one object a line, or a list of them, or CSV")?;
            let mut names = Vec::new();
            first_json_rows(&source).iter().for_each(|row| add_paths(row, "", &mut names));
            return Ok(Self { source, names, csv: None });
        }
        let header = Header::with_any(&source, expected).or_else(|| Header::by_shape(&source));
        let Header { names, delimiter, line } = header.ok_or_else(|| {
            Error::input(format!("{} has no header with a column such as `{}`", source.path.display(), expected[0]))
                .next("give it CSV with a header, or JSON Lines")
        })?;
        Ok(Self { source, names, csv: Some((delimiter, line)) })
    }

    pub fn is_json(&self) -> bool {
        self.csv.is_none()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| is_called(own, name))
    }

    /// The column that the user has named for a field, or else the first of the `usual` ones.
    pub fn field(&self, mappings: Mappings, field: &str, usual: &[&str]) -> Result<Option<Column>> {
        let column = match mappings.of(field) {
            Some(Mapping { column: name, unit_ms, .. }) => {
                let correct = format!("correct the name in {}", mappings.example(&format!("{field}={name}")));
                let column = self.column(&[name])?.ok_or_else(|| self.lacks(&format!("`{name}`")).next(correct))?;
                Some(Column { scale: unit_ms.or(column.scale), ..column })
            }
            None => self.column(usual)?,
        };
        Ok(column.map(|column| {
            let example = mappings.example(&format!("{field}={}:ms", column.name));
            let unit_advice = format!("end the column's name in `_ms` or `_s`, or give its unit as in {example}");
            Column { unit_advice, ..column }
        }))
    }

    /// Like [`Self::field`], for one that the table must have. `example` ends a mapping, as in `NAME:ms`.
    pub fn required(&self, mappings: Mappings, field: &str, usual: &[&str], example: &str) -> Result<Column> {
        let advice = || format!("name the column, as in {}", mappings.example(&format!("{field}={example}")));
        self.field(mappings, field, usual)?.ok_or_else(|| self.lacks(&format!("`{field}`")).next(advice()))
    }

    /// The column with the first of these names that the table has, with or without a unit.
    fn column(&self, any_of: &[&str]) -> Result<Option<Column>> {
        for wanted in any_of {
            let mut found = self.names.iter().enumerate().filter(|(_, name)| is_called(name, wanted));
            match (found.next(), found.next()) {
                (Some((_, first)), Some((_, second))) => {
                    let cause = format!("the columns `{first}` and `{second}` could both be `{wanted}`");
                    let line = self.csv.map_or(1, |(_, line)| line);
                    return Err(at(&self.source.path, line, Error::input(cause).next("remove or rename one")));
                }
                (Some((index, name)), None) => {
                    let (name, scale) = (name.clone(), split_unit(name).1);
                    return Ok(Some(Column { name, index: Some(index), scale, unit_advice: String::new() }));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Like [`Self::column`], but a key of JSON Lines may also be absent from the first lines.
    pub fn sparse_column(&self, name: &str) -> Result<Option<Column>> {
        let later = || Column { name: name.to_owned(), index: None, scale: None, unit_advice: String::new() };
        Ok(self.column(&[name])?.or_else(|| self.is_json().then(later)))
    }

    /// Those that hold a value and no further columns, and whose name `is_wanted`.
    pub fn columns_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Column> {
        let is_a_parent = |name: &str| {
            self.is_json()
                && self.names.iter().any(|other| other.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
        };
        let wanted = self.names.iter().enumerate().filter(|(_, name)| is_wanted(name) && !is_a_parent(name));
        wanted
            .map(|(index, name)| Column {
                name: name.clone(),
                index: Some(index),
                scale: None,
                unit_advice: String::new(),
            })
            .collect()
    }

    pub fn lacks(&self, what: &str) -> Error {
        let names: Vec<String> = self.names.iter().take(30).map(|name| format!("`{name}`")).collect();
        Error::input(format!("{} has no column for {what}; it has {}", self.source.path.display(), names.join(", ")))
    }

    /// Shows `visit` every row that holds something. Its errors gain the file and line.
    pub fn for_each_row(self, mut visit: impl FnMut(usize, &Row) -> Result<()>) -> Result<()> {
        let Some((delimiter, header_line)) = self.csv else {
            let numbers = Numbers::default();
            return self.source.for_each_json("fix or remove that line", |line, Unique(value)| {
                visit(line, &Row { cells: Cells::Json(&value), numbers: &numbers })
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
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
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
            if filled > 0 && (cells.len() < width || filled > self.names.len()) {
                let cause = format!("the row has {} cells and the header {width}", cells.len());
                let fix = "remove the row if it was cut short, and quote any cell that holds the delimiter";
                return Err(at(&path, line, Error::input(cause).next(fix)));
            } else if filled > 0 {
                visit(line, &Row { cells: Cells::Csv(&cells), numbers: &numbers })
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

fn add_paths(value: &Value, prefix: &str, names: &mut Vec<String>) {
    const MOST_NAMES: usize = 1_000;
    for (key, value) in value.as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        add_paths(value, &format!("{path}."), names);
        if names.len() < MOST_NAMES && !names.contains(&path) {
            names.push(path);
        }
    }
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
            (Cells::Csv(cells), _) => Cow::Borrowed(cells.get(column.index?)?),
            (_, Some(Value::String(text))) => Cow::Borrowed(text.as_str()),
            (_, other) => Cow::Owned(other?.to_string()),
        };
        Some(text).filter(|text| !text.trim().is_empty())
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
        let (tokens, ttft) = (table.column(&["tokens"])?.unwrap(), table.column(&["ttft"])?.unwrap());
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

//! A production log of any shape, read as records through a mapping of its columns.

use std::str::FromStr;

use super::Record;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::input::table::{self, Column, Row, Table};
use crate::units;

/// Each field, then the other names under which it is found without a mapping.
const FIELDS: [&[&str]; 9] = [
    &["ttft", "time_to_first_token"],
    &["tpot"],
    &["total", "latency", "duration", "e2e_latency"],
    &["output_tokens", "completion_tokens"],
    &["input_tokens", "prompt_tokens"],
    &["time", "timestamp", "start", "start_time"],
    &["status", "status_code", "http_status", "success"],
    &["error", "error_message", "error_type", "error_code"],
    &["scenario"],
];

/// `ttft=first_token:s` says that the column `first_token` holds the TTFT in seconds.
#[derive(Debug, Clone)]
pub struct Mapping {
    field: &'static str,
    column: String,
    scale: Option<f64>,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let fields = FIELDS.map(|names| names[0]);
        let how = || format!("write FIELD=COLUMN or FIELD=COLUMN:UNIT, where FIELD is one of {}", fields.join(", "));
        let (field, column) = text.split_once('=').ok_or_else(how)?;
        let field = fields.into_iter().find(|known| known.eq_ignore_ascii_case(field.trim())).ok_or_else(how)?;
        let with_unit = column.rsplit_once(':').and_then(|(column, unit)| Some((column, Some(units::scale(unit)?))));
        let (column, scale) = with_unit.unwrap_or((column, None));
        Ok(Self { field, column: column.trim().to_owned(), scale })
    }
}

/// Shows `visit` every row as a record, with its line. A log without the column leaves `scenario` empty.
pub fn stream(source: Source, mappings: &[Mapping], mut visit: impl FnMut(usize, Record) -> Result<()>) -> Result<()> {
    let mapped = mappings.iter().map(|mapping| mapping.column.as_str());
    let table = Table::open(source, &mapped.chain(FIELDS[..3].concat()).collect::<Vec<_>>())?;
    let column = |names: &[&str]| match mappings.iter().rfind(|mapping| mapping.field == names[0]) {
        Some(Mapping { column, scale, field }) => {
            // Most lines have no error, so its key may come late. Any other name must be seen, or it is a slip.
            let found = if *field == "error" { table.sparse_column(&[column])? } else { table.column(&[column])? };
            let found = found.ok_or_else(|| table.lacks(&format!("`{column}`")).next("correct `--column`"))?;
            Ok(Some(found.in_unit(*scale)))
        }
        None if ["status", "error"].contains(&names[0]) => table.sparse_column(names),
        None => table.column(names),
    };
    let mut columns: [Option<Column>; 9] = Default::default();
    for (place, names) in columns.iter_mut().zip(FIELDS) {
        *place = column(names)?;
    }
    if columns[..3].iter().all(Option::is_none) {
        return Err(table.lacks("TTFT, TPOT or the total").next("name them, as in `--column ttft=first_token:ms`"));
    }
    table.for_each_row(|line, row| visit(line, record(row, &columns)?))
}

fn record(row: &Row, columns: &[Option<Column>; 9]) -> Result<Record> {
    let [ttft, tpot, total, output_tokens, input_tokens, time, status, error, scenario] = columns;
    let text = |column: &Option<Column>| row.text(column.as_ref()?);
    let milliseconds = |column: &Option<Column>| column.as_ref().map_or(Ok(None), |column| row.milliseconds(column));
    let count = |column: &Option<Column>| column.as_ref().map_or(Ok(None), |column| row.count(column));
    let is_one_of = |text: &str, words: &[&str]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    let is_success = |status: &str| {
        is_one_of(status, &["ok", "success", "successful", "succeeded", "completed", "true", "1"])
            || status
                .split_whitespace()
                .next()
                .unwrap_or_default()
                .parse::<f64>()
                .is_ok_and(|code| (200.0..300.0).contains(&code))
    };
    let error =
        text(error).filter(|error| !is_one_of(error, &["false", "0", "0.0", "{}", "[]", "null", "none", "n/a", "-"]));
    let outcome = match error.or(text(status).filter(|status| !is_success(status))) {
        Some(_)
            if [ttft, tpot, total]
                .into_iter()
                .filter_map(text)
                .any(|cell| units::scale(&table::plain(&cell)).is_some()) =>
        {
            return Err(Error::input("this is a row of units")
                .next("remove it, and end the columns' names in their units, as in `ttft_ms`"));
        }
        Some(fault) => Record::failure("error", fault),
        None => match (count(output_tokens)?, milliseconds(ttft)?, milliseconds(tpot)?, milliseconds(total)?) {
            (Some(0), ..) => Record::failure("error", "the answer has no tokens"),
            (_, None, None, None) => {
                return Err(Error::input("the request has no times, and nothing says that it failed")
                    .next("name the column that does, with `--column status=NAME` or `--column error=NAME`"));
            }
            (output_tokens, ttft_ms, tpot_ms, total_ms) => {
                let length_unknown = output_tokens.is_none();
                Record { output_tokens, ttft_ms, tpot_ms, total_ms, length_unknown, ..Record::success() }
            }
        },
    };
    let record = Record {
        scenario: text(scenario).map(|name| name.trim().to_owned()).unwrap_or_default(),
        input_tokens: count(input_tokens)?,
        start_ms: time.as_ref().map_or(Ok(None), |column| row.moment(column))?,
        ..outcome
    };
    record.defect().map_or(Ok(record), |defect| Err(Error::input(defect).next("check the columns and their units")))
}

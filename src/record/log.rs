//! A production log of any shape, read as records through a mapping of its columns.

use latency_gate_core::record::Record;

use crate::error::{Error, Result};
use crate::input::mapping::{Mapping, Mappings};
use crate::input::table::{self, Column, Row, Table};
use crate::input::{Source, header};
use crate::units;

const OUTCOMES: [&[&str]; 2] =
    [&["status", "status_code", "http_status", "success"], &["error", "error_message", "error_type", "error_code"]];
/// Each field, then the other names under which it is found without a mapping.
const FIELDS: [&[&str]; 9] = [
    &["ttft", "time_to_first_token"],
    &["tpot"],
    &["total", "latency", "duration", "e2e_latency"],
    &["output_tokens", "completion_tokens"],
    &["input_tokens", "prompt_tokens"],
    &["time", "timestamp", "start", "start_time"],
    OUTCOMES[0],
    OUTCOMES[1],
    &["scenario"],
];

/// Shows `visit` every row as a record, with its line. A log without the column leaves `scenario` empty.
pub fn stream(source: Source, mappings: &[Mapping], mut visit: impl FnMut(usize, Record) -> Result<()>) -> Result<()> {
    let mapped = mappings.iter().map(|mapping| mapping.column.as_str());
    let table = Table::open(source, &mapped.chain(FIELDS[..3].concat()).collect::<Vec<_>>())?;
    let mappings = Mappings::from_options(mappings);
    let columns = |names: &[&str]| -> Result<Vec<Column>> {
        match mappings.of(names[0]) {
            // Most lines have no error, so its key may come late. Any other name must be seen, or it is a slip.
            Some(Mapping { field, column, .. }) if field == "error" && table.is_json() => {
                Ok(Vec::from_iter(table.sparse_column(column)?))
            }
            // Any of them may be the one that tells of a failure: a stream can die after its 200.
            None if OUTCOMES.contains(&names) => {
                names.iter().filter_map(|name| table.sparse_column(name).transpose()).collect()
            }
            _ => Ok(Vec::from_iter(table.field(mappings, names[0], names)?)),
        }
    };
    let mut found: [Vec<Column>; 9] = Default::default();
    for (place, names) in found.iter_mut().zip(FIELDS) {
        *place = columns(names)?;
    }
    if found[..3].iter().all(Vec::is_empty) {
        return Err(table.lacks("TTFT, TPOT or the total").next("name them, as in `--column ttft=first_token:ms`"));
    }
    table.for_each_row(|line, row| visit(line, record(row, &found)?))
}

/// Whether a file of JSON Lines tells of failures in a way that records do not.
pub fn has_own_outcomes(source: &Source) -> bool {
    let keys = OUTCOMES.concat();
    let first_rows = table::first_json_rows(source);
    let status_is_text = first_rows.first().is_none_or(|row| row["status"].is_null() || row["status"].is_string());
    !status_is_text || keys.iter().any(|key| !["status", "error", "http_status"].contains(key) && source.has_key(key))
}

/// Why the row's request failed, if it did.
fn fault(row: &Row, statuses: &[Column], errors: &[Column]) -> Option<String> {
    let is_one_of = |text: &str, words: &[&str]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    let is_success = |status: &str| {
        let code = status.split_whitespace().next().and_then(|code| code.parse::<f64>().ok());
        code.is_some_and(|code| (200.0..300.0).contains(&code))
            || is_one_of(status, &["ok", "success", "successful", "succeeded", "completed", "true", "1"])
    };
    let is_no_error =
        |error: &str| is_one_of(error, &["false", "no", "0", "0.0", "{}", "[]", "null", "none", "nan", "n/a", "-"]);
    let error = errors.iter().filter_map(|column| row.text(column)).find(|error| !is_no_error(error));
    error
        .or_else(|| statuses.iter().filter_map(|column| row.text(column)).find(|status| !is_success(status)))
        .map(|fault| fault.trim().to_owned())
}

fn record(row: &Row, columns: &[Vec<Column>; 9]) -> Result<Record> {
    let [ttft, tpot, total, output_tokens, input_tokens, time, statuses, errors, scenario] =
        columns.each_ref().map(Vec::as_slice);
    let text = |columns: &[Column]| row.text(columns.first()?);
    let milliseconds = |columns: &[Column]| columns.first().map_or(Ok(None), |column| row.milliseconds(column));
    let count = |columns: &[Column]| columns.first().map_or(Ok(None), |column| row.count(column));
    let has_units =
        || [ttft, tpot, total].into_iter().filter_map(text).any(|cell| units::scale(&header::plain(&cell)).is_some());
    let outcome = match fault(row, statuses, errors) {
        Some(_) if has_units() => {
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
        start_ms: time.first().map_or(Ok(None), |column| row.moment(column))?,
        ..outcome
    };
    record
        .defect()
        .map(crate::text::defect)
        .map_or(Ok(record), |defect| Err(Error::input(defect).next("check the columns and their units")))
}

//! A production log of any shape, read as records through a mapping of its columns.

mod outcome;
mod selection;

use std::collections::{BTreeMap, BTreeSet};

use latency_gate_core::note::{LeftOut, Note};
use latency_gate_core::record::{Defect, Record};
use outcome::Outcomes;
pub use outcome::has_own_outcomes;
pub use selection::Condition;
use selection::{Selection, is_surely_a_call};

use crate::error::{Error, Result};
use crate::input::mapping::{Mapping, Mappings};
use crate::input::table::{Column, Row, Table};
use crate::input::{Source, header};
use crate::units;

/// Each field, then the other names under which it is found without a mapping.
const FIELDS: [&[&str]; 7] = [
    &["ttft", "time_to_first_token"],
    &["tpot"],
    &["total", "latency", "duration", "e2e_latency"],
    &["output_tokens", "completion_tokens"],
    &["input_tokens", "prompt_tokens"],
    &["time", "timestamp", "start", "start_time"],
    &["scenario"],
];
/// They show how quick a model call can be.
const FIRST_ROWS: usize = 2_000;

/// Shows `visit` every model call as a record, with its line, and gives what is to be said of the log.
///
/// A log without the column leaves `scenario` empty.
pub fn stream(
    source: Source,
    mappings: &[Mapping],
    conditions: &[Condition],
    visit: impl FnMut(usize, Record) -> Result<()>,
) -> Result<Vec<Note>> {
    let mapped = mappings.iter().map(|mapping| mapping.column.as_str());
    let table = Table::open(source, &mapped.chain(FIELDS[..3].concat()).collect::<Vec<_>>())?;
    let mappings = Mappings::from_options(mappings);
    let mut columns: [Option<Column>; 7] = Default::default();
    for (place, names) in columns.iter_mut().zip(FIELDS) {
        *place = table.field(mappings, names[0], names)?;
    }
    if columns[..3].iter().all(Option::is_none) {
        return Err(table.lacks("TTFT, TPOT or the total").next("name them, as in `--column ttft=first_token:ms`"));
    }
    let (outcomes, selection) = (Outcomes::find(&table, mappings)?, Selection::new(&table, conditions)?);
    let mut reader = Reader { columns, outcomes, selection, seen: Seen::default() };
    let mut calls = Calls { visit, first: Vec::new(), least_ms: reader.selection.is_the_users().then_some(None) };
    table.for_each_row(|line, row| {
        reader.record(row)?.map_or(Ok(()), |record| calls.add(line, record, &mut reader.seen))
    })?;
    calls.flush(&mut reader.seen)?;
    Ok(reader.notes())
}

struct Reader {
    columns: [Option<Column>; 7],
    outcomes: Outcomes,
    selection: Selection,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    rows: usize,
    left_out: BTreeMap<LeftOut, usize>,
    without_tokens: usize,
    /// For each of the times.
    zeros: [usize; 3],
    outcome_columns: BTreeSet<String>,
}

impl Seen {
    fn leave_out(&mut self, why: LeftOut) {
        *self.left_out.entry(why).or_default() += 1;
    }
}

impl Reader {
    /// `None` for a row that is left out.
    fn record(&mut self, row: &Row) -> Result<Option<Record>> {
        self.seen.rows += 1;
        if self.selection.is_unwanted(row) {
            self.seen.leave_out(LeftOut::Filtered);
            return Ok(None);
        }
        let [ttft, tpot, total, output_tokens, input_tokens, time, scenario] =
            self.columns.each_ref().map(Option::as_ref);
        let count = |column: Option<&Column>| column.map_or(Ok(None), |column| row.count(column));
        let outcome = self.outcomes.of(row);
        let (told_by, fault) = outcome.map(|outcome| (&outcome.column.name, outcome.fault)).unzip();
        let (mut record, mut zeros) = (Record::success(), [false; 3]);
        if let Some(fault) = fault.flatten() {
            let mut cells = [ttft, tpot, total].into_iter().filter_map(|column| row.text(column?));
            if cells.any(|cell| units::scale(&header::plain(&cell)).is_some()) {
                return Err(Error::input("this is a row of units")
                    .next("remove it, and end the columns' names in their units, as in `ttft_ms`"));
            }
            record = Record::failure("error", fault);
        } else {
            let places = [&mut record.ttft_ms, &mut record.tpot_ms, &mut record.total_ms];
            for ((place, column), is_zero) in places.into_iter().zip([ttft, tpot, total]).zip(&mut zeros) {
                let time = column.map_or(Ok(None), |column| row.milliseconds(column))?;
                // Gateways log 0 for a time that they did not take.
                (*place, *is_zero) = (time.filter(|&time| time > 0.0), time == Some(0.0));
            }
            record.output_tokens = count(output_tokens)?;
        }
        record.input_tokens = count(input_tokens)?;
        if let Some(why) = (!is_surely_a_call(&record)).then(|| self.selection.of_another_kind(row)).flatten() {
            self.seen.leave_out(why);
            return Ok(None);
        }
        if record.output_tokens == Some(0) {
            record =
                Record { input_tokens: record.input_tokens, ..Record::failure("error", "the answer has no tokens") };
        }
        record.length_unknown = record.output_tokens.is_none();
        record.scenario =
            scenario.and_then(|column| row.text(column)).map(|name| name.trim().to_owned()).unwrap_or_default();
        record.start_ms = time.map_or(Ok(None), |column| row.moment(column))?;
        self.seen.zeros.iter_mut().zip(zeros).for_each(|(count, is_zero)| *count += usize::from(is_zero));
        if let Some(name) = told_by.filter(|name| !self.seen.outcome_columns.contains(*name)) {
            self.seen.outcome_columns.insert(name.clone());
        }
        match record.defect() {
            Some(Defect::NoTime) if !zeros.contains(&true) => {
                Err(Error::input("the request has no times, and nothing says that it failed").next(
                    "name the column that does, with `--column status=NAME` or `--column error=NAME`, or leave such rows out with `--where`",
                ))
            }
            None | Some(Defect::NoTime) => Ok(Some(record)),
            Some(defect) => Err(Error::input(crate::text::defect(defect)).next("check the columns and their units")),
        }
    }

    fn notes(self) -> Vec<Note> {
        let Seen { rows, left_out, without_tokens, zeros, outcome_columns } = self.seen;
        let field = |place: usize| FIELDS[place][0].to_owned();
        let used =
            self.columns.into_iter().enumerate().filter_map(|(place, column)| Some((field(place), column?.name)));
        let mut notes = Vec::from_iter(outcome_columns.is_empty().then_some(Note::NoOutcomes));
        notes.push(Note::ColumnsUsed(
            used.chain(outcome_columns.into_iter().map(|name| ("failures".into(), name))).collect(),
        ));
        notes.extend(left_out.into_iter().map(|(why, count)| Note::RowsLeftOut { count, of: rows, why }));
        notes.extend((without_tokens > 0).then_some(Note::RowsWithoutTokens { count: without_tokens }));
        let zeros = zeros.into_iter().enumerate().filter(|&(_, count)| count > 0);
        notes.extend(zeros.map(|(place, count)| Note::ZeroTimes { field: field(place), count }));
        notes
    }
}

/// Passes records on, but for those that are too quick to be model calls and have nothing to show that they are.
struct Calls<F> {
    visit: F,
    first: Vec<(usize, Record)>,
    /// Known after the first rows. It is then `None` where none of those was surely a call.
    least_ms: Option<Option<f64>>,
}

impl<F: FnMut(usize, Record) -> Result<()>> Calls<F> {
    fn add(&mut self, line: usize, record: Record, seen: &mut Seen) -> Result<()> {
        let Some(least_ms) = self.least_ms else {
            self.first.push((line, record));
            return if self.first.len() < FIRST_ROWS { Ok(()) } else { self.flush(seen) };
        };
        if let (Some(least_ms), true) = (least_ms, record.succeeded() && !is_surely_a_call(&record)) {
            if record.total_ms.is_some_and(|total_ms| total_ms < least_ms) {
                seen.leave_out(LeftOut::TooQuick);
                return Ok(());
            }
            seen.without_tokens += 1;
        }
        (self.visit)(line, record)
    }

    fn flush(&mut self, seen: &mut Seen) -> Result<()> {
        let first = std::mem::take(&mut self.first);
        let totals =
            first.iter().filter(|(_, record)| is_surely_a_call(record)).filter_map(|(_, record)| record.total_ms);
        self.least_ms.get_or_insert(totals.reduce(f64::min).map(|quickest_ms| quickest_ms / 2.0));
        first.into_iter().try_for_each(|(line, record)| self.add(line, record, seen))
    }
}

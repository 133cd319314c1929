//! A production log of any shape, read as records through a mapping of its columns.

mod outcome;
mod selection;

use std::collections::BTreeMap;

use latency_gate_core::note::{LeftOut, Note};
use latency_gate_core::record::{Defect, Record};
pub use outcome::has_own_outcomes;
use outcome::{Outcome, Outcomes};
pub use selection::Condition;
use selection::{Selection, is_surely_a_call};

use crate::error::{Error, Result};
use crate::input::columns::{Column, Columns};
use crate::input::mapping::{Mapping, Mappings};
use crate::input::table::{Row, Table};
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

/// What the user has said of a log.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub mappings: &'a [Mapping],
    pub conditions: &'a [Condition],
    pub successes: &'a [String],
}

impl Options<'_> {
    pub fn are_given(&self) -> bool {
        !(self.mappings.is_empty() && self.conditions.is_empty() && self.successes.is_empty())
    }
}

/// Shows `visit` every model call as a record, with its line, and gives what is to be said of the log.
///
/// A log without the column leaves `scenario` empty.
pub fn stream(
    source: Source,
    Options { mappings, conditions, successes }: Options,
    visit: impl FnMut(usize, Record) -> Result<()>,
) -> Result<Vec<Note>> {
    let mapped = mappings.iter().map(|mapping| mapping.column.as_str());
    let table = Table::open(source, &mapped.chain(FIELDS[..3].concat()).collect::<Vec<_>>())?;
    let mappings = Mappings::from_options(mappings);
    let (outcomes, selection) = (Outcomes::new(mappings, successes), Selection::new(&table.columns, conditions)?);
    let mut reader = Reader { mappings, columns: Default::default(), outcomes, selection, seen: Seen::default() };
    reader.find_in(&table.columns)?;
    if reader.columns[..3].iter().all(Option::is_none) {
        let lacks = table.columns.lacks("TTFT, TPOT or the total");
        return Err(lacks.next("name them, as in `--column ttft=first_token:ms`"));
    }
    let mut calls = Calls { visit, first: Vec::new(), least_ms: reader.selection.is_the_users().then_some(None) };
    table.for_each_row(|line, row| {
        row.new_columns.map_or(Ok(()), |columns| reader.find_in(columns))?;
        reader.record(row)?.map_or(Ok(()), |record| calls.add(line, record, &mut reader.seen))
    })?;
    calls.flush(&mut reader.seen)?;
    reader.notes()
}

struct Reader<'a> {
    mappings: Mappings<'a>,
    columns: [Option<Column>; 7],
    outcomes: Outcomes<'a>,
    selection: Selection,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    rows: usize,
    left_out: BTreeMap<LeftOut, usize>,
    without_tokens: usize,
    without_status: usize,
    /// For each of the times.
    zeros: [usize; 3],
}

impl Seen {
    fn leave_out(&mut self, why: LeftOut) {
        *self.left_out.entry(why).or_default() += 1;
    }
}

impl Reader<'_> {
    fn find_in(&mut self, columns: &Columns) -> Result<()> {
        for (place, names) in self.columns.iter_mut().zip(FIELDS) {
            *place = columns.field(self.mappings, names[0], names)?;
        }
        self.selection.find_in(columns);
        self.outcomes.find_in(columns)
    }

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
        let Outcome { fault, is_untold } = self.outcomes.of(row);
        let (mut record, mut zeros) = (Record::success(), [false; 3]);
        if let Some(fault) = fault {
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
        let name = scenario.and_then(|column| row.text(column)).map(|name| name.trim().to_owned());
        let of_an_embedding = (record.output_tokens <= Some(0)).then(|| self.selection.of_an_embedding(row)).flatten();
        // Gateways also log 0 for tokens that they were not told.
        if record.output_tokens == Some(0) && (record.input_tokens == Some(0) || of_an_embedding.is_some()) {
            record.output_tokens = None;
        }
        // They would pass for quick answers.
        let is_assigned = name.is_some() || self.selection.is_the_users();
        if let Some(why) = self.selection.of_another_kind(row, &record).or(of_an_embedding.filter(|_| !is_assigned)) {
            self.seen.leave_out(why);
            return Ok(None);
        }
        if record.output_tokens == Some(0) {
            record =
                Record { input_tokens: record.input_tokens, ..Record::failure("error", "the answer has no tokens") };
        }
        self.seen.without_status += usize::from(is_untold && record.output_tokens.is_none());
        record.length_unknown = record.output_tokens.is_none();
        record.scenario = name.unwrap_or_default();
        record.start_ms = time.map_or(Ok(None), |column| row.moment(column))?;
        self.seen.zeros.iter_mut().zip(zeros).for_each(|(count, is_zero)| *count += usize::from(is_zero));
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

    fn notes(self) -> Result<Vec<Note>> {
        let Seen { rows, left_out, without_tokens, without_status, zeros } = self.seen;
        let (outcome_columns, of_outcomes) = self.outcomes.finish()?;
        let field = |place: usize| FIELDS[place][0].to_owned();
        let used =
            self.columns.into_iter().enumerate().filter_map(|(place, column)| Some((field(place), column?.name)));
        let mut notes = Vec::from_iter(of_outcomes);
        notes.push(Note::ColumnsUsed(
            used.chain(outcome_columns.into_iter().map(|name| ("failures".into(), name))).collect(),
        ));
        notes.extend(left_out.into_iter().map(|(why, count)| Note::RowsLeftOut { count, of: rows, why }));
        notes.extend((without_tokens > 0).then_some(Note::RowsWithoutTokens { count: without_tokens }));
        notes.extend((without_status > 0).then_some(Note::RowsWithoutStatus { count: without_status }));
        let zeros = zeros.into_iter().enumerate().filter(|&(_, count)| count > 0);
        notes.extend(zeros.map(|(place, count)| Note::ZeroTimes { field: field(place), count }));
        Ok(notes)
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

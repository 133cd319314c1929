//! Which of a log's rows are model calls.

use std::collections::BTreeSet;

use latency_gate_core::note::LeftOut;
use latency_gate_core::record::Record;

use super::outcome::is_one_of;
use crate::error::Result;
use crate::input::columns::{Column, Columns};
use crate::input::header;
use crate::input::table::Row;
use crate::record::OTHER_KINDS;

const KIND_ENDS: [&str; 7] =
    ["span_kind", "span_type", "observation_type", "run_type", "call_type", "request_type", "operation_name"];
const PATH_ENDS: [&str; 6] = ["path", "uri", "url", "route", "endpoint", "request"];
const OTHER_PAGES: [&str; 13] = [
    "health",
    "healthz",
    "healthcheck",
    "live",
    "livez",
    "liveliness",
    "liveness",
    "ready",
    "readyz",
    "readiness",
    "ping",
    "metrics",
    "models",
];

/// `--where COLUMN=VALUE`.
#[derive(Debug, Clone)]
pub struct Condition {
    pub column: String,
    pub value: String,
}

impl std::str::FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (column, value) = text.split_once('=').ok_or("write COLUMN=VALUE, as in `path=/v1/chat/completions`")?;
        Ok(Self { column: column.trim().into(), value: value.trim().into() })
    }
}

#[derive(Default)]
pub struct Selection {
    /// Each with the values that it may have.
    wanted: Vec<(Column, Vec<String>)>,
    kinds: Vec<Column>,
    paths: Vec<Column>,
    /// Those of the other kinds that this log gives to model calls too.
    kinds_of_calls: BTreeSet<String>,
}

impl Selection {
    /// With `conditions`, those alone decide.
    pub fn new(columns: &Columns, conditions: &[Condition]) -> Result<Self> {
        let mut wanted: Vec<(Column, Vec<String>)> = Vec::new();
        for Condition { column: name, value } in conditions {
            let column = columns.matching(|own| header::plain(own) == header::plain(name)).pop();
            let column =
                column.ok_or_else(|| columns.lacks(&format!("`{name}`")).next("correct the name in `--where`"))?;
            match wanted.iter_mut().find(|(known, _)| known.name == column.name) {
                Some((_, values)) => values.push(value.clone()),
                None => wanted.push((column, vec![value.clone()])),
            }
        }
        Ok(Self { wanted, ..Self::default() })
    }

    pub fn find_in(&mut self, columns: &Columns) {
        let ends_in = |name: &str, ends: &[&str]| {
            ends.iter().any(|end| format!("_{}", header::plain(name)).ends_with(&format!("_{end}")))
        };
        self.kinds = columns.matching(|name| is_one_of(name, &["type", "kind"]) || ends_in(name, &KIND_ENDS));
        self.paths = columns.matching(|name| ends_in(name, &PATH_ENDS));
    }

    pub fn is_the_users(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn is_unwanted(&self, row: &Row) -> bool {
        let matches = |(column, values): &(Column, Vec<String>)| {
            values.iter().any(|value| is_one_of(&row.text(column).unwrap_or_default(), &[value]))
        };
        !self.wanted.iter().all(matches)
    }

    /// The column which says that it has no tokens to give.
    pub fn of_an_embedding(&self, row: &Row) -> Option<LeftOut> {
        let says_so = |cell: &str| ["embed", "rerank"].iter().any(|word| cell.to_lowercase().contains(word));
        let column =
            self.kinds.iter().chain(&self.paths).find(|column| row.word(column).is_some_and(|cell| says_so(&cell)));
        column.map(|column| LeftOut::Embeddings { column: column.name.clone() })
    }

    pub fn of_another_kind(&mut self, row: &Row, record: &Record) -> Option<LeftOut> {
        let is_another_page = |path: &str| {
            let path = path.split_whitespace().find(|word| word.contains('/')).unwrap_or_default();
            let page = path.split('?').next().unwrap_or_default().trim_end_matches('/').rsplit('/').next();
            is_one_of(page.unwrap_or_default(), &OTHER_PAGES)
        };
        let kinds = self.kinds.iter().filter_map(|column| Some((column, row.word(column)?)));
        let mut kinds = kinds.filter(|(_, kind)| is_one_of(kind, &OTHER_KINDS));
        if is_surely_a_call(record) || self.is_the_users() {
            self.kinds_of_calls.extend(kinds.map(|(_, kind)| kind.into_owned()));
            return None;
        }
        let by_kind = kinds.find(|(_, kind)| !self.kinds_of_calls.contains(&**kind)).map(|(column, _)| column);
        let by_path = || self.paths.iter().find(|column| row.word(column).is_some_and(|path| is_another_page(&path)));
        by_kind.or_else(by_path).map(|column| LeftOut::OfAnotherKind { column: column.name.clone() })
    }
}

/// Whether it has more than any request of a server has.
pub fn is_surely_a_call(record: &Record) -> bool {
    record.ttft_ms.or(record.tpot_ms).is_some() || record.input_tokens.max(record.output_tokens) > Some(0)
}

//! Which of a log's rows are model calls.

use latency_gate_core::note::LeftOut;
use latency_gate_core::record::Record;

use super::outcome::is_one_of;
use crate::error::Result;
use crate::input::header;
use crate::input::table::{Column, Row, Table};

const KIND_ENDS: [&str; 3] = ["type", "kind", "operation_name"];
const OTHER_KINDS: [&str; 12] = [
    "span",
    "event",
    "agent",
    "tool",
    "chain",
    "retriever",
    "evaluator",
    "guardrail",
    "execute_tool",
    "invoke_agent",
    "create_agent",
    "retrieval",
];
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

pub struct Selection {
    /// Each with the values that it may have.
    wanted: Vec<(Column, Vec<String>)>,
    kinds: Vec<Column>,
    paths: Vec<Column>,
}

impl Selection {
    /// With `conditions`, those alone decide.
    pub fn new(table: &Table, conditions: &[Condition]) -> Result<Self> {
        let mut wanted: Vec<(Column, Vec<String>)> = Vec::new();
        for Condition { column: name, value } in conditions {
            let column = table.columns_where(|own| header::plain(own) == header::plain(name)).pop();
            let column =
                column.ok_or_else(|| table.lacks(&format!("`{name}`")).next("correct the name in `--where`"))?;
            match wanted.iter_mut().find(|(known, _)| known.name == column.name) {
                Some((_, values)) => values.push(value.clone()),
                None => wanted.push((column, vec![value.clone()])),
            }
        }
        let ending_in = |ends: &[&str]| {
            let has_the_end =
                |name: &str| ends.iter().any(|end| format!("_{}", header::plain(name)).ends_with(&format!("_{end}")));
            table.columns_where(|name| conditions.is_empty() && has_the_end(name))
        };
        Ok(Self { wanted, kinds: ending_in(&KIND_ENDS), paths: ending_in(&PATH_ENDS) })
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

    /// For a row without tokens or a TTFT.
    pub fn of_another_kind(&self, row: &Row) -> Option<LeftOut> {
        let is_another_page = |path: &str| {
            let path = path.split_whitespace().find(|word| word.contains('/')).unwrap_or_default();
            let page = path.split('?').next().unwrap_or_default().trim_end_matches('/').rsplit('/').next();
            is_one_of(page.unwrap_or_default(), &OTHER_PAGES)
        };
        let by_kind =
            self.kinds.iter().find(|column| row.text(column).is_some_and(|kind| is_one_of(&kind, &OTHER_KINDS)));
        let by_path = || self.paths.iter().find(|column| row.text(column).is_some_and(|path| is_another_page(&path)));
        by_kind.or_else(by_path).map(|column| LeftOut::OfAnotherKind { column: column.name.clone() })
    }
}

/// Whether it has more than any request of a server has.
pub fn is_surely_a_call(record: &Record) -> bool {
    record.ttft_ms.or(record.tpot_ms).is_some() || record.input_tokens.max(record.output_tokens) > Some(0)
}

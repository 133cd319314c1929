//! The files that the batcher's simulator and live runs read.

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::batching::{Costs, Settings};

use super::Source;
use super::table::Table;
use crate::error::{Error, Result};
use crate::files;

/// A `config.pbtxt`, and the warnings about it.
pub fn settings(path: &Path) -> Result<(Settings, Vec<String>)> {
    crate::batching::parse(&files::read_text_up_to(path, files::LARGEST_CONFIG)?, path)
}

pub fn costs(path: &Path) -> Result<Costs> {
    let help = "give CSV with the columns `batch_size,ms`, as `profile --costs` writes it";
    let table = Table::open(Source::open(path)?, &["batch_size", "ms"])?;
    let size = table.column(&["batch_size"])?.ok_or_else(|| table.lacks("`batch_size`").next(help))?;
    let cost = match table.column(&["ms"])? {
        Some(column) => column.in_unit(Some(1.0)),
        None => table.column(&["cost", "time", "latency"])?.ok_or_else(|| table.lacks("`ms`").next(help))?,
    };
    let mut measured = BTreeMap::new();
    table.for_each_row(|_, row| match (row.count(&size)?, row.milliseconds(&cost)?) {
        (Some(size @ 1..=0x10_0000), Some(cost @ ..=1e9)) => match measured.insert(size, cost) {
            Some(_) => Err(Error::input(format!("the batch size {size} is given twice")).next("keep one of them")),
            None => Ok(()),
        },
        _ => Err(Error::input("a row needs a possible batch size and its time").next(help)),
    })?;
    Costs::new(measured).ok_or_else(|| Error::input(format!("{} holds no costs", path.display())).next(help))
}

/// As [`costs`] reads them.
pub fn costs_as_csv(costs: &Costs) -> String {
    let rows: String = costs.measured().iter().map(|(size, cost)| format!("{size},{cost:.4}\n")).collect();
    format!("batch_size,ms\n{rows}")
}

//! The files that the batcher's simulator and live runs read.

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::batching::{Costs, Settings};

use super::mapping::Mappings;
use super::table::Table;
use super::{Source, header};
use crate::error::{Error, Result};
use crate::{files, units};

/// A `config.pbtxt`, and the warnings about it.
pub fn settings(path: &Path) -> Result<(Settings, Vec<String>)> {
    crate::batching::parse(&files::read_text_up_to(path, files::LARGEST_CONFIG)?, path)
}

pub fn costs(path: &Path, mappings: Mappings) -> Result<Costs> {
    let help = "give CSV with the columns `batch_size,ms`, as `profile --costs` writes it";
    let known = [mappings.names("batch_size", &["batch_size"]), mappings.names("cost", &["ms"])].concat();
    let table = Table::open(Source::open(path)?, &known)?;
    let size = table.columns.required(mappings, "batch_size", &["batch_size"], "NAME")?;
    let cost = table.columns.required(mappings, "cost", &["ms", "cost", "time", "latency"], "NAME:ms")?;
    let unit_as_name = units::scale(&header::plain(&cost.name));
    let cost = cost.or_in_unit(unit_as_name);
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

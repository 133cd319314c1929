use std::path::PathBuf;

use serde_json::json;

use super::Global;
use crate::commands::{costs, profile};
use crate::config::Select;
use crate::error::Result;
use crate::record::jsonl;
use crate::report::{batching, figures};
use crate::{files, input};

#[derive(clap::Args)]
pub struct Args {
    /// Write every request's record here, as JSON Lines
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Measure only this scenario
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,

    /// Also show the functions and GPU kernels that a prefill's and a token's time goes to
    #[arg(long, conflicts_with = "costs")]
    explain: bool,

    /// Measure what a batch of each size takes, and write that here for `batching`
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    costs: Option<PathBuf>,

    /// The sizes for --costs
    #[arg(long, value_name = "SIZES", default_value = "1,2,4,8,16", value_delimiter = ',', requires = "costs")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    batch_sizes: Vec<u16>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        self.out.iter().chain(&self.costs).try_for_each(|path| global.require_replaceable(path))?;
        let gate = global.gate(global.plan()?.narrowed_to(self.scenario.as_deref())?)?;
        // Each is shown first, so that a path which cannot be written does not lose the measurement.
        if let Some(path) = &self.costs {
            let costs = costs::costs(&gate, &self.batch_sizes.into_iter().map(usize::from).collect::<Vec<_>>())?;
            global.show(&json!({ "costs_ms": costs.measured() }), &batching::of_costs(&costs, &files::shown(path)))?;
            return files::write_atomically(path, &input::batching::costs_as_csv(&costs));
        }
        let (overview, records) = profile::profile(&gate, self.explain)?;
        global.show(&overview, &figures::of_profile(&overview))?;
        self.out.map_or(Ok(()), |path| jsonl::write(&path, &records))
    }
}

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use latency_gate_core::metric::CheckName;

use super::Global;
use crate::checkout::Range;
use crate::commands::history::{self, Measuring, Options};
use crate::error::Result;
use crate::report::{self, html};
use crate::{console, files, units};

#[derive(clap::Args)]
pub struct Args {
    /// The commits, such as v1.0..main; the end is HEAD if left out
    range: Range,
    /// Measure the commits that have no result yet, and keep their results in this clone
    #[arg(long)]
    measure: bool,
    /// Show only this scenario, and the routes that call no other; may be repeated
    #[arg(long = "scenario", value_name = "NAME")]
    scenarios: Vec<String>,
    /// Show only this check
    #[arg(long, value_name = "NAME", value_parser = units::check_name)]
    check: Option<CheckName>,
    /// The most commits that are loaded together
    #[arg(long, value_name = "N", default_value_t = 5, requires = "measure",
          value_parser = RangedU64ValueParser::<usize>::new().range(2..=16))]
    at_once: usize,
    /// Fresh starts of each commit [default: the config's `measure.rounds`]
    #[arg(long, value_name = "N", requires = "measure", value_parser = RangedU64ValueParser::<usize>::new().range(2..=1000))]
    rounds: Option<usize>,
    /// Also write one self-contained page, with a chart of each check
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "latency-history.html")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        self.html.iter().try_for_each(|path| global.require_replaceable(path))?;
        let gate = global.gate(global.plan()?)?.with_only(&self.scenarios)?;
        let rounds = self.rounds.unwrap_or(gate.plan.measure.rounds);
        let measuring = self.measure.then_some(Measuring { at_once: self.at_once, rounds });
        let found = history::history(&gate, &Options { range: self.range, check: self.check, measuring })?;

        let blocks: Vec<_> =
            report::history::summary(&found).into_iter().chain(report::history::figures(&found)).collect();
        global.show(&found, &blocks)?;
        let Some(path) = &self.html else { return Ok(()) };
        files::write_atomically(path, &html::of_history(&found))?;
        console::status("Wrote", path.display());
        Ok(())
    }
}

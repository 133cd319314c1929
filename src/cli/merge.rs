use std::path::PathBuf;

use super::Global;
use super::global::Judging;
use crate::commands::merge;
use crate::error::{Exit, Result};
use crate::report::saved;

#[derive(clap::Args)]
pub struct Args {
    /// Every shard's JSON report
    reports: Vec<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        // Read first, because `--out` may be one of them.
        let read = |path: &PathBuf| Ok((path.display().to_string(), saved::read(path)?));
        let reports = self.reports.iter().map(read).collect::<Result<_>>();
        self.judging.conclude(global, || merge::merge(reports?, self.judging.strict))
    }
}

use std::path::PathBuf;

use super::Global;
use crate::error::Result;
use crate::record::jsonl;
use crate::report::figures;

#[derive(clap::Args)]
pub struct Args {
    /// Write every request's record here, as JSON Lines
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let (overview, records) = global.gate(global.plan()?)?.profile()?;
        // Shown first, so that a path which cannot be written does not lose the measurement.
        global.show(&overview, &figures::of_profile(&overview))?;
        self.out.map_or(Ok(()), |path| jsonl::write(&path, &records))
    }
}

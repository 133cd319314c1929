use std::path::PathBuf;

use super::Global;
use super::global::Judging;
use crate::config::{self, Purpose};
use crate::error::{Exit, Result};
use crate::record::jsonl;
use crate::verdict::{self, Report};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's records, as `profile --out` writes them
    baseline: PathBuf,
    /// The candidate's records
    candidate: PathBuf,
    /// The two sides took turns: match their records by scenario, round and request
    #[arg(long)]
    paired: bool,
    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.judging.conclude(global, || self.compare(global))
    }

    fn compare(&self, global: &Global) -> Result<Report> {
        let plan = config::load(&global.config(), Purpose::JudgeRecords)?;
        plan.require_checks()?;
        verdict::compare(&plan, jsonl::read(&self.baseline)?, &jsonl::read(&self.candidate)?, self.paired, global.seed)
    }
}

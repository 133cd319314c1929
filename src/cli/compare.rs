use std::path::PathBuf;

use super::Global;
use super::global::Judging;
use crate::commands::recorded;
use crate::config::Purpose;
use crate::config::Select;
use crate::error::{Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's records, or results of vllm bench serve, AIPerf, GuideLLM or llama-bench
    baseline: PathBuf,

    /// The candidate's
    candidate: PathBuf,

    /// The two sides took turns: match their records by scenario, round and request
    #[arg(long)]
    paired: bool,

    /// Judge only this scenario, and take another tool's file to be of it
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,

    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.judging.spare(&[&self.baseline, &self.candidate])?;
        self.judging.conclude(global, || {
            let plan = global.plan_for(Purpose::JudgeRecords)?.narrowed_to(self.scenario.as_deref())?;
            recorded::compare(plan, [&self.baseline, &self.candidate], self.paired, global.seed)
        })
    }
}

use std::path::PathBuf;

use super::Global;
use super::global::Judging;
use crate::commands::recorded::{self, Options};
use crate::config::Purpose;
use crate::config::Select;
use crate::error::{Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's records, or results of vllm bench serve, AIPerf, GuideLLM or llama-bench: a file, or a folder of runs
    #[arg(value_name = "BASELINE", required_unless_present = "baselines", requires = "candidate")]
    baseline: Option<PathBuf>,

    /// The candidate's
    #[arg(value_name = "CANDIDATE")]
    candidate: Option<PathBuf>,

    /// Several runs of the baseline, in place of the first argument
    #[arg(long = "baseline", value_name = "FILE", num_args = 1.., conflicts_with = "baseline", requires = "candidates")]
    baselines: Vec<PathBuf>,

    /// Several runs of the candidate
    #[arg(long = "candidate", value_name = "FILE", num_args = 1.., conflicts_with = "baseline")]
    candidates: Vec<PathBuf>,

    /// Settings in which the two sides' files are meant to differ, such as flash_attn or model_id
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    varied: Vec<String>,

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
        let baseline = Vec::from_iter(self.baseline.into_iter().chain(self.baselines));
        let candidate = Vec::from_iter(self.candidate.into_iter().chain(self.candidates));
        self.judging.spare(&Vec::from_iter(baseline.iter().chain(&candidate).map(PathBuf::as_path)))?;
        let options =
            Options { sides: [&baseline, &candidate], paired: self.paired, varied: &self.varied, seed: global.seed };
        self.judging.conclude(global, || {
            let plan = global.plan_for(Purpose::JudgeRecords)?.narrowed_to(self.scenario.as_deref())?;
            recorded::compare(plan, &options)
        })
    }
}

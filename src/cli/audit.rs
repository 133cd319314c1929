use std::path::PathBuf;
use std::time::Duration;

use super::Global;
use super::global::Judging;
use crate::commands::audit::{self, Options};
use crate::config::Purpose;
use crate::config::Select;
use crate::error::{Exit, Result};
use crate::input::mapping::{self, LOG_FIELDS, Mapping};
use crate::record::log::{self, Condition};
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// Records, a CSV or JSON log, traces, or another tool's results
    log: PathBuf,

    /// Where the log has a field: ttft, tpot, total, output_tokens, input_tokens, time, status, error or scenario
    #[arg(long = "column", value_name = "FIELD=COLUMN[:UNIT]", value_parser = |text: &str| mapping::parse(text, LOG_FIELDS))]
    columns: Vec<Mapping>,

    /// Take only the rows with this value; may be repeated, and values of one column are alternatives
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,

    /// A status that means success, in place of the usual ones; may be repeated
    #[arg(long = "success", value_name = "STATUS")]
    successes: Vec<String>,

    /// Audit only this scenario, and take requests that name none to be of it
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,

    /// The width of the trend's windows [default: what gives at most 30]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    window: Option<Duration>,

    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.judging.spare(&[&self.log])?;
        self.judging.conclude(global, || {
            let plan = global.plan_for(Purpose::JudgeRecords)?.narrowed_to(self.scenario.as_deref())?;
            let window_ms = self.window.map(|width| width.as_secs_f64() * 1e3);
            let table =
                log::Options { mappings: &self.columns, conditions: &self.conditions, successes: &self.successes };
            audit::audit(plan, &self.log, &Options { table, window_ms })
        })
    }
}

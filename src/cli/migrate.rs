use super::Global;
use super::global::{Judging, Keeping};
use crate::commands::{Measured, migrate};
use crate::config::Select;
use crate::error::{Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The config's target that serves today
    from: String,

    /// The target to move to
    to: String,

    /// Send only this scenario's requests
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,

    /// Also evaluate both at these output lengths
    #[arg(long, value_name = "TOKENS", value_delimiter = ',')]
    at: Vec<usize>,

    #[command(flatten)]
    keeping: Keeping,

    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.judging.conclude(global, || {
            let plan = global.plan()?.narrowed_to(self.scenario.as_deref())?;
            migrate::on_target(&plan, &self.from)?;
            let gate = global.gate(migrate::on_target(&plan, &self.to)?)?;
            let Measured { report, records } = migrate::migrate(gate, [&self.from, &self.to], &self.at)?;
            self.keeping.keep(&records);
            Ok(report)
        })
    }
}

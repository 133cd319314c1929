use std::time::Duration;

use super::Global;
use super::global::Judging;
use crate::commands::sweep::{self, Options};
use crate::config::Select;
use crate::error::{Exit, Result};
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario, if the config has several
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,

    /// The first rate, such as 2/s [default: half of what one request at a time gives]
    #[arg(long, value_name = "RATE", value_parser = units::per_second)]
    from: Option<f64>,

    /// The highest rate to try
    #[arg(long, value_name = "RATE", default_value = "1000/s", value_parser = units::per_second)]
    to: f64,

    /// How long each rate is held, at least
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    duration: Duration,

    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.judging.conclude(global, || {
            let gate = global.gate(global.plan()?.narrowed_to(self.scenario.as_deref())?)?;
            sweep::sweep(&gate, &Options { from: self.from, to: self.to, duration: self.duration })
        })
    }
}

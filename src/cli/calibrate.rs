use super::Global;
use crate::commands::calibrate;
use crate::error::Result;
use crate::report::figures;

#[derive(clap::Args)]
pub struct Args {
    /// How many rounds to measure
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(10..=10_000))]
    rounds: u16,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let calibrated = calibrate::calibrate(&global.gate(global.plan()?)?, self.rounds.next_multiple_of(2).into())?;
        global.show(&calibrated, &figures::of_calibration(&calibrated))
    }
}

use super::Global;
use crate::commands::execute;
use crate::config::Select;
use crate::error::Result;
use crate::report::figures;

#[derive(clap::Args)]
pub struct Args {
    /// The route to run [default: all]
    route: Option<String>,

    /// How often to run it
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let gate = global.gate(global.plan()?.narrowed_to_route(self.route.as_deref())?)?;
        let overview = execute::execute(&gate, self.runs as usize)?;
        global.show(&overview, &figures::of_execution(&overview))
    }
}

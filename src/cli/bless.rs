use super::Global;
use crate::commands::bless;
use crate::error::Result;
use crate::files;
use crate::report::figures;

#[derive(clap::Args)]
pub struct Args {
    /// Add this run to the baseline's earlier ones, so that `--stored` knows how the machine varies over time
    #[arg(long)]
    append: bool,
    /// Also accept, on this testbed, all that has changed up to this baseline
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

pub fn reason(text: &str) -> std::result::Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("say why the slowdown is worth it")
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let gate = global.gate(global.plan()?)?;
        let (overview, paths) = bless::bless(&gate, self.append, self.reason)?;
        let written: Vec<String> = paths.iter().map(|path| files::shown(path)).collect();
        global.show(&overview, &figures::of_bless(&overview, &written.join(" and ")))
    }
}

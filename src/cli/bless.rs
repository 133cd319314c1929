use super::Global;
use crate::commands::{bless, check};
use crate::error::Result;
use crate::files;
use crate::report::figures;

#[derive(clap::Args)]
pub struct Args {
    /// Add this run to the baseline's earlier ones, so that `--stored` knows how the machine varies over time
    #[arg(long)]
    append: bool,
    /// Why a slowdown is intended; the pull request that carries this baseline then passes as accepted
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

pub fn reason(text: &str) -> std::result::Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("say why the slowdown is worth it")
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let mut gate = global.gate(global.plan()?)?;
        if self.append {
            gate = check::connecting_as_blessed(gate, None);
        }
        let (overview, path) = bless::bless(&gate, self.append, self.reason)?;
        global.show(&overview, &figures::of_bless(&overview, &files::shown(&path)))
    }
}

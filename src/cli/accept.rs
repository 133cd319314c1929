use std::time::SystemTime;

use latency_gate_core::judge::Verdict;
use serde_json::json;

use super::Global;
use super::bless::reason;
use crate::baseline::acceptance::AcceptanceFile;
use crate::config::Purpose;
use crate::error::Result;
use crate::report::Block;
use crate::{files, units};

#[derive(clap::Args)]
pub struct Args {
    /// Why the slowdown is worth it
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// The most that any check may get slower, such as 12%
    #[arg(long, value_name = "PERCENT", value_parser = bound)]
    up_to: f64,
}

fn bound(text: &str) -> std::result::Result<f64, String> {
    let bound = units::percentage(text)?;
    if bound > 0.0 { Ok(bound) } else { Err("give the slowdown with some room, such as `12%`".into()) }
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let plan = global.plan_for(Purpose::JudgeRecords)?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let file = AcceptanceFile::new(self.reason, self.up_to, now);
        let path = files::shown(&file.write(&plan)?);
        let next =
            format!("Commit it with the change. That may then be up to {} slower, on every testbed.", file.up_to);
        let headline = Block::Headline { verdict: Verdict::Pass, word: "Wrote", text: path.clone() };
        global.show(&json!({ "written": [path] }), &[headline, Block::Paragraph(next)])
    }
}

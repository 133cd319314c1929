use latency_gate_core::judge::Verdict;
use serde_json::json;

use super::Global;
use super::bless::reason;
use crate::baseline::acceptance::check_of_subject;
use crate::commands::accept;
use crate::config::Purpose;
use crate::error::Result;
use crate::report::{Block, words};
use crate::{files, units};

#[derive(clap::Args)]
pub struct Args {
    /// Why the change is worth it
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// A check that it covers, such as chat:tpot.p50; of one that the config no longer has, its removal. May be repeated [default: all]
    #[arg(long = "check", value_name = "SUBJECT:CHECK", value_parser = check_of_subject)]
    checks: Vec<String>,
    /// The most that each may get slower, such as 12%. Without it, a leak, other answers, other work or a new SLA is accepted
    #[arg(long, value_name = "PERCENT", value_parser = bound, required_unless_present = "checks")]
    up_to: Option<f64>,
}

fn bound(text: &str) -> std::result::Result<f64, String> {
    let bound = units::percentage(text)?;
    if bound > 0.0 { Ok(bound) } else { Err("give the slowdown with some room, such as `12%`".into()) }
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        // Only a config that can be measured has the checks that are on by default.
        let plan = global.plan_for(Purpose::Measure).or_else(|_| global.plan_for(Purpose::JudgeRecords))?;
        let (path, acceptance) = accept::accept(&plan, self.reason, self.checks, self.up_to)?;
        let next = format!("Commit it with the change. On every testbed, it accepts {}.", words::accepted(&acceptance));
        let path = files::shown(&path);
        let headline = Block::Headline { verdict: Verdict::Pass, word: "Wrote", text: path.clone() };
        global.show(&json!({ "written": [path] }), &[headline, Block::Paragraph(next)])
    }
}

use std::path::PathBuf;

use super::Global;
use super::global::{json, print};
use crate::error::Result;
use crate::report::{self, Audience, annotations, junit, markdown, saved, text};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON report, as `check --out` writes it
    report: PathBuf,
    /// How to show it
    #[arg(long, default_value = "terminal")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Terminal,
    Json,
    /// As in the pull request's comment
    Markdown,
    /// JUnit XML, with a test case for each check
    Junit,
    /// Workflow commands that mark the config's failed lines
    Annotations,
    /// One word: pass, inconclusive, regression or error
    Verdict,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let report = saved::read(&self.report)?;
        print(&match self.format {
            Format::Terminal => return global.show(&report, &report::of_verdict(&report, Audience::Developer)),
            Format::Json => json(&report)?,
            Format::Markdown => markdown::render(&report::of_verdict(&report, Audience::Reviewer)),
            Format::Junit => junit::render(&report),
            Format::Annotations => annotations::render(&report),
            Format::Verdict => format!("{}\n", text::verdict(report.verdict)),
        })
    }
}

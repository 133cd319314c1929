use std::path::PathBuf;

use super::Global;
use super::global::{json, print};
use crate::error::Result;
use crate::report::{self, Audience, annotations, csv, html, junit, markdown, saved};
use crate::{console, files};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON report, as `--out` writes it
    report: PathBuf,

    /// How to show it
    #[arg(long, default_value = "terminal")]
    format: Format,

    /// Write one self-contained page with pictures, in place of showing it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "latency-report.html", conflicts_with = "format")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Terminal,
    Json,
    /// As in the pull request's comment
    Markdown,
    /// JUnit XML, with a test case for each check
    Junit,
    /// A row for each check
    Csv,
    /// Workflow commands that mark the config's failed lines
    Annotations,
    /// One word: pass, inconclusive, regression or error
    Verdict,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let report = saved::read(&self.report)?;
        if let Some(path) = &self.html {
            files::require_apart(path, &[&self.report])?;
            global.require_replaceable(path)?;
            return files::write_atomically(path, &html::render(&report))
                .map(|()| console::status("Wrote", path.display()));
        }
        print(&match self.format {
            Format::Terminal => return global.show_verdict(&report),
            Format::Json => json(&report)?,
            Format::Markdown => markdown::render(&report::of_verdict(&report, Audience::Reviewer)),
            Format::Junit => junit::render(&report)?,
            Format::Csv => csv::render(&report),
            Format::Annotations => annotations::render(&report),
            Format::Verdict => format!("{}\n", report.outcome().verdict.name()),
        })
    }
}

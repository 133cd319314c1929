use std::path::PathBuf;

use regex::Regex;

use super::Global;
use crate::error::Result;
use crate::files;
use crate::report::figures;
use crate::workload::sample;

#[derive(clap::Args)]
pub struct Args {
    /// A log of requests: JSON Lines, CSV, or one prompt a line
    log: PathBuf,

    /// Where the request set goes, as JSON Lines
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// How many requests to choose
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    count: u16,

    /// The prompt's column, or its key as a dotted path [default: prompt, text or messages]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,

    /// A regular expression to redact besides keys, addresses, and card, account and phone numbers; may be repeated
    #[arg(long, value_name = "PATTERN")]
    redact: Vec<Regex>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        files::require_apart(&self.out, &[&self.log])?;
        global.require_replaceable(&self.out)?;
        let found = sample::sample(&self.log, self.column.as_deref(), self.count.into(), &self.redact, global.seed)?;
        files::write_atomically(&self.out, &found.lines)?;
        global.show(&found, &figures::of_sample(&found, &files::shown(&self.out)))
    }
}

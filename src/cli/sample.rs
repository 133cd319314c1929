use std::path::PathBuf;

use regex::Regex;

use super::Global;
use crate::error::Result;
use crate::files;
use crate::input::mapping::{self, Mapping, Mappings, PROMPT_FIELDS};
use crate::report::figures;
use crate::workload::sample;

#[derive(clap::Args)]
pub struct Args {
    /// A log of requests: JSON, CSV, or one prompt a line
    log: PathBuf,

    /// Where the request set goes, as JSON Lines
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// How many requests to choose
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    count: u16,

    /// Where the log has the prompt or output_tokens, as a column or a dotted path; a bare COLUMN is the prompt's
    #[arg(long = "column", value_name = "FIELD=COLUMN", value_parser = column)]
    columns: Vec<Mapping>,

    /// A regular expression to redact besides keys, addresses, and card, account and phone numbers; may be repeated
    #[arg(long, value_name = "PATTERN")]
    redact: Vec<Regex>,
}

fn column(text: &str) -> std::result::Result<Mapping, String> {
    if text.contains('=') {
        return mapping::parse(text, PROMPT_FIELDS);
    }
    Ok(Mapping { field: "prompt".into(), column: text.into(), unit_ms: None })
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        files::require_apart(&self.out, &[&self.log])?;
        global.require_replaceable(&self.out)?;
        let found = sample::sample(
            &self.log,
            Mappings::from_options(&self.columns),
            self.count.into(),
            &self.redact,
            global.seed,
        )?;
        files::write_atomically(&self.out, &found.lines)?;
        global.show(&found, &figures::of_sample(&found, &files::shown(&self.out)))
    }
}

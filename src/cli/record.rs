use std::path::{Path, PathBuf};

use crate::checkout::Repository;
use crate::ci::{Event, variables};
use crate::commands::record;
use crate::error::{Error, Result};
use crate::report::saved;

#[derive(clap::Args)]
pub struct Args {
    /// A JSON report, as `check --out` writes it
    report: PathBuf,
    /// Keep it on a remote, where every clone finds it, in place of this clone
    #[arg(long, value_name = "REMOTE", num_args = 0..=1, require_equals = true, default_missing_value = "origin")]
    push: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if Event::from_environment()?.is_some_and(|event| event.is_of_a_proposal()) || variables::is_of_a_proposal() {
            return Err(Error::input("a pull request may not write to the history")
                .next("record under the `push` event, once the change has been merged"));
        }
        let repository = Repository::around(Path::new(".")).map_err(|error| error.next("run it in a clone"))?;
        record::record(&saved::read(&self.report)?, &repository, self.push.as_deref())
    }
}

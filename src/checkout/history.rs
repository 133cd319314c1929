//! When a file came into a branch.

use std::path::Path;

use super::git::{DEPTHS, Repository, output};
use crate::error::{Error, Result};

pub struct Arrival {
    /// The merge, the squash, or the commit itself.
    pub commit: String,
    pub commits_since: usize,
    /// The branch has had the file before, and lost it.
    pub is_a_return: bool,
}

impl Repository {
    /// Of a file that `tip` holds.
    pub fn arrival(&self, tip: &str, path: &Path) -> Result<Arrival> {
        let mut depths = DEPTHS.into_iter();
        loop {
            let additions = self.additions(tip, path)?;
            if let Some(commit) = additions.first().filter(|commit| !self.is_cut_off_at(commit)) {
                let since =
                    output(&mut self.git(&["rev-list", "--count", "--first-parent", &format!("{commit}..{tip}")]))?;
                let commits_since = since.parse().unwrap_or_default();
                return Ok(Arrival { commit: commit.clone(), commits_since, is_a_return: additions.len() > 1 });
            }
            if !depths.next().is_some_and(|depth| self.deepen(tip, depth)) {
                let file = self.inside(path);
                return Err(Error::measure(format!(
                    "this clone does not reach the commit that brought {}",
                    file.display()
                ))
                .next("fetch more history; in a workflow, give the checkout `fetch-depth: 0`"));
            }
        }
    }

    /// Whether `tip` or a commit before it holds the file, as far back as a shallow clone can be made to reach.
    pub fn has_ever_held(&self, tip: &str, path: &Path) -> Result<bool> {
        self.deepen(tip, DEPTHS[1]);
        Ok(!self.additions(tip, path)?.is_empty())
    }

    /// Newest first.
    fn additions(&self, tip: &str, path: &Path) -> Result<Vec<String>> {
        let mut log = self.git(&["-c", "log.follow=false", "-c", "log.showRoot=true", "log", "--format=%H"]);
        log.args(["--no-show-signature", "--first-parent", "-m", "--no-patch", "--no-renames", "--diff-filter=A"]);
        Ok(output(log.args([tip, "--"]).arg(self.inside(path)))?.lines().map(str::to_owned).collect())
    }

    /// The newest `most` commits up to `tip` that changed a file, newest first.
    pub fn commits_that_changed(&self, tip: &str, path: &Path, most: usize) -> Vec<String> {
        let mut log =
            self.git(&["log", "--format=%H", "--no-show-signature", &format!("--max-count={most}"), tip, "--"]);
        output(log.arg(self.inside(path))).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

//! The commit that a baseline stands for, even after history was cut or rewritten.

use std::path::{Path, PathBuf};

use super::git::{DEPTHS, Repository, output};
use crate::error::{Error, Result};
use crate::files;

pub enum Blessed {
    Itself,
    /// The blessed commit is gone, and this one brought its baseline file in.
    StandIn {
        commit: String,
        same_sources: bool,
    },
}

/// `sources` is the blessed commit's hash of sources, taken outside `except`. `tip` holds the baseline file.
pub fn blessed_commit(
    repository: &Repository,
    commit: &str,
    sources: Option<&str>,
    (tip, baseline_file): (&str, &Path),
    except: &[PathBuf],
) -> Result<Blessed> {
    if repository.commit(commit).is_some() {
        return Ok(Blessed::Itself);
    }
    let mut depths = DEPTHS.into_iter();
    while let Some(found) = first_to_name(repository, commit, tip, baseline_file) {
        let same_sources = Some(&*repository.sources_hash(&found, except)?) == sources;
        // Believing a history that is cut off would replay the candidate against itself.
        if same_sources || !repository.is_cut_off_at(&found) {
            return Ok(Blessed::StandIn { commit: found, same_sources });
        }
        if !depths.next().is_some_and(|depth| repository.deepen(&found, depth)) {
            break;
        }
    }
    Err(Error::measure(format!("the blessed commit {commit:.12} is not in this clone or its remotes, and no commit here can stand in for it"))
        .next("fetch it (in CI, `fetch-depth: 0`), name another with `check --base REF`, use `check --stored`, or `bless` again"))
}

/// The commit on this branch at which the baseline file came to name the blessed commit.
fn first_to_name(repository: &Repository, blessed: &str, tip: &str, baseline_file: &Path) -> Option<String> {
    let mut log =
        repository.git(&["log", "-1", "--format=%H", "--no-show-signature", &format!("-S{blessed}"), tip, "--"]);
    let found = output(log.arg(repository.inside(baseline_file))).ok()?;
    let text = repository.text_at(&found, baseline_file, files::LARGEST_FILE).ok()??;
    text.contains(blessed).then_some(found)
}

//! Getting a commit's versions of some files out of git.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::{Repository, output};
use super::listing::{Listing, Source};
use crate::error::{Error, Result};
use crate::files;

const LARGEST_POINTER: u64 = 1024;

/// Writes those of the `paths` that are blobs under `staging`. Gives the ones whose LFS object is in use and out of reach.
pub(super) fn blobs(
    listing: &Listing,
    paths: &[&PathBuf],
    staging: &Path,
    working_tree: &Path,
) -> Result<Vec<PathBuf>> {
    files::remove(staging)?;
    let mut lacking = Vec::new();
    for (place, (repository, commit)) in listing.repositories.iter().enumerate() {
        let is_its =
            |path: &&PathBuf| matches!(listing.files[*path], Source::Blob { repository, .. } if repository == place);
        let paths = Vec::from_iter(paths.iter().copied().filter(is_its));
        if paths.is_empty() {
            continue;
        }
        let folder = staging.join(files::relative(&repository.root, working_tree));
        check_out(repository, commit, &paths, &folder)?;
        for path in paths {
            if !fill_in_lfs_object(repository, path, &folder.join(repository.inside(path)))? {
                lacking.push(path.clone());
            }
        }
    }
    Ok(lacking)
}

/// In the user's repository, whose filters and credentials serve a partial clone, but on an index and a tree of our own.
fn check_out(repository: &Repository, commit: &str, paths: &[&PathBuf], folder: &Path) -> Result<()> {
    let prepare = || {
        fs::create_dir_all(folder)?;
        let mut list = tempfile::tempfile_in(folder)?;
        list.write_all(
            &paths
                .iter()
                .flat_map(|path| [repository.inside(path).as_os_str().as_bytes(), b"\0"].concat())
                .collect::<Vec<u8>>(),
        )?;
        list.rewind().map(|()| list)
    };
    let list = prepare().map_err(|error| Error::writing(folder, error))?;
    let git = |words: &[&str]| {
        let mut command = repository.git(&[]);
        for setting in ["core.sparseCheckout", "index.sparse", "core.splitIndex", "core.fsmonitor", "submodule.recurse"]
        {
            command.args(["-c", &format!("{setting}=false")]);
        }
        command.env("GIT_INDEX_FILE", folder.join(".git-index")).env("GIT_LFS_SKIP_SMUDGE", "1");
        command.arg("--work-tree").arg(folder).args(words);
        command
    };
    output(&mut git(&["read-tree", commit]))?;
    output(git(&["checkout-index", "-z", "--stdin"]).stdin(list)).map(drop)
}

/// The id of the object that a file stands for, if it is a pointer of Git LFS.
pub(super) fn lfs_object(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_POINTER)?;
    let text = fs::read_to_string(file).ok().filter(|text| text.starts_with("version https://git-lfs."))?;
    let id = text.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    super::is_commit_id(id).then(|| id.to_owned())
}

/// A pointer stays one where the working tree has one at `path`. Gives whether `exported` is what it should be.
fn fill_in_lfs_object(repository: &Repository, path: &Path, exported: &Path) -> Result<bool> {
    let (Some(id), None) = (lfs_object(exported), lfs_object(path)) else { return Ok(true) };
    let store = repository.root.join(output(&mut repository.git(&["rev-parse", "--git-common-dir"]))?);
    let object = store.join("lfs/objects").join(&id[..2]).join(&id[2..4]).join(&id);
    let filled = exported.with_added_extension("lfs");
    let fill = || {
        if object.exists() {
            fs::copy(&object, &filled)?;
        } else {
            let mut smudge = repository.git(&["lfs", "smudge"]);
            smudge.env_remove("GIT_LFS_SKIP_SMUDGE").stdin(File::open(exported)?).stdout(File::create(&filled)?);
            if !path.exists() || output(&mut smudge).is_err() {
                return Ok(!path.exists());
            }
        }
        fs::set_permissions(&filled, exported.metadata()?.permissions())?;
        fs::rename(&filled, exported).map(|()| true)
    };
    fill().map_err(|error: std::io::Error| Error::writing(exported, error))
}

//! One commit's files, with its submodules, in a folder that has never held another commit.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::git::{Repository, TreeEntry, git, output};
use crate::error::{Error, Result};
use crate::{console, files};

/// Written last, and again at each use.
const COMPLETE: &str = "complete";
/// Lists the links that were made into the working tree, each ended by a zero byte.
const LINKS: &str = "links";

/// The repository stands at its own absolute path under the entry's `tree/`, so that a relative
/// path which leaves it still lands inside the entry, where a link can be put.
pub struct Checkout {
    pub commit: String,
    pub root: PathBuf,
    entry: PathBuf,
    repository_root: PathBuf,
    _lock: File,
}

impl Checkout {
    pub(super) fn open(repository: &Repository, commit: &str, entry: PathBuf, lock: File) -> Result<Self> {
        let mut checkout = Self {
            commit: commit.into(),
            root: PathBuf::new(),
            entry,
            repository_root: repository.root.clone(),
            _lock: lock,
        };
        checkout.root = checkout.mirrored(&repository.root);
        let marker = checkout.entry.join(COMPLETE);
        let untouched =
            || output(git(&checkout.root).args(["diff", "--quiet", "--ignore-submodules=untracked"])).is_ok();
        if !(marker.exists() && untouched()) {
            console::status("Checking out", checkout.short_commit());
            Self::remove(&checkout.entry)?;
            export(repository, commit, &checkout.root)?;
        }
        checkout.remove_links();
        checkout.link_settings_above()?;
        fs::write(&marker, commit).map_err(|error| Error::writing(&marker, error))?;
        Ok(checkout)
    }

    pub(super) fn last_used(entry: &Path) -> Option<SystemTime> {
        entry.join(COMPLETE).metadata().and_then(|found| found.modified()).ok()
    }

    pub(super) fn remove(entry: &Path) -> Result<()> {
        // First, so that a removal cut short does not leave half a tree that counts as whole.
        let _ = fs::remove_file(entry.join(COMPLETE));
        match fs::remove_dir_all(entry) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::writing(entry, error)),
            _ => Ok(()),
        }
    }

    pub fn short_commit(&self) -> String {
        format!("{:.12}", self.commit)
    }

    pub fn target_dir(&self) -> PathBuf {
        self.entry.join("target")
    }

    /// Where an absolute path of the working tree, or of its surroundings, is on this side.
    pub fn mirrored(&self, path: &Path) -> PathBuf {
        self.entry.join("tree").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The reverse of [`Self::mirrored`].
    pub fn original(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.entry.join("tree")).map_or(path.to_owned(), |rest| Path::new("/").join(rest))
    }

    /// Makes a path outside the repository reachable by the same relative way as from the working tree.
    pub fn link_outside(&self, path: &Path) -> Result<()> {
        if path.starts_with(&self.repository_root) {
            return Ok(());
        }
        // The highest folder that leads away from the repository, as a crate may need its workspace.
        let branch = path.ancestors().take_while(|folder| !self.repository_root.starts_with(folder)).last();
        branch.map_or(Ok(()), |branch| self.link_missing(branch))
    }

    /// Links whatever exists under `path` in the working tree and not here, such as ignored weights.
    pub fn link_missing(&self, path: &Path) -> Result<()> {
        let here = self.mirrored(path);
        match here.symlink_metadata() {
            Err(_) if path.exists() => {
                let link = || -> io::Result<()> {
                    let mut list = File::options().append(true).create(true).open(self.entry.join(LINKS))?;
                    list.write_all(&[here.as_os_str().as_bytes(), b"\0"].concat())?;
                    here.parent().map_or(Ok(()), fs::create_dir_all)?;
                    symlink(path, &here)
                };
                link().map_err(|error| Error::writing(&here, error))
            }
            Ok(found) if found.is_dir() => {
                path.read_dir().into_iter().flatten().flatten().try_for_each(|entry| self.link_missing(&entry.path()))
            }
            _ => Ok(()),
        }
    }

    /// An earlier run's links lead to files that may be gone, or may no longer belong here.
    fn remove_links(&self) {
        let list = self.entry.join(LINKS);
        for link in
            fs::read(&list).unwrap_or_default().split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)))
        {
            if link.starts_with(&self.entry) && link.is_symlink() {
                let _ = fs::remove_file(link);
            }
        }
        let _ = fs::remove_file(list);
    }

    /// Cargo and rustup settings above the repository apply to the candidate, so they must here too.
    fn link_settings_above(&self) -> Result<()> {
        let cargo_home =
            std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cargo")));
        let folders = self.repository_root.ancestors().skip(1).filter(|folder| !self.entry.starts_with(folder));
        let settings = folders
            .flat_map(|folder| [".cargo", "rust-toolchain.toml", "rust-toolchain"].map(|name| folder.join(name)));
        settings.filter(|path| Some(path) != cargo_home.as_ref()).try_for_each(|path| self.link_missing(&path))
    }
}

/// Writes a commit into an empty folder, as a small repository that borrows the source's objects.
fn export(source: &Repository, commit: &str, folder: &Path) -> Result<()> {
    let own = folder.join(".git");
    fs::create_dir_all(folder).map_err(|error| Error::writing(folder, error))?;
    let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    output(git(folder).args(["init", "--quiet", "--template=", format]))?;
    let objects = source.root.join(output(&mut source.git(&["rev-parse", "--git-path", "objects"]))?);
    files::write_atomically(&own.join("objects/info/alternates"), &format!("{}\n", objects.display()))?;
    files::write_atomically(&own.join("shallow"), &format!("{commit}\n"))?;
    output(git(folder).args(["update-ref", "--no-deref", "HEAD", commit]))?;

    // Run in the source, whose filters and credentials serve LFS and partial clones, but on our index and tree.
    for step in [&["read-tree", commit][..], &["checkout-index", "--all", "--index"]] {
        let mut command = source.git(&[]);
        for setting in ["core.sparseCheckout", "index.sparse", "core.splitIndex", "core.fsmonitor", "submodule.recurse"]
        {
            command.args(["-c", &format!("{setting}=false")]);
        }
        output(command.arg("--work-tree").arg(folder).env("GIT_INDEX_FILE", own.join("index")).args(step))?;
    }

    for entry in source.tree(commit)?.into_iter().filter(TreeEntry::is_submodule) {
        export_submodule(source, &entry.path, &entry.id, folder).map_err(|error| {
            error
                .during(format!("the submodule {}", entry.path.display()))
                .next("run `git submodule update --init --recursive`, or check its URL")
        })?;
    }
    Ok(())
}

/// From the user's copy of the submodule if that has the commit or can fetch it, else from its URL.
fn export_submodule(parent: &Repository, path: &Path, commit: &str, folder: &Path) -> Result<()> {
    let copy = parent.submodule(path);
    if copy.root.join(".git").exists() && copy.commit(commit).is_some() {
        return export(&copy, commit, &folder.join(path));
    }
    // A relative URL is resolved against the parent's own.
    let origin = output(&mut parent.git(&["remote", "get-url", "origin"])).unwrap_or(parent.root.display().to_string());
    output(git(folder).args(["config", "remote.origin.url", &origin]))?;
    output(git(folder).args(["submodule", "--quiet", "update", "--init", "--recursive", "--"]).arg(path)).map(drop)
}

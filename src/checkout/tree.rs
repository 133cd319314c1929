//! One commit's files, with its submodules, in a folder that has never held another commit.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Isolation;
use super::git::{Repository, TreeEntry, git, output};
use super::links::Links;
use crate::error::{Error, Result};
use crate::{console, files};

/// Written last, and again at each use.
const COMPLETE: &str = "complete";
/// There while a build runs, and after one that did not finish.
const HALF_BUILT: &str = "half-built";
/// Leads to the working tree, also from where its own path is covered.
const BACK_DOOR: &str = "working/tree";
/// Holds the commit's own versions of the files that were replaced, by their paths in it.
const ORIGINALS: &str = "originals";

/// The repository stands at its own absolute path under the entry's `tree/`, so that a relative
/// path which leaves it still lands inside the entry, where a link can be put.
pub struct Checkout {
    pub commit: String,
    pub root: PathBuf,
    pub isolation: Isolation,
    pub(super) entry: PathBuf,
    pub(super) working_tree: PathBuf,
    pub(super) links: RefCell<Links>,
    _lock: File,
}

/// A build in progress. Unless it is kept, the next run starts from a fresh checkout.
pub struct Building {
    /// `None` where an earlier build has spoilt the checkout already.
    marker: Option<PathBuf>,
}

impl Building {
    pub fn keep(self) {
        // If it stays, that only costs time.
        let _ = self.marker.map(fs::remove_file);
    }
}

impl Checkout {
    pub(super) fn open(repository: &Repository, commit: &str, entry: PathBuf, lock: File) -> Result<Self> {
        let (root, back_door, marker) =
            (mirrored(&entry, &repository.root), entry.join(BACK_DOOR), entry.join(COMPLETE));
        let is_whole = marker.exists() && back_door.is_symlink() && !entry.join(HALF_BUILT).exists();
        let untouched = || output(git(&root).args(["diff", "--quiet", "--ignore-submodules=untracked"])).is_ok();
        let is_reused = is_whole && restore(&entry.join(ORIGINALS), &root).is_ok() && untouched();
        if !is_reused {
            console::status("Checking out", format!("{commit:.12}"));
            Self::remove(&entry)?;
            let make = || -> io::Result<()> {
                fs::create_dir_all(&root)?;
                back_door.parent().map_or(Ok(()), fs::create_dir_all)?;
                symlink(&repository.root, &back_door)
            };
            make().map_err(|error| Error::writing(&entry, error))?;
        }
        let checkout = Self {
            commit: commit.into(),
            isolation: Isolation::new(&repository.root, &root, &back_door),
            root,
            entry,
            working_tree: repository.root.clone(),
            links: RefCell::default(),
            _lock: lock,
        };
        if !is_reused {
            checkout.export(repository, commit, &checkout.root)?;
        }
        checkout.remove_links();
        checkout.lend_rusts_files()?;
        fs::write(&marker, commit).map_err(|error| Error::writing(&marker, error))?;
        Ok(checkout)
    }

    pub fn begin_build(&self) -> Result<Building> {
        self.return_borrowed();
        let marker = self.entry.join(HALF_BUILT);
        if marker.exists() {
            return Ok(Building { marker: None });
        }
        File::create(&marker).map_err(|error| Error::writing(&marker, error))?;
        Ok(Building { marker: Some(marker) })
    }

    /// Gives this side's version of a file of the working tree other text, until the checkout is next opened.
    pub fn replace(&self, path: &Path, text: &str) -> Result<()> {
        let here = self.mirrored(path);
        let is_inside = here
            .parent()
            .and_then(|folder| folder.canonicalize().ok())
            .is_some_and(|real| real.starts_with(&self.root));
        if !is_inside {
            return Err(Error::measure(format!(
                "{} is not the commit's own, and cannot be changed for it",
                path.display()
            )));
        }
        let original = self.entry.join(ORIGINALS).join(files::relative(&here, &self.root));
        let replace = || -> io::Result<()> {
            if self.has_own(path) && !original.exists() {
                original.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::rename(&here, &original)?;
            } else if here.is_symlink() {
                fs::remove_file(&here)?;
            }
            fs::write(&here, text)
        };
        replace().map_err(|error| Error::writing(&here, error))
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
        mirrored(&self.entry, path)
    }

    /// The reverse of [`Self::mirrored`].
    pub fn original(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.entry.join("tree")).map_or(path.to_owned(), |rest| Path::new("/").join(rest))
    }

    /// A way to an existing file that also works where the working tree's path shows this checkout.
    pub(super) fn by_the_back_door(&self, path: &Path) -> PathBuf {
        let real = path.canonicalize().unwrap_or(path.to_owned());
        real.strip_prefix(&self.working_tree).map_or(real.clone(), |inside| self.entry.join(BACK_DOOR).join(inside))
    }

    /// Writes a commit into an empty folder, as a small repository that borrows the source's objects.
    fn export(&self, source: &Repository, commit: &str, folder: &Path) -> Result<()> {
        let own = folder.join(".git");
        fs::create_dir_all(folder).map_err(|error| Error::writing(folder, error))?;
        let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        output(git(folder).args(["init", "--quiet", "--template=", format]))?;
        let objects = source.root.join(output(&mut source.git(&["rev-parse", "--git-path", "objects"]))?);
        files::write_atomically(
            &own.join("objects/info/alternates"),
            &format!("{}\n", self.by_the_back_door(&objects).display()),
        )?;
        files::write_atomically(&own.join("shallow"), &format!("{commit}\n"))?;
        output(git(folder).args(["update-ref", "--no-deref", "HEAD", commit]))?;

        // Run in the source, whose filters and credentials serve LFS and partial clones, but on our index and tree.
        for step in [&["read-tree", commit][..], &["checkout-index", "--all", "--index"]] {
            let mut command = source.git(&[]);
            for setting in
                ["core.sparseCheckout", "index.sparse", "core.splitIndex", "core.fsmonitor", "submodule.recurse"]
            {
                command.args(["-c", &format!("{setting}=false")]);
            }
            output(command.arg("--work-tree").arg(folder).env("GIT_INDEX_FILE", own.join("index")).args(step))?;
        }

        for entry in source.tree(commit)?.into_iter().filter(TreeEntry::is_submodule) {
            self.export_submodule(source, &entry.path, &entry.id, folder).map_err(|error| {
                error
                    .during(format!("the submodule {}", entry.path.display()))
                    .next("run `git submodule update --init --recursive`, or check its URL")
            })?;
        }
        Ok(())
    }

    /// From the user's copy of the submodule if that has the commit or can fetch it, else from its URL.
    fn export_submodule(&self, parent: &Repository, path: &Path, commit: &str, folder: &Path) -> Result<()> {
        let copy = parent.submodule(path);
        if copy.root.join(".git").exists() && copy.commit(commit).is_some() {
            return self.export(&copy, commit, &folder.join(path));
        }
        // A relative URL is resolved against the parent's own.
        let origin =
            output(&mut parent.git(&["remote", "get-url", "origin"])).unwrap_or(parent.root.display().to_string());
        output(git(folder).args(["config", "remote.origin.url", &origin]))?;
        output(git(folder).args(["submodule", "--quiet", "update", "--init", "--recursive", "--"]).arg(path)).map(drop)
    }
}

fn restore(originals: &Path, root: &Path) -> io::Result<()> {
    let mut files = walkdir::WalkDir::new(originals).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
    files.try_for_each(|file| fs::rename(file.path(), root.join(files::relative(file.path(), originals))))
}

fn mirrored(entry: &Path, path: &Path) -> PathBuf {
    entry.join("tree").join(path.strip_prefix("/").unwrap_or(path))
}

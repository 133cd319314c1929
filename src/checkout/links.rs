//! The links from a checkout to files that its commit lacks.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Checkout, FileWatcher};
use crate::error::{Error, Result};

/// Lists the links for the next run to remove, each ended by a zero byte.
const LIST: &str = "links";

/// Each path is as the working tree has it.
#[derive(Default)]
pub(super) struct Links {
    /// Every one, by where it stands.
    linked: Vec<PathBuf>,
    /// Linked on purpose, and so the same on all sides by right.
    lent: Vec<PathBuf>,
    /// Named by a setting or a variable.
    mentioned: BTreeSet<PathBuf>,
    /// Linked only because they are mentioned. A side that uses one gets no pass.
    borrowed: BTreeSet<PathBuf>,
}

impl Checkout {
    /// Links whatever exists under `path` in the working tree and not here, such as ignored weights.
    pub fn lend(&self, path: &Path) -> Result<()> {
        match self.mirrored(path).symlink_metadata() {
            Err(_) => {
                let Ok(real) = path.canonicalize() else { return Ok(()) };
                self.links.borrow_mut().lent.push(real);
                self.link(path)
            }
            Ok(found) if found.is_dir() => {
                let entries = path.read_dir().into_iter().flatten().flatten();
                entries.filter(|entry| entry.file_name() != ".git").try_for_each(|entry| self.lend(&entry.path()))
            }
            Ok(_) => Ok(()),
        }
    }

    /// Whether the commit itself has that file of the working tree.
    pub fn has_own(&self, path: &Path) -> bool {
        self.mirrored(path).exists() && !self.links.borrow().linked.iter().any(|link| path.starts_with(link))
    }

    pub fn has_linked_under(&self, path: &Path) -> bool {
        self.links.borrow().linked.iter().any(|link| link.starts_with(path))
    }

    /// Makes a path outside the repository reachable by the same relative way as from the working tree.
    pub fn lend_outside(&self, path: &Path) -> Result<()> {
        if path.starts_with(&self.working_tree) {
            return Ok(());
        }
        // The highest folder that leads away from the repository, as a crate may need its workspace.
        let branch = path.ancestors().take_while(|folder| !self.working_tree.starts_with(folder)).last();
        branch.map_or(Ok(()), |branch| self.lend(branch))
    }

    /// Cargo and rustup settings above the repository apply to the candidate, so they must here too.
    pub(super) fn lend_rusts_files(&self) -> Result<()> {
        let home = |variable| std::path::absolute(std::env::var_os(variable)?).ok();
        let cargo_home = home("CARGO_HOME").or_else(|| Some(std::env::home_dir()?.join(".cargo")));
        let folders = self.working_tree.ancestors().skip(1).filter(|folder| !self.entry.starts_with(folder));
        let settings = folders
            .flat_map(|folder| [".cargo", "rust-toolchain.toml", "rust-toolchain"].map(|name| folder.join(name)));
        settings.filter(|path| Some(path) != cargo_home.as_ref()).try_for_each(|path| self.lend(&path))?;

        // A CI service may cache only what is in the repository.
        let homes = cargo_home.into_iter().chain(home("RUSTUP_HOME"));
        homes.filter(|home| home.starts_with(&self.working_tree)).try_for_each(|home| self.lend(&home))
    }

    /// Takes note of a path of the working tree that was pointed at this side.
    pub fn mention(&self, path: PathBuf) {
        self.links.borrow_mut().mentioned.insert(path);
    }

    /// Links what was mentioned and is still missing, once every build has had its chance to make it.
    pub fn borrow_mentioned(&self) -> Result<BTreeSet<PathBuf>> {
        let mentioned = self.links.borrow().mentioned.clone();
        for path in mentioned.iter().filter(|path| path.exists()) {
            // The whole of what is missing, as `.venv/bin` needs `.venv/lib`.
            let missing = path.ancestors().take_while(|path| self.mirrored(path).symlink_metadata().is_err()).last();
            if let Some(missing) = missing {
                self.link(missing)?;
                self.links.borrow_mut().borrowed.insert(missing.to_owned());
            }
        }
        Ok(self.links.borrow().borrowed.clone())
    }

    /// A build would write through them into the working tree.
    pub(super) fn return_borrowed(&self) {
        for path in std::mem::take(&mut self.links.borrow_mut().borrowed) {
            let _ = fs::remove_file(self.mirrored(&path));
        }
    }

    /// Where a path really leads, if that is in the working tree and not lent.
    pub fn trespass(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        let is_lent = self.links.borrow().lent.iter().any(|lent| real.starts_with(lent));
        (real.starts_with(&self.working_tree) && !is_lent).then_some(real)
    }

    /// Keeps a build from writing to what is lent under `paths`, and gives watchers for where that fails.
    pub fn protect(&self, build: &mut Command, paths: &[PathBuf]) -> Vec<FileWatcher> {
        let declared: Vec<PathBuf> = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let mut lent = self.links.borrow().lent.clone();
        lent.retain(|path| declared.iter().any(|declared| path.starts_with(declared)));
        self.isolation.protect(build, &Vec::from_iter(lent.iter().map(|path| self.by_the_back_door(path))));
        lent.iter().filter_map(|path| FileWatcher::on(path, Vec::new())).collect()
    }

    /// On the working tree, apart from what is lent.
    pub fn watch_working_tree(&self) -> Option<FileWatcher> {
        FileWatcher::on(&self.working_tree, self.links.borrow().lent.clone())
    }

    fn link(&self, path: &Path) -> Result<()> {
        let here = self.mirrored(path);
        self.links.borrow_mut().linked.push(path.to_owned());
        let link = || -> io::Result<()> {
            let mut list = File::options().append(true).create(true).open(self.entry.join(LIST))?;
            list.write_all(&[here.as_os_str().as_bytes(), b"\0"].concat())?;
            here.parent().map_or(Ok(()), fs::create_dir_all)?;
            symlink(self.by_the_back_door(path), &here)
        };
        link().map_err(|error| Error::writing(&here, error))
    }

    /// An earlier run's links lead to files that may be gone, or may no longer belong here.
    pub(super) fn remove_links(&self) {
        let list = self.entry.join(LIST);
        let listed = fs::read(&list).unwrap_or_default();
        for link in listed.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path))) {
            if link.starts_with(&self.entry) && link.is_symlink() {
                let _ = fs::remove_file(link);
            }
        }
        let _ = fs::remove_file(list);
    }
}

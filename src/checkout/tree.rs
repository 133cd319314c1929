//! One side's own files: those of a commit, or a copy of the working tree's.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::git::Repository;
use super::listing::{Listing, Source};
use super::seed::Changes;
use super::state::{Maker, State};
use super::surroundings::FOLDER_ABOVE;
use super::{Inputs, Isolation};
use crate::error::{Error, Result};
use crate::{console, files};

/// Leads to the working tree, also from where its own path is covered.
const BACK_DOOR: &str = "working/tree";

pub struct Checkout {
    /// `None` for the working tree's.
    pub commit: Option<String>,
    pub root: PathBuf,
    pub working_tree: PathBuf,
    /// Its folder in the cache, which also holds its builds and its own caches.
    pub entry: PathBuf,
    pub isolation: Isolation,
    pub inputs: Inputs,
    /// A file whose LFS object the working tree's version has, and this one could not get.
    pub lacks: RefCell<Option<PathBuf>>,
    /// Since the build that its target directory is of.
    pub changes: RefCell<Changes>,
    pub(super) state: RefCell<State>,
    _lock: File,
}

impl Checkout {
    pub(super) fn open(
        repository: &Repository,
        commit: Option<&str>,
        inputs: &Inputs,
        entry: PathBuf,
        lock: File,
    ) -> Result<Self> {
        let (working_tree, back_door) = (repository.root.clone(), entry.join(BACK_DOOR));
        let mut root = entry.clone();
        root.extend(working_tree.ancestors().skip(1).map(|_| FOLDER_ABOVE));
        root.push(working_tree.file_name().unwrap_or(FOLDER_ABOVE.as_ref()));
        files::remove(&back_door)?;
        let make = || {
            [&root, &entry.join("working")]
                .into_iter()
                .try_for_each(fs::create_dir_all)
                .and_then(|()| symlink(&working_tree, &back_door))
        };
        make().map_err(|error| Error::writing(&entry, error))?;

        let weights = inputs.weights.iter().filter_map(|path| path.canonicalize().ok());
        let read_only = weights.filter_map(|real| Some(back_door.join(real.strip_prefix(&working_tree).ok()?)));
        let checkout = Self {
            commit: commit.map(str::to_owned),
            isolation: Isolation::new(&working_tree, &root, &back_door, read_only.collect()),
            inputs: inputs.clone(),
            lacks: RefCell::default(),
            changes: RefCell::default(),
            state: RefCell::new(State::read(&entry)),
            root,
            working_tree,
            entry,
            _lock: lock,
        };
        checkout.fill(repository)?;
        Ok(checkout)
    }

    fn fill(&self, repository: &Repository) -> Result<()> {
        let (mut listing, started) = (Listing::default(), files::time_of_files());
        match &self.commit {
            Some(commit) => listing.add_commit(repository, commit)?,
            None => listing.add_working_tree(repository)?,
        }
        self.list_inputs(repository, &mut listing)?;
        for path in std::mem::take(&mut listing.untracked) {
            listing.add_if_free(&path, Source::WorkingTree);
        }

        let head = self.commit.clone().or_else(|| repository.local_commit("HEAD"));
        let last_commit = std::mem::replace(&mut self.state.borrow_mut().commit, self.commit.clone());
        let last_head = std::mem::replace(&mut self.state.borrow_mut().head, head.clone());
        // A build that skips what exists would take another branch's outputs for this one's.
        let builds_on_the_last =
            last_head.zip(head).is_some_and(|(last, head)| repository.merge_base(&last, &head) == Some(last));
        if last_commit != self.commit {
            console::status("Checking out", self.name());
            files::remove(&self.target_dir())?;
            files::remove(&self.root.join(".git"))?;
        }
        // Inside a namespace, nothing would show what they were made from.
        let is_in_doubt = self.isolation.is_in_force() && std::mem::take(&mut self.state.borrow_mut().was_exposed);
        if is_in_doubt {
            files::remove(&self.caches())?;
        }
        self.sync(&listing, last_commit == self.commit && builds_on_the_last && !is_in_doubt)?;
        self.link_surroundings()?;
        listing.repositories.iter().try_for_each(|(source, commit)| self.write_git_folder(source, commit))?;
        for (parent, path) in &listing.removed_submodules {
            self.fetch_submodule(&listing.repositories[*parent].0, path)?;
            self.keep(Maker::Start, started)?;
        }
        Ok(())
    }

    /// What a build that fails has written is removed before the next.
    pub fn build<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let started = files::time_of_files();
        self.state.borrow_mut().is_building = true;
        self.state.borrow().write(&self.entry)?;
        let built = build()?;
        self.keep(Maker::Build, started)?;
        Ok(built)
    }

    /// Gives this side's version of a file of the working tree other text, until the checkout is next opened.
    pub fn replace(&self, path: &Path, text: &str) -> Result<()> {
        let here = self.mirrored(path);
        if !here.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(|real| real.starts_with(&self.root))
        {
            return Err(Error::measure(format!(
                "{} is not the commit's own, and cannot be changed for it",
                path.display()
            )));
        }
        files::remove(&here)?;
        fs::write(&here, text).map_err(|error| Error::writing(&here, error))
    }

    /// Takes back what was lent or linked under a path of the working tree.
    pub fn take_back(&self, path: &Path) -> Result<()> {
        self.lent_under(path).iter().try_for_each(|file| files::remove(file))
    }

    pub fn lent_under(&self, path: &Path) -> Vec<PathBuf> {
        let (mut lent, here) = (self.files_of(Maker::Lender), self.mirrored(path));
        lent.retain(|file| file.starts_with(&here));
        lent
    }

    pub(super) fn files_of(&self, maker: Maker) -> Vec<PathBuf> {
        let state = self.state.borrow();
        state.files.iter().filter(|(_, known)| known.maker == maker).map(|(key, _)| self.entry.join(key)).collect()
    }

    /// Of one of its own files.
    pub fn maker_of(&self, file: &Path) -> Option<Maker> {
        self.state.borrow().files.get(&self.key(file)).map(|known| known.maker)
    }

    /// Whether that file of the working tree is among its sources.
    pub fn has_own(&self, path: &Path) -> bool {
        self.maker_of(&self.mirrored(path)) == Some(Maker::Checkout)
    }

    pub fn name(&self) -> String {
        self.commit.as_ref().map_or("the working tree".into(), |commit| format!("{commit:.12}"))
    }

    pub fn target_dir(&self) -> PathBuf {
        self.entry.join("target")
    }

    pub fn caches(&self) -> PathBuf {
        self.entry.join("caches")
    }

    /// Unlike a compiler's cache, it may hold what is right for one version of the code alone.
    pub(super) fn general_cache(&self) -> PathBuf {
        self.caches().join("xdg_cache_home")
    }

    /// Where an absolute path of the working tree, or of its surroundings, is on this side.
    pub fn mirrored(&self, path: &Path) -> PathBuf {
        files::normalize(&self.root.join(files::relative(path, &self.working_tree)))
    }

    /// The reverse of [`Self::mirrored`].
    pub fn original(&self, path: &Path) -> PathBuf {
        let is_mirrored = path.starts_with(self.entry.join(FOLDER_ABOVE));
        if is_mirrored {
            files::normalize(&self.working_tree.join(files::relative(path, &self.root)))
        } else {
            path.to_owned()
        }
    }

    /// A way to an existing file that also works where the working tree's path shows this checkout.
    pub fn by_the_back_door(&self, path: &Path) -> PathBuf {
        let real = path.canonicalize().unwrap_or(path.to_owned());
        real.strip_prefix(&self.working_tree).map_or(real.clone(), |inside| self.entry.join(BACK_DOOR).join(inside))
    }

    /// Which file one of its processes gets by that path, in the gate's own view.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let real = files::resolved(path).unwrap_or(path.to_owned());
        let is_covered = self.isolation.is_in_force()
            && real.starts_with(&self.working_tree)
            && !path.starts_with(self.entry.join(BACK_DOOR));
        if is_covered { self.mirrored(&real) } else { real }
    }
}

//! Which files a checkout is to hold, and where each comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::git::Repository;
use crate::error::{Error, Result};

pub(super) enum Source {
    /// The working tree's file at the same path.
    WorkingTree,
    /// The same, from `lend`.
    Lent,
    /// A commit's version, where the working tree has another. `repository` is a place in [`Listing::repositories`].
    Blob { repository: usize, mode: String, id: String },
    /// A symbolic link to there.
    Link(PathBuf),
    /// The place of a submodule that is not in use.
    Folder,
}

/// Its paths are those of the working tree.
#[derive(Default)]
pub(super) struct Listing {
    pub files: BTreeMap<PathBuf, Source>,
    /// The repository and its submodules in use, each with its commit.
    pub repositories: Vec<(Repository, String)>,
    /// Submodules that the working tree no longer has, each with the place of its parent.
    pub removed_submodules: Vec<(usize, PathBuf)>,
    /// Of the working tree: what git neither tracks nor ignores.
    pub untracked: Vec<PathBuf>,
}

impl Listing {
    pub fn add_working_tree(&mut self, repository: &Repository) -> Result<()> {
        self.repositories.extend(repository.local_commit("HEAD").map(|head| (repository.clone(), head)));
        for (path, is_tracked) in repository.visible_files()? {
            match path.symlink_metadata() {
                Err(_) => {}
                Ok(found) if found.is_dir() && path.join(".git").exists() => {
                    self.add_working_tree(&repository.submodule(&path))?;
                }
                Ok(found) if found.is_dir() => drop(self.files.insert(path, Source::Folder)),
                Ok(_) if is_tracked => drop(self.files.insert(path, Source::WorkingTree)),
                Ok(_) => self.untracked.push(path),
            }
        }
        Ok(())
    }

    /// What has not changed since is taken from the working tree, and so is as the user's filters have left it.
    pub fn add_commit(&mut self, repository: &Repository, commit: &str) -> Result<()> {
        let place = self.repositories.len();
        self.repositories.push((repository.clone(), commit.to_owned()));
        let at_head =
            repository.local_commit("HEAD").map(|head| repository.tree(&head)).transpose()?.unwrap_or_default();
        let at_head = BTreeMap::from_iter(at_head.into_iter().map(|entry| (entry.path, (entry.mode, entry.id))));
        let mut edited = BTreeSet::from_iter(repository.uncommitted(&[], std::slice::from_ref(&repository.root))?);
        edited.extend(repository.assumed_unchanged()?.into_iter().filter(|path| repository.root.join(path).exists()));

        for entry in repository.tree(commit)? {
            let path = repository.root.join(&entry.path);
            let unedited = at_head.get(&entry.path).filter(|_| !edited.contains(&entry.path));
            let source = match unedited {
                _ if entry.is_submodule() && path.join(".git").exists() => {
                    self.add_submodule(&repository.submodule(&entry.path), &entry.id)?;
                    continue;
                }
                None if entry.is_submodule() && !path.is_dir() => {
                    self.removed_submodules.push((place, entry.path));
                    continue;
                }
                _ if entry.is_submodule() => Source::Folder,
                // A sparse checkout leaves it out.
                Some(_) if path.symlink_metadata().is_err() => continue,
                Some((mode, id)) if (mode, id) == (&entry.mode, &entry.id) => Source::WorkingTree,
                _ => Source::Blob { repository: place, mode: entry.mode, id: entry.id },
            };
            self.files.insert(path, source);
        }
        Ok(())
    }

    fn add_submodule(&mut self, submodule: &Repository, commit: &str) -> Result<()> {
        if submodule.commit(commit).is_none() {
            return Err(Error::of_runner(format!("the submodule {} lacks {commit:.12}", submodule.root.display()))
                .next("fetch that commit there; in a workflow, give the checkout `fetch-depth: 0`"));
        }
        self.add_commit(submodule, commit)
    }

    /// Unless something is there already, or a file or link is in its way.
    pub fn add_if_free(&mut self, path: &Path, source: Source) {
        let is_in_the_way = |place: &Path| self.files.get(place).is_some_and(|found| !matches!(found, Source::Folder));
        let next = self.files.range::<Path, _>((Bound::Included(path), Bound::Unbounded)).next();
        if !next.is_some_and(|(next, _)| next.starts_with(path)) && !path.ancestors().any(is_in_the_way) {
            self.files.insert(path.to_owned(), source);
        }
    }
}

//! How two checkouts differ, and making one look to a build as if it had been the other.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Checkout;
use super::state::{Known, Maker, Stamp};
use crate::error::{Error, Result};
use crate::files;

/// What a build that goes by the times of files may overlook. Paths are those of the working tree.
#[derive(Default)]
pub struct Changes {
    pub sources: BTreeSet<PathBuf>,
    /// Those of them that are or were links, and so have the time of another file.
    pub links: BTreeSet<PathBuf>,
    /// Files that a build wrote into the tree are gone.
    pub has_lost_outputs: bool,
}

impl Changes {
    pub(super) fn add(&mut self, source: PathBuf, is_a_link: bool) {
        self.links.extend(is_a_link.then(|| source.clone()));
        self.sources.insert(source);
    }
}

impl Checkout {
    /// What the gate has put there, by the working tree's paths.
    fn given(&self) -> BTreeSet<PathBuf> {
        [Maker::Checkout, Maker::Lender]
            .iter()
            .flat_map(|&maker| self.files_of(maker))
            .map(|file| self.original(&file))
            .collect()
    }

    /// The files that it and `other` do not both have alike, by the working tree's paths.
    pub fn differences(&self, other: &Self) -> BTreeSet<PathBuf> {
        let source = |side: &Self, path: &Path| {
            Some(side.state.borrow().files.get(&side.key(&side.mirrored(path)))?.source.clone())
        };
        let is_alike = |path: &PathBuf| {
            source(self, path) == source(other, path) || files::are_same(&self.mirrored(path), &other.mirrored(path))
        };
        (&self.given() | &other.given()).into_iter().filter(|path| !is_alike(path)).collect()
    }

    /// For a copy of `other`'s build: its files take the times that they have there, and those that differ are new.
    ///
    /// Its compilers' caches go by those times too, and so are replaced by `other`'s.
    pub fn date_like(&self, other: &Self) -> Result<()> {
        let different = self.differences(other);
        let mut new = different.clone();
        for path in different.iter().filter(|path| !self.mirrored(path).exists() || !other.mirrored(path).exists()) {
            // Build scripts see that a file came or went by its folder, or by the newest file of their package.
            new.extend(path.ancestors().skip(1).find(|folder| self.mirrored(folder).is_dir()).map(Path::to_owned));
            new.extend(
                path.ancestors().map(|folder| folder.join("Cargo.toml")).find(|manifest| self.has_own(manifest)),
            );
        }
        let given = self.given();
        let folders =
            given.iter().flat_map(|path| path.ancestors().skip(1)).filter(|path| path.starts_with(&self.working_tree));
        for path in BTreeSet::from_iter(folders).into_iter().chain(given.iter().map(PathBuf::as_path)) {
            let there = files::modified(&other.mirrored(path));
            self.set_time(&self.mirrored(path), there.filter(|_| !new.contains(path)).unwrap_or_else(SystemTime::now))?;
        }

        files::remove(&self.caches())?;
        for file in [Maker::Build, Maker::Start].iter().flat_map(|&maker| other.files_of(maker)) {
            let Ok(inside) = file.strip_prefix(other.caches()) else { continue };
            let copy = self.caches().join(inside);
            if copy.starts_with(self.general_cache()) {
                continue;
            }
            let copied =
                copy.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| files::copy_with_time(&file, &copy));
            let known = copied.ok().and(Stamp::at(&copy)).map(|stamp| Known {
                maker: Maker::Start,
                source: String::new(),
                stamp,
            });
            self.state.borrow_mut().files.extend(known.map(|known| (self.key(&copy), known)));
        }
        let has_lost_outputs = other.files_of(Maker::Build).iter().any(|file| file.starts_with(&other.root));
        let mut changes = Changes { has_lost_outputs, ..Changes::default() };
        for path in different.into_iter().filter(|path| self.has_own(path) || other.has_own(path)) {
            let is_a_link = [self, other].iter().any(|side| side.mirrored(&path).is_symlink());
            changes.add(path, is_a_link);
        }
        self.changes.replace(changes);
        self.state.borrow().write(&self.entry)
    }

    /// Makes those of its sources new to a build that are `wanted`, by their paths in the working tree.
    pub fn touch(&self, wanted: impl Fn(&Path) -> bool) -> Result<()> {
        let mut sources = self.files_of(Maker::Checkout).into_iter().filter(|file| wanted(&self.original(file)));
        sources.try_for_each(|file| self.set_time(&file, SystemTime::now()))?;
        self.state.borrow().write(&self.entry)
    }

    fn set_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        let Some(found) =
            path.symlink_metadata().ok().filter(|found| !found.is_symlink() && found.modified().ok() != Some(time))
        else {
            return Ok(());
        };
        File::open(path).and_then(|file| file.set_modified(time)).map_err(|error| Error::writing(path, error))?;
        let mut state = self.state.borrow_mut();
        if let Some(known) = state.files.get_mut(&self.key(path)).filter(|known| known.stamp == Stamp::of(&found)) {
            known.stamp = Stamp::at(path).unwrap_or(known.stamp);
        }
        Ok(())
    }
}

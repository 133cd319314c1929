//! When the files that a side runs were last written, to notice an edit even if it was undone.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Gate;
use crate::error::Result;
use crate::files::{self, modified};
use crate::run::Side;

pub struct Snapshot(Vec<(PathBuf, Option<SystemTime>)>);

impl Snapshot {
    /// Of the working tree's tracked sources and its weights.
    pub fn of(gate: &Gate, side: &Side) -> Result<Self> {
        let paths = match &gate.repository {
            Some(repository) if side.recipe.runs_sources() => repository.tracked(&gate.own_files())?,
            _ => Vec::new(),
        };
        Ok(Self::of_files(paths.into_iter().chain(Self::of_weights(side).0.into_iter().map(|(path, _)| path))))
    }

    /// Of those that their hash covers.
    pub fn of_weights(side: &Side) -> Self {
        let walk = |path| walkdir::WalkDir::new(path).into_iter().filter_entry(files::is_hashed).flatten();
        Self::of_files(side.weights().into_iter().flat_map(walk).map(walkdir::DirEntry::into_path))
    }

    fn of_files(paths: impl Iterator<Item = PathBuf>) -> Self {
        Self(paths.filter(|path| !path.is_dir()).map(|path| (path.clone(), modified(&path))).collect())
    }

    pub fn first_changed(&self) -> Option<&Path> {
        self.0.iter().find(|(path, then)| modified(path) != *then).map(|(path, _)| path.as_path())
    }
}

//! When the files that a side runs were last written, to notice an edit even if it was undone.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Gate;
use crate::error::Result;
use crate::run::Side;

pub struct Snapshot(Vec<(PathBuf, Option<SystemTime>)>);

impl Snapshot {
    /// Of the working tree's tracked sources and its weights.
    pub fn of(gate: &Gate, side: &Side) -> Result<Self> {
        let mut paths = match &gate.repository {
            Some(repository) if side.recipe.runs_sources() => repository.tracked(&gate.own_files())?,
            _ => Vec::new(),
        };
        let weights = side.weights().into_iter().flat_map(walkdir::WalkDir::new).flatten();
        paths.extend(weights.map(walkdir::DirEntry::into_path));
        let files = paths.into_iter().filter(|path| !path.is_dir());
        Ok(Self(files.map(|path| (path.clone(), modified(&path))).collect()))
    }

    pub fn first_changed(&self) -> Option<&Path> {
        self.0.iter().find(|(path, then)| modified(path) != *then).map(|(path, _)| path.as_path())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|found| found.modified()).ok()
}

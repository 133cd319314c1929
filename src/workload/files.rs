//! The files that a scenario names, in the working tree or as a commit has them.

use std::path::Path;

use crate::error::Result;
use crate::files;
use crate::input::Source;

/// Gives a file's text at some commit, or `None` where git does not hold it there.
pub type Committed<'a> = &'a dyn Fn(&Path) -> Result<Option<String>>;

#[derive(Clone, Copy)]
pub struct Files<'a> {
    /// The config's.
    pub folder: &'a Path,
    pub committed: Option<Committed<'a>>,
}

impl<'a> Files<'a> {
    pub fn in_folder(folder: &'a Path) -> Self {
        Self { folder, committed: None }
    }

    /// A file that git does not hold is the same for every commit.
    pub fn open(self, path: &Path) -> Result<Source> {
        let path = self.folder.join(path);
        if let Some(text) = self.committed.map_or(Ok(None), |text_of| text_of(&files::normalize(&path)))? {
            return Ok(Source::of_text(&path, text));
        }
        files::require_size(&path, files::LARGEST_FILE)?;
        Source::open(&path)
    }
}

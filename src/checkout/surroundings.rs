//! Links around a checkout, so that a relative path which leaves it leads where it does from the working tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::Checkout;
use crate::error::{Error, Result};

/// Stands for each folder above the repository, to keep paths short.
pub(super) const FOLDER_ABOVE: &str = "_";

impl Checkout {
    pub(super) fn link_surroundings(&self) -> Result<()> {
        fs::create_dir_all(&self.root).map_err(|error| Error::writing(&self.root, error))?;
        let cargo_home =
            std::env::var_os("CARGO_HOME").map(Into::into).or_else(|| Some(std::env::home_dir()?.join(".cargo")));
        for (real, mirror) in self.working_tree.ancestors().zip(self.root.ancestors()).skip(1) {
            for entry in real.read_dir().into_iter().flatten().flatten() {
                let (path, link) = (entry.path(), mirror.join(entry.file_name()));
                // Cargo would read these settings twice.
                let is_read_anyway =
                    path.ends_with(".cargo") && (self.entry.starts_with(real) || Some(&path) == cargo_home.as_ref());
                if is_read_anyway || link.symlink_metadata().is_ok() {
                    continue;
                }
                let leads_to = if self.working_tree.starts_with(&path) { Path::new(FOLDER_ABOVE) } else { &path };
                symlink(leads_to, &link).map_err(|error| Error::writing(&link, error))?;
            }
        }
        Ok(())
    }
}

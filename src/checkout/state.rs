//! What the gate knows of each file in a checkout, from one run to the next.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;

const FILE: &str = "state.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// `None` for the working tree.
    pub commit: Option<String>,
    /// What the working tree was built on.
    pub head: Option<String>,
    /// A build has begun and not ended well.
    pub is_building: bool,
    /// A commit has run outside a namespace, and so may have made its outputs from the working tree's files.
    pub was_exposed: bool,
    /// By their paths in the entry.
    pub files: BTreeMap<String, Known>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    pub maker: Maker,
    /// Tells whether its source has changed.
    pub source: String,
    /// Tells whether it has changed itself.
    pub stamp: Stamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Maker {
    /// The gate, from the side's sources.
    Checkout,
    /// The gate, from `lend` or `weights`.
    Lender,
    Build,
    /// A target, as it loaded and warmed up.
    Start,
}

/// Its length, time and mode. An empty folder has no more than the last.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp(u64, i64, i64, u32);

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        if found.is_dir() {
            Self(0, 0, 0, found.mode())
        } else {
            Self(found.len(), found.mtime(), found.mtime_nsec(), found.mode())
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

impl State {
    /// One that is missing or damaged only makes the checkout start anew.
    pub fn read(entry: &Path) -> Self {
        std::fs::read(entry.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn write(&self, entry: &Path) -> Result<()> {
        files::write_atomically(&entry.join(FILE), &serde_json::to_string(self).map_err(Error::measure)?)
    }
}

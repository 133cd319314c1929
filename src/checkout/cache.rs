//! Checkouts and their builds, kept outside every repository, up to a size limit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{Checkout, Repository};
use crate::error::{Error, Result};
use crate::units;
use crate::{console, files};

const DEFAULT_LIMIT_BYTES: u64 = 20_000_000_000;

pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
}

impl Cache {
    pub fn from_environment() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let base = variable("LATENCY_GATE_CACHE")
            .unwrap_or_else(|| user_cache.unwrap_or_else(std::env::temp_dir).join("cargo-latency-gate"));
        let limit_bytes = match std::env::var("LATENCY_GATE_CACHE_LIMIT") {
            Ok(limit) => units::bytes(&limit)
                .map_err(|fix| Error::input(format!("LATENCY_GATE_CACHE_LIMIT is `{limit}`")).next(fix))?,
            Err(_) => DEFAULT_LIMIT_BYTES,
        };
        let folder = std::path::absolute(base.join("replay")).map_err(|error| Error::reading(&base, error))?;
        Ok(Self { folder: files::normalize(&folder), limit_bytes })
    }

    /// Where interrupted bisections are kept.
    pub fn searches(&self) -> PathBuf {
        self.folder.with_file_name("searches")
    }

    pub fn checkout(&self, repository: &Repository, commit: &str) -> Result<Checkout> {
        let existing = self.folder.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        if existing.starts_with(&repository.root) {
            return Err(Error::measure(format!("the cache {} is inside the repository, where the baseline would inherit the candidate's cargo settings", self.folder.display()))
                .next("set LATENCY_GATE_CACHE to a folder outside it"));
        }
        let folder = fs::create_dir_all(&self.folder).and_then(|()| self.folder.canonicalize());
        let folder = folder.map_err(|error| Error::writing(&self.folder, error))?;
        let entry =
            folder.join(format!("{commit}-{}", files::hash_bytes(repository.root.as_os_str().as_encoded_bytes())));
        // Beside the entry and never removed, so that waiting for it is safe while the entry is evicted.
        let lock = files::lock(&entry.with_extension("lock"), || {
            console::status("Waiting", format!("for another gate to finish with {commit:.12}"));
        })?;
        Checkout::open(repository, commit, entry, lock)
    }

    /// Removes the least recently used entries over the limit, except those in use.
    pub fn trim(&self) {
        let entries = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut entries: Vec<PathBuf> =
            entries.filter(|entry| entry.is_dir() && entry.with_extension("lock").exists()).collect();
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(Checkout::last_used(entry)));
        let mut total = 0;
        for entry in entries {
            total += size(&entry);
            let lock = File::open(entry.with_extension("lock"))
                .ok()
                .filter(|lock| total > self.limit_bytes && lock.try_lock().is_ok());
            if lock.is_some() {
                Checkout::remove(&entry).unwrap_or_else(console::warn);
            }
        }
    }
}

fn size(folder: &Path) -> u64 {
    walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .map(|found| found.len())
        .sum()
}

//! Checkouts and their builds, kept outside every repository, up to a size limit.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::{Checkout, Inputs, Repository};
use crate::error::{Error, Result};
use crate::units;
use crate::{console, files};

const DEFAULT_LIMIT_BYTES: u64 = 20_000_000_000;
/// Of one config's commits. A further one takes the place of the least recently used, and so keeps its lent files.
const COMMITS_KEPT: usize = 3;
/// Names the config and the commit, and is written at each use.
const LABEL: &str = "label";
const WORKING_TREE: &str = "working tree";

pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
}

impl Cache {
    pub fn from_environment() -> Result<Self> {
        let base = files::path_in_variable("LATENCY_GATE_CACHE")
            .unwrap_or_else(|| files::users_cache().unwrap_or_else(std::env::temp_dir).join("cargo-latency-gate"));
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

    /// For the package that Python workers import.
    pub fn python(&self) -> PathBuf {
        self.folder.with_file_name("python")
    }

    /// Of a commit, or else of the working tree. It never waits: another gate's checkout is left to that gate.
    pub fn checkout(
        &self,
        repository: &Repository,
        config: &Path,
        commit: Option<&str>,
        inputs: &Inputs,
    ) -> Result<Checkout> {
        if files::resolved(&self.folder).is_ok_and(|folder| folder.starts_with(&repository.root)) {
            return Err(Error::of_runner(format!("the cache {} is inside the repository, where the baseline would inherit the candidate's cargo settings", self.folder.display()))
                .next("set LATENCY_GATE_CACHE to a folder outside it"));
        }
        let folder = fs::create_dir_all(&self.folder).and_then(|()| self.folder.canonicalize());
        let folder = folder.map_err(|error| Error::writing(&self.folder, error))?;
        let of_config = format!("{}\n", config.display());
        let wanted = format!("{of_config}{}", commit.unwrap_or(WORKING_TREE));

        let known = entries(&folder);
        let same = known.iter().filter(|entry| label(entry) == wanted);
        let is_of_a_commit = |label: String| label.starts_with(&of_config) && !label.ends_with(WORKING_TREE);
        let commits = Vec::from_iter(known.iter().filter(|entry| commit.is_some() && is_of_a_commit(label(entry))));
        let spare = commits.iter().rev().copied().filter(|_| commits.len() >= COMMITS_KEPT);
        // The names are short, since a socket's whole path may have only 107 bytes.
        let unused = (0..).map(|number: u32| folder.join(format!("{number:02}"))).filter(|entry| !entry.exists());
        for entry in same.chain(spare).cloned().chain(unused) {
            let Some(lock) = lock(&entry)? else { continue };
            let (found, file) = (label(&entry), entry.join(LABEL));
            // Another gate may have had it in the meantime.
            if !found.starts_with(&of_config) {
                remove(&entry)?;
            }
            fs::create_dir_all(&entry)
                .and_then(|()| fs::write(&file, &wanted))
                .map_err(|error| Error::writing(&file, error))?;
            return Checkout::open(repository, commit, inputs, entry, lock);
        }
        Err(Error::writing(&folder, "it has no free name"))
    }

    /// Removes the least recently used entries over the limit, except those in use.
    pub fn trim(&self) {
        let mut total = 0;
        for entry in entries(&self.folder) {
            total += size(&entry);
            if let (true, Ok(Some(_lock))) = (total > self.limit_bytes, lock(&entry)) {
                remove(&entry).unwrap_or_else(console::warn);
            }
        }
    }
}

/// The most recently used first.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut entries = Vec::from_iter(entries.filter(|entry| entry.is_dir() && entry.with_extension("lock").exists()));
    entries.sort_by_cached_key(|entry| Reverse(files::modified(&entry.join(LABEL))));
    entries
}

fn label(entry: &Path) -> String {
    fs::read_to_string(entry.join(LABEL)).unwrap_or_default()
}

/// `None` where it is in use. The file is beside the entry and never removed, so that it outlasts an eviction.
fn lock(entry: &Path) -> Result<Option<File>> {
    let path = entry.with_extension("lock");
    match File::options().append(true).create(true).open(&path).map(|file| (file.try_lock(), file)) {
        Ok((Ok(()), file)) => Ok(Some(file)),
        Ok((Err(TryLockError::WouldBlock), _)) => Ok(None),
        Ok((Err(TryLockError::Error(error)), _)) | Err(error) => Err(Error::writing(&path, error)),
    }
}

fn remove(entry: &Path) -> Result<()> {
    // First, so that half an entry is never taken for a whole one.
    files::remove(&entry.join(LABEL))?;
    files::remove(entry)
}

fn size(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|found| found.len()).sum()
}

//! Path dependencies outside the repository. All sides share them, so a change there cannot be measured.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latency_gate_core::note::Note;

use crate::checkout::{Checkout, Repository};
use crate::error::{Error, Result};
use crate::files::{self, modified};
use crate::target::{Prepared, Site};

/// Pins the packages in `folders`, and refuses to replay a commit on one that has changed.
pub fn pin(folders: &BTreeSet<PathBuf>, site: Site, prepared: &mut Prepared) -> Result<()> {
    let blessed = std::mem::take(&mut prepared.pinned.outside_hashes);
    for folder in folders {
        prepared.notes.push(Note::OutsideDependency { path: folder.display().to_string() });
        let (Some(root), sources) = (site.repository, sources(folder)) else { continue };
        let name = files::relative(folder, root).display().to_string();
        let hash = files::hash_bytes(sources.iter().map(|file| files::hash_path(file)).collect::<Result<String>>()?);
        let replayed = site.checkout.filter(|checkout| checkout.commit.is_some() && !checkout.inputs.covers(folder));
        let changed = replayed.and_then(|checkout| match blessed.get(&name) {
            Some(then) => sources.iter().max_by_key(|file| modified(file)).filter(|_| *then != hash),
            None => edited(folder, &sources, checkout),
        });
        if let Some(file) = changed {
            return Err(Error::of_runner(format!("{} has changed, and is outside the repository, where all sides share it", file.display()))
                .next("bring that crate into the repository or depend on a commit of it; to take it as it is, name it in the target's `lend`"));
        }
        prepared.pinned.outside_hashes.insert(name, hash);
    }
    Ok(())
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(files::may_be_source)
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    all.map(walkdir::DirEntry::into_path).filter(|file| !file.ends_with("Cargo.lock")).collect()
}

/// With nothing pinned: one that its own repository shows as edited, or without that, one newer than the commit.
fn edited<'a>(folder: &Path, sources: &'a [PathBuf], checkout: &Checkout) -> Option<&'a PathBuf> {
    if let Ok(own) = Repository::around(folder) {
        let edited = own.uncommitted(&[], std::slice::from_ref(&own.root)).ok()?;
        return sources.iter().find(|file| edited.contains(&own.inside(file)));
    }
    let committed = Repository::around(&checkout.working_tree).ok()?.time_after(checkout.commit.as_ref()?)?;
    sources.iter().find(|file| modified(file) > Some(committed))
}

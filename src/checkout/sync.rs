//! Bringing a checkout up to date, by writing only what has changed.
//!
//! Afterwards it holds its listed files, and what its builds and starts have made. What a timed request wrote is gone,
//! so that a side which has run before is like one that has not.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use walkdir::{DirEntry, WalkDir};

use super::listing::{Listing, Source};
use super::seed::Changes;
use super::state::{Known, Maker, Stamp};
use super::{Checkout, export, redirect};
use crate::error::{Error, Result};
use crate::files;

/// Scripts and the files of an editable install are smaller.
const LARGEST_REDIRECTED: u64 = 64 << 10;

impl Checkout {
    /// Unless it `keeps_outputs`, what was made inside its tree goes too, and so does its cache for any program's use.
    pub(super) fn sync(&self, listing: &Listing, keeps_outputs: bool) -> Result<()> {
        let mut state = self.state.borrow_mut();
        let wanted = BTreeMap::from_iter(listing.files.keys().map(|path| (self.key(&self.mirrored(path)), path)));
        let sources = BTreeMap::from_iter(listing.files.iter().map(|(path, source)| (path, identity(path, source))));
        // A build leaves in place what it once made from a source that is gone.
        let is_gone = |(key, known): (&String, &Known)| known.maker == Maker::Checkout && !wanted.contains_key(key);
        let keeps_outputs = keeps_outputs && !state.files.iter().any(is_gone);
        // An environment that is partly the user's new one and partly what a build added to the old is neither.
        let is_lent_anew = |(key, known): (&String, &Known)| {
            let source = wanted.get(key).map(|path| &sources[path]);
            known.maker == Maker::Lender
                && (source != Some(&known.source) || Stamp::at(&self.entry.join(key)) != Some(known.stamp))
        };
        let changed = Vec::from_iter(
            state.files.iter().filter(|&found| is_lent_anew(found)).map(|(key, _)| self.entry.join(key)),
        );
        let lent = self.inputs.lend.iter().map(|path| self.mirrored(path));
        let renewed = Vec::from_iter(lent.filter(|lent| changed.iter().any(|path| path.starts_with(lent))));

        let (before, mut changes) = (std::mem::take(&mut state.files), Changes::default());
        for entry in self.entries().into_iter().rev() {
            let (path, key) = (entry.path(), self.key(entry.path()));
            let known = before.get(&key).filter(|known| Stamp::at(path) == Some(known.stamp));
            let may_stay = !path.starts_with(&self.root) && !path.starts_with(self.general_cache())
                || keeps_outputs && !renewed.iter().any(|lent| path.starts_with(lent));
            match (known, wanted.contains_key(&key)) {
                (_, true) => {}
                (Some(known), _) if may_stay && matches!(known.maker, Maker::Build | Maker::Start) => {
                    state.files.insert(key, known.clone());
                }
                _ if entry.file_type().is_dir() => drop(fs::remove_dir(path)),
                _ => {
                    if before.get(&key).is_some_and(|known| known.maker == Maker::Checkout) {
                        changes.add(self.original(path), entry.path_is_symlink());
                    }
                    changes.has_lost_outputs |=
                        before.get(&key).map_or(state.is_building, |known| known.maker == Maker::Build);
                    files::remove(path)?;
                }
            }
        }

        let mut stale = Vec::new();
        for (key, path) in wanted {
            let known = before.get(&key).map(|known| (known, Stamp::at(&self.entry.join(&key)) == Some(known.stamp)));
            match known {
                Some((known, true)) if known.source == sources[path] => drop(state.files.insert(key, known.clone())),
                _ => stale.push((key, path, known.is_some_and(|(_, is_intact)| !is_intact))),
            }
        }
        let staging = self.entry.join("staging");
        let lacking = export::blobs(
            listing,
            &Vec::from_iter(stale.iter().map(|(_, path, _)| *path)),
            &staging,
            &self.working_tree,
        )?;
        for (key, path, was_changed_here) in stale {
            let (here, source) = (self.entry.join(&key), &listing.files[path]);
            let was_a_link = here.is_symlink();
            let is_written = self.write(path, source, &staging).map_err(|error| Error::writing(&here, error))?;
            // A lent worker's entries in the manifests are no build's.
            changes.has_lost_outputs |=
                is_written && was_changed_here && !path.ends_with("Cargo.toml") && !path.ends_with("Cargo.lock");
            let maker = if matches!(source, Source::Lent | Source::Link(_)) { Maker::Lender } else { Maker::Checkout };
            if is_written && maker == Maker::Checkout {
                changes.add(path.clone(), was_a_link || here.is_symlink());
            }
            let source = if lacking.contains(path) { String::new() } else { sources[path].clone() };
            state.files.extend(Stamp::at(&here).map(|stamp| (key, Known { maker, source, stamp })));
        }
        files::remove(&staging)?;
        self.lacks.replace(lacking.into_iter().next());
        self.changes.replace(changes);
        state.is_building = false;
        state.write(&self.entry)
    }

    /// Keeps for later runs what has been made since then.
    pub fn keep(&self, maker: Maker, since: SystemTime) -> Result<()> {
        let mut state = self.state.borrow_mut();
        let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        for entry in self.entries() {
            let (Ok(found), key) = (entry.metadata(), self.key(entry.path())) else { continue };
            let is_new =
                (found.ctime(), found.ctime_nsec()) >= (since.as_secs().cast_signed(), since.subsec_nanos().into());
            let is_leaf = found.is_file()
                || found.is_symlink()
                || entry.path().read_dir().is_ok_and(|mut all| all.next().is_none());
            let stamp = Stamp::of(&found);
            let is_known =
                |known: &Known| known.stamp == stamp || matches!(known.maker, Maker::Checkout | Maker::Lender);
            if is_new && is_leaf && !state.files.get(&key).is_some_and(is_known) {
                state.files.insert(key, Known { maker, source: String::new(), stamp });
            }
        }
        state.is_building &= maker != Maker::Build;
        state.was_exposed |= self.commit.is_some() && !self.isolation.is_in_force();
        state.write(&self.entry)
    }

    pub(super) fn key(&self, path: &Path) -> String {
        path.strip_prefix(&self.entry).unwrap_or(path).to_string_lossy().into()
    }

    /// Of its tree and its caches, each folder before what is in it.
    fn entries(&self) -> Vec<DirEntry> {
        let walk = |folder: PathBuf| {
            WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| entry.file_name() != ".git")
        };
        [self.root.clone(), self.caches()].into_iter().flat_map(walk).flatten().collect()
    }

    /// Gives whether the file was not already so.
    fn write(&self, path: &Path, source: &Source, staging: &Path) -> io::Result<bool> {
        let here = self.mirrored(path);
        let (is_lent, before) = (matches!(source, Source::Lent), here.symlink_metadata().ok());
        here.parent().map_or(Ok(()), fs::create_dir_all)?;
        let clear = || files::remove(&here).map_err(|error| io::Error::other(error.cause));
        let link = |leads_to: PathBuf| match here.read_link() {
            Ok(found) if found == leads_to => Ok(false),
            _ => clear().and_then(|()| symlink(leads_to, &here)).map(|()| true),
        };
        let from = match source {
            Source::Folder if before.as_ref().is_some_and(|found| found.is_dir()) => return Ok(false),
            Source::Folder => return clear().and_then(|()| fs::create_dir(&here)).map(|()| true),
            Source::Link(leads_to) => return link(leads_to.clone()),
            Source::Blob { .. } => staging.join(files::relative(path, &self.working_tree)),
            Source::WorkingTree | Source::Lent => path.to_owned(),
        };
        let found = from.symlink_metadata()?;
        if found.is_symlink() {
            let leads_to = from.read_link()?;
            return link(if is_lent && leads_to.starts_with(&self.working_tree) {
                self.mirrored(&leads_to)
            } else {
                leads_to
            });
        }

        let text = (is_lent && found.len() <= LARGEST_REDIRECTED).then(|| fs::read_to_string(&from).ok()).flatten();
        let redirected =
            text.and_then(|text| Some(redirect(&text, &self.working_tree, &self.root)).filter(|new| *new != text));
        let is_a_file = before.as_ref().is_some_and(|before| before.is_file() && before.mode() == found.mode());
        let is_same = || match &redirected {
            Some(text) => fs::read_to_string(&here).is_ok_and(|old| old == *text),
            None => files::are_same(&from, &here),
        };
        if is_a_file && is_same() {
            return Ok(false);
        }
        clear()?;
        before.iter().for_each(|before| wait_until_after(before.mtime()));
        match redirected {
            Some(text) => fs::write(&here, text)
                .and_then(|()| fs::set_permissions(&here, PermissionsExt::from_mode(found.mode())))?,
            None => drop(fs::copy(&from, &here)?),
        }
        // Python's compiled modules are lent too, and hold for their source's time. A build must see any other as new.
        File::open(&here)?.set_modified(if is_lent && before.is_none() {
            found.modified()?
        } else {
            SystemTime::now()
        })?;
        Ok(true)
    }
}

/// Python tells two versions of a file apart by their length and their second.
fn wait_until_after(second: i64) {
    let next = SystemTime::UNIX_EPOCH + Duration::from_secs(second.unsigned_abs() + 1);
    if let Some(wait) = next.duration_since(SystemTime::now()).ok().filter(|wait| wait.as_secs() < 1) {
        std::thread::sleep(wait);
    }
}

/// Changes whenever what is to be written may have.
fn identity(path: &Path, source: &Source) -> String {
    let of_file =
        || path.symlink_metadata().map(|found| (found.ino(), found.len(), found.ctime(), found.ctime_nsec())).ok();
    match source {
        Source::WorkingTree => format!("{:?}", of_file()),
        Source::Lent => format!("lent {:?}", of_file()),
        Source::Blob { mode, id, .. } => format!("{mode} {id} {}", export::lfs_object(path).is_some()),
        Source::Link(leads_to) => leads_to.canonicalize().unwrap_or(leads_to.clone()).to_string_lossy().into(),
        Source::Folder => "folder".into(),
    }
}

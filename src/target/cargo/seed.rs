//! A head start for a checkout's first build: a copy of the working tree's compiled dependencies.
//!
//! Candle takes minutes to compile, and is usually the same on both sides. Cargo still decides what
//! it can reuse, and the caller verifies that none of the repository's own code was.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::profile_dir;
use crate::target::Site;

/// Whether anything was copied into the new `target_dir`. Failing to copy only costs time.
pub fn from_working_build(site: Site, folder: &Path, target_dir: &Path) -> bool {
    let (Some(checkout), Some(build), Some(repository)) = (site.checkout, site.working_build, site.repository) else {
        return false;
    };
    // A build script can depend on cargo's settings in ways that cargo does not track.
    if target_dir.exists() || cargo_settings(folder, &checkout.root) != cargo_settings(&build.folder, repository) {
        return false;
    }
    let profile_dir = profile_dir(&build.executable, &build.target_dir);
    let Some((from, name)) = profile_dir.and_then(|from| Some((from, from.strip_prefix(&build.target_dir).ok()?)))
    else {
        return false;
    };
    // In cargo's newer layout, `build` holds all three.
    let mut parts = [".fingerprint", "build", "deps"].into_iter().filter(|part| from.join(part).is_dir());
    let copied = parts.try_for_each(|part| copy_tree(&from.join(part), &target_dir.join(name).join(part)));
    if copied.is_err() {
        let _ = fs::remove_dir_all(target_dir);
    }
    target_dir.exists()
}

fn cargo_settings(folder: &Path, root: &Path) -> Vec<Vec<u8>> {
    let folders = folder.ancestors().take_while(|folder| folder.starts_with(root));
    let files = folders.flat_map(|folder| [".cargo/config.toml", ".cargo/config"].map(|name| folder.join(name)));
    files.filter_map(|file| fs::read(file).ok()).collect()
}

/// Keeps modification times, by which cargo tells that the checkout's sources are newer.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(&copy)?;
        } else if entry.file_type().is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, &copy)?;
        } else {
            fs::copy(entry.path(), &copy)?;
            File::open(&copy)?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(())
}

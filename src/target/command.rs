//! The `command` target: any program that speaks the worker protocol.

use std::path::{Path, PathBuf};

use super::scripts::Scripts;
use super::{Prepared, Site, inventory, localize};
use crate::error::{Error, Result};
use crate::files;

pub fn prepare(words: &[String], site: Site, prepared: &mut Prepared) -> Result<()> {
    let localized = localize::words(words, site);
    let Some((program, args)) = localized.split_first() else { return Err(Error::input("the `command` is empty")) };

    // The program or script that the repository supplies stands in for a binary.
    let tree = site.tree().unwrap_or(site.folder);
    let own_files = localized.iter().map(|word| files::normalize(&site.folder.join(word)));
    let own_file = own_files.into_iter().find(|path| path.starts_with(tree) && path.is_file());
    prepared.launch.binary_hash = own_file.map(|path| files::hash_path(&path)).transpose()?;
    prepared.launch.program = program_path(program, site.folder);
    prepared.launch.args = args.to_vec();
    prepared.launch.description = words.join(" ");
    prepared.launch.scripts = Scripts::named_by(&localized, site.folder, tree);
    inventory::add_lock_files(&mut prepared.launch, site.folder, None);
    Ok(())
}

/// A bare name is looked up on PATH; anything with a slash is relative to the config.
pub(super) fn program_path(program: &str, folder: &Path) -> PathBuf {
    if program.contains('/') { folder.join(program) } else { program.into() }
}

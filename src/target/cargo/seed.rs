//! A head start for a checkout's first build: a copy of what another side, or the user's own cargo, has compiled.
//!
//! Cargo still decides what it can reuse, by the files' times. Failing to copy only costs time.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Program;
use crate::checkout::Checkout;
use crate::error::{Error, Result};
use crate::files;

/// Of the lists and generated sources that are searched for another side's path.
const LARGEST_SEARCHED: u64 = 4 << 20;
/// Of the hexadecimal number by which cargo names the files of one compilation.
const HASH_DIGITS: usize = 16;

/// `others` are the gate's other checkouts, and `programs` the working tree's.
pub fn seed(checkout: &Checkout, others: &[&Checkout], programs: &[&Program]) -> Result<()> {
    if checkout.target_dir().exists() {
        return Ok(());
    }
    let is_setting = |path: &PathBuf| path.parent().is_some_and(|folder| folder.ends_with(".cargo"));
    let built =
        others.iter().filter(|other| other.target_dir().exists()).map(|other| (other.differences(checkout), other));
    // A build script can depend on cargo's settings in ways that cargo does not track.
    let nearest =
        built.filter(|(different, _)| !different.iter().any(is_setting)).min_by_key(|(different, _)| different.len());

    let copy = checkout.target_dir().with_extension("new");
    files::remove(&copy)?;
    let copied = match nearest {
        Some((_, other)) => {
            checkout.date_like(other)?;
            from_another_side(other, &copy)
        }
        None => {
            checkout.touch(|_| true)?;
            checkout.changes.take();
            let has_its_settings = |program: &&&Program| {
                let folders =
                    program.folder.ancestors().take_while(|folder| folder.starts_with(&checkout.working_tree));
                let mut settings =
                    folders.flat_map(|folder| [".cargo/config.toml", ".cargo/config"].map(|name| folder.join(name)));
                settings.all(|file| fs::read(&file).ok() == fs::read(checkout.mirrored(&file)).ok())
            };
            programs.iter().filter(has_its_settings).try_for_each(|program| from_the_user(program, &copy))
        }
    };
    if copied.is_ok() && copy.exists() {
        return fs::rename(&copy, checkout.target_dir()).map_err(|error| Error::writing(&copy, error));
    }
    files::remove(&copy)
}

/// Without what has that side's path compiled in, which would lead this side to its files.
fn from_another_side(other: &Checkout, copy: &Path) -> io::Result<()> {
    let (target_dir, entry) = (other.target_dir(), other.entry.to_string_lossy());
    let (tree, of_target) = (format!("{entry}/_/"), target_dir.to_string_lossy().into_owned());
    let leads_there = |file: &DirEntry| {
        let path = file.path();
        let is_a_list = path.extension().is_some_and(|extension| extension == "d");
        let is_generated = path.ends_with("output")
            || path.strip_prefix(&target_dir).is_ok_and(|inside| inside.iter().any(|part| part == "out"));
        let is_searched =
            (is_a_list || is_generated) && file.metadata().is_ok_and(|found| found.len() <= LARGEST_SEARCHED);
        let Some(text) = is_searched.then(|| fs::read_to_string(path).ok()).flatten() else { return false };
        // A registry's crate never changes, so its `OUT_DIR` is the same on every side.
        let is_local = is_a_list && text.split_once(": ").is_some_and(|(_, sources)| !sources.starts_with('/'));
        text.contains(&tree)
            || is_local && text.lines().any(|line| line.starts_with("# env-dep:") && line.contains(&of_target))
    };
    let hashes = |file: &DirEntry| {
        let inside = files::relative(file.path(), &target_dir).to_string_lossy().into_owned();
        let is_a_hash = |word: &&str| word.len() == HASH_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        inside.split(['/', '-', '.']).find(is_a_hash).map(str::to_owned)
    };
    let files = WalkDir::new(&target_dir).into_iter().flatten().filter(|file| file.file_type().is_file());
    let left_out = BTreeSet::from_iter(files.filter(leads_there).filter_map(|file| hashes(&file)));
    copy_tree(&target_dir, copy, |file| hashes(file).is_none_or(|hash| !left_out.contains(&hash)))
}

/// Only dependencies are of use, since nothing says which sources the rest was built from.
fn from_the_user(program: &Program, copy: &Path) -> io::Result<()> {
    let is_a_program =
        |file: &DirEntry| file.depth() == 1 && file.file_type().is_file() && file.path().extension().is_none();
    let of_profile = WalkDir::new(&program.target_dir).max_depth(2).into_iter().flatten();
    for folder in of_profile.filter(|folder| folder.file_name() == program.profile_folder.as_str()) {
        // In cargo's newer layout, `build` holds all three.
        for part in [".fingerprint", "build", "deps"].map(|part| folder.path().join(part)) {
            let to = copy.join(files::relative(&part, &program.target_dir));
            if part.is_dir() && !to.exists() {
                copy_tree(&part, &to, |file| !is_a_program(file))?;
            }
        }
    }
    Ok(())
}

fn copy_tree(from: &Path, to: &Path, is_wanted: impl Fn(&DirEntry) -> bool) -> io::Result<()> {
    for entry in WalkDir::new(from).into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        let copy = to.join(files::relative(entry.path(), from));
        // The compiler replaces these, and never writes into them.
        let is_a_library =
            entry.path().extension().is_some_and(|extension| extension == "rlib" || extension == "rmeta");
        if entry.file_type().is_dir() {
            fs::create_dir_all(&copy)?;
        } else if !is_a_library || fs::hard_link(entry.path(), &copy).is_err() {
            files::copy_with_time(entry.path(), &copy)?;
        }
    }
    Ok(())
}

//! The `command` target: any program that speaks the worker protocol.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use latency_gate_core::plan::Target;

use super::{Prepared, Site, localize};
use crate::error::{Error, Result};
use crate::process::{self, Group};
use crate::{console, files};

pub fn prepare(words: &[String], site: Site, prepared: &mut Prepared) -> Result<()> {
    let localized = localize::words(words, site, &mut prepared.notes);
    let Some((program, args)) = localized.split_first() else { return Err(Error::input("the `command` is empty")) };

    // The program or script that the repository supplies stands in for a binary.
    let tree = site.checkout.map(|checkout| checkout.root.as_path()).or(site.repository).unwrap_or(site.folder);
    let own_files = localized.iter().map(|word| files::normalize(&site.folder.join(word)));
    let own_file = own_files.into_iter().find(|path| path.starts_with(tree) && path.is_file());
    prepared.launch.binary_hash = own_file.map(|path| files::hash_path(&path)).transpose()?;
    prepared.launch.program = program_path(program, site.folder);
    prepared.launch.args = args.to_vec();
    prepared.launch.description = words.join(" ");
    Ok(())
}

/// Runs the target's `build` command, if it has one.
pub fn run_build(target: &Target, site: Site, env: &BTreeMap<String, String>) -> Result<()> {
    let words = localize::words(&target.build, site, &mut Vec::new());
    let Some((program, args)) = words.split_first() else { return Ok(()) };
    let shown = target.build.join(" ");
    console::status("Building", format!("`{shown}`"));

    let mut command = process::command(program_path(program, site.folder), site.folder);
    process::without_shared_builds(&mut command).args(args).envs(env).stdout(std::io::stderr());
    match Group::spawn(&mut command).and_then(|mut group| group.leader.wait()) {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::measure(format!("`{shown}` failed ({status})")).next("mend the errors above")),
        Err(error) => {
            Err(Error::measure(format!("`{shown}` could not be started: {error}")).next("correct the target's `build`"))
        }
    }
}

/// A bare name is looked up on PATH; anything with a slash is relative to the config.
fn program_path(program: &str, folder: &Path) -> PathBuf {
    if program.contains('/') { folder.join(program) } else { program.into() }
}

//! Running a build: within its time, and for a checkout without touching the working tree.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::command::program_path;
use super::{Launch, Site, localize};
use crate::checkout::{Checkout, FileWatcher};
use crate::console;
use crate::error::{Error, Result};
use crate::process::Group;

/// Runs a target's `build`, if it has one. Gives the working tree's files that a checkout's build opened.
pub fn run_command(words: &[String], site: Site, launch: &Launch) -> Result<BTreeSet<PathBuf>> {
    let localized = localize::words(words, site);
    let Some((program, args)) = localized.split_first() else { return Ok(BTreeSet::new()) };
    let shown = format!("`{}`", words.join(" "));
    console::status("Building", &shown);

    let unisolated = site.checkout.filter(|checkout| !checkout.isolation.is_in_force());
    let watcher = unisolated.and_then(Checkout::watch_working_tree);
    let mut command = launch.command(program_path(program, site.folder));
    let on_lent = site.checkout.map(|checkout| checkout.protect(&mut command, site.lent)).unwrap_or_default();
    let group = Group::spawn(command.args(args).stdout(std::io::stderr())).map_err(|error| {
        Error::measure(format!("{shown} could not be started: {error}")).next("correct the target's `build`")
    })?;
    let status = finish(group, &shown, site)?;

    let seen = watcher.map(FileWatcher::sightings).unwrap_or_default();
    let is_cache = |file: &PathBuf| file.iter().any(|part| part == "__pycache__");
    let lent_and_written = on_lent.into_iter().flat_map(|watcher| watcher.sightings().written);
    if let Some(file) = seen.written.into_iter().chain(lent_and_written.filter(|file| !is_cache(file))).next() {
        return Err(Error::measure(format!(
            "{} was written in the working tree while {shown} ran; have the build use paths that are relative \
             to the config, and make that file anew",
            file.display()
        )));
    }
    if !status.success() {
        return Err(Error::measure(format!("{shown} failed ({status})")).next("fix the errors above"));
    }
    Ok(seen.opened)
}

/// Waits for a build, and ends whatever it leaves running.
pub fn finish(mut build: Group, shown: &str, site: Site) -> Result<ExitStatus> {
    build.exit_within(site.build_timeout).ok_or_else(|| {
        let limit = humantime::format_duration(site.build_timeout);
        Error::measure(format!("{shown} did not finish in the {limit} of `measure.build_timeout`"))
            .next("look for a hang, or raise that limit if the build is only slow")
    })
}

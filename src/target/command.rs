//! The `command` target: any program that speaks the worker protocol.

use std::path::{Path, PathBuf};

use super::{Prepared, Site};
use crate::config::Target;
use crate::error::{Error, Result};
use crate::process::{self, Group};
use crate::verdict::Note;
use crate::{console, files};

pub fn prepare(words: &[String], site: Site, prepared: &mut Prepared) -> Result<()> {
    let mut localize = |word: &String| localize(word, site, &mut prepared.notes);
    let localized: Vec<String> = words.iter().map(&mut localize).collect();
    prepared.launch.env.values_mut().for_each(|value| *value = localize(value));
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
pub fn run_build(target: &Target, site: Site) -> Result<()> {
    let localize = |word: &String| localize(word, site, &mut Vec::new());
    let words: Vec<String> = target.build.iter().map(localize).collect();
    let Some((program, args)) = words.split_first() else { return Ok(()) };
    let shown = target.build.join(" ");
    console::status("Building", format!("`{shown}`"));

    let mut command = process::command(program_path(program, site.folder), site.folder);
    // A target directory shared through the environment would give both sides one binary.
    for name in ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
        command.env_remove(name);
    }
    command.args(args).envs(target.env.iter().map(|(name, value)| (name, localize(value)))).stdout(std::io::stderr());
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

/// Points an absolute path into the working tree at the checkout instead, or both sides would run one file.
fn localize(word: &str, site: Site, notes: &mut Vec<Note>) -> String {
    let (Some(checkout), Some(repository)) = (site.checkout, site.repository) else { return word.to_owned() };
    let Ok(inside) = Path::new(word).strip_prefix(repository) else {
        // A path may also be part of a word, as in a shell's command line.
        let prefix = |root: &Path| format!("{}/", root.display());
        return word.replace(&prefix(repository), &prefix(&checkout.root));
    };
    let own = checkout.root.join(inside);
    if own.exists() || !Path::new(word).exists() {
        return own.display().to_string();
    }
    let message =
        format!("{} is not in the baseline's commit, so both sides use the working tree's.", inside.display());
    notes.push(Note::warning("shared_path", message));
    word.to_owned()
}

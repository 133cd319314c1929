//! Running a build: within its time, without showing secrets, and in a checkout without touching the working tree.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use super::command::program_path;
use super::{Launch, Site, localize};
use crate::checkout::Checkout;
use crate::error::{Error, Result, shows_a_fault_of_the_runner};
use crate::process::{FileTrace, Group};
use crate::{console, files, secrets};

/// For its last lines, where something that it started could not be ended and still holds the pipe.
const TIME_TO_DRAIN: Duration = Duration::from_secs(2);

/// Runs a target's `build`, if it has one.
pub fn run_command(words: &[String], site: Site, launch: &Launch) -> Result<()> {
    let localized = localize::words(words, site);
    let Some((program, args)) = localized.split_first() else { return Ok(()) };
    let shown = format!("`{}`", words.join(" "));
    console::status("Building", format!("{shown} at {}", site.name()));
    let run_under = |trace: Option<FileTrace>| {
        let mut command = Launch { trace, ..launch.clone() }.command(program_path(program, site.folder));
        run(command.args(args), &shown, "fix the errors in the log, or the target's `build`", site, |_| false).map(drop)
    };

    let exposed = site.checkout.filter(|checkout| !checkout.isolation.is_in_force());
    let Some(checkout) = exposed else { return run_under(None) };
    let trace = FileTrace::protecting(&checkout.working_tree);
    let (result, opened) = (run_under(Some(trace.clone())), trace.take());
    let is_of_git_or_python = |file: &PathBuf| file.iter().any(|part| part == ".git") || files::is_pythons_cache(file);
    if let Some(file) = opened.refused.iter().find(|file| !is_of_git_or_python(file)) {
        return Err(Error::of_runner(format!("{shown} tried to write {} in the working tree", file.display())).next(
            "have the build use paths that are relative to the config, and keep what it makes out of `weights`",
        ));
    }
    if let Some(file) = checkout.foreign_file(&opened) {
        return Err(uses_the_working_tree(checkout, &file));
    }
    const SETUID: u32 = 0o4000;
    let needs_privileges =
        || opened.read.iter().filter_map(|file| file.metadata().ok()).any(|found| found.mode() & SETUID != 0);
    // `sudo` does not work under a trace.
    if result.is_err() && needs_privileges() { run_under(None) } else { result }
}

pub fn uses_the_working_tree(checkout: &Checkout, file: &Path) -> Error {
    Error::of_runner(format!("the build of {} uses the working tree's {} in place of its own", checkout.name(), file.display()))
        .next("have it find its files by relative paths, or name the file in the target's `lend` if it is the same for every commit")
}

/// Waits for a build, and ends whatever it leaves running. Gives the lines of its stdout that are `wanted`, and shows the rest.
pub fn run(
    command: &mut Command,
    shown: &str,
    next_step: &str,
    site: Site,
    wanted: fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut group = Group::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
        .map_err(|error| Error::measure(format!("{shown} could not be started: {error}")).next(next_step))?;
    let (sender, heard) = mpsc::channel();
    relay(group.leader.stdout.take(), wanted, sender.clone());
    relay(group.leader.stderr.take(), |_| false, sender);
    let status = group.exit_within(site.build_timeout);
    drop(group);
    let heard = std::iter::from_fn(|| heard.recv_timeout(TIME_TO_DRAIN).ok());
    let (lines, faults): (Vec<String>, Vec<String>) = heard.partition(|line| wanted(line));

    let Some(status) = status else {
        let limit = humantime::format_duration(site.build_timeout);
        return Err(Error::measure(format!("{shown} did not finish in the {limit} of `measure.build_timeout`"))
            .next("look for a hang, or raise that limit if the build is only slow"));
    };
    match faults.last() {
        _ if status.success() => Ok(lines),
        Some(fault) => {
            Err(Error::of_runner(format!("{shown} failed ({status}): {}", fault.trim()))
                .next("fix that on this machine"))
        }
        None => Err(Error::measure(format!("{shown} failed ({status})")).next(next_step)),
    }
}

/// Sends on the lines that are wanted, and those that show a fault of the runner's.
fn relay(pipe: Option<impl Read + Send + 'static>, wanted: fn(&str) -> bool, heard: Sender<String>) {
    let Some(pipe) = pipe.map(BufReader::new) else { return };
    std::thread::spawn(move || {
        for bytes in pipe.split(b'\n').map_while(std::io::Result::ok) {
            let line = String::from_utf8_lossy(&bytes).into_owned();
            if !wanted(&line) {
                let _ = writeln!(std::io::stderr(), "{}", secrets::hide(&line));
            }
            if wanted(&line) || shows_a_fault_of_the_runner(&line) {
                let _ = heard.send(line);
            }
        }
    });
}

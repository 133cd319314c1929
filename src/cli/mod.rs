//! The command line: one file a subcommand, and wiring only.

mod bless;
mod calibrate;
mod check;
mod comment;
mod compare;
mod doctor;
mod global;
mod init;
mod merge;
mod profile;
mod report;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use global::Global;

use crate::error::{Error, Exit, Result};
use crate::process;

const EXIT_CODES: &str = "Exit codes: 0 pass or inconclusive, 1 regression or broken budget, 2 wrong usage or input, \
                          3 could not measure, 4 inconclusive under --strict.";

/// Fails the build when a language model's decode loop gets slower
#[derive(Parser)]
#[command(name = "cargo-latency-gate", bin_name = "cargo latency-gate", version, max_term_width = 100, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented thresholds.yaml, or GitHub workflows
    Init(init::Args),
    /// Measure the working tree and show its latencies
    Profile(profile::Args),
    /// Measure the working tree and make it this testbed's baseline
    Bless(bless::Args),
    /// Compare the working tree with the baseline, and fail on a regression
    Check(check::Args),
    /// Judge two files of records by the config's checks
    Compare(compare::Args),
    /// Give one verdict from the reports of `check --shard`
    Merge(merge::Args),
    /// Show a saved JSON report in any format
    Report(report::Args),
    /// Keep one comment with a saved report on a pull request
    Comment(comment::Args),
    /// Measure unchanged code against itself, to see which tolerances this machine can hold
    Calibrate(calibrate::Args),
    /// Show this machine's testbed, its state, and what would make timings noisy
    Doctor,
}

pub fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    #[cfg(feature = "candle")]
    if let [_, command, spec] = &words[..]
        && command == crate::target::candle::WORKER_COMMAND
    {
        return crate::target::candle::serve(&spec.to_string_lossy());
    }
    // Cargo passes its subcommand's name on.
    if words.get(1).is_some_and(|word| word == "latency-gate") {
        words.remove(1);
    }
    let Cli { command, global } = Cli::parse_from(words);
    global.apply_color();
    let exit = run(command, &global).unwrap_or_else(|error| global.fail(&error));
    ExitCode::from(exit as u8)
}

fn run(command: Command, global: &Global) -> Result<Exit> {
    process::end_groups_on_signal().map_err(|error| Error::measure(format!("cannot watch for Ctrl-C: {error}")))?;
    match command {
        Command::Check(args) => return args.run(global),
        Command::Compare(args) => return args.run(global),
        Command::Merge(args) => return args.run(global),
        Command::Init(args) => args.run(global),
        Command::Profile(args) => args.run(global),
        Command::Bless(args) => args.run(global),
        Command::Report(args) => args.run(global),
        Command::Comment(args) => args.run(),
        Command::Calibrate(args) => args.run(global),
        Command::Doctor => doctor::run(global),
    }?;
    Ok(Exit::Pass)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}

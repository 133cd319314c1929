//! The command line: one file a subcommand, and wiring only.

mod accept;
mod audit;
mod batching;
mod bisect;
mod bless;
mod calibrate;
mod check;
mod comment;
mod compare;
mod doctor;
mod execute;
mod global;
mod help;
mod history;
mod init;
mod merge;
mod migrate;
mod profile;
mod record;
mod report;
mod sample;
mod sweep;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use global::Global;

use crate::error::{Error, Exit, Result};
use crate::inspect::cupti;
use crate::process::watchdog::{self, Supervision};
use crate::target::cargo::runner;

const PROGRAM: &str = "cargo-latency-gate";
const AFTER_HELP: &str = "Example:\n  cargo latency-gate init\n  cargo latency-gate bless\n  cargo latency-gate check\n\n\
    Exit codes: 0 pass or inconclusive, 1 regression or broken budget, 2 wrong usage or input, \
    3 could not measure, 4 inconclusive under --strict, 125 no verdict under `check --git-bisect`.";

/// Fails the build when a language model's decode loop gets slower
#[derive(Parser)]
#[command(name = PROGRAM, bin_name = "cargo latency-gate", version, max_term_width = 100, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    global: Global,
}

fn example(words: &str) -> String {
    format!("Example:\n  cargo latency-gate {words}")
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented thresholds.yaml, or GitHub workflows
    #[command(after_help = example("init --model Qwen/Qwen2.5-0.5B --check tpot.p50=5%"))]
    Init(init::Args),
    /// Measure the working tree and show its latencies
    #[command(after_help = example("profile --out records.jsonl"))]
    Profile(profile::Args),
    /// Measure the working tree and make it this testbed's baseline
    #[command(after_help = example("bless --reason \"a larger model\""))]
    Bless(bless::Args),
    /// Compare the working tree with the baseline, and fail on a regression
    #[command(after_help = example("check --base main --out report.json"))]
    Check(check::Args),
    /// Accept an intended slowdown or other change, on every testbed, without measuring
    #[command(after_help = example("accept --check chat:tpot.p50 --up-to 12% --reason \"exact top-p sampling\""))]
    Accept(accept::Args),
    /// Find the commit that made a check slower, and say why
    #[command(after_help = example("bisect v1.0..main --scenario chat"))]
    Bisect(bisect::Args),
    /// Show each commit's change against one reference, and the steps
    #[command(after_help = example("history HEAD~20.. --measure --html history.html"))]
    History(history::Args),
    /// Keep a check's result in git, for `history`
    #[command(after_help = example("record report.json --push"))]
    Record(record::Args),
    /// Judge two sides' records, or another tool's results, by the config's checks
    #[command(after_help = example("compare before.jsonl after.jsonl"))]
    Compare(compare::Args),
    /// Hold a production log to the config's SLAs and budgets
    #[command(after_help = example("audit requests.csv --column ttft=first_token:s --window 1h"))]
    Audit(audit::Args),
    /// Freeze a redacted request set from a production log
    #[command(after_help = example("sample log.jsonl --count 300 --redact \"ACCT-[0-9]+\" --out requests.jsonl"))]
    Sample(sample::Args),
    /// Compare two live targets on one request set, such as two providers
    #[command(after_help = example("migrate current cheaper --at 20,500"))]
    Migrate(migrate::Args),
    /// Find the highest rate at which a scenario meets its budgets
    #[command(after_help = example("sweep --scenario chat --from 2/s"))]
    Sweep(sweep::Args),
    /// Run routes for real, to check how they are composed
    #[command(after_help = example("execute answer --runs 200"))]
    Execute(execute::Args),
    /// Simulate or tune Triton's dynamic batching
    #[command(subcommand, after_help = example("batching simulate config.pbtxt --rate 80/s --costs costs.csv"))]
    Batching(batching::Command),
    /// Give one verdict from the reports of `check --shard`
    #[command(after_help = example("merge shard-1.json shard-2.json --out report.json"))]
    Merge(merge::Args),
    /// Show a saved JSON report in any format
    #[command(after_help = example("report report.json --html report.html"))]
    Report(report::Args),
    /// Keep one comment with a saved report on a pull request
    #[command(after_help = example("comment report.json --repository acme/engine --pull-request 7") + comment::ABOUT_THE_TOKEN)]
    Comment(comment::Args),
    /// Measure unchanged code against itself, to see which tolerances this machine can hold
    #[command(after_help = example("calibrate --rounds 26"))]
    Calibrate(calibrate::Args),
    /// Show this machine's testbed, its state, and what would make timings noisy
    #[command(after_help = example("doctor --message-format json"))]
    Doctor,
    /// Print a shell's completions for cargo-latency-gate
    #[command(after_help = example("completions bash > ~/.local/share/bash-completion/completions/cargo-latency-gate"))]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    #[cfg(feature = "candle")]
    if let [_, command, spec] = &words[..]
        && command == crate::target::candle::WORKER_COMMAND
    {
        return crate::target::candle::serve(&spec.to_string_lossy());
    }
    if let [_, command, first_mark] = &words[..]
        && command == watchdog::COMMAND
    {
        return watchdog::keep_watch(&first_mark.to_string_lossy());
    }
    if let [_, command, library] = &words[..]
        && command == cupti::VERSION_COMMAND
    {
        return cupti::print_version(library.as_ref());
    }
    if words.get(1).is_some_and(|word| word == runner::COMMAND) {
        return runner::print_what_is_given();
    }
    // Cargo passes its subcommand's name on.
    if words.get(1).is_some_and(|word| word == "latency-gate") {
        words.remove(1);
    }
    let matches = help::grouped(Cli::command()).get_matches_from(words);
    let Cli { command, global } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    global.apply_color();
    let exit = run(command, &global).unwrap_or_else(|error| global.fail(&error));
    ExitCode::from(exit as u8)
}

fn run(command: Command, global: &Global) -> Result<Exit> {
    let _supervision =
        Supervision::begin().map_err(|error| Error::measure(format!("cannot watch for Ctrl-C: {error}")))?;
    match command {
        Command::Check(args) => return args.run(global),
        Command::Compare(args) => return args.run(global),
        Command::Audit(args) => return args.run(global),
        Command::Migrate(args) => return args.run(global),
        Command::Sweep(args) => return args.run(global),
        Command::Merge(args) => return args.run(global),
        Command::Bisect(args) => return args.run(global),
        Command::History(args) => args.run(global),
        Command::Record(args) => args.run(),
        Command::Init(args) => args.run(global),
        Command::Profile(args) => args.run(global),
        Command::Bless(args) => args.run(global),
        Command::Accept(args) => args.run(global),
        Command::Sample(args) => args.run(global),
        Command::Execute(args) => args.run(global),
        Command::Batching(command) => command.run(global),
        Command::Report(args) => args.run(global),
        Command::Comment(args) => args.run(),
        Command::Calibrate(args) => args.run(global),
        Command::Doctor => doctor::run(global),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), PROGRAM, &mut script);
            global::print(&String::from_utf8_lossy(&script))
        }
    }?;
    Ok(Exit::Pass)
}

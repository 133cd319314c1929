//! Fails the build when a language model's decode loop gets slower. `docs/architecture.md` has the map.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod baseline;
mod batching;
mod checkout;
mod ci;
mod cli;
mod commands;
mod config;
mod console;
mod diff;
mod error;
mod files;
mod input;
mod inspect;
mod machine;
mod process;
mod record;
mod report;
mod run;
mod scaffold;
mod secrets;
mod target;
mod text;
mod units;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}

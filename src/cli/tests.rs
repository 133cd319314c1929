use std::path::Path;

use super::*;

/// Parses every line of `text` that is a command of the gate's, and gives their number.
fn parse_examples(text: &str) -> usize {
    let lines = text.lines().filter_map(|line| line.trim_start_matches(['>', ' ']).strip_prefix("cargo latency-gate "));
    let parse = |line: &str| {
        let command = line.split([';', '#', '>', '|']).next().unwrap();
        let words = shlex::split(command).unwrap();
        Cli::try_parse_from([PROGRAM.into()].into_iter().chain(words))
            .map_err(|error| format!("{line}: {error}"))
            .unwrap();
    };
    lines.map(parse).count()
}

#[test]
fn every_help_has_an_example_that_parses() {
    Cli::command().debug_assert();
    let mut commands = vec![Cli::command()];
    while let Some(command) = commands.pop() {
        assert!(
            parse_examples(&command.get_after_help().unwrap_or_default().to_string()) > 0,
            "{}",
            command.get_name()
        );
        commands.extend(command.get_subcommands().cloned());
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    assert!(
        pages.filter_map(|page| std::fs::read_to_string(page).ok()).map(|text| parse_examples(&text)).sum::<usize>()
            > 15
    );
}

#[test]
fn the_help_lists_every_command_once_under_a_job_and_the_everyday_ones_first() {
    let mut listed: Vec<&str> = help::JOBS.iter().flat_map(|(_, names)| *names).copied().collect();
    let command = Cli::command();
    let mut all: Vec<&str> = command.get_subcommands().map(clap::Command::get_name).collect();
    listed.sort_unstable();
    all.sort_unstable();
    assert_eq!(listed, all);
    let text = help::grouped(Cli::command()).render_help().to_string();
    assert!(text.contains("<COMMAND>\n\nGate a project:\n  init  ") && text.contains("--config <FILE>"), "{text}");
}

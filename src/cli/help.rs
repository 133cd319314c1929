//! The list of commands in `--help`, by job. Clap has only one heading for them.

use clap::Command;

/// The everyday commands come first.
pub const JOBS: [(&str, &[&str]); 6] = [
    ("Gate a project", &["init", "check", "bless", "accept"]),
    ("Find a cause", &["profile", "bisect", "history"]),
    ("Report from CI", &["report", "comment", "merge", "record"]),
    ("Judge logs and other tools' results", &["compare", "audit", "sample"]),
    ("Plan capacity", &["sweep", "migrate", "execute", "batching"]),
    ("Set up a machine", &["doctor", "calibrate", "completions"]),
];

pub fn grouped(command: Command) -> Command {
    let (heading, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let width = command.get_subcommands().map(|subcommand| subcommand.get_name().len()).max().unwrap_or(0);
    let mut list = String::new();
    for (job, names) in JOBS {
        list += &format!("{heading}{job}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default();
            list += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
        list += "\n";
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{options}{{after-help}}"))
}

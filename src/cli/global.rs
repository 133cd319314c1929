//! The options that every subcommand shares: where the config is, and how output looks.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use latency_gate_core::describe::Sides;
use latency_gate_core::judge::Verdict;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use serde::Serialize;

use crate::baseline::{self, BaselineFile};
use crate::ci::Event;
use crate::commands::Gate;
use crate::config::{self, Purpose};
use crate::error::{Error, Exit, Result};
use crate::record::jsonl;
use crate::report::model::Report;
use crate::report::{self, Audience, Block, terminal};
use crate::{console, files};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The config [default: the nearest thresholds.yaml, here or above]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The Cargo project to gate, if it is not the one around the config
    #[arg(long, global = true, value_name = "FILE")]
    pub manifest_path: Option<PathBuf>,
    /// The class of machine, which names the baseline file [default: the GPU's or CPU's model]
    #[arg(long, global = true, value_name = "NAME", value_parser = config::testbed_name)]
    pub testbed: Option<String>,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", env = "CARGO_TERM_COLOR", default_value = "auto")]
    color: clap::ColorChoice,
    /// What goes to stdout
    #[arg(long, global = true, value_name = "FORMAT", default_value = "human")]
    message_format: MessageFormat,
    /// Sets the synthetic prompts, arrivals, samples and the draws that compose routes
    #[arg(long, global = true, default_value_t = 0)]
    pub seed: u64,
    /// Also show every check's reason, drift, the machine, each side's distributions, and what routes are made of
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MessageFormat {
    Human,
    Json,
}

impl Global {
    pub fn apply_color(&self) {
        match self.color {
            clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
            clap::ColorChoice::Always => anstream::ColorChoice::Always,
            clap::ColorChoice::Never => anstream::ColorChoice::Never,
        }
        .write_global();
    }

    /// Where a new config goes.
    pub fn config_here(&self) -> PathBuf {
        let folder = self.manifest_path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        self.config.clone().unwrap_or_else(|| folder.join(config::DEFAULT_FILE))
    }

    /// The search ends at a repository's root, above which a config is another project's.
    pub fn config(&self) -> PathBuf {
        let here = self.config_here();
        if self.config.is_some() || here.exists() {
            return here;
        }
        let Ok(absolute) = std::path::absolute(&here).map(|path| files::normalize(&path)) else { return here };
        for folder in absolute.ancestors().skip(1) {
            if folder.join(config::DEFAULT_FILE).exists() {
                return folder.join(config::DEFAULT_FILE);
            } else if folder.join(".git").exists() {
                break;
            }
        }
        here
    }

    pub fn plan_for(&self, purpose: Purpose) -> Result<Plan> {
        config::load(&self.config(), purpose)
    }

    /// The config, for a command that will build and run what it names.
    pub fn plan(&self) -> Result<Plan> {
        Event::from_environment()?.map_or(Ok(()), |event| event.require_unprivileged())?;
        let mut plan = self.plan_for(Purpose::Measure)?;
        if let Some(path) = &self.manifest_path {
            let manifest = path
                .canonicalize()
                .map_err(|error| Error::reading(path, error).next("give `--manifest-path` a Cargo.toml"))?;
            plan.manifest_path = Some(files::relative(&manifest, plan.folder()));
        }
        Ok(plan)
    }

    pub fn gate(&self, plan: Plan) -> Result<Gate> {
        Gate::new(Plan { testbed: self.testbed.clone().or(plan.testbed), ..plan }, self.seed)
    }

    /// Refuses an output that would take the place of a config or a baseline, this gate's or another's.
    pub fn require_replaceable(&self, output: &Path) -> Result<()> {
        if files::is_stream(output) {
            return Ok(());
        }
        let resolved = |path: &Path| files::resolved(path).map_err(|error| Error::writing(path, error));
        let (output_file, config_file) = (resolved(output)?, self.config());
        let text = files::read_text(output).unwrap_or_default();
        let is_config =
            text.len() as u64 <= files::LARGEST_CONFIG && config::parse(&text, output, Purpose::JudgeRecords).is_ok();
        let kind = if output_file == resolved(&config_file)? || is_config {
            "a config, and would be replaced"
        } else if BaselineFile::parse(&text, output).is_ok() {
            "a baseline, and would be replaced"
        } else if config_file.exists()
            && output_file.starts_with(resolved(&config_file.with_file_name(baseline::FOLDER))?)
        {
            "among the baselines, where it would be taken for one"
        } else {
            return Ok(());
        };
        Err(Error::input(format!("{} is {kind}", output.display())).next("write to another file"))
    }

    pub fn wants_json(&self) -> bool {
        self.message_format == MessageFormat::Json
    }

    /// Prints a command's result, as JSON or for people.
    pub fn show(&self, result: &impl Serialize, blocks: &[Block]) -> Result<()> {
        print(&if self.wants_json() {
            json(result)?
        } else {
            console::as_invoked(&terminal::render(blocks, self.verbose))
        })
    }

    pub fn show_verdict(&self, report: &Report) -> Result<()> {
        let audience = if self.verbose { Audience::Analyst } else { Audience::Developer };
        self.show(report, &report::of_verdict(report, audience))
    }

    pub fn fail(&self, error: &Error) -> Exit {
        console::error(error);
        if self.wants_json() {
            // The error has been shown, and a second one about stdout would only hide it.
            let _ = self.show(&Report::of_error(error.to_string()), &[]);
        }
        error.exit
    }
}

/// The options of every command that gives a verdict.
#[derive(clap::Args)]
pub struct Judging {
    /// Exit with 4 when a check is inconclusive, and enforce budgets on any testbed
    #[arg(long)]
    pub strict: bool,
    /// Also write the JSON report here, even after an error
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Judging {
    /// Refuses an `--out` that would replace one of the files to be judged.
    pub fn spare(&self, inputs: &[&Path]) -> Result<()> {
        self.out.as_ref().map_or(Ok(()), |out| files::require_apart(out, inputs))
    }

    /// Runs `judge`, and saves and shows its report.
    pub fn show(&self, global: &Global, judge: impl FnOnce() -> Result<Report>) -> Result<Report> {
        self.out.iter().try_for_each(|path| global.require_replaceable(path))?;
        let save =
            |report: &Report| self.out.as_ref().map_or(Ok(()), |path| files::write_atomically(path, &json(report)?));
        // An interrupted run must not leave an earlier run's pass behind. It also shows a bad path before the long part.
        if self.out.as_ref().is_some_and(|path| !files::is_stream(path)) {
            save(&Report::of_error("the gate was interrupted before a verdict".into()))?;
        }
        let report = judge().inspect_err(|error| drop(save(&Report::of_error(error.to_string()))))?;
        save(&report)?;
        global.show_verdict(&report)?;
        Ok(report)
    }

    /// The same, and gives the verdict's exit code.
    pub fn conclude(&self, global: &Global, judge: impl FnOnce() -> Result<Report>) -> Result<Exit> {
        let report = self.show(global, judge)?;
        // A shard may have had only scenarios for routes.
        let is_idle_shard =
            matches!(&report, Report::Check(check) if check.shard.is_some() && check.outcome.checks.is_empty());
        Ok(match report.outcome().verdict {
            Verdict::Pass => Exit::Pass,
            Verdict::Regression => Exit::Regression,
            Verdict::Error => {
                report.outcome().error.iter().for_each(console::error);
                Exit::CouldNotMeasure
            }
            Verdict::Inconclusive if is_idle_shard => Exit::Pass,
            Verdict::Inconclusive if self.strict => Exit::Inconclusive,
            Verdict::Inconclusive => {
                console::warn("the verdict is inconclusive; `--strict` makes that a failure");
                Exit::Pass
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Keeping {
    /// Write baseline.jsonl and candidate.jsonl into this folder
    #[arg(long, value_name = "FOLDER")]
    records: Option<PathBuf>,
}

impl Keeping {
    /// The verdict stands whether or not its records could be kept.
    pub fn keep(&self, records: &Sides<Vec<Record>>) {
        let Some(folder) = &self.records else { return };
        for (name, records) in [("baseline.jsonl", &records.baseline), ("candidate.jsonl", &records.candidate)] {
            jsonl::write(&folder.join(name), records.as_deref().unwrap_or_default()).unwrap_or_else(console::warn);
        }
    }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|json| json + "\n").map_err(Error::measure)
}

/// A reader that has seen enough and closed the pipe is no error.
pub fn print(text: &str) -> Result<()> {
    console::end_progress();
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::writing(Path::new("to stdout"), error))
        }
        _ => Ok(()),
    }
}

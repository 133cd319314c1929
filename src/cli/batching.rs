use std::path::{Path, PathBuf};

use latency_gate_core::batching::simulate::simulate;
use latency_gate_core::batching::tune::{Budget, Tuning, tune};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::{Global, example};
use crate::error::Result;
use crate::input::mapping::{self, BATCHING_FIELDS, Mapping, Mappings};
use crate::record::{jsonl, simulated};
use crate::report::batching as report;
use crate::workload::{Files, arrivals, trace};
use crate::{files, input, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run arrivals through a config's batcher, in simulated time
    #[command(
        after_help = example("batching simulate config.pbtxt --arrivals times.txt --costs costs.csv --out records.jsonl")
    )]
    Simulate {
        #[command(flatten)]
        inputs: Inputs,

        /// Write every request's record here; its ttft_ms is the whole latency
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,

        /// The scenario that the records are named for
        #[arg(long, value_name = "NAME", default_value = "simulated")]
        scenario: String,
    },
    /// Search the delay, the sizes and the instance count for a load and a budget
    #[command(
        after_help = example("batching tune config.pbtxt --rate 80/s --costs costs.csv --budget p99=250ms")
    )]
    Tune {
        #[command(flatten)]
        inputs: Inputs,

        /// The limit on the whole latency, such as p99=250ms
        #[arg(long, value_name = "STATISTIC=TIME", value_parser = budget)]
        budget: Budget,

        /// The most instances to try
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=64))]
        max_instances: u8,
    },
}

#[derive(clap::Args)]
pub struct Inputs {
    /// Triton's config.pbtxt
    #[arg(value_name = "CONFIG.pbtxt")]
    pbtxt: PathBuf,

    /// CSV with the columns batch_size,ms, as `profile --costs` writes it
    #[arg(long, value_name = "FILE")]
    costs: PathBuf,

    /// One time in ms a line, or a trace with a column of times
    #[arg(long, value_name = "FILE", required_unless_present = "rate", conflicts_with_all = ["rate", "requests"])]
    arrivals: Option<PathBuf>,

    /// Where the arrivals have their time, or the costs their batch_size or cost
    #[arg(long = "column", value_name = "FIELD=COLUMN[:UNIT]", value_parser = column)]
    columns: Vec<Mapping>,

    /// Plays the arrivals so many times as fast
    #[arg(long, default_value = "1", value_parser = units::factor)]
    scale: f64,

    /// Poisson arrivals at this rate, such as 80/s
    #[arg(long, value_parser = units::per_second)]
    rate: Option<f64>,

    /// How many arrive at --rate
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=20_000_000))]
    requests: u32,
}

fn column(text: &str) -> std::result::Result<Mapping, String> {
    mapping::parse(text, BATCHING_FIELDS)
}

fn budget(text: &str) -> std::result::Result<Budget, String> {
    let (statistic, limit) = text.split_once('=').ok_or("write a statistic and a time, as in `p99=250ms`")?;
    Ok(Budget { statistic: units::statistic(&statistic.trim().to_lowercase())?, limit_ms: units::milliseconds(limit)? })
}

impl Inputs {
    fn mappings(&self) -> Mappings<'_> {
        Mappings::from_options(&self.columns)
    }

    /// From the first.
    fn arrivals_ms(&self, seed: u64) -> Result<Vec<f64>> {
        let times = match &self.arrivals {
            Some(path) => trace::read(path, Files::in_folder(Path::new("")), self.mappings())?
                .iter()
                .map(|arrival| arrival.at_ms)
                .collect(),
            None => arrivals::poisson_ms(
                self.rate.unwrap_or(1.0),
                self.requests as usize,
                &mut ChaCha8Rng::seed_from_u64(seed),
            ),
        };
        Ok(times.iter().map(|time| (time - times[0]) / self.scale).collect())
    }
}

#[derive(Serialize)]
struct Labelled<'a, T> {
    simulated: bool,
    warnings: &'a [String],
    #[serde(flatten)]
    figures: T,
}

#[derive(Serialize)]
struct Tuned<'a> {
    #[serde(flatten)]
    tuning: &'a Tuning,
    /// The best settings, as the block to paste.
    pbtxt: String,
}

impl Command {
    pub fn run(self, global: &Global) -> Result<()> {
        let (Self::Simulate { inputs, .. } | Self::Tune { inputs, .. }) = &self;
        let (settings, warnings) = &input::batching::settings(&inputs.pbtxt)?;
        let (costs, arrivals) =
            (input::batching::costs(&inputs.costs, inputs.mappings())?, inputs.arrivals_ms(global.seed)?);
        match &self {
            Self::Simulate { out, scenario, .. } => {
                let run = simulate(settings, &arrivals, &costs)?;
                if let Some(path) = out {
                    files::require_apart(
                        path,
                        &[&inputs.pbtxt, &inputs.costs, inputs.arrivals.as_ref().unwrap_or(&inputs.costs)],
                    )?;
                    global.require_replaceable(path)?;
                    jsonl::write(path, simulated::records(&run, scenario))?;
                }
                let figures = &run.figures();
                global.show(&Labelled { simulated: true, warnings, figures }, &report::of_simulation(figures, warnings))
            }
            Self::Tune { budget, max_instances, .. } => {
                let figures = &tune(settings, &arrivals, &costs, *budget, usize::from(*max_instances))?;
                let tuned = Tuned { tuning: figures, pbtxt: crate::batching::to_pbtxt(&figures.best.settings) };
                global.show(
                    &Labelled { simulated: true, warnings, figures: tuned },
                    &report::of_tuning(figures, warnings),
                )
            }
        }
    }
}

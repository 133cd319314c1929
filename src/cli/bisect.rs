use clap::builder::RangedU64ValueParser;
use latency_gate_core::metric::CheckName;

use super::Global;
use super::global::Judging;
use crate::checkout::Range;
use crate::commands::bisect::{self, Options};
use crate::error::{Exit, Result};
use crate::report::model::{BisectResult, Report};
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// The last commit known to be fast and one that is slow; the second is HEAD if left out
    #[arg(value_name = "GOOD..BAD")]
    range: Range,
    /// Look only at this scenario, and the routes that call no other; may be repeated
    #[arg(long = "scenario", value_name = "NAME")]
    scenarios: Vec<String>,
    /// Follow this check [default: the one that got slowest]
    #[arg(long, value_name = "NAME", value_parser = units::check_name)]
    check: Option<CheckName>,
    /// A slowdown of the whole range that is not worth following [default: the config's]
    #[arg(long, value_name = "PERCENT", value_parser = units::percentage)]
    tolerance: Option<f64>,
    /// The most commits that are loaded together
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = RangedU64ValueParser::<usize>::new().range(3..=16))]
    at_once: usize,
    /// Begin anew, although an interrupted search could go on
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let Self { range, scenarios, check, tolerance, at_once, restart, judging } = self;
        let report = judging.show(global, || {
            let gate = global.gate(global.plan()?)?.with_only(&scenarios)?;
            bisect::bisect(&gate, &Options { range, check, tolerance, at_once, restart })
        })?;
        let is_undecided = matches!(report, Report::Bisect(report) if report.bisect.result == BisectResult::Undecided);
        Ok(if is_undecided && judging.strict { Exit::Inconclusive } else { Exit::Pass })
    }
}

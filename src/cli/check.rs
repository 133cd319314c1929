use latency_gate_core::judge::Verdict;
use latency_gate_core::plan::Plan;
use latency_gate_core::shard::Shard;

use super::Global;
use super::global::{Judging, Keeping};
use crate::ci::{Event, variables};
use crate::commands::check::{self, Options, PullRequest};
use crate::commands::{Gate, Measured};
use crate::error::{Error, Exit, Result};
use crate::report::model::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Compare with this branch, tag or commit, in place of the blessed one
    #[arg(long, value_name = "REF", conflicts_with = "stored")]
    base: Option<String>,
    /// Compare with the baseline's stored numbers, without replaying it
    #[arg(long)]
    stored: bool,
    /// Judge as a pull request into REF: by its thresholds, against its code and against its baseline
    /// [default: from the CI service's event or variables]
    #[arg(long, value_name = "REF")]
    pull_request_base: Option<String>,
    /// Whether drift of the machine fails a check [default: the config's `drift`]
    #[arg(long, value_name = "ACTION", value_parser = ["warn", "fail"])]
    drift: Option<String>,
    /// Measure only this machine's share of the scenarios, for `merge` to judge
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Measure only this scenario, and the routes that call no other; may be repeated
    #[arg(long = "scenario", value_name = "NAME", conflicts_with = "shard")]
    scenarios: Vec<String>,
    /// For `git bisect run`: exit with 125, which skips the commit, unless it passes or fails
    #[arg(long)]
    git_bisect: bool,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    judging: Judging,
}

fn shard(text: &str) -> std::result::Result<Shard, &'static str> {
    let parse = || {
        let (index, count) = text.split_once('/')?;
        Some(Shard { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
    };
    parse().filter(|shard| shard.is_sound()).ok_or("write it as `2/3`, counting from 1")
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if !self.git_bisect {
            return self.judging.conclude(global, || self.check(global));
        }
        let verdict = self.judging.show(global, || self.check(global)).map(|report| report.outcome().verdict);
        Ok(match verdict {
            Ok(Verdict::Pass) => Exit::Pass,
            Ok(Verdict::Regression) => Exit::Regression,
            Ok(Verdict::Inconclusive | Verdict::Error) => Exit::Skip,
            Err(error) => {
                global.fail(&error);
                Exit::Skip
            }
        })
    }

    fn check(&self, global: &Global) -> Result<Report> {
        let own = global.plan()?;
        let event = Event::from_environment()?;
        let base = match (&self.pull_request_base, &event) {
            (None, Some(event)) => event.base(own.folder())?,
            (named, _) => named.clone().or_else(|| variables::base(own.folder())),
        };
        let mut pull_request = base.map(|base| PullRequest::open(&own, &base, global.config.is_some())).transpose()?;
        let mut gate = self.gate(global, &own, pull_request.as_ref())?;
        if pull_request.as_mut().is_some_and(|pull_request| pull_request.narrow_to(&gate.testbed)) {
            gate = self.gate(global, &own, pull_request.as_ref())?;
        }
        let options = Options {
            base: self.base.clone(),
            pull_request,
            before_push: event.and_then(|event| event.before_push(own.folder())),
            stored: self.stored,
            strict: self.judging.strict,
            require_drift: self.drift.is_some() && gate.plan.fail_on_drift,
            is_bisecting: self.git_bisect,
        };
        let outcome = check::check(&gate, &options);
        let Measured { report, records } = outcome.map_err(|error| explained(error, options.pull_request.as_ref()))?;
        self.keeping.keep(&records);
        Ok(report)
    }

    fn gate(&self, global: &Global, own: &Plan, pull_request: Option<&PullRequest>) -> Result<Gate> {
        let mut plan = pull_request.map_or_else(|| own.clone(), PullRequest::plan);
        plan.fail_on_drift = self.drift.as_ref().map_or(plan.fail_on_drift, |action| action == "fail");
        let gate = global.gate(plan).map_err(|error| explained(error, pull_request))?;
        gate.on_shard(self.shard).with_only(&self.scenarios)
    }
}

fn explained(error: Error, pull_request: Option<&PullRequest>) -> Error {
    match pull_request {
        Some(pull_request) => pull_request.explain(error),
        None => error,
    }
}

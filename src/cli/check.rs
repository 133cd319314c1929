use latency_gate_core::shard::Shard;

use super::Global;
use super::global::{Judging, Keeping};
use crate::error::{Exit, Result};
use crate::gate::Measured;
use crate::gate::check::{self, Options, PullRequest};
use crate::github::Event;
use crate::report::model::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Compare with this branch, tag or commit, in place of the blessed one
    #[arg(long, value_name = "REF", conflicts_with = "stored")]
    base: Option<String>,
    /// Compare with the baseline's stored numbers, without replaying it
    #[arg(long)]
    stored: bool,
    /// Judge as a pull request into REF: by its thresholds and baselines, and not for what it already carries
    /// [default: from the workflow's event]
    #[arg(long, value_name = "REF")]
    pull_request_base: Option<String>,
    /// Whether drift of the machine fails a check [default: the config's `drift`]
    #[arg(long, value_name = "ACTION", value_parser = ["warn", "fail"])]
    drift: Option<String>,
    /// Measure only this machine's share of the scenarios, for `merge` to judge
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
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
        self.judging.conclude(global, || self.check(global))
    }

    fn check(&self, global: &Global) -> Result<Report> {
        let own = global.plan()?;
        let base = match (&self.pull_request_base, Event::from_environment()?) {
            (None, Some(event)) => event.base(own.folder())?,
            (named, _) => named.clone(),
        };
        let pull_request = base.map(|base| PullRequest::open(&own, &base, global.config.is_some())).transpose()?;
        let mut plan = pull_request.as_ref().map_or(own, PullRequest::plan);
        plan.fail_on_drift = self.drift.as_ref().map_or(plan.fail_on_drift, |action| action == "fail");
        let require_drift = self.drift.is_some() && plan.fail_on_drift;
        let options = Options {
            base: self.base.clone(),
            pull_request,
            stored: self.stored,
            strict: self.judging.strict,
            require_drift,
        };

        let gate = global.gate(plan).map(|gate| gate.on_shard(self.shard).under_its_blessed_name());
        let outcome = gate.and_then(|gate| check::check(&gate, &options));
        let Measured { report, records } =
            outcome.map_err(|error| options.pull_request.iter().fold(error, |error, found| found.explain(error)))?;
        self.keeping.keep(&records);
        Ok(report)
    }
}

//! `merge`: one verdict from every shard's report.

use latency_gate_core::describe::Details;
use latency_gate_core::note::Note;
use latency_gate_core::shard::{self, Part};

use crate::error::{Error, Result};
use crate::report::model::{CheckReport, Outcome, Report, ReportedCheck, WordedNote};

/// Each report comes with the name of its file.
pub fn merge(reports: Vec<(String, Report)>, strict: bool) -> Result<Report> {
    let mut shards = reports.into_iter().map(|(file, report)| as_shard(&file, report)).collect::<Result<Vec<_>>>()?;
    shards.sort_by_key(|(part, _)| part.shard.index);
    let (parts, outcomes): (Vec<Part>, Vec<Outcome>) = shards.into_iter().unzip();
    let routes = shard::judge_routes(&parts, strict)?;

    let of_scenarios = outcomes.iter().flat_map(|outcome| outcome.checks.clone());
    let checks = of_scenarios.chain(routes.iter().map(ReportedCheck::from)).collect();
    let partial = Note::Shard(parts[0].shard).kind();
    let notes = outcomes.iter().flat_map(|outcome| outcome.notes.clone()).filter(|note| note.kind != partial);
    let details = outcomes.iter().map(|outcome| outcome.details.clone()).reduce(join).unwrap_or_default();
    let Outcome { reference, config, commits, base, pull_request_base, .. } = outcomes[0].clone();
    let commits = commits.filter(|_| outcomes.iter().all(|outcome| outcome.commits.is_some()));
    let merged = Outcome {
        reference,
        config,
        commits,
        base,
        pull_request_base,
        ..Outcome::of_results(checks, WordedNote::distinct(notes), details)
    };
    Ok(Report::of_check(merged, None))
}

fn as_shard(file: &str, report: Report) -> Result<(Part, Outcome)> {
    if let Some(error) = report.error() {
        return Err(Error::measure(format!("the shard in {file} could not be checked: {error}")));
    }
    if let Report::Check(report) = report
        && let CheckReport { outcome, shard: Some(part) } = *report
    {
        return Ok((part, outcome));
    }
    Err(Error::input(format!("{file} is not a shard's report")).next("write it with `check --shard I/N --out FILE`"))
}

fn join(mut all: Details, more: Details) -> Details {
    all.scenarios.extend(more.scenarios);
    all.targets.extend(more.targets);
    all.routes.extend(more.routes);
    all.positions.extend(more.positions);
    all.explanations.extend(more.explanations);
    all.differences.extend(more.differences);
    all.differences.sort();
    all.differences.dedup();
    all.seconds = all.seconds.into_iter().chain(more.seconds).reduce(f64::max);
    all.explaining_seconds = all.explaining_seconds.into_iter().chain(more.explaining_seconds).reduce(f64::max);
    all
}

//! `compare`: a verdict on two sides' result files, whoever wrote them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use latency_gate_core::describe;
use latency_gate_core::judge::{Baseline, CheckResult, Comparison, Finding, Repeats};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::{Plan, Scenario};
use latency_gate_core::record::{Records, Tool};
use latency_gate_core::route;
use latency_gate_core::stats::looks::Looks;

use crate::config::Select;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::record::import::{self, Imported};
use crate::record::runs::{self, Run};
use crate::record::setup;
use crate::report::model::{Outcome, ReferenceKind, Report};
use crate::report::words;

pub struct Options<'a> {
    /// Files and folders, of the baseline and of the candidate.
    pub sides: [&'a [PathBuf]; 2],
    pub paired: bool,
    /// The settings in which the sides are meant to differ.
    pub varied: &'a [String],
    pub seed: u64,
}

pub fn compare(mut plan: Plan, options: &Options) -> Result<Report> {
    plan.require_checks()?;
    let read = |paths| runs::read(paths, |tool, source| imported(tool, source, &plan));
    let ((before, of_baseline), (after, of_candidate)) = (read(options.sides[0])?, read(options.sides[1])?);
    if options.paired && before.len().max(after.len()) > 1 {
        return Err(Error::input(
            "`--paired` matches the requests of one run with those of another, and a side has several",
        )
        .next("give each side one file, or leave `--paired` out"));
    }
    let differences = setup::require_same([&before, &after], options.varied)?;
    add_variants(&mut plan, &before);

    let all = || before.iter().chain(&after);
    let records = || all().flat_map(|run| &run.imported.records);
    let tools: Vec<Tool> = all().filter_map(|run| run.tool).collect();
    // llama-bench gives either time only where it was asked to.
    let is_absent = |metric: Metric| metric.is_time() && records().all(|record| record.lacks(metric));
    let beyond = set_aside(&mut plan, &tools, |tool, metric| tool == Tool::LlamaBench && is_absent(metric))?;
    let is_of_a_route = |name: &str| plan.routes.iter().any(|own| route::is_part_of(&own.name, name));
    let named = BTreeSet::from_iter(records().map(|record| record.scenario.as_str()));
    let unknown = named.into_iter().filter(|name| plan.scenario(name).is_none() && !is_of_a_route(name));
    let mut notes: Vec<Note> = unknown.map(|name| Note::ScenarioUnknown { scenario: name.into() }).collect();
    notes.extend(tools.iter().map(|&tool| Note::Imported { tool, lines_are_places: false }));
    notes.extend(of_baseline.into_iter().chain(of_candidate).chain(all().flat_map(|run| run.imported.notes.clone())));
    notes.extend([&before, &after].into_iter().flat_map(|runs| runs::scattered(runs)));
    notes.extend(setup::unstated([&before, &after]).into_iter().chain(setup::not_varied(options.varied, &differences)));
    notes.extend(all().any(|run| run.tool != before[0].tool).then_some(Note::DifferentTools));

    // A setting that is varied on purpose may change the number of requests.
    let mut cut_short =
        if differences.is_empty() { runs::shorter_than_baseline([&before, &after]) } else { BTreeMap::new() };
    cut_short.extend(runs::cut_short([&before, &after]));
    let pooled = [&before, &after].map(|runs| (runs.len() > 1).then(|| Records::from(runs::pooled(runs))));
    let [before, after] =
        [before, after].map(|runs| Vec::from_iter(runs.into_iter().map(|run| Records::from(run.imported.records))));
    let graphs = plan.graphs();
    let [baseline, candidate] = [(&pooled[0], &before), (&pooled[1], &after)]
        .map(|(pooled, runs)| pooled.as_ref().unwrap_or(&runs[0]).observe(&graphs));
    let (reference, kind) = match options.paired {
        true => (Baseline::Paired(baseline), ReferenceKind::Paired),
        false => (
            Baseline::Unpaired { runs: Runs { records: &before, graphs: &graphs }, machine_change: 0.0 },
            ReferenceKind::Unpaired,
        ),
    };
    let repeats = Some(Repeats { pooled_baseline: baseline, of_candidate: Runs { records: &after, graphs: &graphs } });
    let comparison =
        Comparison { repeats, ..Comparison::new(&plan, reference, candidate, Looks::once(), options.seed) };
    let mut results = comparison.judge_all()?;
    for result in &mut results {
        let scenarios = candidate.scenarios_in(comparison.subject(&result.subject));
        let findings = Vec::from_iter(scenarios.into_iter().filter_map(|name| cut_short.get(name).cloned()));
        result.findings.extend(findings);
    }
    results.extend(beyond);
    let details = describe::Details { differences, ..describe::details(&comparison) };
    notes.extend(describe::notes(&comparison, &details));
    Ok(Report::of_check(Outcome::new(&results, &notes, details).against(kind), None))
}

pub(super) fn imported(tool: Tool, source: Source, plan: &Plan) -> Result<Vec<Imported>> {
    let names: Vec<&str> = plan.written_scenarios().map(|scenario| scenario.name.as_str()).collect();
    import::read(tool, source, &names, plan.scenario_meant(None).map(|scenario| scenario.name.as_str()))
}

/// A further test of a scenario's shape is held to that scenario's checks.
fn add_variants(plan: &mut Plan, baseline: &[Run]) {
    let variants = BTreeMap::from_iter(baseline.iter().flat_map(|run| &run.imported.variants));
    for (name, like) in variants {
        let scenario = plan.scenario(like).map(|like| Scenario { name: name.clone(), ..like.clone() });
        plan.scenarios.extend(scenario);
    }
}

/// Takes the checks that the tools' files cannot support out of the plan, and gives them as undecided results.
pub(super) fn set_aside(
    plan: &mut Plan,
    tools: &[Tool],
    lacks: impl Fn(Tool, Metric) -> bool,
) -> Result<Vec<CheckResult>> {
    let mut beyond = Vec::new();
    for (subject, checks) in plan.subjects_mut() {
        checks.retain(|check| {
            let metric = check.name.metric;
            let Some(&tool) = tools.iter().find(|&&tool| !tool.gives(metric) || lacks(tool, metric)) else {
                return true;
            };
            beyond.push(CheckResult::unmeasured(subject, check, Finding::BeyondTool { tool, metric }));
            false
        });
    }
    match beyond.first().and_then(words::reason) {
        Some(why) if plan.require_checks().is_err() => {
            Err(Error::measure(format!("no check can be judged: {why}")).next("add a check of `ttft` or `tpot`"))
        }
        _ => Ok(beyond),
    }
}

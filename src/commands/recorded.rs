//! `compare`: a verdict on two files, whoever wrote them.

use std::collections::BTreeSet;
use std::path::Path;

use latency_gate_core::describe;
use latency_gate_core::judge::{Baseline, CheckResult, Comparison, Finding};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::{Records, Tool};
use latency_gate_core::route;
use latency_gate_core::stats::looks::Looks;

use crate::config::Select;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::record::import::{self, Imported};
use crate::record::jsonl;
use crate::report::model::{Outcome, ReferenceKind, Report};
use crate::report::words;

pub fn compare(mut plan: Plan, [baseline, candidate]: [&Path; 2], paired: bool, seed: u64) -> Result<Report> {
    plan.require_checks()?;
    let (baseline_tool, Imported { records: before, notes: of_baseline }) = read(baseline, &plan)?;
    let (candidate_tool, Imported { records: after, notes: of_candidate }) = read(candidate, &plan)?;
    let tools: Vec<Tool> = baseline_tool.into_iter().chain(candidate_tool).collect();
    // llama-bench gives either time only where it was asked to.
    let is_absent = |metric: Metric| metric.is_time() && before.iter().chain(&after).all(|record| record.lacks(metric));
    let beyond = set_aside(&mut plan, &tools, |tool, metric| tool == Tool::LlamaBench && is_absent(metric))?;

    let [before, after] = [before, after].map(Records::from);
    let (graphs, looks) = (plan.graphs(), Looks::once());
    let (baseline, kind) = if paired {
        (Baseline::Paired(before.observe(&graphs)), ReferenceKind::Paired)
    } else {
        let runs = Runs { records: std::slice::from_ref(&before), graphs: &graphs };
        (Baseline::Unpaired { runs, machine_change: 0.0 }, ReferenceKind::Unpaired)
    };
    let comparison = Comparison::new(&plan, baseline, after.observe(&graphs), looks, seed);
    let mut results = comparison.judge_all()?;
    results.extend(beyond);

    let details = describe::details(&comparison);
    let named: BTreeSet<&str> =
        before.requests.iter().chain(&after.requests).map(|record| record.scenario.as_str()).collect();
    let is_of_a_route = |name: &str| plan.routes.iter().any(|own| route::is_part_of(&own.name, name));
    let unknown = named.into_iter().filter(|name| plan.scenario(name).is_none() && !is_of_a_route(name));
    let mut notes: Vec<Note> = unknown.map(|name| Note::ScenarioUnknown { scenario: name.into() }).collect();
    notes.extend(describe::notes(&comparison, &details));
    notes.extend(tools.into_iter().map(|tool| Note::Imported { tool, lines_are_places: false }));
    notes.extend(of_baseline.into_iter().chain(of_candidate));
    if baseline_tool != candidate_tool {
        notes.push(Note::DifferentTools);
    }
    Ok(Report::of_check(Outcome::new(&results, &notes, details).against(kind), None))
}

fn read(file: &Path, plan: &Plan) -> Result<(Option<Tool>, Imported)> {
    let source = Source::open(file)?;
    Ok(match import::tool_of(&source) {
        Some(tool) => (Some(tool), imported(tool, source, plan)?),
        None => (None, Imported { records: jsonl::read(source)?, notes: Vec::new() }),
    })
}

pub(super) fn imported(tool: Tool, source: Source, plan: &Plan) -> Result<Imported> {
    let names: Vec<&str> = plan.written_scenarios().map(|scenario| scenario.name.as_str()).collect();
    import::read(tool, source, &names, plan.scenario_meant(None).map(|scenario| scenario.name.as_str()))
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

//! `compare` and `audit`: verdicts on files, whoever wrote them.

use std::collections::BTreeSet;
use std::path::Path;

use latency_gate_core::audit::{Audited, Auditor, Shares};
use latency_gate_core::describe;
use latency_gate_core::judge::{Baseline, CheckResult, Comparison, Finding};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::observations::Runs;
use latency_gate_core::plan::Plan;
use latency_gate_core::record::{Record, Records, Tool};
use latency_gate_core::stats::looks::Looks;

use crate::config::Select;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::input::mapping::Mapping;
use crate::record::import::{self, Imported};
use crate::record::{jsonl, log};
use crate::report::model::{AuditReport, Outcome, ReferenceKind, Report};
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
    let unknown = named.into_iter().filter(|name| plan.scenario(name).is_none());
    let mut notes: Vec<Note> = unknown.map(|name| Note::ScenarioUnknown { scenario: name.into() }).collect();
    notes.extend(describe::notes(&comparison, &details));
    notes.extend(tools.into_iter().map(|tool| Note::Imported { tool, lines_are_places: false }));
    notes.extend(of_baseline.into_iter().chain(of_candidate));
    if baseline_tool != candidate_tool {
        notes.push(Note::DifferentTools);
    }
    Ok(Report::of_check(Outcome::new(&results, &notes, details).against(kind), None))
}

/// A log is never held in memory whole.
pub fn audit(mut plan: Plan, file: &Path, mappings: &[Mapping], window_ms: Option<f64>) -> Result<Report> {
    let source = Source::open(file)?;
    let tool = if mappings.is_empty() { import::tool_of(&source) } else { None };
    let beyond = set_aside(&mut plan, tool.as_slice(), |_, _| false)?;

    let mut auditor = Auditor::new(&plan, window_ms)?;
    let mut add = |line: usize, record: Record| {
        let scenario = if record.scenario.is_empty() { &plan.scenario_meant(None)?.name } else { &record.scenario };
        Ok(auditor.add(scenario, line, &record)?)
    };
    let mut of_import = Vec::new();
    match tool {
        Some(tool) => {
            let Imported { records, notes } = imported(tool, source, &plan)?;
            of_import = notes;
            records.into_iter().try_for_each(|record| add(record.request + 1, record))
        }
        None if mappings.is_empty() && holds_records(&source) => jsonl::stream(source, add),
        None => log::stream(source, mappings, add),
    }?;
    let audited = auditor.finish(Shares::Bounded).map_err(|refusal| Error::from(refusal).during(file.display()));
    let Audited { mut results, mut notes, details, audits } = audited?;
    results.extend(beyond);
    notes.extend(tool.map(|tool| Note::Imported { tool, lines_are_places: true }));
    notes.extend(of_import);
    Ok(Report::Audit(AuditReport {
        outcome: Outcome::new(&results, &notes, details).against(ReferenceKind::None),
        audits,
    }))
}

fn holds_records(source: &Source) -> bool {
    let has_our_keys = source.has_key("scenario") && (source.has_key("gaps_ms") || source.has_key("round"));
    source.is_json() && has_our_keys && !log::has_own_outcomes(source)
}

fn read(file: &Path, plan: &Plan) -> Result<(Option<Tool>, Imported)> {
    let source = Source::open(file)?;
    Ok(match import::tool_of(&source) {
        Some(tool) => (Some(tool), imported(tool, source, plan)?),
        None => (None, Imported { records: jsonl::read(source)?, notes: Vec::new() }),
    })
}

fn imported(tool: Tool, source: Source, plan: &Plan) -> Result<Imported> {
    let names: Vec<&str> = plan.scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
    import::read(tool, source, &names, plan.scenario_meant(None).map(|scenario| scenario.name.as_str()))
}

/// Takes the checks that the tools' files cannot support out of the plan, and gives them as undecided results.
fn set_aside(plan: &mut Plan, tools: &[Tool], lacks: impl Fn(Tool, Metric) -> bool) -> Result<Vec<CheckResult>> {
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

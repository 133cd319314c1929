//! `compare` and `audit`: verdicts on files, whoever wrote them.

use std::path::Path;

use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;

use crate::config::Select;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::record::import::Tool;
use crate::record::jsonl;
use crate::record::log::{self, Mapping};
use crate::verdict::audit::Auditor;
use crate::verdict::{self, CheckResult, Note, Report};

fn import(tool: Tool, source: Source, plan: &Plan) -> Result<Vec<Record>> {
    let names: Vec<&str> = plan.scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
    tool.read(source, &names, plan.scenario_meant(None).map(|scenario| scenario.name.as_str()))
}

pub fn compare(plan: Plan, files: [&Path; 2], paired: bool, seed: u64) -> Result<Report> {
    plan.require_checks()?;
    let mut tools = Vec::new();
    let mut read = |path| {
        let source = Source::open(path)?;
        tools.push(Tool::of(&source));
        match tools[tools.len() - 1] {
            Some(tool) => import(tool, source, &plan),
            None => jsonl::read(source),
        }
    };
    let (baseline, candidate) = (read(files[0])?, read(files[1])?);
    let mut report = within_reach(plan, &tools, |plan| verdict::compare(plan, baseline, &candidate, paired, seed))?;
    if tools[0] != tools[1] {
        let message = "The two files are of different tools, whose clocks start and stop at other points.";
        report.notes.push(Note::warning("different_tools", message));
    }
    Ok(report)
}

/// A log is never held in memory whole.
pub fn audit(plan: Plan, file: &Path, mappings: &[Mapping], window_ms: Option<f64>) -> Result<Report> {
    let source = Source::open(file)?;
    let tool = Tool::of(&source).filter(|_| mappings.is_empty());
    within_reach(plan, &[tool], |plan| {
        let mut auditor = Auditor::new(plan, window_ms)?;
        let is_ours =
            source.is_json() && source.has_key("scenario") && (source.has_key("gaps_ms") || source.has_key("round"));
        match tool {
            Some(tool) => {
                import(tool, source, plan)?.iter().try_for_each(|record| auditor.add(record.request + 1, record))
            }
            None if is_ours && mappings.is_empty() && !log::has_own_outcomes(&source) => {
                jsonl::stream(source, |line, record| auditor.add(line, &record))
            }
            None => log::stream(source, mappings, |line, record| auditor.add(line, &record)),
        }?;
        auditor.finish().map_err(|error| error.during(file.display()))
    })
}

/// Judges the checks that the tools' files can support, and lists the others as undecided.
fn within_reach(mut plan: Plan, tools: &[Option<Tool>], judge: impl FnOnce(&Plan) -> Result<Report>) -> Result<Report> {
    let mut tools: Vec<Tool> = tools.iter().copied().flatten().collect();
    tools.dedup();
    let mut beyond = Vec::new();
    for (subject, checks) in plan.subjects_mut() {
        checks.retain(|check| {
            let why = tools.iter().find_map(|tool| tool.cannot_give(check.name.metric));
            beyond.extend(why.map(|why| CheckResult {
                line: check.line,
                ..CheckResult::undecided(subject, &check.name.to_string(), why)
            }));
            why.is_none()
        });
    }
    if let Some(CheckResult { reason: Some(why), .. }) = beyond.first().filter(|_| plan.require_checks().is_err()) {
        return Err(Error::measure(format!("no check can be judged: {why}")).next("add a check of `ttft` or `tpot`"));
    }
    let mut report = judge(&plan)?;
    report.checks.extend(beyond);
    report.verdict = verdict::worst(&report.checks);
    let order =
        if report.details.audits.is_empty() { "" } else { " A line is a request's place in the order of starts." };
    let imported =
        |tool: &Tool| Note::info("imported", format!("Read as {}'s results. {}.{order}", tool.name(), tool.caveat()));
    report.notes.extend(tools.iter().map(imported));
    Ok(report)
}

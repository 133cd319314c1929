//! `audit`: a production log or traces, against the config's budgets.

use std::collections::BTreeSet;
use std::path::Path;

use latency_gate_core::audit::{self, Audited, Auditor};
use latency_gate_core::judge::{Finding, Shares};
use latency_gate_core::metric::Metric;
use latency_gate_core::note::Note;
use latency_gate_core::plan::{Plan, Route, Scenario};
use latency_gate_core::record::Record;

use super::recorded::{imported, set_aside};
use crate::config::Select;
use crate::error::{Error, Result};
use crate::input::Source;
use crate::record::import;
use crate::record::jsonl;
use crate::record::log;
use crate::record::traces::{self, Call, Operation, Trace, Traces};
use crate::report::model::{AuditReport, Outcome, ReferenceKind, Report};

pub struct Options<'a> {
    pub table: log::Options<'a>,
    pub window_ms: Option<f64>,
}

pub fn audit(plan: Plan, file: &Path, options: &Options) -> Result<Report> {
    let source = Source::open(file)?;
    let is_a_table = options.table.are_given();
    let Audited { results, notes, details, audits } = match !is_a_table && traces::are_in(&source) {
        true => of_traces(&plan, &traces::read(source)?, file, options)?,
        false => of_requests(plan, source, is_a_table, options)?,
    };
    Ok(Report::Audit(AuditReport {
        outcome: Outcome::new(&results, &notes, details).against(ReferenceKind::None),
        audits,
    }))
}

fn finish(auditor: Auditor, file: &Path) -> Result<Audited> {
    auditor.finish(Shares::Bounded).map_err(|refusal| Error::from(refusal).during(file.display()))
}

/// A log is never held in memory whole.
fn of_requests(mut plan: Plan, source: Source, is_a_table: bool, options: &Options) -> Result<Audited> {
    let (file, tool) = (source.path.clone(), import::tool_of(&source).filter(|_| !is_a_table));
    let beyond = set_aside(&mut plan, tool.as_slice(), |_, _| false)?;
    let mut auditor = Auditor::new(&plan, options.window_ms)?;
    let mut add = |line: usize, record: Record| {
        let scenario = if record.scenario.is_empty() { &plan.scenario_meant(None)?.name } else { &record.scenario };
        Ok(auditor.add(scenario, line, &record)?)
    };
    let notes = match tool {
        Some(tool) => {
            let mut notes = vec![Note::Imported { tool, lines_are_places: true }];
            for run in imported(tool, source, &plan)? {
                let mut own = run.records.into_iter().filter(|record| !run.variants.contains_key(&record.scenario));
                own.try_for_each(|record| add(record.request + 1, record))?;
                notes.extend(run.notes);
                let names = Vec::from_iter(run.variants.into_keys());
                notes.extend((!names.is_empty()).then_some(Note::RunsNotChecked { names }));
            }
            notes
        }
        None if !is_a_table && holds_records(&source) => jsonl::stream(source, add).map(|()| Vec::new())?,
        None => log::stream(source, options.table, add)?,
    };
    let mut audited = finish(auditor, &file)?;
    for result in &mut audited.results {
        let Some((rate, audit)) = result.evidence.rate.as_ref().zip(audited.audits.get(&result.subject)) else {
            continue;
        };
        let hides_failures = |note: &Note| match note {
            Note::NoOutcomes { .. } => result.metric == Some(Metric::ErrorRate),
            Note::RowsWithoutStatus { count } => {
                Some((count + audit.failed) as f64 / audit.requests as f64) > rate.limit
            }
            _ => false,
        };
        if notes.iter().any(hides_failures) {
            result.findings.push(Finding::LogLacksOutcomes);
        }
    }
    audited.results.extend(beyond);
    audited.notes.extend(notes);
    Ok(audited)
}

fn holds_records(source: &Source) -> bool {
    let has_our_keys = source.has_key("scenario") && (source.has_key("gaps_ms") || source.has_key("round"));
    source.is_json() && has_our_keys && !log::has_own_outcomes(source)
}

/// A whole trace is a request of its route.
fn of_traces(plan: &Plan, traces: &Traces, file: &Path, options: &Options) -> Result<Audited> {
    let scenarios = Vec::from_iter(plan.written_scenarios().map(|scenario| scenario.name.as_str()));
    let named_scenario = |call: &Call| {
        let of_operation = if call.operation == Operation::Embedding { "embeddings" } else { "chat" };
        called(&scenarios, &[&call.name_with_model(), &call.name, of_operation])
    };
    let calls = || traces.all.iter().flat_map(|trace| &trace.calls);
    let generates = calls().any(|call| call.operation == Operation::Generation);
    let only_scenario = the_only(&scenarios).filter(|_| calls().all(|call| named_scenario(call).is_none()));
    let scenario_of = |call: &Call| {
        let by_default = only_scenario.filter(|_| !generates || call.operation == Operation::Generation);
        named_scenario(call).or(by_default).map_or_else(|| call.name.clone(), str::to_owned)
    };

    let has_a_budget = |route: &&Route| route.checks.iter().any(audit::applies);
    let routes = Vec::from_iter(plan.routes.iter().map(|route| route.name.as_str()));
    let named_route = |trace: &Trace| called(&routes, &[&trace.name, &format!("{}-route", trace.name)]);
    let only_route = the_only(&routes).filter(|_| traces.all.iter().all(|trace| named_route(trace).is_none()));
    // A request may fail before its first call.
    let with_calls = traces.all.iter().filter(|trace| !trace.calls.is_empty());
    let names_with_calls = BTreeSet::from_iter(with_calls.map(|trace| &trace.name));
    let mut without_a_route = Vec::new();

    let as_scenario = |route: &Route| Scenario {
        name: route.name.clone(),
        requests: None,
        checks: route.checks.clone(),
        sla: None,
        capacity: None,
    };
    let mut subjects = plan.clone();
    subjects.scenarios.extend(plan.routes.iter().filter(has_a_budget).map(as_scenario));
    subjects.routes.retain(|route| !has_a_budget(&route));
    let mut auditor = Auditor::new(&subjects, options.window_ms)?;
    for (number, trace) in (1..).zip(&traces.all) {
        for call in &trace.calls {
            let scenario = scenario_of(call);
            // A call that has a route's name is not a run of it.
            auditor.add(
                &if routes.contains(&&*scenario) { format!("{scenario} (call)") } else { scenario },
                number,
                &call.record,
            )?;
        }
        let may_call = names_with_calls.contains(&trace.name);
        match named_route(trace).or(only_route.filter(|_| may_call)) {
            Some(route) => auditor.add(route, number, &trace.record(|call| call.name.clone()))?,
            None => without_a_route.extend(may_call.then_some(&trace.name)),
        }
    }
    let mut audited = finish(auditor, file)?;
    for worst in audited.audits.values_mut().flat_map(|audit| &mut audit.worst) {
        worst.trace = traces.all.get(worst.line - 1).map(|trace| trace.id.clone());
    }
    audited.notes.extend(traces.notes.iter().cloned());
    if let Some(&name) = without_a_route.first().filter(|_| plan.routes.iter().any(|route| has_a_budget(&route))) {
        audited.notes.push(Note::TracesWithoutRoute { count: without_a_route.len(), name: name.clone() });
    }
    Ok(audited)
}

/// The one of the config's names that stands for the first of `any_of` that has one.
fn called<'a>(names: &[&'a str], any_of: &[&str]) -> Option<&'a str> {
    any_of.iter().find_map(|wanted| names.iter().copied().find(|name| traces::name_of(name, true) == *wanted))
}

fn the_only<'a>(names: &[&'a str]) -> Option<&'a str> {
    if let [only] = names { Some(only) } else { None }
}

//! A log of requests against each scenario's SLA and budgets, one request at a time and in bounded memory.

mod tally;
mod trend;

use std::collections::BTreeMap;

use latency_gate_core::metric::{Check, Unit};
use latency_gate_core::plan::Plan;
use latency_gate_core::record::Record;
use latency_gate_core::stats::looks::Looks;
use serde::{Deserialize, Serialize};
use tally::Tally;
pub use trend::Window;

use super::{CheckResult, Comparison, Note, Report};
use crate::config::Select;
use crate::error::{Error, Result};
use crate::text::quoted;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub requests: usize,
    pub failed: usize,
    /// Failures included; `None` without an SLA.
    pub violations: Option<usize>,
    /// In requests a second, where the log has times.
    pub throughput: Option<f64>,
    pub goodput: Option<f64>,
    pub worst: Vec<Worst>,
    /// `None` where the log has no times, and the windows are of so many requests.
    pub window_ms: Option<f64>,
    pub windows: Vec<Window>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Worst {
    /// Its line, or in another tool's file its number.
    pub line: usize,
    pub start_ms: Option<f64>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub total_ms: Option<f64>,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

/// Whether a log can be held to it. It has no baseline, and its rate is the users' and not the server's.
pub fn applies(check: &Check) -> bool {
    check.budget.is_some() && check.name.metric.unit() != Unit::PerSecond
}

pub struct Auditor<'a> {
    plan: &'a Plan,
    tallies: BTreeMap<&'a str, Tally<'a>>,
    /// The requests of scenarios that have no limits, and the first one's name.
    others: Option<(usize, String)>,
}

impl<'a> Auditor<'a> {
    /// Without `window_ms`, the trend's windows widen to fit the log.
    pub fn new(plan: &'a Plan, window_ms: Option<f64>) -> Result<Self> {
        let limited = plan.scenarios.iter().filter(|scenario| scenario.checks.iter().any(applies));
        let tallies: BTreeMap<_, _> =
            limited.map(|scenario| (scenario.name.as_str(), Tally::new(scenario, window_ms))).collect();
        if tallies.is_empty() {
            return Err(Error::input("no scenario has an `sla` or a `budget`, so there is nothing to hold a log to")
                .next("add `sla: { ttft: 500ms, tpot: 50ms, violations: 1% }` to a scenario"));
        }
        Ok(Self { plan, tallies, others: None })
    }

    pub fn add(&mut self, line: usize, record: &Record) -> Result<()> {
        let name = if record.scenario.is_empty() { &self.plan.scenario_meant(None)?.name } else { &record.scenario };
        match self.tallies.get_mut(name.as_str()) {
            _ if record.paced => {}
            Some(tally) => tally.add(line, record)?,
            None => self.others.get_or_insert_with(|| (0, name.clone())).0 += 1,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Report> {
        if self.tallies.values().all(|tally| tally.requests == 0) {
            let has = self.others.map(|(_, name)| format!("; it has `{name}`")).unwrap_or_default();
            return Err(Error::measure(format!(
                "there is no request of {}{has}",
                quoted(self.tallies.keys().copied())
            ))
            .next("check that the log has requests, under the names of the config's scenarios"));
        }
        let checks = self.plan.scenarios.iter().flat_map(|scenario| &scenario.checks);
        let risk = Looks::once().risk(checks.filter(|check| applies(check)).count());
        let mut report = Report { reference: Some(Comparison::None), ..Report::new(Vec::new(), Vec::new()) };
        for (name, tally) in self.tallies {
            for check in tally.scenario.checks.iter().filter(|check| applies(check)) {
                report.checks.push(match tally.requests {
                    0 => CheckResult::undecided(
                        name,
                        &check.name.to_string(),
                        "the log has no request of it; `--scenario` audits one alone",
                    ),
                    _ => tally.judge(check, risk)?,
                });
            }
            if tally.requests > 0 {
                report.details.scenarios.entry(name.into()).or_default().candidate = Some(tally.summary());
                report.details.audits.insert(name.into(), tally.into_audit());
            }
        }
        let is_skipped = |(subject, check): &(&str, &Check)| !applies(check) || self.plan.scenario(subject).is_none();
        if let count @ 1.. = self.plan.checks().filter(is_skipped).count() {
            let message =
                format!("Left out: {count} of the config's checks. A log is not held to tolerances, rates or routes.");
            report.notes.push(Note::info("not_checked", message));
        }
        report.notes.extend(self.others.map(|(count, name)| {
            Note::warning("not_checked", format!("{count} requests are of scenarios without limits, such as `{name}`."))
        }));
        report.verdict = super::worst(&report.checks);
        Ok(report)
    }
}

//! A log of requests against each scenario's SLA and budgets, one request at a time and in bounded memory.

mod tally;
mod trend;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub(crate) use tally::Tally;
pub use trend::Window;

use crate::describe::routes::Share;
use crate::describe::{Details, Sides};
use crate::judge::{self, CheckResult, Finding, Refusal, Shares};
use crate::metric::{Check, Unit};
use crate::note::Note;
use crate::plan::Plan;
use crate::record::Record;
use crate::stats::looks::Looks;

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
    /// Of a route, in its slowest traces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub critical_path: Vec<Share>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Worst {
    /// Its line, or in another tool's file its number, or its trace's.
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    pub start_ms: Option<f64>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub total_ms: Option<f64>,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

/// Whether a log can be held to it. It has no baseline, and its rate is the users' and not the server's.
pub fn applies(check: &Check) -> bool {
    let metric = check.name.metric;
    check.budget.is_some() && metric.unit() != Unit::PerSecond && !metric.is_of_process() && !check.is_of_answers()
}

pub struct Audited {
    pub results: Vec<CheckResult>,
    pub notes: Vec<Note>,
    pub details: Details,
    pub audits: BTreeMap<String, Audit>,
}

pub struct Auditor<'a> {
    plan: &'a Plan,
    tallies: BTreeMap<&'a str, Tally<'a>>,
    /// The requests of scenarios that have no limits, and the first one's name.
    others: Option<(usize, String)>,
}

impl<'a> Auditor<'a> {
    /// Without `window_ms`, the trend's windows widen to fit the log.
    pub fn new(plan: &'a Plan, window_ms: Option<f64>) -> Result<Self, Refusal> {
        let limited = plan.scenarios.iter().filter(|scenario| scenario.checks.iter().any(applies));
        let tallies: BTreeMap<_, _> =
            limited.map(|scenario| (scenario.name.as_str(), Tally::new(scenario, window_ms))).collect();
        if tallies.is_empty() {
            return Err(Refusal::NothingToAudit);
        }
        Ok(Self { plan, tallies, others: None })
    }

    pub fn add(&mut self, scenario: &str, line: usize, record: &Record) -> Result<(), Refusal> {
        if record.paced {
            return Ok(());
        }
        match self.tallies.get_mut(scenario) {
            Some(tally) => tally.add(line, record)?,
            None => self.others.get_or_insert_with(|| (0, scenario.into())).0 += 1,
        }
        Ok(())
    }

    pub fn finish(self, shares: Shares) -> Result<Audited, Refusal> {
        if self.tallies.values().all(|tally| tally.requests == 0) {
            let wanted = self.tallies.into_keys().map(str::to_owned).collect();
            return Err(Refusal::LogLacksScenarios { wanted, other: self.others.map(|(_, name)| name) });
        }
        let checks = self.plan.scenarios.iter().flat_map(|scenario| &scenario.checks);
        let applicable = checks.filter(|check| applies(check)).count();
        let risk = Looks::once().risk(applicable);

        let (mut results, mut details, mut audits) = (Vec::new(), Details::default(), BTreeMap::new());
        for (name, tally) in self.tallies {
            let checks = tally.scenario.checks.iter().filter(|check| applies(check));
            if tally.requests == 0 {
                results.extend(checks.map(|check| CheckResult::unmeasured(name, check, Finding::NotInLog)));
                continue;
            }
            results.extend(checks.map(|check| judge::log::examine(&tally, check, shares, risk)));
            details.scenarios.insert(name.into(), Sides { baseline: None, candidate: Some(tally.summary()) });
            audits.insert(name.into(), tally.into_audit());
        }

        let mut notes = Vec::new();
        if let count @ 1.. = self.plan.checks().filter(|(_, check)| !check.is_optional()).count() - applicable {
            notes.push(Note::ChecksLeftOut { count });
        }
        notes.extend(self.others.map(|(count, scenario)| Note::RequestsWithoutLimits { count, scenario }));
        Ok(Audited { results, notes, details, audits })
    }
}

//! A row for each check, for spreadsheets.

use latency_gate_core::judge::Verdict;
use latency_gate_core::stats::Estimate;

use super::model::{Report, ReportedCheck, Shown};
use crate::text::printable;

const TITLES: [&str; 12] = [
    "subject",
    "check",
    "verdict",
    "unit",
    "baseline",
    "candidate",
    "change",
    "change_low",
    "change_high",
    "tolerance",
    "budget",
    "reason",
];

pub fn render(report: &Report) -> String {
    let failed =
        |error: &str| ReportedCheck { verdict: Verdict::Error, reason: Some(error.into()), ..ReportedCheck::default() };
    let error = report.error().map(failed);
    let rows = error.iter().chain(&report.outcome().checks).map(row);
    let mut writer = csv::Writer::from_writer(Vec::new());
    for cells in [TITLES.map(str::to_owned).to_vec()].into_iter().chain(rows) {
        writer.write_record(cells).expect("writing equally long rows to memory cannot fail");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn row(check: &ReportedCheck) -> Vec<String> {
    let Shown { unit, baseline, candidate, budget } = check.measured();
    let value = |estimate: Option<Estimate>| estimate?.value;
    let change = check.evidence.figures.change.unwrap_or_default();
    let numbers =
        [value(baseline), value(candidate), change.value, change.low, change.high, check.evidence.tolerance, budget];
    let mut cells =
        vec![text(&check.subject), text(&check.check), check.verdict.name().into(), <&str>::from(unit).into()];
    cells.extend(numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default()));
    cells.push(text(check.reason.as_deref().unwrap_or_default()));
    cells
}

/// A spreadsheet would run a cell that begins like a formula, also one that it split off at a semicolon.
fn text(text: &str) -> String {
    let guard =
        |part: &str| format!("{}{part}", if part.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" });
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

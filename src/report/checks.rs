//! The table of checks.

use latency_gate_core::judge::{Against, Verdict};
use latency_gate_core::metric::Unit;
use latency_gate_core::stats::Estimate;
use latency_gate_core::stats::looks::STARTS_TO_FAIL;

use super::document::{Block, Row};
use super::model::{ReportedCheck, Shown};
use crate::text::{self, change, count, percent};

const TITLES: [&str; 9] =
    ["subject", "check", ">baseline", ">candidate", ">change", ">interval", ">limit", ">drift", "verdict"];

/// The worst come first. Unless it `is_full`, the checks that every scenario has by default share a row where they pass.
pub fn table<'a>(checks: impl IntoIterator<Item = &'a ReportedCheck>, is_full: bool) -> Block {
    let mut checks = Vec::from_iter(checks);
    checks.sort_by_key(|check| std::cmp::Reverse(check.verdict));
    let is_routine = |check: &&ReportedCheck| {
        let has_passed = check.verdict == Verdict::Pass && check.accepted.is_none();
        !is_full && has_passed && check.line.is_none() && check.measured().unit == Unit::Share
    };
    let (mut routine, own): (Vec<&ReportedCheck>, Vec<_>) = checks.into_iter().partition(is_routine);
    routine.sort_by_key(|check| &check.check);
    let routine = routine.chunk_by(|a, b| a.check == b.check).map(shared_row);
    Block::table(&TITLES, own.into_iter().map(|check| row(check, is_full)).chain(routine))
}

fn row(check: &ReportedCheck, is_full: bool) -> Row {
    let Shown { unit, baseline, candidate, budget } = check.shown();
    let show = text::in_unit(unit);
    let value = |found: Option<Estimate>, show: fn(f64) -> String| found.and_then(|found| found.value).map(show);
    let (found, show_end) = check.shown_change().map_or((candidate, show), |found| (Some(found), change));
    let interval = found.filter(|found| found.low.or(found.high).is_some());
    let budget = budget.map(if unit == Unit::Share { text::share_limit } else { show });
    let cells = [
        Some(format!("`{}`", check.subject)),
        Some(label(check)),
        match (check.evidence.no_baseline, check.evidence.rounds) {
            // A log, which has no rounds, is never compared.
            (true, 0) => None,
            (true, _) => Some("no baseline".into()),
            (false, _) => value(baseline, show),
        },
        value(candidate, show),
        value(check.shown_change(), change),
        interval.map(|found| text::interval(found, show_end)),
        Some(Vec::from_iter(check.evidence.tolerance.map(percent).into_iter().chain(budget)).join(", ")),
        value(check.evidence.drift.filter(|_| is_full || check.has_finding("drifted")), change),
        Some(outcome(check)),
    ];
    Row { cells: cells.map(Option::unwrap_or_default).into(), verdict: Some(check.verdict) }
}

/// With the largest share among them.
fn shared_row(checks: &[&ReportedCheck]) -> Row {
    let share = |check: &ReportedCheck| check.measured().candidate.and_then(|found| found.value).unwrap_or(0.0);
    let worst = checks.iter().copied().reduce(|worst, check| if share(check) > share(worst) { check } else { worst });
    let mut row = row(worst.unwrap_or(checks[0]), false);
    if checks.len() > 1 {
        row.cells[0] = count(checks.len(), "scenario");
        row.cells[5].clear();
    }
    row
}

/// The figures beside an inconclusive verdict can look decided, so it comes with its reason.
pub fn outcome(check: &ReportedCheck) -> String {
    let why = match check.verdict {
        _ if check.accepted.is_some() => return "accepted".into(),
        Verdict::Inconclusive if check.has_finding("inherited") => "the base has it too",
        Verdict::Inconclusive if check.in_doubt => "in doubt",
        Verdict::Inconclusive if (1..STARTS_TO_FAIL).contains(&check.evidence.rounds) => "too few rounds",
        Verdict::Inconclusive => "too imprecise",
        other => return other.name().into(),
    };
    format!("inconclusive: {why}")
}

fn label(check: &ReportedCheck) -> String {
    let since = (check.evidence.against == Some(Against::Blessed)).then(|| "since the baseline".to_owned());
    let details: Vec<String> = check.evidence.length.map(text::length).into_iter().chain(since).collect();
    if details.is_empty() { check.check.clone() } else { format!("{} ({})", check.check, details.join(", ")) }
}

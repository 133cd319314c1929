//! The table of checks.

use latency_gate_core::judge::Against;

use super::document::{Block, Row};
use super::gauge::Gauge;
use super::model::{ReportedCheck, Shown};
use crate::text::{self, ABSENT, change, percent};

pub(super) const GAUGE_TITLE: &str = "against the limit";

pub fn table<'a>(checks: impl IntoIterator<Item = &'a ReportedCheck>) -> Block {
    let row = |check: &ReportedCheck| {
        let Shown { unit, baseline, candidate, budget } = check.shown();
        let show = text::in_unit(unit);
        let interval = match check.shown_change() {
            Some(found) => text::interval(found, change),
            None => candidate.map_or(ABSENT.into(), |found| text::interval(found, show)),
        };
        let limits: Vec<String> = check.evidence.tolerance.map(percent).into_iter().chain(budget.map(show)).collect();
        let cells = vec![
            format!("`{}`", check.subject),
            label(check),
            match (check.evidence.no_baseline, check.evidence.rounds) {
                // A log, which has no rounds, is never compared.
                (true, 0) => String::new(),
                (true, _) => "no baseline".into(),
                (false, _) => text::value(baseline, show),
            },
            text::value(candidate, show),
            if check.evidence.no_baseline { String::new() } else { text::value(check.shown_change(), change) },
            interval,
            limits.join(", "),
            Gauge::of(check).map(|gauge| format!("`{}`", gauge.bar())).unwrap_or_default(),
            check.evidence.drift.map(|drift| text::value(Some(drift), change)).unwrap_or_default(),
            if check.accepted.is_some() { "accepted" } else { check.verdict.name() }.into(),
        ];
        Row { cells, verdict: Some(check.verdict) }
    };
    let titles = [
        "subject",
        "check",
        ">baseline",
        ">candidate",
        ">change",
        ">interval",
        ">limit",
        GAUGE_TITLE,
        ">drift",
        "verdict",
    ];
    Block::table(&titles, checks.into_iter().map(row))
}

fn label(check: &ReportedCheck) -> String {
    let since = (check.evidence.against == Some(Against::Blessed)).then(|| "since the baseline".to_owned());
    let details: Vec<String> = check.evidence.length.map(text::length).into_iter().chain(since).collect();
    if details.is_empty() { check.check.clone() } else { format!("{} ({})", check.check, details.join(", ")) }
}

//! A report's first line.

use latency_gate_core::judge::Verdict;

use super::document::Block;
use super::model::{Outcome, Report, ReportedCheck};
use super::{findings, load, notes};
use crate::text::count;

pub fn of(report: &Report, worst: Option<&ReportedCheck>) -> Block {
    let outcome @ Outcome { verdict, checks, .. } = report.outcome();
    if let Report::Sweep(report) = report
        && let Some((scenario, sweep)) = report.sweeps.first_key_value()
    {
        let verdict = if sweep.highest_rate.is_some() { Verdict::Pass } else { *verdict };
        return Block::Headline { verdict, word: "Swept", text: load::answer(scenario, sweep) };
    }

    let with = |verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let accepted = checks.iter().filter(|check| check.accepted.is_some()).count();
    let all = count(checks.len(), "check");
    let (word, first) = match verdict {
        Verdict::Error => {
            let cause = report.error().and_then(|error| error.lines().next()).unwrap_or("no cause is given");
            ("Error", worst.and_then(findings::finding).unwrap_or(format!("latency could not be checked: {cause}")))
        }
        Verdict::Regression => {
            let crash = worst.filter(|check| check.has_finding("crashed")).and_then(|check| check.reason.as_ref());
            let first = crash.map(|how| format!("the candidate crashed: {how}.")).or(worst.and_then(findings::finding));
            let first = first.unwrap_or("a check failed.".into());
            let failed = with(Verdict::Regression);
            ("Regression", if failed > 1 { format!("{first} {failed} of {all} failed.") } else { first })
        }
        Verdict::Inconclusive => {
            let undecided = match with(Verdict::Inconclusive) {
                ..=1 => "No check failed.".into(),
                number => format!("No check failed, and {number} of {} are undecided.", checks.len()),
            };
            let first = worst.and_then(findings::finding).map(|first| format!("{first} {undecided}"));
            ("Inconclusive", first.unwrap_or("nothing was checked.".into()))
        }
        Verdict::Pass if accepted > 0 => {
            ("Accepted", format!("{accepted} of {all} changed on purpose, and nothing is beyond its limits."))
        }
        Verdict::Pass if matches!(report, Report::Audit(_)) => {
            ("Pass", format!("the log is within its limits in {all}."))
        }
        Verdict::Pass if checks.iter().all(|check| check.evidence.no_baseline) => {
            ("Pass", format!("{all} within budget, with no baseline."))
        }
        Verdict::Pass => ("Pass", format!("no slowdown beyond the limits in {all}.")),
    };
    let changes_rules = outcome.notes.iter().any(|note| note.changes_rules());
    let mut sentences = vec![first];
    sentences.extend(largest_gain(checks).filter(|_| *verdict <= Verdict::Inconclusive));
    sentences.extend(notes::in_the_headline(outcome));
    sentences.extend(changes_rules.then(|| "This pull request also changes how it is judged:".into()));
    Block::Headline { verdict: *verdict, word, text: sentences.join(" ") }
}

fn largest_gain(checks: &[ReportedCheck]) -> Option<String> {
    let size = |check: &ReportedCheck| check.evidence.figures.change.and_then(|change| change.value).unwrap_or(0.0);
    findings::speed_up(checks.iter().filter(|check| check.is_faster()).min_by(|a, b| size(a).total_cmp(&size(b)))?)
}

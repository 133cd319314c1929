//! Workflow commands that mark the config's failed lines in a pull request.

use latency_gate_core::judge::Verdict;

use super::findings;
use super::model::{Report, ReportedCheck};
use crate::text::{printable, shortened};

/// The runner keeps ten of each level, and cuts a message at 4,096 characters.
const MOST_OF_A_LEVEL: usize = 10;
const LONGEST_MESSAGE: usize = 4_000;

pub fn render(report: &Report) -> String {
    let outcome = report.outcome();
    let of_check = |level, check: &ReportedCheck| {
        let place =
            outcome.config.as_ref().zip(check.line).map(|(file, line)| format!(",file={},line={line}", property(file)));
        Some(command(level, &place.unwrap_or_default(), &findings::explained(check)?))
    };
    let (failed, others): (Vec<_>, Vec<_>) =
        outcome.checks.iter().partition(|check| check.verdict == Verdict::Regression);
    let (faster, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|check| check.is_faster());
    let errors = report.error().into_iter().map(|error| command("error", "", error));
    let errors = errors.chain(failed.into_iter().filter_map(|check| of_check("error", check)));
    let warnings =
        outcome.notes.iter().filter(|note| note.needs_attention()).map(|note| command("warning", "", &note.message));
    let warnings = warnings.chain(others.into_iter().filter_map(|check| of_check("warning", check)));
    let notices = faster.into_iter().filter_map(|check| of_check("notice", check));
    errors.take(MOST_OF_A_LEVEL).chain(warnings.take(MOST_OF_A_LEVEL)).chain(notices.take(MOST_OF_A_LEVEL)).collect()
}

fn command(level: &str, place: &str, message: &str) -> String {
    let lines: Vec<String> = shortened(message, LONGEST_MESSAGE).lines().map(data).collect();
    format!("::{level} title=latency gate{place}::{}\n", lines.join("%0A"))
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

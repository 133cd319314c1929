//! The status lines of a run, and what is known if it is interrupted.

use std::time::Duration;

use latency_gate_core::judge::{CheckResult, Verdict};

use super::document::Block;
use super::model::ReportedCheck;
use super::words::{disturbance, switch};
use super::{checks, terminal};
use crate::run::Progress;
use crate::{console, text};

/// A terminal must hold them all, or it could not take them back.
const MOST_ROWS: usize = 10;

/// For a run whose checks are not the ones that its command reports.
pub fn show_rounds(progress: Progress) {
    show(match progress {
        Progress::Judged { round, most, .. } => Progress::Judged { round, most, results: &[] },
        other => other,
    });
}

pub fn show(progress: Progress) {
    let seconds = |time: Duration| text::seconds(time.as_secs_f64());
    match progress {
        Progress::WarmingUp => console::progress("Warming up", "and measuring the first round"),
        Progress::Redoing { round, cause } => {
            console::status("Redoing", format!("round {round}: {}", disturbance(cause)))
        }
        Progress::Switching { turns, why } => {
            console::status("Switching", format!("to {turns} turns: {}", switch(why)))
        }
        Progress::Measured { round, of, left } => {
            let outlook = match left {
                Some(left) if round < of => format!(", about {} left", seconds(left)),
                _ => String::new(),
            };
            console::progress("Measured", format!("round {round} of {of}{outlook}"));
        }
        Progress::Judged { round, most, results } => {
            let outlook = most.map(|most| format!(" (at most {} to go)", seconds(most))).unwrap_or_default();
            judged(round, &outlook, results);
        }
        Progress::TryingTheBaseline => {
            console::status("Trying", "the same round without the candidate, which has crashed")
        }
        Progress::Explaining => console::progress("Explaining", "where the time goes, in a pass that is not timed"),
        Progress::Ended => console::end_progress(),
    }
}

fn judged(round: usize, outlook: &str, results: &[CheckResult]) {
    if results.is_empty() {
        return console::progress("Measured", format!("round {round}{outlook}"));
    }
    let checks = Vec::from_iter(results.iter().map(ReportedCheck::from));
    let open = || checks.iter().filter(|check| check.verdict != Verdict::Pass);
    let tally = format!("{} of {} passed", checks.len() - open().count(), text::count(checks.len(), "check"));
    console::progress("Measured", format!("round {round}: {tally} so far{outlook}"));

    let mut nearest = Vec::from_iter(open());
    nearest.sort_by_key(|check| check.undecided_slowdown().is_none());
    console::extend_progress(&terminal::render(&[checks::table(nearest.into_iter().take(MOST_ROWS), false)], false));
    let known = Block::Paragraph(format!("After {}, {tally}:", text::count(round, "round")));
    console::say_if_interrupted(terminal::render(&[known, checks::table(&checks, false)], false));
}

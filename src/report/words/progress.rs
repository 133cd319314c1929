//! The status lines of a run.

use std::time::Duration;

use super::note::{disturbance, switch};
use crate::run::Progress;
use crate::{console, text};

pub fn show_progress(progress: Progress) {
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
        Progress::Undecided { round, most: None } => console::progress("Measured", format!("round {round}")),
        Progress::Undecided { round, most: Some(most) } => {
            console::progress("Measured", format!("round {round} (at most {} to go)", seconds(most)));
        }
        Progress::TryingTheBaseline => {
            console::status("Trying", "the same round without the candidate, which has crashed")
        }
        Progress::Explaining => console::progress("Explaining", "where the time goes, in a pass that is not timed"),
        Progress::Ended => console::end_progress(),
    }
}

//! Everything that is not the report: status lines and progress, on stderr.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use anstyle::{AnsiColor, Style};

use crate::secrets;
use crate::text::printable;

const THROUGH_CARGO: &str = "cargo latency-gate ";

/// A line in cargo's style, with its verb right-aligned.
pub fn status(verb: &str, message: impl Display) {
    labelled(&format!("{verb:>12}"), AnsiColor::Green, message);
}

pub fn warn(message: impl Display) {
    labelled("warning:", AnsiColor::Yellow, message);
}

pub fn error(message: impl Display) {
    labelled("error:", AnsiColor::Red, message);
}

/// How many lines the next status line replaces.
static REPLACEABLE: AtomicUsize = AtomicUsize::new(0);
static IF_INTERRUPTED: Mutex<String> = Mutex::new(String::new());

/// A status line that the next line replaces in a terminal, and a plain line in a log.
pub fn progress(verb: &str, message: impl Display) {
    end_progress();
    if can_redraw() {
        extend_progress(&line(&format!("{verb:>12}"), AnsiColor::Green, message));
    } else {
        status(verb, message);
    }
}

/// Further lines under the last progress line, which only a terminal gets.
pub fn extend_progress(lines: &str) {
    if can_redraw() {
        // A line that wrapped would be two to take back.
        control("\x1b[?7l");
        let _ = write!(anstream::stderr(), "{}", secrets::hide(lines));
        control("\x1b[?7h");
        REPLACEABLE.fetch_add(lines.lines().count(), Ordering::Relaxed);
    }
}

/// Removes the last progress from a terminal.
pub fn end_progress() {
    if let lines @ 1.. = REPLACEABLE.swap(0, Ordering::Relaxed) {
        control(&format!("\r\x1b[{lines}A\x1b[J"));
    }
}

/// Takes the place of what was to be said before.
pub fn say_if_interrupted(text: String) {
    *IF_INTERRUPTED.lock().unwrap_or_else(PoisonError::into_inner) = text;
}

pub fn interrupted() {
    error("interrupted before a verdict");
    let known = IF_INTERRUPTED.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = write!(anstream::stderr(), "{}", secrets::hide(&known));
}

fn can_redraw() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb")
}

/// These are no colours, and are needed without them too.
fn control(code: &str) {
    let _ = write!(std::io::stderr(), "{code}");
}

/// With the gate's commands as they are typed on this machine, which may have no cargo.
pub fn as_invoked(text: &str) -> String {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let has_cargo = || std::env::split_paths(&folders).any(|folder| folder.join("cargo").exists());
    if text.contains(THROUGH_CARGO) && !has_cargo() {
        text.replace(THROUGH_CARGO, "cargo-latency-gate ")
    } else {
        text.into()
    }
}

fn labelled(label: &str, color: AnsiColor, message: impl Display) {
    end_progress();
    // Nothing useful can be done about a closed stderr.
    let _ = write!(anstream::stderr(), "{}", line(label, color, message));
}

fn line(label: &str, color: AnsiColor, message: impl Display) -> String {
    let style = Style::new().bold().fg_color(Some(color.into()));
    let message =
        secrets::hide(&as_invoked(&message.to_string())).lines().map(printable).collect::<Vec<_>>().join("\n");
    format!("{style}{label}{style:#} {message}\n")
}

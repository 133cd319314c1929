//! Everything that is not the report: status lines and progress, on stderr.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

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

/// A status line that the next line replaces in a terminal, and a plain line in a log.
pub fn progress(verb: &str, message: impl Display) {
    status(verb, message);
    REPLACEABLE.set(std::io::stderr().is_terminal());
}

thread_local! {
    static REPLACEABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Removes the last progress line from a terminal.
pub fn end_progress() {
    if REPLACEABLE.replace(false) {
        let _ = write!(anstream::stderr(), "\x1b[1A\x1b[2K");
    }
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
    let style = Style::new().bold().fg_color(Some(color.into()));
    let message =
        secrets::hide(&as_invoked(&message.to_string())).lines().map(printable).collect::<Vec<_>>().join("\n");
    // Nothing useful can be done about a closed stderr.
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#} {message}");
}

//! Numbers and names as people read them, the same in every format.

use crate::stats::Estimate;
use crate::verdict::Verdict;

/// Stands where the sample gives no figure.
pub const ABSENT: &str = "-";

/// Text that can neither steer a terminal nor be taken for a workflow command in a CI log.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}');
    let shown = |c: char| if c.is_control() || reorders(c) { c.escape_default().to_string() } else { c.to_string() };
    let text = text.chars().map(shown).collect::<String>().replace("##[", "## [");
    if text.trim_start().starts_with("::") { text.replacen("::", ": :", 1) } else { text }
}

/// At most `most` characters, with a mark where more were cut.
pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// To three significant figures.
pub fn milliseconds(time: f64) -> String {
    let (number, unit) = if time >= 9999.5 { (time / 1e3, "s") } else { (time, "ms") };
    let decimals = [99.95, 9.995, 0.9995].iter().take_while(|&&limit| number < limit).count();
    format!("{number:.decimals$} {unit}")
}

pub fn seconds(time: f64) -> String {
    if time < 119.5 { format!("{time:.0} s") } else { format!("{:.1} min", time / 60.0) }
}

/// A limit as a config would give it, such as `2.5%`.
pub fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e6).round() / 1e4)
}

/// Such as `+12.1%`.
pub fn change(fraction: f64) -> String {
    // Adding zero turns a rounded -0 into 0.
    format!("{:+.1}%", (fraction * 1e3).round() / 10.0 + 0.0)
}

pub fn value(estimate: Option<Estimate>, show: fn(f64) -> String) -> String {
    estimate.and_then(|estimate| estimate.value).map_or(ABSENT.into(), show)
}

pub fn interval(estimate: Estimate, show: fn(f64) -> String) -> String {
    match (estimate.low.map(show), estimate.high.map(show)) {
        (Some(low), Some(high)) => format!("{low} to {high}"),
        (Some(low), None) => format!("{low} or more"),
        (None, Some(high)) => format!("{high} or less"),
        (None, None) => "unbounded".into(),
    }
}

/// The value with its interval in brackets, or the interval alone.
pub fn estimate(estimate: Estimate, show: fn(f64) -> String) -> String {
    let interval = interval(estimate, show);
    estimate.value.map_or(interval.clone(), |value| format!("{} ({interval})", show(value)))
}

pub fn count(number: usize, noun: &str) -> String {
    format!(
        "{number} {noun}{}",
        if number == 1 {
            ""
        } else if noun.ends_with('s') {
            "es"
        } else {
            "s"
        }
    )
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Regression => "regression",
        Verdict::Error => "error",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_figures_and_their_sign() {
        let shown = [0.0123, 1.234, 9.999, 28.94, 99.99, 1234.5, 61_200.0].map(milliseconds);
        assert_eq!(shown, ["0.012 ms", "1.23 ms", "10.0 ms", "28.9 ms", "100 ms", "1234 ms", "61.2 s"]);
        assert_eq!([0.121, -0.0001, -0.03].map(change), ["+12.1%", "+0.0%", "-3.0%"]);
        assert_eq!([0.07, 0.025].map(percent), ["7%", "2.5%"]);
    }

    #[test]
    fn text_cannot_steer_a_terminal_or_a_runner() {
        assert_eq!(printable("a\x1b[2Jb\nc"), "a\\u{1b}[2Jb\\nc");
        assert_eq!(printable("  ::error::x ##[group]"), "  : :error::x ## [group]");
        assert_eq!(printable("Decoder::step 語"), "Decoder::step 語");
    }
}

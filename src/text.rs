//! Numbers and names as people read them, the same in every format.

use latency_gate_core::batching::Rejection;
use latency_gate_core::metric::Unit;
use latency_gate_core::plan::{Arrivals, Load};
use latency_gate_core::record::{Defect, Length, Tool};
use latency_gate_core::stats::Estimate;

/// Stands where the sample gives no figure.
pub const ABSENT: &str = "-";
/// Stand for an interval without a width, and for one without ends.
pub const EXACT: &str = "exact";
pub const UNBOUNDED: &str = "unbounded";

/// Text that can neither steer a terminal nor be taken for a workflow command in a CI log.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}');
    let shown = |c: char| if c.is_control() || reorders(c) { c.escape_default().to_string() } else { c.to_string() };
    let text = text.chars().map(shown).collect::<String>().replace("##[", "## [");
    if text.trim_start().starts_with("::") { text.replacen("::", ": :", 1) } else { text }
}

/// A code or a class that an error's text opens with. The rest may quote a prompt.
pub fn kind_of_error(message: &str) -> Option<&str> {
    let first = message.split_whitespace().next()?;
    let is_a_kind = first == message.trim() || first.ends_with(':') || first.parse::<u16>().is_ok();
    (is_a_kind && first.len() <= 48).then(|| first.trim_end_matches(':'))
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

/// The same for one that the gate may have raised by a measured share.
pub fn share_limit(fraction: f64) -> String {
    percent(if fraction < 0.1 { fraction } else { (fraction * 1e3).round() / 1e3 })
}

/// Such as `+12.1%`, or `34x` where a percentage would be hard to read.
pub fn change(fraction: f64) -> String {
    // Adding zero turns a rounded -0 into 0.
    factor(fraction).map_or_else(|| format!("{:+.1}%", (fraction * 1e3).round() / 10.0 + 0.0), |factor| factor + "x")
}

/// Of a change to ten times as much or more.
pub fn factor(change: f64) -> Option<String> {
    match 1.0 + change {
        1000.0.. => Some("over 1000".into()),
        factor @ 10.0.. => Some(format!("{factor:.0}")),
        _ => None,
    }
}

pub fn value(estimate: Option<Estimate>, show: fn(f64) -> String) -> String {
    or_absent(estimate.and_then(|estimate| estimate.value), show)
}

pub fn interval(estimate: Estimate, show: fn(f64) -> String) -> String {
    let is_exact = estimate.low.zip(estimate.high).is_some_and(|(low, high)| high - low < 1e-9);
    match (estimate.low.map(show), estimate.high.map(show)) {
        (Some(low), _) if low.starts_with("over") => low,
        _ if is_exact => EXACT.into(),
        (Some(low), Some(high)) => format!("{low} to {high}"),
        (Some(low), None) => format!("{low} or more"),
        (None, Some(high)) => format!("{high} or less"),
        (None, None) => UNBOUNDED.into(),
    }
}

/// The value with its interval in brackets, or the interval alone.
pub fn estimate(estimate: Estimate, show: fn(f64) -> String) -> String {
    let interval = interval(estimate, show);
    match estimate.value.map(show) {
        Some(value) if estimate.low.or(estimate.high).is_none() || [&value, EXACT].contains(&&*interval) => value,
        Some(value) => format!("{value} ({interval})"),
        None => interval,
    }
}

pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// A measured share, such as `0.25%`.
pub fn share(fraction: f64) -> String {
    let percent = fraction * 100.0;
    let decimals = if percent <= 0.0 { 0.0 } else { (1.0 - percent.log10().floor()).clamp(1.0, 6.0) };
    format!("{percent:.*}%", decimals as usize)
}

pub fn per_second(rate: f64) -> String {
    let decimals = [99.95, 9.995].iter().take_while(|&&limit| rate < limit).count();
    format!("{rate:.decimals$}/s")
}

pub fn bytes(size: f64) -> String {
    bytesize::ByteSize(size as u64).display().si().to_string()
}

/// A count that may be a mean, such as `580` or `577.25`.
pub fn amount(number: f64) -> String {
    format!("{}", (number * 100.0).round() / 100.0)
}

pub fn in_unit(unit: Unit) -> fn(f64) -> String {
    match unit {
        Unit::Milliseconds => milliseconds,
        Unit::Share => share,
        Unit::PerSecond => per_second,
        Unit::Bytes => bytes,
        Unit::Count => amount,
    }
}

pub fn or_absent(number: Option<f64>, show: fn(f64) -> String) -> String {
    number.map_or(ABSENT.into(), show)
}

/// A Unix time in ms, to the second. One from before 2001 is taken to count from the start of a run.
pub fn moment(time_ms: f64) -> String {
    match jiff::Timestamp::from_second((time_ms / 1e3) as i64) {
        Ok(date) if time_ms >= 1e12 => date.to_string(),
        _ => format!("+{:.0} s", time_ms / 1e3),
    }
}

/// Such as "16-token prompts".
pub fn length(Length { min, max, later_turns, uncached }: Length) -> String {
    let length = match (later_turns, min == max) {
        (false, true) => format!("{min}-token prompts"),
        (false, false) => format!("prompts of {min}-{max} tokens"),
        (true, true) => format!("later turns of {min} new tokens"),
        (true, false) => format!("later turns of {min}-{max} new tokens"),
    };
    if uncached { length + " behind an uncached prefix" } else { length }
}

pub fn tool(tool: Tool) -> &'static str {
    match tool {
        Tool::Vllm => "vllm bench serve",
        Tool::Sglang => "sglang.bench_serving",
        Tool::Llmperf => "LLMPerf",
        Tool::Aiperf => "AIPerf",
        Tool::Guidellm => "GuideLLM",
        Tool::LlamaBench => "llama-bench",
    }
}

pub fn defect(defect: Defect) -> String {
    match defect {
        Defect::ImpossibleTime { time_ms } => format!("{time_ms} ms is not a possible time"),
        Defect::NoTime => "a request with the status `ok` needs `ttft_ms`".into(),
        Defect::TotalUnderTtft { total_ms, ttft_ms } => {
            format!("a total of {total_ms} ms is less than its TTFT of {ttft_ms} ms")
        }
        Defect::TooManyGaps { gaps, tokens } => format!("{gaps} gaps do not fit between {tokens} output tokens"),
    }
}

pub fn rejection(why: Rejection) -> &'static str {
    match why {
        Rejection::TooLarge => "the request is larger than `max_batch_size`",
        Rejection::QueueFull => "the queue is at its `max_queue_size`",
        Rejection::TimedOut => "the request timed out in the queue",
        Rejection::NeverServed => "it was never served",
    }
}

pub fn load(load: &Load) -> String {
    let arrivals = load.arrivals.as_ref().map(|arrivals| match arrivals {
        Arrivals::Poisson(rate) => format!("Poisson arrivals at {}", per_second(*rate)),
        Arrivals::Constant(rate) => format!("a constant {}", per_second(*rate)),
        Arrivals::Bursts { size, every_ms } => format!("bursts of {size} every {}", milliseconds(*every_ms)),
        Arrivals::Trace { file, scale, .. } => format!("the trace {} at {scale} times its rate", file.display()),
    });
    let concurrency = load.concurrency.map(|count| format!("{count} at a time"));
    arrivals.into_iter().chain(concurrency).collect::<Vec<_>>().join(", ")
}

/// The nearest of `known` to a misspelt word, or else all of them.
pub fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let likeness = |option: &&str| strsim::jaro_winkler(&word.to_lowercase(), &option.to_lowercase());
    match known.clone().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(&nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of {}", quoted(known)),
        None => "none is defined yet; add it".into(),
    }
}

/// One word of a command that people paste.
pub fn for_a_shell(word: &str) -> String {
    shlex::try_quote(&printable(word)).unwrap_or_default().into_owned()
}

pub fn quoted<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    listed(names.iter().map(|name| code(name)).collect())
}

/// Such as "a, b, c, d and 3 more".
pub fn listed(mut items: Vec<String>) -> String {
    const MOST: usize = 4;
    if items.len() > MOST + 1 {
        let more = items.split_off(MOST).len();
        items.push(format!("{more} more"));
    }
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        only => only.unwrap_or_default(),
    }
}

/// A stranger's text may hold the mark that ends it.
pub fn code(name: &str) -> String {
    format!("`{}`", name.replace('`', "'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_figures_and_their_sign() {
        let shown = [0.0123, 1.234, 9.999, 28.94, 99.99, 1234.5, 61_200.0].map(milliseconds);
        assert_eq!(shown, ["0.012 ms", "1.23 ms", "10.0 ms", "28.9 ms", "100 ms", "1234 ms", "61.2 s"]);
        assert_eq!([0.121, -0.0001, -0.03].map(change), ["+12.1%", "+0.0%", "-3.0%"]);
        assert_eq!([8.0, 33.2, 3e6].map(change), ["+800.0%", "34x", "over 1000x"]);
        assert_eq!([0.07, 0.025].map(percent), ["7%", "2.5%"]);
        assert_eq!([0.0, 0.000_123, 0.0297, 1.0].map(share), ["0%", "0.012%", "3.0%", "100.0%"]);
    }

    #[test]
    fn text_cannot_steer_a_terminal_or_a_runner() {
        assert_eq!(printable("a\x1b[2Jb\nc"), "a\\u{1b}[2Jb\\nc");
        assert_eq!(printable("  ::error::x ##[group]"), "  : :error::x ## [group]");
        assert_eq!(printable("Decoder::step 語"), "Decoder::step 語");
    }
}

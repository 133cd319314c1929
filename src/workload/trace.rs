//! Recorded arrivals: one time in ms a line, or a table with a column of times and perhaps of lengths.

use std::path::Path;

use latency_gate_core::plan::MOST_TOKENS;

use crate::error::{Error, Result};
use crate::input::table::{self, Column, Table};
use crate::input::{Numbers, Source};
use crate::{files, units};

const TIME_NAMES: [&str; 7] = ["timestamp", "time", "arrival", "arrival_time", "start", "start_time", "send"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Arrival {
    pub at_ms: f64,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

/// At least one arrival, in the order of time.
pub fn read(path: &Path) -> Result<Vec<Arrival>> {
    files::require_size(path, files::LARGEST_FILE)?;
    let mut arrivals = parse(Source::open(path)?)?;
    if arrivals.is_empty() {
        return Err(Error::input(format!("{} holds no arrivals", path.display()))
            .next("give one time in ms a line, or CSV with a `timestamp` column"));
    }
    arrivals.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
    Ok(arrivals)
}

fn parse(source: Source) -> Result<Vec<Arrival>> {
    let mut arrivals = Vec::new();
    if !Table::can_open(&source, &TIME_NAMES) {
        let (numbers, mut title, mut scale) = (Numbers::default(), String::new(), 1.0);
        source.for_each_line(|_, line| {
            let is_text = line.trim_start().starts_with(|c: char| c.is_alphabetic() || c == '#')
                && line.trim().parse::<f64>().is_err();
            if is_text && arrivals.is_empty() {
                scale = table::plain(line).rsplit('_').next().and_then(units::scale).unwrap_or(scale);
                line.clone_into(&mut title);
                return Ok(());
            }
            if arrivals.is_empty() && [',', ';', '\t'].iter().any(|&sign| title.contains(sign) && line.contains(sign)) {
                return Err(Error::input("this is a table, and no column is known as its times")
                    .next("name that column `timestamp`, or `time_ms`"));
            }
            arrivals.push(Arrival {
                at_ms: numbers.moment(line, Some(scale))?,
                input_tokens: None,
                output_tokens: None,
            });
            Ok(())
        })?;
        return Ok(arrivals);
    }
    let table = Table::open(source, &TIME_NAMES)?;
    let time = table.column(&TIME_NAMES)?.ok_or_else(|| table.lacks("the time").next("name it `timestamp`"))?;
    let input = table.column(&["input_tokens", "context_tokens", "prompt_tokens", "input_length"])?;
    let output = table.column(&["output_tokens", "generated_tokens", "completion_tokens", "output_length"])?;
    table.for_each_row(|_, row| {
        let tokens = |column: &Option<Column>| match column.as_ref().map_or(Ok(None), |column| row.count(column))? {
            Some(tokens) if tokens > MOST_TOKENS => {
                Err(Error::input(format!("{tokens} tokens are more than a request can have")))
            }
            tokens => Ok(tokens),
        };
        let at_ms = row.moment(&time)?.ok_or_else(|| Error::input("the time is missing").next("remove the row"))?;
        arrivals.push(Arrival { at_ms, input_tokens: tokens(&input)?, output_tokens: tokens(&output)? });
        Ok(())
    })?;
    Ok(arrivals)
}

/// A stretch of `count` arrivals, timed from its first. A trace that is shorter starts again.
///
/// Rounds take theirs at the start, the half, the quarters and so on, so that any few of them span the trace.
pub fn window(trace: &[Arrival], round: usize, count: usize) -> Vec<Arrival> {
    let Some((first, last)) = trace.first().zip(trace.last()) else { return Vec::new() };
    let lap_ms = (last.at_ms - first.at_ms) * trace.len() as f64 / (trace.len() - 1).max(1) as f64;
    let at = |index: usize| trace[index % trace.len()].at_ms - first.at_ms + (index / trace.len()) as f64 * lap_ms;
    let share = f64::from((round as u32).reverse_bits()) / 2_f64.powi(32);
    let start = (share * (trace.len().saturating_sub(count) + 1) as f64) as usize;
    (start..start + count).map(|index| Arrival { at_ms: at(index) - at(start), ..trace[index % trace.len()] }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals(text: &str) -> Result<Vec<Arrival>> {
        parse(Source::of_text(Path::new("f"), text.into()))
    }

    fn times(trace: &[Arrival], round: usize, count: usize) -> Vec<f64> {
        window(trace, round, count).iter().map(|arrival| arrival.at_ms).collect()
    }

    #[test]
    fn every_form_gives_the_same_times() {
        let with_lengths = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.5000000,374,44\n2023-11-16 18:15:46.5125000,9,1\n";
        for text in [
            "0\n12.5\n",
            "Arrivals of May\r\n\r\n100\r\n112,5\r\n",
            "time_s\n0\n0.0125",
            "0 ms\n0.0125s",
            "offset_s\n0\n0.0125",
            with_lengths,
        ] {
            assert_eq!(times(&arrivals(text).unwrap(), 0, 2), [0.0, 12.5], "{text}");
        }
        assert_eq!(arrivals(with_lengths).unwrap()[0].input_tokens, Some(374));
        for text in ["NaN\n1", "1\n-5", "1\nlater", "time\n12", "ms,tokens\n0,512"] {
            assert!(arrivals(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rounds_are_spread_over_the_trace_and_a_short_one_starts_again() {
        let squares = arrivals(&(0..9).map(|index| format!("{}\n", index * index)).collect::<String>()).unwrap();
        assert_eq!([0, 1, 2, 3].map(|round| times(&squares, round, 2)[1]), [1.0, 9.0, 5.0, 13.0]);
        assert_eq!(times(&arrivals("100\n110\n140").unwrap(), 1, 4), [0.0, 10.0, 40.0, 60.0]);
    }
}

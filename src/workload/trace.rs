//! Recorded arrivals: one time in ms a line, or a table with a column of times and perhaps of lengths.

use std::path::Path;

use latency_gate_core::plan::MOST_TOKENS;

use super::Files;
use crate::error::{Error, Result};
use crate::input::columns::Column;
use crate::input::header::{self, Header};
use crate::input::mapping::Mappings;
use crate::input::table::Table;
use crate::input::{Numbers, Source};
use crate::units;

const TIME_NAMES: [&str; 7] = ["timestamp", "time", "arrival", "arrival_time", "start", "start_time", "send"];
const INPUT_NAMES: [&str; 5] = ["input_tokens", "context_tokens", "prompt_tokens", "input_length", "request_tokens"];
const OUTPUT_NAMES: [&str; 5] =
    ["output_tokens", "generated_tokens", "completion_tokens", "output_length", "response_tokens"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Arrival {
    pub at_ms: f64,
    pub input_tokens: Option<usize>,
    pub output_tokens: Option<usize>,
}

/// At least one arrival, in the order of time.
pub fn read(path: &Path, files: Files, mappings: Mappings) -> Result<Vec<Arrival>> {
    let mut arrivals = parse(files.open(path)?, mappings)?;
    if arrivals.is_empty() {
        return Err(Error::input(format!("{} holds no arrivals", path.display()))
            .next("give one time in ms a line, or CSV with a `timestamp` column"));
    }
    arrivals.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
    Ok(arrivals)
}

fn parse(source: Source, mappings: Mappings) -> Result<Vec<Arrival>> {
    let time_names = mappings.names("time", &TIME_NAMES);
    let has_header = Header::with_any(&source, &time_names).or_else(|| Header::by_shape(&source)).is_some();
    if source.is_json() || has_header || mappings.of("time").is_some() {
        return of_table(Table::open(source, &time_names)?, mappings);
    }
    let mut arrivals = Vec::new();
    let (numbers, mut scale) = (Numbers::default(), 1.0);
    source.for_each_line(|_, line| {
        let is_text = line.trim_start().starts_with(|c: char| c.is_alphabetic() || c == '#')
            && line.trim().parse::<f64>().is_err();
        if is_text && arrivals.is_empty() {
            scale = header::plain(line).rsplit('_').next().and_then(units::scale).unwrap_or(scale);
            return Ok(());
        }
        arrivals.push(Arrival { at_ms: numbers.moment(line, Some(scale))?, input_tokens: None, output_tokens: None });
        Ok(())
    })?;
    Ok(arrivals)
}

fn of_table(table: Table, mappings: Mappings) -> Result<Vec<Arrival>> {
    let time = table.columns.required(mappings, "time", &TIME_NAMES, "NAME:ms")?.or_in_unit(published_unit_ms(&table));
    let input = table.columns.field(mappings, "input_tokens", &INPUT_NAMES)?;
    let output = table.columns.field(mappings, "output_tokens", &OUTPUT_NAMES)?;
    let mut arrivals = Vec::new();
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

/// Two public traces give bare offsets, and are known by their other columns.
fn published_unit_ms(table: &Table) -> Option<f64> {
    // Bailian's traces have Mooncake's columns and this one more, and count in seconds.
    let is_mooncake =
        table.columns.has("hash_ids") && table.columns.has("input_length") && !table.columns.has("chat_id");
    let is_burstgpt =
        table.columns.has("request_tokens") && table.columns.has("response_tokens") && table.columns.has("log_type");
    if is_mooncake { Some(1.0) } else { is_burstgpt.then_some(1e3) }
}

/// The prompt tokens of the heaviest [`window`] of `count` arrivals.
pub fn most_prompt_tokens(trace: &[Arrival], count: usize) -> usize {
    let lengths = trace.iter().map(|arrival| arrival.input_tokens.unwrap_or(0));
    let mut sum: usize = lengths.clone().cycle().take(count).sum();
    let mut most = sum;
    for (leaving, entering) in lengths.clone().zip(lengths.skip(count)) {
        sum = sum - leaving + entering;
        most = most.max(sum);
    }
    most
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
    use crate::input::mapping;

    const BURSTGPT: &str = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n\
                            0,ChatGPT,472,18,490,Conversation log\n0.0125,GPT-4,9,0,9,API log\n";

    fn arrivals(text: &str) -> Result<Vec<Arrival>> {
        parse(Source::of_text(Path::new("f"), text.into()), Mappings::from_options(&[]))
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
            "# sent\n5.000000000000000000e-01\n1.300000000000000000e+01",
            "{\"timestamp\":0,\"input_length\":9,\"hash_ids\":[0]}\n{\"timestamp\":12.5,\"input_length\":9}",
            "[\n {\"time_ms\": 0},\n {\"time_ms\": 12.5}\n]",
            BURSTGPT,
        ] {
            assert_eq!(times(&arrivals(text).unwrap(), 0, 2), [0.0, 12.5], "{text}");
        }
        assert_eq!(arrivals(with_lengths).unwrap()[0].input_tokens, Some(374));
        assert_eq!(arrivals(BURSTGPT).unwrap()[0].output_tokens, Some(18));
        for text in ["NaN\n1", "1\n-5", "1\nlater", "time\n12", "ms,tokens\n0,512"] {
            assert!(arrivals(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_column_or_unit_that_is_not_known_is_refused_with_advice_that_works() {
        let read = |text: &str, given: &[&str]| {
            let given: Vec<_> = given.iter().map(|text| mapping::parse(text, mapping::TRACE_FIELDS).unwrap()).collect();
            parse(Source::of_text(Path::new("f"), text.into()), Mappings::under_key("load", &given))
        };
        let unknown = "Export\nsent;size\n0;7\n2;8\n";
        let advice = read(unknown, &[]).unwrap_err().to_string();
        assert!(advice.contains("it has `sent`, `size`") && advice.contains(r#"["time=NAME:ms"]` under `load`"#));
        assert!(read(unknown, &["time=sent"]).unwrap_err().to_string().contains("time=sent:ms"));
        let named = read(unknown, &["time=sent:s", "input_tokens=size"]).unwrap();
        assert_eq!((named[1].at_ms, named[1].input_tokens), (2000.0, Some(8)));
        assert_eq!(read(BURSTGPT, &["time=timestamp:ms"]).unwrap()[1].at_ms, 0.0125);
    }

    #[test]
    fn the_heaviest_stretch_is_found_anywhere_and_over_laps() {
        let trace = arrivals("time_ms,input_tokens\n0,1\n1,2\n2,40\n3,30\n4,1").unwrap();
        assert_eq!([1, 2, 5, 8].map(|count| most_prompt_tokens(&trace, count)), [40, 70, 74, 117]);
    }

    #[test]
    fn rounds_are_spread_over_the_trace_and_a_short_one_starts_again() {
        let squares = arrivals(&(0..9).map(|index| format!("{}\n", index * index)).collect::<String>()).unwrap();
        assert_eq!([0, 1, 2, 3].map(|round| times(&squares, round, 2)[1]), [1.0, 9.0, 5.0, 13.0]);
        assert_eq!(times(&arrivals("100\n110\n140").unwrap(), 1, 4), [0.0, 10.0, 40.0, 60.0]);
    }
}

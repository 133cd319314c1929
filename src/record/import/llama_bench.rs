//! `llama-bench -o json` and `-o jsonl`.

use std::sync::LazyLock;

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::counts::whole;
use regex::Regex;
use serde::Deserialize;

use super::{Part, Settings, Tool, documents, items};
use crate::error::{Error, Result};
use crate::input::Source;

#[derive(Deserialize)]
struct Test {
    #[serde(deserialize_with = "whole")]
    n_prompt: usize,
    #[serde(deserialize_with = "whole")]
    n_gen: usize,
    #[serde(default, deserialize_with = "whole")]
    n_depth: usize,
    /// Of whole repetitions.
    samples_ns: Vec<f64>,
}

pub fn read(source: Source) -> Result<Vec<Part>> {
    let path = source.path.clone();
    let (file, text) = (path.display(), without_log_lines(&source.into_text()?));
    let mut parts = Vec::<Part>::new();
    for test in documents(&path, &text, Tool::LlamaBench)?.into_iter().flat_map(items) {
        let settings = Settings::of(&test, is_a_setting);
        let test = Test::deserialize(test).map_err(|error| {
            Error::input(format!("{file}: {error}")).next("use the file as `llama-bench -o json` wrote it")
        })?;
        let shape = test.name();
        let repeat = parts.iter().filter(|other| other.settings == settings).count();
        let records = test.samples_ns.iter().map(|time| test.record(time / 1e6)).collect();
        let part = Part { settings, repeat, ..Part::named(shape.clone(), records) };
        let is_alike = |other: &&Part| other.repeat == repeat && other.name.split('-').next() == Some(&shape);
        let earlier = Vec::from_iter(parts.iter().filter(is_alike));
        let Some(first) = earlier.first() else {
            parts.push(part);
            continue;
        };
        let name = format!("{shape}-{}", earlier.len() + 1);
        let own =
            Vec::from_iter(part.settings.differences(&first.settings).map(|[name, own, _]| format!("{name}={own}")));
        let described = format!("{shape} {}", own.join(" "));
        parts.push(Part { name, variant_of: Some((shape, described)), ..part });
    }
    Ok(parts)
}

/// Its keys come and go, so all count but the build and the results.
fn is_a_setting(key: &str) -> bool {
    let is_a_result = ["build_", "avg_", "stddev_", "samples_"].iter().any(|start| key.starts_with(start));
    !is_a_result && key != "test_time"
}

/// Output that was saved with its stderr has the backend's log above and inside it. Lines keep their numbers.
fn without_log_lines(text: &str) -> String {
    // A test's closing brace has no line end, so the log may go on right behind it.
    static JSON_PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:[\[\]},\s]*[{"].*|[-+.,\deE\s\[\]{}]*$|\s*\})"#).expect("the pattern is valid")
    });
    let json_parts = text.lines().map(|line| JSON_PART.find(line).map_or("", |found| found.as_str()));
    let is_progress = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte == b'.');
    json_parts.map(|part| if is_progress(part) { "" } else { part }).collect::<Vec<_>>().join("\n")
}

impl Test {
    /// As llama-bench's own table has it.
    fn name(&self) -> String {
        let depth = if self.n_depth > 0 { format!("@d{}", self.n_depth) } else { String::new() };
        match (self.n_prompt, self.n_gen) {
            (prompt, 0) => format!("pp{prompt}{depth}"),
            (0, generated) => format!("tg{generated}{depth}"),
            (prompt, generated) => format!("pp{prompt}+tg{generated}{depth}"),
        }
    }

    fn record(&self, time_ms: f64) -> Record {
        let plain = Record { input_tokens: Some(self.n_prompt), length_unknown: true, ..Record::success() };
        match (self.n_prompt, self.n_gen) {
            (_, 0) => Record { ttft_ms: Some(time_ms), ..plain },
            (0, generated) => Record { tpot_ms: Some(time_ms / generated as f64), ..plain },
            _ => Record { total_ms: Some(time_ms), ..plain },
        }
    }
}

/// One test of the prompt and one of generation are the two halves of a scenario. True if `parts` are those.
pub fn join(parts: &mut Vec<Part>) -> bool {
    let has = |part: &Part, metric| part.records[0].value(metric).is_some();
    let [prompt, generation] = &mut parts[..] else { return false };
    if !(has(prompt, Metric::Ttft) && has(generation, Metric::Tpot) && prompt.records.len() == generation.records.len())
    {
        return false;
    }
    prompt.records.iter_mut().zip(&generation.records).for_each(|(first, rest)| first.tpot_ms = rest.tpot_ms);
    prompt.settings = std::mem::take(&mut prompt.settings).and(generation.settings.named("n_gen"));
    parts.pop().is_some()
}

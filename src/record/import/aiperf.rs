//! AIPerf's `profile_export.jsonl`.

use latency_gate_core::metric::Metric;
use latency_gate_core::record::Record;
use latency_gate_core::record::answer::{Answer, Counts, Reasoning};
use latency_gate_core::record::counts::as_count;
use serde_json::Value;

use super::{Part, Settings, Tool, count, is_a_summary, mean};
use crate::error::{Error, Result};
use crate::input::Source;
use crate::input::json::Unique;
use crate::units;

const SETTINGS: [&str; 5] = ["concurrency", "request_rate", "rate", "model_names", "streaming"];

pub fn read(source: Source) -> Result<Vec<Part>> {
    if is_a_summary(Tool::Aiperf, &source) {
        return Err(Error::input(format!("{} holds only AIPerf's aggregates", source.path.display()))
            .next("use the profile_export.jsonl beside it, which has each request"));
    }
    let stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
    let summary = source.path.with_file_name(format!("{stem}_aiperf.json"));
    let settings = Settings::in_summary(&summary, "/input_config", &SETTINGS);
    let (mut records, mut stated_tpots_ms) = (Vec::new(), Vec::new());
    source.for_each_json("use the file as AIPerf wrote it", |_, Unique(request)| {
        if request["metadata"]["benchmark_phase"] == "warmup" {
            return Ok(());
        }
        let record = record(&request)?;
        if record.succeeded() {
            stated_tpots_ms.extend(Metrics(&request["metrics"]).time("inter_token_latency")?);
        }
        records.push(record);
        Ok(())
    })?;
    Ok(vec![Part { settings, ..Part::numbered(0, records) }.stating(Metric::Tpot, mean(stated_tpots_ms))])
}

fn record(request: &Value) -> Result<Record> {
    let (metadata, metrics) = (&request["metadata"], Metrics(&request["metrics"]));
    let outcome = if !request["error"].is_null() {
        Record::failure("error", request["error"]["message"].as_str().unwrap_or("AIPerf gives no reason"))
    } else if metadata["was_cancelled"] == true {
        Record::failure("cancelled", "the request was cancelled")
    } else {
        metrics.answered()?
    };
    let prompt_as_sent = metrics.count("input_sequence_length");
    Ok(Record {
        planned_tokens: prompt_as_sent.or(metrics.count("error_isl")),
        input_tokens: metrics.count("usage_prompt_tokens").or(prompt_as_sent),
        cached_tokens: metrics.count("usage_prompt_cache_read_tokens"),
        start_ms: metadata["request_start_ns"].as_u64().map(|nanoseconds| (nanoseconds / 1_000) as f64 / 1e3),
        ..outcome
    })
}

struct Metrics<'a>(&'a Value);

impl Metrics<'_> {
    fn count(&self, name: &str) -> Option<usize> {
        count(&self.0[name]["value"])
    }

    fn times(&self, name: &str) -> Result<Vec<f64>> {
        let Some(Value::Object(metric)) = self.0.get(name) else { return Ok(Vec::new()) };
        let scale = metric.get("unit").and_then(Value::as_str).and_then(units::scale);
        let values = metric
            .get("value")
            .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let scaled: Option<Vec<f64>> = values.iter().map(|value| Some(value.as_f64()? * scale?)).collect();
        scaled.ok_or_else(|| Error::input(format!("`{name}` is not a time with a known unit")))
    }

    fn time(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.times(name)?.pop())
    }

    fn answered(&self) -> Result<Record> {
        let (ttft_ms, gaps_ms) = (self.time("time_to_first_token")?, self.times("inter_chunk_latency")?);
        let streamed_reasoning = match self.time("time_to_first_output_token")? {
            Some(first_visible_ms) => ttft_ms < Some(first_visible_ms),
            None => self.count("reasoning_token_count") > Some(0),
        };
        let reasoning = if streamed_reasoning { Reasoning::Streamed } else { Reasoning::Unseen };
        let counted = Answer { counts: self.counts(), reasoning, chunks: gaps_ms.len() + 1, text: None }.record();
        // A run that did not stream has only its latency.
        let total_ms = if gaps_ms.is_empty() { self.time("request_latency")? } else { None };
        let record = Record { ttft_ms, gaps_ms, total_ms, ..counted };
        Ok(Record { first_chunk_tokens: self.first_chunk_tokens(&record)?, ..record })
    }

    /// AIPerf times only chunks with text, so its own count of that text is the one to divide by.
    fn counts(&self) -> Counts {
        let (by_server, by_aiperf) = (self.count("usage_completion_tokens"), self.count("output_sequence_length"));
        if by_aiperf.is_some() && by_aiperf != by_server {
            return Counts { output: by_aiperf, ..Counts::default() };
        }
        Counts {
            input: self.count("usage_prompt_tokens"),
            output: by_server,
            reasoning: self.count("usage_reasoning_tokens"),
            total: self.count("usage_total_tokens"),
        }
    }

    /// With `--per-chunk-usage`, AIPerf's own figure leaves them out, and nothing else in the file shows them.
    fn first_chunk_tokens(&self, record: &Record) -> Result<Option<usize>> {
        let Some(tpot_ms) = self.time("inter_token_latency")? else { return Ok(None) };
        let divisor = record.gaps_ms.iter().sum::<f64>() / tpot_ms;
        let later = as_count((divisor * 1e3).round() / 1e3).filter(|&later| later >= record.gaps_ms.len().max(1));
        Ok(later.map(|later| record.tokens().saturating_sub(later)).filter(|&first| first > 1))
    }
}

//! AIPerf's `profile_export.jsonl`.

use latency_gate_core::record::Record;
use serde_json::Value;

use super::{Part, streamed};
use crate::error::{Error, Result};
use crate::input::Source;
use crate::input::json::{self, Unique};
use crate::units;

pub fn read(source: Source) -> Result<Vec<Part>> {
    if !source.has_key("metrics") || !source.has_key("metadata") {
        return Err(Error::input(format!("{} holds only AIPerf's aggregates", source.path.display()))
            .next("use the profile_export.jsonl beside it, which has each request"));
    }
    let mut records = Vec::new();
    source.for_each_line(|_, line| {
        let Unique(request) = json::line(line).map_err(|error| error.next("use the file as AIPerf wrote it"))?;
        if request["metadata"]["benchmark_phase"] != "warmup" {
            records.push(record(&request)?);
        }
        Ok(())
    })?;
    Ok(vec![Part { name: "run-1".into(), records }])
}

fn record(request: &Value) -> Result<Record> {
    let (metadata, metrics) = (&request["metadata"], &request["metrics"]);
    let count =
        |names: &[&str]| names.iter().find_map(|name| metrics[name]["value"].as_f64()).map(|count| count as usize);
    let times = |name: &str| -> Result<Vec<f64>> {
        let Some(Value::Object(metric)) = metrics.get(name) else { return Ok(Vec::new()) };
        let scale = metric.get("unit").and_then(Value::as_str).and_then(units::scale);
        let values = metric
            .get("value")
            .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let scaled: Option<Vec<f64>> = values.iter().map(|value| Some(value.as_f64()? * scale?)).collect();
        scaled.ok_or_else(|| Error::input(format!("`{name}` is not a time with a known unit")))
    };
    let outcome = if !request["error"].is_null() {
        Record::failure("error", request["error"]["message"].as_str().unwrap_or("AIPerf gives no reason"))
    } else if metadata["was_cancelled"] == true {
        Record::failure("cancelled", "the request was cancelled")
    } else {
        let tokens = count(&["usage_completion_tokens", "output_sequence_length"]);
        let record = streamed(times("time_to_first_token")?.pop(), times("inter_chunk_latency")?, tokens);
        let latency_ms = times("request_latency")?.pop();
        // A run that did not stream has only its latency.
        let total_ms = if record.gaps_ms.is_empty() { latency_ms } else { None };
        Record { total_ms, ..record }
    };
    Ok(Record {
        planned_tokens: count(&["input_sequence_length", "error_isl"]),
        input_tokens: count(&["usage_prompt_tokens", "input_sequence_length"]),
        cached_tokens: count(&["usage_prompt_cache_read_tokens"]),
        start_ms: metadata["request_start_ns"].as_u64().map(|nanoseconds| (nanoseconds / 1_000) as f64 / 1e3),
        ..outcome
    })
}

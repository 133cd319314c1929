//! GuideLLM's `benchmarks.json`.

use latency_gate_core::record::Record;
use serde::Deserialize;
use serde_json::Value;

use super::{Part, Tool, documents};
use crate::error::{Error, Result};
use crate::input::Source;

#[derive(Deserialize)]
struct Results {
    benchmarks: Vec<Value>,
}

pub fn read(source: Source) -> Result<Vec<Part>> {
    let file = source.path.display().to_string();
    let part = |(index, benchmark): (usize, Value)| {
        let listed = |kind: &str| benchmark["requests"][kind].as_array().map_or(&[][..], Vec::as_slice);
        for kind in ["successful", "errored"] {
            let counted = benchmark["metrics"]["request_totals"][kind].as_u64().unwrap_or(0);
            if (listed(kind).len() as u64) < counted {
                return Err(Error::input(format!(
                    "{file} lists {} of its {counted} {kind} requests",
                    listed(kind).len()
                ))
                .next("run GuideLLM again without sampling the requests that it saves"));
            }
        }
        // Before a schedule's own time, `targeted_start` is only the start of the run.
        let strategy = benchmark["config"]["strategy"]["type_"].as_str().unwrap_or_default();
        let scheduled = ["constant", "poisson", "trace"].contains(&strategy);
        let failed = |request: &Value| Record {
            start_ms: start_ms(request, scheduled),
            input_tokens: count(request, "prompt_tokens"),
            ..Record::failure("error", request["info"]["error"].as_str().unwrap_or("it was not answered"))
        };
        let mut records: Vec<Record> =
            listed("successful").iter().map(|request| answered(request, scheduled)).collect();
        // The end of the run cuts requests off through no fault of the server's, unless they had outlasted all others.
        let slowest_ms = records.iter().filter_map(|record| record.total_ms).fold(0.0, f64::max);
        let hung = |request: &&Value| {
            let end_ms = moment(request, "request_end", "end_time")
                .or(benchmark["end_time"].as_f64().map(|seconds| seconds * 1e3));
            end_ms.zip(start_ms(request, scheduled)).is_some_and(|(end, start)| end - start > slowest_ms)
        };
        records.extend(listed("errored").iter().chain(listed("incomplete").iter().filter(hung)).map(failed));
        Ok(Part { name: format!("run-{}", index + 1), records })
    };
    let results: Vec<Results> = documents(source, Tool::Guidellm)?;
    results.into_iter().flat_map(|results| results.benchmarks).enumerate().map(part).collect()
}

fn count(request: &Value, name: &str) -> Option<usize> {
    request[name].as_u64().map(|count| count as usize)
}

/// A Unix time in ms, under today's name or that of the files before version 0.4.
fn moment(request: &Value, name: &str, legacy_name: &str) -> Option<f64> {
    request["info"]["timings"][name].as_f64().or(request[legacy_name].as_f64()).map(|seconds| seconds * 1e3)
}

fn start_ms(request: &Value, scheduled: bool) -> Option<f64> {
    let sent = moment(request, "request_start", "start_time")?;
    match request["info"]["timings"]["targeted_start"].as_f64() {
        Some(planned_seconds) if scheduled => Some(sent.min(planned_seconds * 1e3)),
        _ => Some(sent),
    }
}

fn answered(request: &Value, scheduled: bool) -> Record {
    let start_ms = start_ms(request, scheduled);
    let since_start = |name, legacy_name| Some(moment(request, name, legacy_name)? - start_ms?);
    let output_tokens = count(request, "output_tokens");
    Record {
        start_ms,
        output_tokens,
        length_unknown: output_tokens.is_none(),
        input_tokens: count(request, "prompt_tokens"),
        cached_tokens: count(request, "cached_tokens"),
        ttft_ms: since_start("first_token_iteration", "first_token_time"),
        total_ms: since_start("last_token_iteration", "last_token_time").or(since_start("request_end", "end_time")),
        ..Record::success()
    }
}

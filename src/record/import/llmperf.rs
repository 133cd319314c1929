//! LLMPerf's `*_individual_responses.json`.

use latency_gate_core::record::Record;
use serde_json::Value;

use super::{Part, Settings, Tool, count, documents, is_a_summary, items};
use crate::error::{Error, Result};
use crate::input::Source;

const SETTINGS: [&str; 4] = ["model", "num_concurrent_requests", "mean_input_tokens", "mean_output_tokens"];

pub fn read(source: Source) -> Result<Vec<Part>> {
    if is_a_summary(Tool::Llmperf, &source) {
        return Err(Error::input(format!("{} holds only LLMPerf's aggregates", source.path.display()))
            .next("use the file beside it that ends in `_individual_responses.json`"));
    }
    let summary = source.path.to_str().and_then(|path| path.strip_suffix("individual_responses.json"));
    let summary = summary.map(|start| format!("{start}summary.json"));
    let settings = summary.map(|file| Settings::in_summary(file.as_ref(), "", &SETTINGS)).unwrap_or_default();
    let requests = documents(&source.path.clone(), &source.into_text()?, Tool::Llmperf)?.into_iter().flat_map(items);
    Ok(vec![Part { settings, ..Part::numbered(0, requests.map(|request| record(&request)).collect()) }])
}

fn record(request: &Value) -> Record {
    let milliseconds = |name: &str| request[name].as_f64().map(|seconds| seconds * 1e3);
    let message = request["error_msg"].as_str().filter(|message| !message.is_empty());
    let outcome = match (message, &request["error_code"], count(&request["number_output_tokens"])) {
        (Some(message), ..) => Record::failure("error", message),
        (None, code, _) if !code.is_null() => Record::failure("error", format!("the error code is {code}")),
        (.., Some(0)) => Record::failure("error", "no token came"),
        (.., output_tokens) => Record {
            output_tokens,
            length_unknown: output_tokens.is_none(),
            ttft_ms: milliseconds("ttft_s"),
            total_ms: milliseconds("end_to_end_latency_s"),
            ..Record::success()
        },
    };
    Record { input_tokens: count(&request["number_input_tokens"]), ..outcome }
}

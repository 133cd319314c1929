//! LLMPerf's `*_individual_responses.json`.

use latency_gate_core::record::Record;
use serde_json::Value;

use super::{Part, Tool, count, documents, items};
use crate::error::{Error, Result};
use crate::input::Source;

pub fn read(source: Source) -> Result<Vec<Part>> {
    if !source.has_key("ttft_s") {
        return Err(Error::input(format!("{} holds only LLMPerf's aggregates", source.path.display()))
            .next("use the file beside it that ends in `_individual_responses.json`"));
    }
    let requests = documents(&source.path.clone(), &source.into_text()?, Tool::Llmperf)?.into_iter().flat_map(items);
    Ok(vec![Part::numbered(0, requests.map(|request| record(&request)).collect())])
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

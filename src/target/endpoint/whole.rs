//! An answer that comes as one JSON document, into a record.

use latency_gate_core::plan::Api;
use latency_gate_core::record::Record;
use serde_json::{Value, json};

use super::events::{count, list};
use super::reply::Reply;

/// `asked` is the request's body, and `time_ms` when the answer's last byte came.
pub fn record(api: Api, asked: &Value, answer: &Value, time_ms: f64) -> Record {
    let record = match api {
        Api::Kserve => of_tensors(answer),
        Api::OpenaiEmbeddings => of_results(answer, list(&asked["input"]).len(), "embedding", &["embedding"]),
        Api::Rerank => {
            let wanted = count(&asked["top_n"]).or(count(&asked["top_k"])).unwrap_or(usize::MAX);
            of_results(answer, list(&asked["documents"]).len().min(wanted), "score", &["relevance_score", "score"])
        }
        _ => return Reply::of_whole(api, &as_events(api, answer), time_ms),
    };
    record.map_or_else(
        |fault| Record::failure("error", fault),
        |record| Record { ttft_ms: Some(time_ms), output_tokens: Some(1), ..record },
    )
}

/// Those that a stream of the same answer would have had.
fn as_events(api: Api, answer: &Value) -> Vec<Value> {
    match api {
        Api::Anthropic => {
            let of_block = |block: &Value| {
                let input = block.get("input").map(Value::to_string);
                let delta = json!({ "text": block["text"], "thinking": block["thinking"], "partial_json": input });
                json!({ "content_block": block, "delta": delta })
            };
            let end = json!({ "message": answer, "delta": answer, "usage": answer["usage"] });
            list(&answer["content"]).iter().map(of_block).chain([end]).collect()
        }
        Api::OpenaiResponses => {
            let of_item = |item: &Value| {
                let text = item.get("arguments").unwrap_or(&item["content"]);
                json!({ "type": "response.output_text.delta", "item": item, "delta": text })
            };
            list(&answer["output"]).iter().map(of_item).chain([json!({ "response": answer })]).collect()
        }
        _ => {
            let mut chunk = answer.clone();
            if let Some(choice) = chunk.pointer_mut("/choices/0").and_then(Value::as_object_mut) {
                let message = choice.remove("message").unwrap_or_default();
                choice.insert("delta".into(), message);
            }
            vec![chunk]
        }
    }
}

fn of_tensors(answer: &Value) -> Result<Record, String> {
    if list(&answer["outputs"]).is_empty() {
        return Err("the answer has no `outputs`".into());
    }
    let model = Vec::from_iter([&answer["model_name"], &answer["model_version"]].into_iter().filter_map(Value::as_str));
    Ok(Record { model: Some(model.join(" v")).filter(|model| !model.is_empty()), ..Record::success() })
}

/// Each text that was sent must have its result, under one of these `keys`.
fn of_results(answer: &Value, wanted: usize, name: &str, keys: &[&str]) -> Result<Record, String> {
    let is_sound = |value: &Value| match value {
        Value::Array(numbers) => !numbers.is_empty() && numbers.iter().all(|number| !number.is_null()),
        Value::String(encoded) => !encoded.is_empty(),
        other => other.is_number(),
    };
    let results = [&answer["results"], &answer["data"], answer].into_iter().flat_map(list);
    let found = results.filter(|result| keys.iter().any(|key| is_sound(&result[key]))).count();
    if found < wanted.max(1) {
        return Err(format!("the answer has {}, for {wanted}", crate::text::count(found, name)));
    }
    let usage = &answer["usage"];
    Ok(Record {
        input_tokens: count(&usage["prompt_tokens"]).or(count(&usage["total_tokens"])),
        model: answer["model"].as_str().map(str::to_owned),
        ..Record::success()
    })
}

#[cfg(test)]
mod tests {
    use latency_gate_core::metric::Metric;

    use super::*;

    #[test]
    fn a_whole_answer_has_its_total_and_its_counts_in_every_api() {
        let call = json!({ "function": { "name": "find", "arguments": "{\"a\": 1}" } });
        let (old, new) =
            (json!({ "prompt_tokens": 9, "completion_tokens": 3 }), json!({ "input_tokens": 9, "output_tokens": 3 }));
        let text = json!([{ "type": "output_text", "text": "one two six" }]);
        for (api, answer) in [
            (
                Api::OpenaiChat,
                json!({ "choices": [{ "message": { "content": "a b c" }, "finish_reason": "stop" }], "usage": old }),
            ),
            (
                Api::OpenaiChat,
                json!({ "choices": [{ "message": { "content": null, "tool_calls": [call] } }], "usage": old }),
            ),
            (
                Api::OpenaiCompletions,
                json!({ "choices": [{ "text": "a b c", "finish_reason": "length" }], "usage": old }),
            ),
            (
                Api::Anthropic,
                json!({ "content": [{ "type": "text", "text": "a b c" }], "stop_reason": "end_turn", "usage": new }),
            ),
            (
                Api::Anthropic,
                json!({ "content": [{ "type": "tool_use", "name": "find", "input": {} }], "stop_reason": "tool_use", "usage": new }),
            ),
            (
                Api::OpenaiResponses,
                json!({ "status": "completed", "output": [{ "type": "message", "content": text }], "usage": new }),
            ),
        ] {
            let found = record(api, &json!({}), &answer, 50.0);
            let figures = (found.value(Metric::Total), found.value(Metric::Tpot), found.input_tokens, found.tokens());
            assert_eq!(figures, (Some(50.0), None, Some(9), 3), "{answer}: {found:?}");
        }
        assert!(!record(Api::OpenaiChat, &json!({}), &json!({ "choices": [] }), 1.0).succeeded());
    }

    #[test]
    fn every_text_must_have_its_embedding_or_score() {
        let succeeds = |api, asked: &Value, answer| record(api, asked, &answer, 5.0).succeeded();
        let (texts, one) = (json!({ "input": ["a", "b"] }), json!({ "embedding": [0.1] }));
        assert!(succeeds(Api::OpenaiEmbeddings, &texts, json!({ "data": [one, { "embedding": "zczMPQ==" }] })));
        assert!(!succeeds(Api::OpenaiEmbeddings, &texts, json!({ "data": [one] })));
        assert!(!succeeds(Api::OpenaiEmbeddings, &texts, json!({ "data": [one, { "embedding": [null] }] })));
        let scores = json!({ "results": [{ "index": 1, "relevance_score": -2.5 }] });
        assert!(succeeds(Api::Rerank, &json!({ "documents": ["a", "b"], "top_n": 1 }), scores.clone()));
        assert!(!succeeds(Api::Rerank, &json!({ "documents": ["a", "b"] }), scores));
    }
}

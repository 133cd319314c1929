//! What a stream's events say, in each API's words and in the providers' variations on them.

use latency_gate_core::record::answer::{Reasoning, TextSize};
use latency_gate_core::record::counts::as_count;
use latency_gate_core::record::stream::{Chunk, Stream};
use latency_gate_core::record::{Output, Record};
use serde_json::Value;

/// Servers send the same reasoning under several of these at once.
const REASONING_FIELDS: [&str; 5] =
    ["reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "thinking"];

/// What has been said so far.
#[derive(Default)]
pub struct Transcript {
    pub stream: Stream,
    pub finish_reason: Option<String>,
    /// With its reasoning and its calls of tools.
    text: String,
    model: Option<String>,
    cached_tokens: Option<usize>,
    first_visible_ms: Option<f64>,
}

impl Transcript {
    pub fn add_openai(&mut self, chunk: &Value, time_ms: f64) {
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        let calls = list(&delta["tool_calls"]).iter().map(|call| &call["function"]).chain([&delta["function_call"]]);
        let calls: String = calls.flat_map(|call| [&call["name"], &call["arguments"]]).map(text_in).collect();
        self.stream.calls_a_tool |= !calls.is_empty();
        let (thoughts, parts): (Vec<_>, Vec<_>) = list(&delta["content"]).iter().partition(|part| is_reasoning(part));
        let plain = [&choice["text"], &delta["content"], &delta["refusal"]].into_iter().filter(|text| text.is_string());
        let visible: String = plain.chain(parts).map(text_in).chain([calls]).collect();
        let reasoning = REASONING_FIELDS.map(|name| text_in(&delta[name]));
        let reasoning = reasoning.into_iter().chain([thoughts.into_iter().map(text_in).collect()]);
        let reasoning = reasoning.max_by_key(String::len).unwrap_or_default();

        self.keep_finish_reason(&choice["finish_reason"], time_ms);
        let opens_the_answer = self.stream.chunks.is_empty() && delta["role"].is_string();
        let could_be_a_token = choice.is_object() && !opens_the_answer && self.finish_reason.is_none();
        if could_be_a_token || !visible.is_empty() || !reasoning.is_empty() {
            self.add_chunk(&visible, &reasoning, time_ms);
        }

        keep_text(&mut self.model, &chunk["model"]);
        keep_count(&mut self.cached_tokens, &chunk["timings"]["cache_n"]);
        // Moonshot has the usage in the choice, and Groq in a field of its own.
        let extensions = chunk.as_object().into_iter().flat_map(|fields| fields.values());
        for holder in extensions.chain([choice, chunk]) {
            self.keep_openai_usage(&holder["usage"]);
        }
    }

    fn keep_openai_usage(&mut self, usage: &Value) {
        let counts = &mut self.stream.counts;
        keep_count(&mut counts.input, &usage["prompt_tokens"]);
        keep_count(&mut counts.output, &usage["completion_tokens"]);
        keep_count(&mut counts.total, &usage["total_tokens"]);
        keep_count(&mut counts.reasoning, &usage["reasoning_tokens"]);
        keep_count(&mut counts.reasoning, &usage["completion_tokens_details"]["reasoning_tokens"]);
        keep_count(&mut self.cached_tokens, &usage["prompt_tokens_details"]["cached_tokens"]);
    }

    pub fn add_anthropic(&mut self, event: &Value, time_ms: f64) {
        let delta = &event["delta"];
        self.open_call(&event["content_block"], time_ms);
        let [text, arguments, thinking] = ["text", "partial_json", "thinking"].map(|name| delta[name].as_str());
        if text.or(arguments).or(thinking).is_some() {
            self.add_chunk(text.or(arguments).unwrap_or_default(), thinking.unwrap_or_default(), time_ms);
        }
        if is_reasoning(&event["content_block"]) {
            self.stream.reasoning = self.stream.reasoning.max(Reasoning::Announced);
        }
        keep_text(&mut self.model, &event["message"]["model"]);
        self.keep_finish_reason(&delta["stop_reason"], time_ms);

        let counts = &mut self.stream.counts;
        // Cumulative, so the last one stands. That of `message_start` is only a beginning.
        keep_count(&mut counts.output, &event["usage"]["output_tokens"]);
        keep_count(&mut counts.reasoning, &event["usage"]["output_tokens_details"]["thinking_tokens"]);
        for usage in [&event["message"]["usage"], &event["usage"]] {
            keep_count(&mut self.cached_tokens, &usage["cache_read_input_tokens"]);
            let cached = self.cached_tokens.unwrap_or(0) + count(&usage["cache_creation_input_tokens"]).unwrap_or(0);
            counts.input = counts.input.max(count(&usage["input_tokens"]).map(|fresh| fresh + cached));
        }
    }

    /// A summary of the reasoning is not what the model has decoded, and so is no token.
    pub fn add_responses(&mut self, event: &Value, time_ms: f64) {
        let (kind, response) = (event["type"].as_str().unwrap_or_default(), &event["response"]);
        if !kind.ends_with(".done") {
            self.open_call(&event["item"], time_ms);
        }
        if is_reasoning(&event["item"]) {
            self.stream.reasoning = self.stream.reasoning.max(Reasoning::Announced);
        }
        match kind.strip_prefix("response.").and_then(|kind| kind.strip_suffix(".delta")) {
            Some("reasoning_text" | "reasoning") => self.add_chunk("", &text_in(&event["delta"]), time_ms),
            Some("output_text" | "refusal" | "function_call_arguments" | "custom_tool_call_input") => {
                self.add_chunk(&text_in(&event["delta"]), "", time_ms);
            }
            _ => {}
        }
        keep_text(&mut self.model, &response["model"]);
        if !["in_progress", "queued"].map(Value::from).contains(&response["status"]) {
            let reason = response["incomplete_details"].get("reason").unwrap_or(&response["status"]);
            self.keep_finish_reason(reason, time_ms);
        }
        let (counts, usage) = (&mut self.stream.counts, &response["usage"]);
        keep_count(&mut counts.input, &usage["input_tokens"]);
        keep_count(&mut counts.output, &usage["output_tokens"]);
        keep_count(&mut counts.total, &usage["total_tokens"]);
        keep_count(&mut counts.reasoning, &usage["output_tokens_details"]["reasoning_tokens"]);
        keep_count(&mut self.cached_tokens, &usage["input_tokens_details"]["cached_tokens"]);
    }

    /// A tool's name is the first that its call shows.
    fn open_call(&mut self, block: &Value, time_ms: f64) {
        if let Some(name) = block["name"].as_str() {
            self.stream.calls_a_tool = true;
            self.add_chunk(name, "", time_ms);
        }
    }

    fn add_chunk(&mut self, visible: &str, reasoning: &str, time_ms: f64) {
        self.text.extend([reasoning, visible]);
        let text = [reasoning, visible].map(TextSize::of).into_iter().sum();
        self.stream.chunks.push(Chunk { time_ms, text });
        if !reasoning.is_empty() {
            self.stream.reasoning = Reasoning::Streamed;
        }
        if !visible.is_empty() {
            self.first_visible_ms.get_or_insert(time_ms);
        }
    }

    fn keep_finish_reason(&mut self, reason: &Value, time_ms: f64) {
        keep_text(&mut self.finish_reason, reason);
        if self.finish_reason.is_some() {
            self.stream.finished_ms.get_or_insert(time_ms);
        }
    }

    /// `outcome` with what the stream has said about itself.
    pub fn describe(self, outcome: Record) -> Record {
        let streamed_reasoning = self.stream.reasoning == Reasoning::Streamed;
        Record {
            input_tokens: self.stream.counts.input,
            cached_tokens: self.cached_tokens,
            first_visible_ms: self.first_visible_ms.filter(|_| streamed_reasoning && outcome.succeeded()),
            finish_reason: self.finish_reason,
            model: self.model,
            output: outcome.succeeded().then(|| Output { text: self.text, ..Output::default() }.into()),
            ..outcome
        }
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_reasoning(part: &Value) -> bool {
    part["type"].as_str().is_some_and(|kind| kind.contains("thinking") || kind.contains("reasoning"))
}

/// Of a string, or of parts such as `[{"thinking": [{"text": "so"}]}]`.
fn text_in(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_in).collect(),
        Value::Object(_) => ["text", "thinking", "summary"].map(|name| text_in(&value[name])).concat(),
        _ => String::new(),
    }
}

pub fn count(number: &Value) -> Option<usize> {
    let count = number.as_f64().and_then(as_count)?;
    Some(count.min(u32::MAX as usize))
}

fn keep_count(place: &mut Option<usize>, number: &Value) {
    *place = count(number).or(*place);
}

fn keep_text(place: &mut Option<String>, text: &Value) {
    if let Some(text) = text.as_str().filter(|text| !text.is_empty() && place.as_deref() != Some(text)) {
        *place = Some(text.to_owned());
    }
}

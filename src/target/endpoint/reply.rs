//! A stream of server-sent events into a record. It is given the bytes and their times, and reads no clock.

use std::num::NonZeroUsize;

use latency_gate_core::plan::{Api, MOST_TOKENS};
use latency_gate_core::record::Record;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

const LARGEST_EVENT: NonZeroUsize = NonZeroUsize::new(1 << 20).expect("it is not zero");
const TAIL_BYTES: usize = 4 << 10;
const NORMAL_ENDS: [&str; 11] = [
    "stop",
    "length",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "max_tokens",
    "stop_sequence",
    "tool_use",
    "pause_turn",
];

pub struct Reply {
    api: Api,
    decoder: SseDecoder,
    /// The last bytes, for an error that is no proper event.
    tail: Vec<u8>,
    /// Of the reads that brought something generated. Chunks that came together show no gap between their tokens.
    times_ms: Vec<f64>,
    chunks: usize,
    /// It began a block of reasoning, whose tokens it does not count apart.
    thought: bool,
    first_visible_ms: Option<f64>,
    streamed_reasoning: bool,
    reasoning_tokens: usize,
    ended: bool,
    /// What the stream has said about itself so far.
    record: Record,
}

impl Reply {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            decoder: SseDecoder::with_limit(LARGEST_EVENT),
            tail: Vec::new(),
            times_ms: Vec::new(),
            chunks: 0,
            thought: false,
            first_visible_ms: None,
            streamed_reasoning: false,
            reasoning_tokens: 0,
            ended: false,
            record: Record::success(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.ended || self.record.error.is_some()
    }

    /// One read from the network, which may end anywhere.
    pub fn feed(&mut self, mut bytes: &[u8], time_ms: f64) {
        self.tail.extend_from_slice(bytes);
        if self.tail.len() > 2 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
        while !self.is_over()
            && let Some(event) = self.decoder.next(&mut bytes)
        {
            match event {
                Ok(SseEvent::Message(message)) => self.event(&message.event, message.data.trim(), time_ms),
                Ok(SseEvent::Retry(_)) => {}
                Err(_) => {
                    self.record.error = Some(format!("an event is larger than {} MiB", LARGEST_EVENT.get() >> 20))
                }
            }
        }
    }

    fn event(&mut self, name: &str, data: &str, time_ms: f64) {
        self.ended = data.starts_with("[DONE]");
        match serde_json::from_str::<Value>(data) {
            Ok(json) if error_in(&json).is_some() => self.record.error = error_in(&json),
            _ if name == "error" => self.record.error = Some(data.to_owned()),
            Ok(json) if self.api == Api::Anthropic => self.anthropic(&json, time_ms),
            Ok(json) => self.openai(&json, time_ms),
            Err(_) if self.ended || data.is_empty() || name != "message" && self.api != Api::Anthropic => {}
            Err(_) => self.record.error = Some(format!("an event is not JSON: {data}")),
        }
    }

    fn openai(&mut self, chunk: &Value, time_ms: f64) {
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        let calls = delta["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|call| &call["function"])
            .chain([&delta["function_call"]]);
        let visible = [&choice["text"], &delta["content"], &delta["refusal"]]
            .into_iter()
            .chain(calls.map(|call| &call["arguments"]));
        // Servers in transition send the same reasoning under both names.
        let reasoning = characters(&delta["reasoning"]).max(characters(&delta["reasoning_content"]));
        self.generated(visible.map(characters).sum(), reasoning, time_ms);
        let usage = &chunk["usage"];
        keep_text(&mut self.record.model, &chunk["model"]);
        keep_text(&mut self.record.finish_reason, &choice["finish_reason"]);
        keep_count(&mut self.record.input_tokens, &usage["prompt_tokens"]);
        keep_count(&mut self.record.output_tokens, &usage["completion_tokens"]);
        keep_count(&mut self.record.cached_tokens, &chunk["timings"]["cache_n"]);
        keep_count(&mut self.record.cached_tokens, &usage["prompt_tokens_details"]["cached_tokens"]);
        let reasoning =
            count(&usage["completion_tokens_details"]["reasoning_tokens"]).or(count(&usage["reasoning_tokens"]));
        self.reasoning_tokens = reasoning.unwrap_or(self.reasoning_tokens);
    }

    fn anthropic(&mut self, event: &Value, time_ms: f64) {
        let delta = &event["delta"];
        self.generated(
            characters(&delta["text"]) + characters(&delta["partial_json"]),
            characters(&delta["thinking"]),
            time_ms,
        );
        keep_text(&mut self.record.model, &event["message"]["model"]);
        keep_text(&mut self.record.finish_reason, &delta["stop_reason"]);
        // Cumulative, so the last one stands. That of `message_start` is only a beginning.
        keep_count(&mut self.record.output_tokens, &event["usage"]["output_tokens"]);
        for usage in [&event["message"]["usage"], &event["usage"]] {
            keep_count(&mut self.record.cached_tokens, &usage["cache_read_input_tokens"]);
            let cached =
                self.record.cached_tokens.unwrap_or(0) + count(&usage["cache_creation_input_tokens"]).unwrap_or(0);
            self.record.input_tokens =
                self.record.input_tokens.max(count(&usage["input_tokens"]).map(|fresh| fresh + cached));
        }
        self.thought |= event["content_block"]["type"].as_str().is_some_and(|kind| kind.ends_with("thinking"));
        self.ended |= event["type"] == "message_stop";
    }

    /// Only text, reasoning and tool arguments are tokens. A role, a ping or an empty delta is not.
    fn generated(&mut self, visible: usize, reasoning: usize, time_ms: f64) {
        if visible + reasoning == 0 {
            return;
        }
        self.chunks += 1;
        if self.times_ms.last() != Some(&time_ms) {
            self.times_ms.push(time_ms);
        }
        self.streamed_reasoning |= reasoning > 0;
        self.first_visible_ms = self.first_visible_ms.or((visible > 0).then_some(time_ms));
        *self.record.output_characters.get_or_insert(0) += visible + reasoning;
        if self.chunks > MOST_TOKENS {
            self.record.error = Some(format!("the answer has over {MOST_TOKENS} chunks"));
        }
    }

    /// `[DONE]` alone proves nothing: success takes output, a normal finish reason and no error.
    fn fault(&self) -> Option<String> {
        let tail = String::from_utf8_lossy(&self.tail);
        // llama.cpp once sent errors in a field of this name, which a conforming parser drops.
        let stray = tail.lines().find_map(|line| line.strip_prefix("error:")).map(|text| {
            error_in(&serde_json::json!({ "error": serde_json::from_str::<Value>(text).ok() }))
                .unwrap_or(text.trim().into())
        });
        self.record.error.clone().or(stray).or_else(|| match self.record.finish_reason.as_deref() {
            Some(reason) if !NORMAL_ENDS.contains(&reason) => Some(format!("the answer ended with `{reason}`")),
            _ if self.times_ms.is_empty() => Some("the stream held no token".into()),
            None => Some("the stream ended without a finish reason".into()),
            _ => (self.api == Api::Anthropic && !self.ended).then(|| "the stream ended without `message_stop`".into()),
        })
    }

    pub fn into_record(self) -> Record {
        if let Some(fault) = self.fault() {
            return Record { status: "error".into(), error: Some(fault), output_tokens: None, ..self.record };
        }
        // Counting tokens that were never streamed would make decoding look fast.
        let counted = self.record.output_tokens.filter(|&tokens| tokens > 0);
        let hidden = match (self.streamed_reasoning, self.thought) {
            (true, _) => 0,
            (false, true) => counted.unwrap_or(0).saturating_sub(self.chunks),
            (false, false) => self.reasoning_tokens,
        };
        let tokens = counted.unwrap_or(0).saturating_sub(hidden).max(self.chunks);
        Record {
            ttft_ms: Some(self.times_ms[0]),
            gaps_ms: self.times_ms.windows(2).map(|pair| pair[1] - pair[0]).collect(),
            total_ms: (self.times_ms.len() == 1 && tokens > 1).then_some(self.times_ms[0]),
            output_tokens: Some(tokens),
            hidden_tokens: (hidden > 0).then_some(hidden),
            counted_chunks: counted.is_none(),
            first_visible_ms: if self.streamed_reasoning { self.first_visible_ms } else { None },
            ..self.record
        }
    }
}

/// The message of a body or event that reports an error.
pub fn error_in(json: &Value) -> Option<String> {
    let error = if json["object"] == "error" { json } else { &json["error"] };
    match error {
        Value::String(message) if !message.is_empty() => Some(message.clone()),
        Value::Object(fields) if !fields.is_empty() => {
            Some(error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned))
        }
        _ => None,
    }
}

fn characters(text: &Value) -> usize {
    text.as_str().map_or(0, |text| text.chars().count())
}

fn count(number: &Value) -> Option<usize> {
    number.as_u64().map(|number| number.min(u32::MAX.into()) as usize)
}

fn keep_count(place: &mut Option<usize>, number: &Value) {
    *place = count(number).or(*place);
}

fn keep_text(place: &mut Option<String>, text: &Value) {
    if let Some(text) = text.as_str().filter(|text| !text.is_empty() && place.as_deref() != Some(text)) {
        *place = Some(text.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use latency_gate_core::metric::Metric;

    const ROLE: &str = r#"{"model":"m-1","choices":[{"delta":{"role":"assistant","content":""}}]}"#;
    const WORD: &str = r#"{"choices":[{"delta":{"content":"né"}}],"usage":null}"#;
    const FINISH: &str = r#"{"choices":[{"delta":{},"finish_reason":"length"}]}"#;

    /// The events come 10 ms apart.
    fn record(api: Api, events: &[&str]) -> Record {
        let mut reply = Reply::new(api);
        (1..)
            .zip(events)
            .for_each(|(tick, data)| reply.feed(format!("data: {data}\n\n").as_bytes(), f64::from(tick) * 10.0));
        reply.into_record()
    }

    fn usage(fields: &str) -> String {
        format!(r#"{{"choices":[],"usage":{{"prompt_tokens":9,{fields}}}}}"#)
    }

    #[test]
    fn times_run_from_the_first_token_to_the_last_and_counts_come_from_usage() {
        let usage = usage(r#""completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4}"#);
        let found = record(Api::OpenaiChat, &[ROLE, WORD, ROLE, WORD, FINISH, &usage, "[DONE]"]);
        assert_eq!(
            [Metric::Ttft, Metric::Tpot, Metric::Total].map(|metric| found.value(metric)),
            [20.0, 5.0, 40.0].map(Some)
        );
        assert_eq!([found.input_tokens, found.cached_tokens, found.output_characters], [9, 4, 4].map(Some));
        assert_eq!((found.model.as_deref(), found.finish_reason.as_deref()), (Some("m-1"), Some("length")));
        let without_usage = record(
            Api::OpenaiCompletions,
            &[r#"{"choices":[{"text":"a"}]}"#, r#"{"choices":[{"text":"b","finish_reason":"stop"}]}"#],
        );
        assert_eq!((without_usage.counted_chunks, without_usage.value(Metric::Tpot)), (true, Some(10.0)));
    }

    #[test]
    fn reasoning_counts_where_it_is_streamed_and_is_left_out_where_it_is_hidden() {
        let usage = usage(r#""completion_tokens":32,"completion_tokens_details":{"reasoning_tokens":30}"#);
        let hidden = record(Api::OpenaiChat, &[WORD, WORD, FINISH, &usage]);
        assert_eq!((hidden.hidden_tokens, hidden.value(Metric::Tpot)), (Some(30), Some(10.0)));
        for name in ["reasoning", "reasoning_content"] {
            let shown = record(Api::OpenaiChat, &[&WORD.replace("content", name), WORD, FINISH, &usage]);
            assert_eq!((shown.ttft_ms, shown.first_visible_ms, shown.tokens()), (Some(10.0), Some(20.0), 32));
        }
        let tool = r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"{"}}]}}]}"#;
        assert_eq!(record(Api::OpenaiChat, &[ROLE, tool, FINISH]).ttft_ms, Some(20.0));
    }

    #[test]
    fn anthropic_usage_is_cumulative_and_the_stream_must_reach_its_end() {
        let events = [
            r#"{"type":"message_start","message":{"model":"c","usage":{"input_tokens":5,"cache_read_input_tokens":20,"output_tokens":1}}}"#,
            r#"{"type":"ping"}"#,
            r#"{"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"hm"}}"#,
            r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"Red"}}"#,
            r#"{"type":"message_delta","delta":{},"usage":{"output_tokens":4}}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":6}}"#,
            r#"{"type":"message_stop"}"#,
        ];
        let found = record(Api::Anthropic, &events);
        assert_eq!((found.ttft_ms, found.tokens(), found.input_tokens), (Some(30.0), 6, Some(25)));
        let unshown = r#"{"type":"content_block_start","content_block":{"type":"redacted_thinking"}}"#;
        assert_eq!(record(Api::Anthropic, &[&[unshown], &events[3..]].concat()).hidden_tokens, Some(5));
        assert!(record(Api::Anthropic, &events[..6]).fault().contains("message_stop"));
    }

    #[test]
    fn a_broken_stream_is_never_a_quick_success() {
        for (events, fault) in [
            (&[WORD, r#"{"error":{"message":"overloaded"}}"#, "[DONE]"][..], "overloaded"),
            (&["\nerror: {\"message\":\"context is full\"}", "[DONE]"], "context is full"),
            (&[ROLE, FINISH, "[DONE]"], "no token"),
            (&[WORD, "[DONE]"], "without a finish reason"),
            (&[WORD, &FINISH.replace("length", "abort")], "`abort`"),
            (&[WORD, "<html>", FINISH], "not JSON"),
            (&[&"x".repeat(2 << 20)], "larger than 1 MiB"),
        ] {
            let found = record(Api::OpenaiChat, events);
            assert!(found.fault().contains(fault) && found.value(Metric::Ttft).is_none(), "{found:?}");
        }
    }

    #[test]
    fn any_line_ends_and_any_split_give_the_same_record() {
        for end in ["\n", "\r\n", "\r"] {
            let stream = format!("\u{feff}: ping\n\ndata:{WORD}\n\nid: 1\ndata: {WORD}\n\ndata: {FINISH}\n\n")
                .replace('\n', end);
            for size in 1..40 {
                let mut reply = Reply::new(Api::OpenaiChat);
                stream.as_bytes().chunks(size).for_each(|bytes| reply.feed(bytes, 1.0));
                let found = reply.into_record();
                assert_eq!(found.value(Metric::Tpot), None);
                assert_eq!(
                    (found.succeeded(), found.tokens(), found.output_characters),
                    (true, 2, Some(4)),
                    "{end:?} {size}"
                );
            }
        }
    }
}

//! A stream of server-sent events into a record. It is given the bytes and their times, and reads no clock.

use std::num::NonZeroUsize;

use latency_gate_core::plan::{Api, MOST_TOKENS};
use latency_gate_core::record::Record;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::events::Transcript;

const LARGEST_EVENT: NonZeroUsize = NonZeroUsize::new(1 << 20).expect("it is not zero");
pub const NO_TOKEN: &str = "the answer held no token";
const TAIL_BYTES: usize = 4 << 10;
/// A finish reason with one of these in it says that the answer was broken off. Servers have many names for a whole one.
const BROKEN_ENDS: [&str; 14] = [
    "abort",
    "cancel",
    "error",
    "fail",
    "filter",
    "refus",
    "safety",
    "block",
    "prohibit",
    "malformed",
    "timeout",
    "insufficient",
    "overload",
    "exceeded",
];

pub struct Reply {
    api: Api,
    asked_tokens: usize,
    decoder: SseDecoder,
    /// The last bytes, for an error that is no proper event.
    tail: Vec<u8>,
    ended: bool,
    error: Option<String>,
    transcript: Transcript,
}

impl Reply {
    pub fn new(api: Api, asked_tokens: usize) -> Self {
        let (decoder, transcript) = (SseDecoder::with_limit(LARGEST_EVENT), Transcript::default());
        Self { api, asked_tokens, decoder, tail: Vec::new(), ended: false, error: None, transcript }
    }

    /// Of an answer that came in one piece, and so was not broken off on its way.
    pub fn of_whole(api: Api, events: &[Value], time_ms: f64) -> Record {
        let mut reply = Self::new(api, 0);
        events.iter().for_each(|event| reply.add(event, time_ms));
        Self { ended: true, ..reply }.into_record()
    }

    pub fn is_over(&self) -> bool {
        self.ended || self.error.is_some()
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
                Err(_) => self.error = Some(format!("an event is larger than {} MiB", LARGEST_EVENT.get() >> 20)),
            }
            if self.transcript.stream.chunks.len() > MOST_TOKENS {
                self.error = Some(format!("the answer has over {MOST_TOKENS} chunks"));
            }
        }
    }

    fn event(&mut self, name: &str, data: &str, time_ms: f64) {
        (self.ended, self.transcript.stream.ended_ms) = (data.starts_with("[DONE]"), time_ms);
        match serde_json::from_str::<Value>(data) {
            Ok(json) if error_in(&json).is_some() => self.error = error_in(&json),
            _ if name == "error" => self.error = Some(data.to_owned()),
            Ok(json) => self.add(&json, time_ms),
            Err(_) if self.ended || data.is_empty() || name != "message" && !self.names_its_events() => {}
            Err(_) => self.error = Some(format!("an event is not JSON: {data}")),
        }
    }

    fn add(&mut self, event: &Value, time_ms: f64) {
        match self.api {
            Api::Anthropic => self.transcript.add_anthropic(event, time_ms),
            Api::OpenaiResponses => self.transcript.add_responses(event, time_ms),
            _ => self.transcript.add_openai(event, time_ms),
        }
        let last_events = ["message_stop", "response.completed", "response.incomplete", "response.failed"];
        self.ended = event["type"].as_str().is_some_and(|kind| last_events.contains(&kind));
    }

    fn names_its_events(&self) -> bool {
        matches!(self.api, Api::Anthropic | Api::OpenaiResponses)
    }

    /// llama.cpp once sent errors in a field named `error`, which a conforming parser drops.
    fn stray_error(&self) -> Option<String> {
        let tail = String::from_utf8_lossy(&self.tail);
        let text = tail.lines().find_map(|line| line.strip_prefix("error:"))?;
        let as_event = serde_json::json!({ "error": serde_json::from_str::<Value>(text).ok() });
        Some(error_in(&as_event).unwrap_or(text.trim().into()))
    }

    /// `[DONE]` alone proves nothing: success takes output, no error, and a sign that the answer is whole.
    fn outcome(&self) -> Result<Record, String> {
        if let Some(error) = self.error.clone().or_else(|| self.stray_error()) {
            return Err(error);
        }
        let is_broken = |reason: &str| BROKEN_ENDS.iter().any(|end| reason.to_ascii_lowercase().contains(end));
        let seems_whole = |record: &Record| !record.counted_chunks || record.tokens() >= self.asked_tokens;
        match (self.transcript.finish_reason.as_deref(), self.transcript.stream.record()) {
            (Some(reason), _) if is_broken(reason) => Err(format!("the answer ended with `{reason}`")),
            (_, None) => Err(NO_TOKEN.into()),
            _ if self.api == Api::Anthropic && !self.ended => Err("the stream ended without `message_stop`".into()),
            (None, Some(record)) if !self.ended || !seems_whole(&record) => {
                Err("the stream ended without a finish reason".into())
            }
            (_, Some(record)) => Ok(record),
        }
    }

    /// What had come of a stream that its client left. `None` if that told of an error, or the stream was whole.
    pub fn so_far(&self) -> Option<Record> {
        let is_cut = self.error.is_none() && self.stray_error().is_none() && self.outcome().is_err();
        let nothing = || Record { output_tokens: Some(0), ..Record::success() };
        (is_cut && !self.ended && self.transcript.finish_reason.is_none())
            .then(|| self.transcript.stream.record().unwrap_or_else(nothing))
    }

    pub fn into_record(self) -> Record {
        let outcome = self.outcome().unwrap_or_else(|fault| Record::failure("error", fault));
        self.transcript.describe(outcome)
    }
}

/// The message of a body or event that reports an error.
pub fn error_in(json: &Value) -> Option<String> {
    let is_one = json["object"] == "error" || json["type"] == "error" && json["error"].is_null();
    let error = if is_one { json } else { json.get("response").unwrap_or(json).get("error").unwrap_or(&Value::Null) };
    match error {
        Value::String(message) if !message.is_empty() => Some(message.clone()),
        Value::Object(fields) if !fields.is_empty() => {
            Some(error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use latency_gate_core::metric::Metric;
    use latency_gate_core::record::answer::Miscount;

    const ROLE: &str = r#"{"model":"m-1","choices":[{"delta":{"role":"assistant","content":""}}]}"#;
    const WORD: &str = r#"{"choices":[{"delta":{"content":"né"}}],"usage":null}"#;
    const FIRST: &str = r#"{"choices":[{"delta":{"content":"I"}}]}"#;
    const FINISH: &str = r#"{"choices":[{"delta":{},"finish_reason":"length"}]}"#;

    /// The events come 10 ms apart.
    fn record(api: Api, events: &[&str]) -> Record {
        let mut reply = Reply::new(api, 4);
        (1..)
            .zip(events)
            .for_each(|(tick, data)| reply.feed(format!("data: {data}\n\n").as_bytes(), f64::from(tick) * 10.0));
        reply.into_record()
    }

    fn usage(fields: &str) -> String {
        format!(r#"{{"choices":[],"usage":{{"prompt_tokens":9,{fields}}}}}"#)
    }

    #[test]
    fn times_run_from_the_first_token_to_the_end_and_counts_come_from_usage() {
        let usage = usage(r#""completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4}"#);
        let found = record(Api::OpenaiChat, &[ROLE, FIRST, ROLE, &WORD.replace("né", " né à là"), FINISH, &usage]);
        assert_eq!(
            [Metric::Ttft, Metric::Tpot, Metric::Total].map(|metric| found.value(metric)),
            [20.0, 5.0, 60.0].map(Some)
        );
        assert_eq!([found.input_tokens, found.cached_tokens, found.output_characters], [9, 4, 9].map(Some));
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
    fn reasoning_is_read_in_each_providers_shape() {
        let usage = usage(r#""completion_tokens":4"#);
        for delta in [
            r#""content":[{"type":"thinking","thinking":[{"type":"text","text":" so"}]}]"#,
            r#""content":"","reasoning_details":[{"type":"reasoning.text","text":" so"}]"#,
            r#""reasoning":" so","reasoning_details":[{"type":"reasoning.summary","summary":" so"}]"#,
        ] {
            let thought = format!(r#"{{"choices":[{{"delta":{{"role":"assistant",{delta}}}}}]}}"#);
            let part = r#"{"choices":[{"delta":{"content":[{"type":"text","text":"Red"}]}}]}"#;
            let found = record(Api::OpenaiChat, &[&thought, &thought, &thought, part, FINISH, &usage]);
            let times = [found.ttft_ms, found.first_visible_ms, found.value(Metric::Tpot)];
            assert_eq!((times, found.output_characters), ([10.0, 40.0, 10.0].map(Some), Some(12)), "{delta}");
        }
    }

    #[test]
    fn usage_is_found_wherever_it_stands() {
        for last in [
            r#"{"choices":[{"delta":{},"finish_reason":"stop","usage":{"completion_tokens":6}}]}"#,
            r#"{"choices":[{"delta":{},"finish_reason":"stop"}],"x_groq":{"usage":{"completion_tokens":6}}}"#,
            r#"{"choices":[{"finish_reason":"stop"}],"usage":{"completion_tokens":6.0},"x":{"usage":{"completion_tokens":1}}}"#,
        ] {
            let found = record(Api::OpenaiChat, &[WORD, WORD, WORD, last]);
            assert_eq!((found.tokens(), found.counted_chunks, found.miscount), (6, false, None), "{last}");
        }
    }

    #[test]
    fn tokens_in_a_field_that_is_not_known_never_make_decoding_look_fast() {
        let unknown = r#"{"choices":[{"delta":{"musings":" so"}}]}"#;
        let with_count = |tokens: usize| {
            let usage = usage(&format!(r#""completion_tokens":{tokens}"#));
            record(Api::OpenaiChat, &[&[ROLE][..], &[unknown; 12], &[FIRST; 4], &[FINISH, &usage]].concat())
        };
        let one_a_chunk = with_count(16);
        assert_eq!((one_a_chunk.value(Metric::Tpot), one_a_chunk.hidden_tokens), (Some(10.0), Some(12)));
        assert_eq!(with_count(40).miscount, Some(Miscount::TooMany));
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
        let counted_apart = events[5].replace(":6}", r#":6,"output_tokens_details":{"thinking_tokens":4}}"#);
        for opening in [unshown, events[1]] {
            let found = record(Api::Anthropic, &[opening, events[3], &counted_apart, events[6]]);
            assert_eq!((found.tokens(), found.hidden_tokens), (2, Some(4)));
        }
        assert!(record(Api::Anthropic, &events[..6]).fault().contains("message_stop"));
    }

    #[test]
    fn a_whole_answer_counts_whatever_its_finish_is_called() {
        let usage = usage(r#""completion_tokens":2"#);
        for end in [&[&*usage, "[DONE]"][..], &[WORD, WORD, "[DONE]"], &[&FINISH.replace("length", "MAX_TOKENS")]] {
            assert!(record(Api::OpenaiChat, &[&[WORD, WORD], end].concat()).succeeded(), "{end:?}");
        }
        assert!(!record(Api::OpenaiChat, &[WORD, WORD, &usage]).succeeded());
    }

    #[test]
    fn the_responses_api_is_timed_by_its_deltas_and_counted_by_its_last_event() {
        let delta = |kind: &str| format!(r#"{{"type":"response.{kind}.delta","delta":" so"}}"#);
        let (summary, text) = (delta("reasoning_summary_text"), delta("output_text"));
        let created = r#"{"type":"response.created","response":{"status":"in_progress","error":null,"model":"r"}}"#;
        let end = r#"{"type":"response.incomplete","response":{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},
            "usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":4},"output_tokens":8,"output_tokens_details":{"reasoning_tokens":6}}}}"#;
        let found = record(Api::OpenaiResponses, &[created, &summary, &text, &text, &end.replace('\n', "")]);
        let times = [Metric::Ttft, Metric::Tpot, Metric::Total].map(|metric| found.value(metric));
        assert_eq!((times, found.hidden_tokens, found.cached_tokens), ([30.0, 10.0, 50.0].map(Some), Some(6), Some(4)));
        for (last, fault) in [
            (r#"{"type":"response.failed","response":{"status":"failed","error":{"message":"lost"}}}"#, "lost"),
            (r#"{"type":"error","code":"server_error","message":"busy"}"#, "busy"),
            (created, "without a finish reason"),
        ] {
            assert!(record(Api::OpenaiResponses, &[created, &text, last]).fault().contains(fault), "{last}");
        }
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
                let mut reply = Reply::new(Api::OpenaiChat, 4);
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

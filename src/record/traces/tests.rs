use std::path::Path;

use serde_json::json;

use super::*;

const START_MS: u64 = 1_800_000_000_000;
/// Id, parent, name, start and end in ms, and whether it is a model call. The last one outlives the request.
const SPANS: [(&str, &str, &str, u64, u64, bool); 6] = [
    ("a1", "", "invoke_agent Support", 0, 1000, false),
    ("a2", "a1", "plan", 10, 310, false),
    ("a3", "a2", "chat small", 20, 300, true),
    ("a4", "a3", "llm_request", 30, 290, true),
    ("a5", "a1", "answer", 400, 1100, true),
    ("a6", "a1", "title", 1200, 1500, true),
];

fn iso(time_ms: u64) -> String {
    jiff::Timestamp::from_millisecond((START_MS + time_ms) as i64).unwrap().to_string()
}

fn otlp(attributes: [&str; 4], as_text: bool) -> Vec<Value> {
    let nanos = |time_ms: u64| {
        Some((START_MS + time_ms) * 1_000_000).map(|time| if as_text { json!(time.to_string()) } else { json!(time) })
    };
    let [kind, kind_value, input, output] = attributes;
    let of_a_call = json!([
        { "key": kind, "value": { "stringValue": kind_value } },
        { "key": input, "value": { "intValue": "90" } },
        { "key": output, "value": { "intValue": 7 } },
    ]);
    let span = |(id, parent, name, start, end, is_a_call)| {
        let event = json!({ "name": "First Token Stream Event", "timeUnixNano": nanos(start + 50) });
        json!({
            "traceId": "t", "spanId": id, "parentSpanId": parent, "name": name, "status": {}, "links": [{ "traceId": "u", "spanId": "b" }],
            "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(end), "events": [event],
            "attributes": if is_a_call { of_a_call.clone() } else { json!([]) },
        })
    };
    SPANS.map(span).into()
}

fn exports() -> Vec<String> {
    let new = otlp(["gen_ai.operation.name", "chat", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"], true);
    let old =
        otlp(["gen_ai.request.model", "small", "gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"], false);
    let open_inference =
        otlp(["openinference.span.kind", "LLM", "llm.token_count.prompt", "llm.token_count.completion"], true);
    let line =
        |spans: &[Value]| json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] }).to_string() + "\n";
    let jaeger = SPANS.map(|(id, parent, name, start, end, is_a_call)| {
        let tags = [("operation.name", json!("chat")), ("usage.input_tokens", json!(90)), ("usage.output_tokens", json!(7)), ("response.time_to_first_chunk", json!(0.05))];
        let tags = tags.map(|(key, value)| json!({ "key": format!("gen_ai.{key}"), "value": value }));
        json!({
            "traceID": "t", "spanID": id, "operationName": name, "references": [{ "refType": "CHILD_OF", "traceID": "t", "spanID": parent }],
            "startTime": (START_MS + start) * 1000, "duration": (end - start) * 1000, "tags": if is_a_call { &tags[..] } else { &[] },
        })
    });
    let langfuse = SPANS.map(|(id, parent, name, start, end, is_a_call)| {
        json!({
            "traceId": "t", "id": id, "parentObservationId": Some(parent).filter(|id| !id.is_empty()), "name": name, "level": "DEFAULT",
            "type": if is_a_call { "GENERATION" } else { "SPAN" }, "usageDetails": { "input": 90, "output": 7 },
            "startTime": iso(start), "endTime": iso(end), "completionStartTime": iso(start + 50), "input": { "spans": "a prompt" },
        })
    });
    vec![
        line(&new),
        line(&open_inference[3..]) + &line(&open_inference[..4]),
        json!({ "batches": [{ "instrumentationLibrarySpans": [{ "spans": old }] }] }).to_string(),
        serde_json::to_string_pretty(&json!({ "data": [{ "traceID": "t", "spans": jaeger }] })).unwrap(),
        json!({ "trace": { "id": "t", "name": "support", "timestamp": iso(0) }, "observations": langfuse }).to_string(),
        langfuse.map(|observation| observation.to_string()).join("\n"),
    ]
}

fn of_text(text: &str) -> Result<Traces> {
    let source = Source::of_text(Path::new("f"), text.into());
    assert!(are_in(&source), "{text}");
    read(source)
}

#[test]
fn every_export_of_a_trace_gives_the_same_calls() {
    for text in exports() {
        let Traces { all, notes } = of_text(&text).unwrap();
        assert_eq!(notes, [Note::TracesRead { traces: 1, spans: 6, calls: 3, outside: 1 }], "{text}");
        let own = |Call { record, .. }: &Call| {
            (record.ttft_ms.map(f64::round), record.total_ms.map(f64::round), record.input_tokens, record.output_tokens)
        };
        let totals = [280.0, 700.0, 300.0].map(|total| (Some(50.0), Some(total), Some(90), Some(7)));
        assert_eq!(Vec::from_iter(all[0].calls.iter().map(own)), totals, "{text}");
        let route = all[0].record(|call| call.name.clone());
        let waited_for =
            route.calls.iter().flatten().map(|call| (call.kind.as_str(), call.start_ms.round(), call.end_ms.round()));
        assert_eq!(Vec::from_iter(waited_for), [("plan", 20.0, 300.0), ("answer", 400.0, 1000.0)], "{text}");
        assert_eq!(
            (&*all[0].name, route.ttft_ms.map(f64::round), route.total_ms.map(f64::round)),
            ("support", Some(450.0), Some(1000.0))
        );
    }
}

#[test]
fn a_failure_is_read_in_each_spelling() {
    let [otlp, _, _, jaeger, langfuse, _] = &exports()[..] else { panic!() };
    for (text, from, to) in [
        (otlp, r#""status":{}"#, r#""status":{"code":2}"#),
        (otlp, r#""status":{}"#, r#""status":{"code":"STATUS_CODE_ERROR"}"#),
        (otlp, r#""status":{}"#, r#""status":{"code":"Error"}"#),
        (otlp, r#""status":{}"#, r#""status":{"code":"2"}"#),
        (jaeger, r#""tags": []"#, r#""tags": [{"key":"error","value":true}]"#),
        (langfuse, "DEFAULT", "ERROR"),
    ] {
        assert!(
            of_text(text).unwrap().all[0].error.is_none()
                && of_text(&text.replace(from, to)).unwrap().all[0].error.is_some(),
            "{to}"
        );
    }
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let text = exports().remove(0);
    for (damaged, cause) in [
        (text[..text.len() - 9].to_owned(), "f is not JSON"),
        (text.replace("\"chat\"", "\"execute_tool\""), "f has 6 spans, and no model call"),
        (text.replace("1800000001000", "1700000001000"), "it ends before it begins"),
        (text.replace(r#""parentSpanId":"""#, r#""parentSpanId":"a2""#), "its own ancestor"),
    ] {
        let error = of_text(&damaged).err().unwrap();
        assert!(error.cause.contains(cause), "{}", error.cause);
    }
}

/// Each is an id, a parent, a start and an end in ms, and further keys. An id in capitals is a model call's.
fn of_spans(spans: &[(&str, &str, u64, u64, Value)]) -> Traces {
    let line = |(id, parent, start, end, more): &(&str, &str, u64, u64, Value)| {
        let kind = id.starts_with(char::is_uppercase).then_some("GENERATION");
        let mut span = json!({
            "traceId": "t", "id": id, "parentObservationId": parent, "name": id, "type": kind, "startTime": iso(*start), "endTime": iso(*end),
        });
        span.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        format!("\u{feff}{span}\n")
    };
    of_text(&spans.iter().map(line).collect::<String>()[3..]).unwrap()
}

#[test]
fn a_route_lasts_as_long_as_its_user_waited() {
    let none = || Value::Null;
    let (root, call) = (("r", "", 0, 1500, none()), ("A", "r", 100, 1400, none()));
    for (spans, total_ms, calls) in [
        (vec![root.clone(), call.clone(), ("late", "lost", 9000, 30_000, none())], 1500.0, 1),
        (vec![root.clone(), call.clone(), ("redis", "r", 51, 50, none())], 1500.0, 1),
        (vec![("r", "", 0, 20, none()), call.clone(), ("B", "r", 1400, 5600, none())], 5600.0, 2),
        (vec![("r", "r", 0, 1500, none()), call.clone()], 1500.0, 1),
        (vec![call.clone(), ("B", "r", 1400, 5600, none())], 5500.0, 2),
        (vec![("r", "", 0, 1500, json!({ "model": "m" })), call.clone(), ("B", "r", 1400, 1500, none())], 1500.0, 2),
        (vec![root.clone(), ("a", "r", 0, 9, json!({ "type": "new", "usageDetails": { "input": 9 } }))], 1500.0, 1),
        (vec![("A", "", 0, 9000, json!({ "traceId": null }))], 9000.0, 1),
    ] {
        let route = of_spans(&spans).all[0].record(|call| call.name.clone());
        assert_eq!((route.total_ms.unwrap().round(), route.calls.unwrap().len()), (total_ms, calls), "{spans:?}");
    }
    let stated = exports()[4].replace(r#""name":"support""#, r#""name":"support","latency":8.2"#);
    assert_eq!(of_text(&stated).unwrap().all[0].total_ms.round(), 8200.0);
}

#[test]
fn a_call_is_read_with_all_that_its_spans_say() {
    let own =
        ("A", "", 5000, 8000, json!({ "usageDetails": { "input": 10, "input_cached_tokens": 500, "total": 510 } }));
    let record =
        |inner: &[_]| of_spans(&[std::slice::from_ref(&own), inner].concat()).all.remove(0).calls.remove(0).record;
    assert_eq!(record(&[]).input_tokens, Some(510));
    let by_another_clock = record(&[("B", "A", 2000, 4900, json!({ "completionStartTime": iso(4000) }))]);
    assert_eq!(by_another_clock.ttft_ms.map(f64::round), Some(2000.0));
    let failed = ("B", "A", 5100, 5200, json!({ "level": "ERROR" }));
    assert!(!record(std::slice::from_ref(&failed)).succeeded());
    assert!(record(&[failed, ("C", "A", 5300, 7900, Value::Null)]).succeeded());

    assert_eq!(of_spans(&[("A", "", 5, 5, Value::Null)]).all[0].calls[0].record.total_ms, None);
    let unended = [json!({ "endTime": null, "level": "ERROR" }), json!({ "endTime": null })];
    let [failed, running] = unended.map(|more| of_spans(&[own.clone(), ("B", "", 5000, 0, more)]));
    assert_eq!(failed.all[0].calls.iter().filter(|call| !call.record.succeeded()).count(), 1);
    assert_eq!(running.notes[1], Note::CallsUnfinished { count: 1 });
}

#[test]
fn long_names_stay_apart_and_keep_their_spelling() {
    let [one, other] = ["small", "large"].map(|end| name_of(&format!("{}{end}", "model-".repeat(9)), true));
    assert!(one != other && one.len() == LONGEST_NAME && name_of(&one, true) == one, "{one}");
}

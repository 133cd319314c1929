use latency_gate_core::plan::{Reference, TargetKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::error::Exit;

const FULL: &str = "\
version: 1
targets:
  smol:
    candle: { model: HuggingFaceTB/SmolLM2-135M-Instruct, device: auto }
  engine: { cargo: { package: my-engine, bench: latency, features: [cuda] } }
  torch:  { command: [python, worker.py, 1.10, no] }
scenarios:
  chat:
    target: smol
    prompts: { tokens: [16, 64] }
    output_tokens: 16
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5%, budget: 150ms }
routes:
  answer:
    graph:
      sequence:
        - call: chat
        - parallel: [{ call: chat }, { call: chat }]
        - repeat: { times: 3, each: { call: chat, output_tokens: 8 } }
        - delay: 40ms
    checks:
      total.p95: { tolerance: 10%, budget: 60s }
";

fn read(source: &str) -> Result<Plan> {
    parse(source, Path::new("thresholds.yaml"), Purpose::Measure)
}

#[test]
fn a_full_config_is_read() {
    let plan = read(FULL).unwrap();
    let check = plan.scenarios[0].checks[1];
    assert_eq!((check.name.to_string().as_str(), check.tolerance, check.budget), ("tpot.p50", Some(0.05), Some(150.0)));
    assert_eq!(plan.routes[0].graph.calls()["chat"], 6);
    assert_eq!(plan.routes[0].checks[0].budget, Some(60_000.0));
    assert_eq!(
        plan.targets["torch"].kind,
        TargetKind::Command(["python", "worker.py", "1.10", "no"].map(String::from).into())
    );
    assert_eq!(read(&FULL.replace('\n', "\r\n")).unwrap().requests(), plan.requests());
}

#[test]
fn a_revision_that_looks_like_a_number_stays_as_written() {
    for revision in ["0123456", "12e45", "12e4567", "1234567890123456789012345678901234567890"] {
        let plan = read(&FULL.replace("device: auto", &format!("revision: {revision}"))).unwrap();
        let TargetKind::Candle(candle) = &plan.targets["smol"].kind else { panic!() };
        assert_eq!(candle.revision.as_deref(), Some(revision));
    }
}

/// Baselines hold these texts, so reading one in another way would change a fingerprint.
#[test]
fn odd_spellings_keep_the_meaning_that_baselines_hold() {
    let words = "True, 0x10, 1_000, +5, '0x10', !!str True, &é 1.50, *é";
    let plan = read(&FULL.replace("python, worker.py, 1.10, no", words).replace("  torch:", "  007:")).unwrap();
    let meant = ["true", "16", "1000", "+5", "0x10", "True", "1.50", "1.50"];
    assert_eq!(plan.targets["7"].kind, TargetKind::Command(meant.map(String::from).into()));

    let plan = endpoint("url: 'http://h', body: { a: 007, b: .inf, c: { 50256: -100 } }").unwrap();
    let body = serde_json::to_string(&plan.targets["smol"].endpoint().unwrap().body).unwrap();
    assert_eq!(body, r#"{"a":7.0,"b":null,"c":{"50256":-100}}"#);
}

#[test]
fn nothing_at_all_is_an_empty_section() {
    let cargo = |keys| read(&FULL.replace("{ package: my-engine, bench: latency, features: [cuda] }", keys)).unwrap();
    assert_eq!(cargo("").targets, cargo("{}").targets);
    assert_eq!(read(&format!("{FULL}measure:\n")).unwrap().measure, read(FULL).unwrap().measure);
    assert!(read("# Nothing yet\n").unwrap_err().cause.contains("`version` is missing"));
}

#[test]
fn judging_records_does_not_look_at_what_would_be_sent() {
    let source = FULL.replace("{ tokens: [16, 64] }", "later").replace("output_tokens: 16", "output_tokens:");
    assert_eq!(parse(&source, Path::new("t.yaml"), Purpose::JudgeRecords).unwrap().scenarios[0].checks.len(), 2);
    assert!(read(&source).unwrap_err().cause.contains("expected keys and values"));
}

#[test]
fn judging_records_needs_only_checks() {
    let source = "version: 1\nscenarios:\n  chat:\n    checks: { tpot.p50: { tolerance: 5% } }\n";
    assert_eq!(parse(source, Path::new("t.yaml"), Purpose::JudgeRecords).unwrap().scenarios[0].checks.len(), 1);
    assert!(read(source).unwrap_err().cause.contains("`target` is missing"));
}

#[test]
fn a_mistake_is_shown_with_its_line_its_text_and_the_fix() {
    for (from, to, line, fix) in [
        ("tolerance: 5%", "tolerence: 5%", 14, "did you mean `tolerance`?"),
        ("tolerance: 5%", "tolerance: 5", 14, "write `5%`"),
        ("budget: 150ms", "budget: 150", 14, "`150ms` or `150s`"),
        ("ttft.p50: { tolerance: 10% }", "ttft.p50: 10%", 13, "{ tolerance: ... }"),
        ("ttft.p50: { tolerance: 10% }", "ttft.p50: {}", 13, "tolerance: 5%"),
        ("ttft.p50", "ttft.median", 13, "`p50`"),
        ("ttft.p50", "TPOT.p50", 14, "one entry"),
        ("ttft.p50", "tpot.p50", 14, "each key once"),
        ("target: smol", "target: smoll", 9, "did you mean `smol`?"),
        ("output_tokens: 16", "output_tokens: 1", 14, "raise `output_tokens`"),
        ("output_tokens: 16", "output_tokens: -3", 11, "whole number"),
        ("output_tokens: 8", "output_tokens: 99", 21, "`output_tokens` to 99"),
        ("[16, 64]", "[]", 10, "at least one"),
        ("device: auto", "device: gpu", 4, "`cuda:N`"),
        ("device: auto", "file: é.gguf, dtype: f16", 4, "remove this key"),
        ("- call: chat", "- call: caht", 19, "did you mean `chat`?"),
        ("  answer:", "  chat:", 16, "another name"),
        ("times: 3", "times: 10000", 16, "lower its `times`"),
        ("total.p95", "tpot.p95", 24, "`total`, `ttft`, `calls`"),
        ("- call: chat", "- route: answer", 19, "cycle: answer -> answer"),
        ("- call: chat", "- route: anser", 19, "did you mean `answer`?"),
        ("times: 3", "times: { 1: 50%, 2: 30% }", 21, "add up to 100%"),
        ("output_tokens: 8", "output_tokens: { 8: 1, 99: 1 }", 21, "`output_tokens` to 99"),
        ("ttft.p50", "throughput", 13, "a `load`"),
        ("ttft.p50", "error_rate", 13, "`budget`"),
        ("output_tokens: 16", "load: { rate: 5 }", 11, "`5/s` or `5/min`"),
        (
            "command: [python, worker.py, 1.10, no]",
            "endpoint: { url: localhost, api: kserve, model: m }",
            6,
            "`http://`",
        ),
        ("tolerance: 5%", "tolerance: ~", 14, "give a value"),
        ("[16, 64]", "[16, many]", 10, "whole number"),
        ("{ tokens: [16, 64] }", "[[16], a.txt]", 10, "{ tokens: ... }"),
        ("times: 3, ", "", 21, "add `times: 2`"),
        ("bench: latency", "bench: a, bin: b", 5, "keep one"),
        ("worker.py, 1.10, no] }", "&word x], build: *word }", 6, "in brackets"),
        ("version: 1", "version: 2", 1, "upgrade"),
        ("    target: smol", "\ttarget: smol", 9, "spaces"),
    ] {
        let source = FULL.replace(from, to);
        let error = read(&source).expect_err(to);
        let shown = error.to_string();
        assert_eq!(error.exit, Exit::WrongInput);
        assert!(shown.contains(&format!("thresholds.yaml:{line}:")) && shown.contains(fix), "{shown}");
        assert!(shown.contains(source.lines().nth(line - 1).unwrap().trim()), "{shown}");
    }
}

fn endpoint(keys: &str) -> Result<Plan> {
    let target = format!("endpoint: {{ api: openai-chat, model: m, {keys} }}");
    read(&FULL.replace("candle: { model: HuggingFaceTB/SmolLM2-135M-Instruct, device: auto }", &target))
}

#[test]
fn a_remote_endpoint_is_stored_and_has_an_error_rate_and_a_typed_body() {
    let plan = endpoint("url: 'http://h/v1', body: { a: 1, b: '1', c: [true, 0.50, ~], d: { e: no } }").unwrap();
    assert_eq!((plan.reference, plan.scenarios[0].checks[2].budget), (Reference::Stored, Some(0.01)));
    let body = serde_json::to_string(&plan.targets["smol"].endpoint().unwrap().body).unwrap();
    assert_eq!(body, r#"{"a":1,"b":"1","c":[true,0.5,null],"d":{"e":"no"}}"#);
}

#[test]
fn a_key_in_the_config_is_refused_without_being_shown() {
    for keys in [
        "'http://me:hunter2@h'",
        "'http://h?api_key=hunter2'",
        "'http://h', key_env: hunter2",
        "'http://h', body: { api_key: hunter2 }",
        "'http://h', headers: { X-Api-Key: hunter2 }",
        "'h?api_key=hunter2'",
        "'http://me:hunter2@h', timeout: 5",
        "'http://h', keyenv: x, key_env: hunter2",
        "'http://h', headers: 'Authorization: hunter2'",
    ] {
        let shown = endpoint(&format!("url: {keys}")).unwrap_err().to_string();
        assert!(shown.starts_with("thresholds.yaml:4: ") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn what_would_expand_without_end_is_refused_at_once() {
    let doubling: String = (0..25)
        .map(|n| format!("  r{n}: {{ graph: {{ parallel: [{{ call: r{0} }}, {{ call: r{0} }}] }} }}\n", n + 1))
        .collect();
    let chain: String =
        (0..40).map(|n| format!("  r{n}: {{ graph: {{ sequence: [{{ call: r{} }}] }} }}\n", n + 1)).collect();
    let aliases: String =
        (0..12).map(|n| format!("a{0}: &a{0} [{1}]\n", n + 1, vec![format!("*a{n}"); 9].join(","))).collect();
    let wide =
        "  r: { graph: { parallel: { times: 9999, each: { parallel: { times: 9999, each: { call: chat } } } } } }\n";
    for (more, message) in [
        (doubling.replace("r14 ", "chat "), "more than 10000 steps"),
        (wide.into(), "more than 10000 steps"),
        (chain.replace("r40", "chat"), "more than 32 nodes deep"),
        (format!("a0: &a0 x\n{aliases}"), "aliases expand too far"),
        (format!("x: {}", "[".repeat(50_000)), "nested too deeply"),
    ] {
        let shown = read(&format!("{FULL}{more}")).unwrap_err().to_string();
        assert!(shown.contains(message), "{shown}");
    }
}

#[test]
fn the_deepest_yaml_fits_the_main_threads_stack() {
    let nested = (0..30).fold("{ call: chat }".to_owned(), |inner, _| format!("{{ first_of: [{inner}] }}"));
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    let reading = thread.spawn(move || read(&format!("{FULL}  deep: {{ graph: {nested} }}\n"))).unwrap();
    assert_eq!(reading.join().unwrap().unwrap().routes[1].graph.calls()["chat"], 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_config_is_read_or_refused_as_wrong_input(
        start in 0..FULL.len(),
        removed in 0..12_usize,
        inserted in "[-:{}\\[\\],#&*!|>'\"%\\n\\r\\t é語0-9a-c]{0,4}",
    ) {
        let source = format!("{}{inserted}{}", &FULL[..start], &FULL[(start + removed).min(FULL.len())..]);
        if let Err(error) = read(&source) {
            prop_assert_eq!(error.exit, Exit::WrongInput);
            prop_assert!(error.cause.contains("thresholds.yaml") && error.next_step.is_some(), "{}", error);
        }
    }
}

#[test]
fn a_misspelt_count_of_tokens_is_no_secret() {
    let shown = read(&FULL.replace("output_tokens: 16", "output_token: 16")).unwrap_err().to_string();
    assert!(shown.contains("output_token: 16"), "{shown}");
}

//! Routes that run an application through the recording proxy. Times are only ever bounded from below.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::project::{BASELINE, Project, percent};
use crate::pull_request::CHECK;
use crate::server::{self, Seen};

const PROMPT: &str = "Marmalade";
const COUNTS: &str = "calls: { tolerance: 0% }, input_tokens: { tolerance: 10% }, output_tokens: { tolerance: 10% }";

/// Plays a line of the file `path`, or of `$PATH_FILE`. Words are steps, `+` joins calls that overlap, and a call is `NAME[:WORDS[:SCRIPT]]`.
/// Calls of one name are one request, unless a digit follows it.
#[test]
#[ignore = "it is the application that other tests run"]
fn as_an_application() {
    let Ok(base) = std::env::var("OPENAI_BASE_URL") else { return };
    let address = base.trim_start_matches("http://").trim_end_matches("/v1");
    let send = |call: &str| {
        let mut parts = call.split(':');
        let (name, words, script) =
            (parts.next().unwrap(), parts.next().unwrap_or("5"), parts.next().unwrap_or("ttft=40,context=9999"));
        assert_ne!(name, "crash", "with {PROMPT}");
        let content = format!("{name} {}", format!("{PROMPT} ").repeat(words.parse().unwrap()));
        let body = json!({ "model": script, "stream": true, "max_tokens": 4, "messages": [{ "role": "user", "content": content }] });
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nconnection: close\r\nauthorization: Bearer {}\r\nlatency-gate-call: {}\r\ncontent-length: {}",
            std::env::var("OPENAI_API_KEY").unwrap(),
            name.trim_end_matches(char::is_numeric),
            body.to_string().len()
        );
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        BufReader::new(stream).lines().map_while(Result::ok).any(|line| name == "impatient" && line.contains("word"));
    };
    let paths = std::fs::read_to_string(std::env::var("PATH_FILE").unwrap_or("path".into())).unwrap();
    let pass = std::env::var("LATENCY_GATE_PASS").unwrap().parse().unwrap();
    for step in paths.lines().cycle().nth(pass).unwrap_or_default().split_whitespace() {
        std::thread::scope(|scope| step.split('+').for_each(|call| drop(scope.spawn(move || send(call)))));
    }
}

fn route(more: &str) -> String {
    let application = std::env::current_exe().unwrap();
    let run =
        format!("[{}, --ignored, --exact, --nocapture, 'applications::as_an_application']", application.display());
    format!("routes:\n  agent: {{ run: {run}, target: llm, {more} }}\n")
}

/// A committed project whose application calls a remote service.
fn remote(endpoint: &str, route_keys: &str, path: &str) -> (Project, Seen) {
    let (port, seen) = server::start(0, "");
    let project = Project::with(&format!(
        "version: 1\ntestbed: lab\nmeasure: {{ rounds: 2, max_rounds: 10 }}\n\
         targets:\n  llm: {{ endpoint: {{ url: 'http://127.0.0.1:{port}/v1', api: openai-chat, model: m, {endpoint} }} }}\n{}",
        route(route_keys)
    ));
    project.write("path", path);
    project.commit();
    (project, seen)
}

fn with_counts(path: &str) -> (Project, Seen) {
    remote("", &format!("checks: {{ {COUNTS} }}"), path)
}

#[test]
fn counts_decide_at_once_and_say_what_the_application_does_otherwise() {
    let (project, _) = with_counts("plan tool1+tool2+tool3 say");
    project.json("check --base HEAD").verdict("pass");
    for (path, check, cause) in [
        (
            "plan1 plan2 plan3 tool1+tool2+tool3 say",
            "calls",
            "`agent` makes 7 calls, where it made 5: the `plan` call now repeats 3 times",
        ),
        ("plan plan tool1+tool2+tool3 say", "calls", "the `plan` call is retried once"),
        ("plan tool1+tool2+tool3 say tool1", "calls", "a cache of results is lost"),
        ("plan tool1+tool2+tool3 say:1200", "input_tokens", "the `say` call sends"),
        ("plan tool1+tool2+tool3 say:5:tokens=40", "output_tokens", "is answered with 40 tokens, where it got 4"),
    ] {
        project.write("path", path);
        let run = project.json("check --base HEAD --out report.json").verdict("regression");
        project.gate("report report.json").says(cause);
        assert_eq!(
            (&run.check("agent", check)["verdict"], &run.check("agent", check)["rounds"]),
            (&json!("regression"), &json!(2))
        );
    }
    project.gate("report report.json --html page.html").exits(0);
    assert!(["bar baseline", "bar candidate"].iter().all(|bar| project.read("page.html").contains(bar)));
    project.write("path", "plan say");
    project.json("check --base HEAD").verdict("pass");
}

#[test]
fn calls_that_no_longer_overlap_fail_by_their_number_in_a_row() {
    let (project, _) = remote("", "checks: { serial_calls: { tolerance: 50% } }", "tool1:5:ttft=300+tool2:5:ttft=300");
    project.write("path", "tool1:5:ttft=1 tool2:5:ttft=1");
    project.gate("check --base HEAD").exits(1).says("the 2 `tool` calls no longer overlap");
}

#[test]
fn calls_that_no_longer_overlap_fail_by_their_time() {
    let (project, _) =
        remote("", "checks: { total.p50: { tolerance: 10% } }", "tool1:5:ttft=150+tool2:5:ttft=150+tool3:5:ttft=150");
    project.write("path", &project.read("path").replace('+', " "));
    project.gate("check --base HEAD").exits(1).says("the 3 `tool` calls no longer overlap");
}

#[test]
fn both_sides_share_a_services_quota() {
    let (project, seen) = remote("max_requests: 14", "checks: { calls: { tolerance: 0% } }", "plan");
    project.write("path", "plan1 plan2 plan3");
    project.json("check --base HEAD").verdict("regression");
    assert_eq!(seen.lock().unwrap().len(), 8);
    project.write("path", &"plan ".repeat(50));
    project.gate("check --base HEAD").exits(3).says("raise the endpoint's `max_requests`");
    assert_eq!(seen.lock().unwrap().len(), 8 + 14);
}

#[test]
fn the_targets_key_is_sent_and_neither_it_nor_a_prompt_is_stored() {
    let (project, seen) = remote("key_env: THE_KEY", "checks: { calls: { budget: 2 } }", "plan say");
    let gate = |words: &str| {
        crate::project::Run::of(
            project.gate_command(words).env("THE_KEY", "sk-target-1234").env("OPENAI_API_KEY", "sk-own-12345678"),
        )
    };
    gate("bless").exits(0);
    gate("check --stored").exits(0);
    project.write("path", "plan crash");
    gate("check --records . --out report.json").exits(1).says("the application ended with");
    let stored = [BASELINE, "report.json", "candidate.jsonl", "baseline.jsonl"].map(|file| project.read(file)).concat();
    assert!(stored.contains("\"plan\"") && !stored.contains(PROMPT) && !stored.contains("sk-"));
    let is_right = |(head, body): &(String, Value)| {
        head.contains("bearer sk-target-1234")
            && !head.contains("sk-own")
            && !head.contains("latency-gate-call")
            && body["max_tokens"] == 4
    };
    assert!(seen.lock().unwrap().iter().all(is_right));
}

#[test]
fn an_application_that_fails_quietly_or_calls_nothing_never_passes() {
    let (project, _) = with_counts("plan say");
    for (path, verdict, words) in [
        ("plan:5:fault=status say", "regression", "HTTP 500"),
        ("plan:5:fault=cut say", "regression", "goes on without the answers to 1.0 calls a pass"),
        ("plan:5:fault=event say", "regression", "a call to /v1/chat/completions failed"),
        ("say1:5:fault=status say2", "regression", "HTTP 500"),
        ("plan impatient:1:gap=3600000", "error", "it cancels them"),
        ("", "error", "made no model call"),
    ] {
        project.write("path", path);
        project.json("check --base HEAD").verdict(verdict).says(words);
    }
}

#[test]
fn calls_that_fail_on_both_sides_are_never_red_and_a_call_that_is_gone_is_named() {
    with_counts("plan:5:fault=status fallback").0.json("check --base HEAD").verdict("inconclusive").says("HTTP 500");
    let (project, _) = with_counts("plan impatient:5:gap=3600000");
    project.json("check --base HEAD").verdict("pass");
    project.write("path", "plan");
    project.gate("check --base HEAD").exits(0).says("no longer makes the call `impatient`");
}

#[test]
fn a_stream_reaches_the_application_before_it_ends() {
    let (project, _) = remote("", "checks: { total.p50: { budget: 1h } }", "impatient:5:ttft=30,gap=3600000");
    project.gate("profile --out records.jsonl").exits(0);
    for pass in project.records("records.jsonl") {
        assert!(pass["status"] == "ok" && pass["calls"][0]["end_ms"].as_f64().unwrap() >= 30.0, "{pass}");
    }
}

#[test]
fn a_graph_that_is_not_the_applications_does_not_pass() {
    let graph = "graph: { sequence: [{ call: chat }, { parallel: [{ call: chat }, { call: chat }] }] }";
    let (project, _) =
        remote("", &format!("{graph}, checks: {{ calls: {{ budget: 9 }} }}"), "plan tool1:5:ttft=300+tool2:5:ttft=300");
    project.edit(
        "thresholds.yaml",
        "routes:",
        "scenarios: { chat: { target: llm, prompts: { tokens: [8] }, output_tokens: 4 } }\nroutes:",
    );
    project.json("check").verdict("pass");
    for (path, seen) in [("plan1 plan2 plan3 tool1+tool2", "times: 3"), ("plan tool1 tool2", "call: tool")] {
        project.write("path", path);
        project.json("check --out report.json").verdict("error").says("its application and its `graph` disagree");
        project.gate("report report.json").says("the graph that was seen").says(seen);
    }
}

#[test]
fn on_a_started_server_a_repeated_pass_is_not_timed_and_cut_answers_are_an_error() {
    let project = crate::endpoint::started_server("", "8", "");
    let config = project.read("thresholds.yaml").replace("  served:", "  llm:").replace("model: m", "model: tokens=8");
    project.write(
        "thresholds.yaml",
        &(config.split("scenarios:").next().unwrap().to_owned()
            + &route("checks: { calls: { tolerance: 0% }, total.p50: { tolerance: 900% } }")),
    );
    project.write("path", "plan:5:gap=9");
    project.commit();
    let run = project.json("check --base HEAD --records .").verdict("pass");
    assert!(run.has_note("passes_repeat"));
    assert!(project.records("candidate.jsonl").iter().all(|pass| (pass["repeated"] == true) == (pass["request"] == 1)));
    // A number that differs between the sides' prompts, as the time of day does.
    project.write("path", "plan1:5:gap=9");
    project.commit();
    project.write("path", "plan2:5:gap=9");
    project.edit(
        "thresholds.yaml",
        "calls: { tolerance: 0% }, total.p50: { tolerance: 900% }",
        "total.p50: { tolerance: 900% }",
    );
    for script in ["tokens=1", "tokens=0"] {
        project.write("script", script);
        let run = project.json("check --base HEAD").verdict("error");
        assert_eq!(run.check("agent", "total.p50")["findings"][0], "shorter_output");
    }
}

#[test]
fn a_route_needs_a_graph_or_an_application_with_an_endpoint() {
    let project = Project::with(crate::project::CONFIG);
    for (keys, words) in [
        ("checks: {}", "`graph`"),
        ("run: [app]", "`target`"),
        ("run: [app], target: engine", "over HTTP"),
        ("graph: { call: chat }, target: engine", "belongs to `run`"),
    ] {
        project.write("thresholds.yaml", &format!("{}routes: {{ agent: {{ {keys} }} }}", crate::project::CONFIG));
        project.gate("check").exits(2).says(words);
    }
}

const ONE_MORE: &str = "the `plan` call now repeats 2 times";

/// A branch off a blessed main.
fn on_a_branch() -> Project {
    let (project, _) = with_counts("plan say");
    project.bless();
    project.git("switch --quiet --create feature");
    project
}

#[test]
fn a_pull_request_runs_its_own_application_under_its_bases_rules() {
    let project = on_a_branch();
    project.json(CHECK).verdict("pass");
    project.write("path", "plan1 plan2 say");
    project.edit("thresholds.yaml", COUNTS, "calls: { tolerance: 900% }");
    project.commit();
    project.gate(CHECK).exits(1).says(ONE_MORE);

    project.git("checkout --quiet main -- .");
    project.write("other", "plan1 plan2 say");
    project.edit("thresholds.yaml", "run: [", "run: [env, PATH_FILE=other, ");
    project.commit();
    project.gate(CHECK).exits(1).says(ONE_MORE);
}

#[test]
fn a_route_that_a_pull_request_adds_is_held_to_its_budget() {
    let (project, _) = remote("", "checks: { calls: { tolerance: 0% } }", "plan");
    project.git("switch --quiet --create feature");
    project.write("other", "plan1 plan2 say");
    let added = route("checks: { calls: { tolerance: 0%, budget: 3 } }")
        .replace("routes:\n  agent: { run: [", "  added: { run: [env, PATH_FILE=other, ");
    project.write("thresholds.yaml", &(project.read("thresholds.yaml") + &added));
    project.commit();
    assert_eq!(project.json(CHECK).exits(0).check("added", "calls")["verdict"], "pass");
    project.write("other", "plan1 plan2 plan3 say");
    assert_eq!(project.json(CHECK).verdict("regression").check("added", "calls")["verdict"], "regression");
}

#[test]
fn more_calls_are_accepted_up_to_a_bound() {
    let project = on_a_branch();
    project.write("path", "plan1 plan2 say");
    project.commit();
    project.gate("accept --reason second-look --up-to 60%").exits(0);
    project.commit();
    assert_eq!(project.json(CHECK).verdict("pass").check("agent", "calls")["accepted"], "second-look");
    project.write("path", "plan1 plan2 plan3 say");
    project.json(CHECK).verdict("regression");
}

#[test]
fn shards_give_an_application_the_verdict_of_one_machine() {
    let project = on_a_branch();
    for (path, verdict) in [("plan say", "pass"), ("plan1 plan2 say", "regression")] {
        project.write("path", path);
        for index in 1..=2 {
            project.gate(&format!("check --shard {index}/2 --out ../{index}.json"));
        }
        assert_eq!(
            project.json("merge ../1.json ../2.json").verdict(verdict).check("agent", "calls")["verdict"],
            verdict
        );
    }
    project.gate("merge ../1.json ../2.json").says(ONE_MORE);
}

#[test]
fn bisect_and_history_find_the_commit_that_added_a_call() {
    let (project, _) = remote("", "checks: { calls: { tolerance: 0% } }", "plan say");
    let commits = ["plan say", "plan say", "plan1 plan2 say", "plan1 plan2 say"].map(|path| {
        project.write("path", path);
        project.commit()
    });
    let found = project.json(&format!("bisect {}", commits[0])).exits(0).report();
    assert_eq!(found["culprits"], json!([commits[2]]));
    let history = project.json(&format!("history {}..main --measure", commits[0])).exits(0).report();
    let points = history["checks"][0]["points"].as_array().unwrap();
    assert_eq!(Vec::from_iter(points.iter().map(|point| percent(&point["change"]))), [0.0, 0.0, 50.0, 50.0]);
}

#[test]
fn calibrate_and_execute_run_the_application() {
    let (project, seen) =
        remote("", "checks: { calls: { tolerance: 0% }, total.p50: { tolerance: 900% } }", "plan say");
    let run = project.json("execute --runs 3").exits(0);
    assert_eq!(run.report()["routes"]["agent"]["executed"][0]["runs"], seen.lock().unwrap().len() / 2);
    project.gate("calibrate --rounds 10").exits(0).says("agent");
}

#[test]
fn migrate_runs_the_application_against_both_providers() {
    let (project, _) = remote("", "checks: { total.p50: { tolerance: 50% } }", "plan:5:gap=1");
    let (port, seen) = server::start(0, "ttft=200");
    let slow =
        format!("  slow: {{ endpoint: {{ url: 'http://127.0.0.1:{port}/v1', api: openai-chat, model: m }} }}\nroutes:");
    project.edit("thresholds.yaml", "routes:", &slow);
    project.json("migrate llm slow").verdict("regression").check("agent", "total.p50");
    assert!(!seen.lock().unwrap().is_empty());
}

#[test]
fn no_check_passes_before_each_input_has_run() {
    let (project, _) = remote("", "inputs: 6, checks: { calls: { tolerance: 0% } }", &"plan\n".repeat(6));
    project.json("check --base HEAD").verdict("pass");
    project.write("path", &("plan\n".repeat(5) + "plan1+plan2+plan3"));
    project.json("check --base HEAD").verdict("regression");
}

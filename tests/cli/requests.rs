//! Requests as applications send them: prefixes, conversations, tools, other APIs, and several at once.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::endpoint::{profiled, served, started_server};
use crate::project::{BASELINE, CONFIG, Project, Run};
use crate::pull_request::CHECK;
use crate::server::Seen;

const TOTAL: &str = "checks: { total.p50: { budget: 60s } }";

fn bodies(seen: &Seen) -> Vec<Value> {
    std::mem::take(&mut *seen.lock().unwrap()).into_iter().map(|(_, body)| body).collect()
}

fn distinct(bodies: &[Value], pointer: &str) -> usize {
    BTreeSet::from_iter(bodies.iter().map(|body| body.pointer(pointer).unwrap().to_string())).len()
}

fn with_prompts(project: &Project, rows: &[Value]) {
    project.write("set.jsonl", &rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    project
        .write("thresholds.yaml", &project.read("thresholds.yaml").replace("{ tokens: [12] }", "{ file: set.jsonl }"));
}

#[test]
fn what_is_shared_stays_the_same_and_each_last_message_is_new_unless_the_cache_is_cold() {
    for (cache, system_prompts) in [("", 1), (", cache: cold", 9)] {
        let (project, seen) = served(&format!("model: m{cache}"), &format!("prefix: {{ file: rules.txt }}, {TOTAL}"));
        project.write("rules.txt", "Be brief.\r\n");
        with_prompts(&project, &[json!("Why?")]);
        profiled(&project);
        let bodies = bodies(&seen);
        assert_eq!([distinct(&bodies, "/messages/0"), distinct(&bodies, "/messages")], [system_prompts, 9]);
        assert!(bodies[0]["messages"][0]["content"].as_str().unwrap().ends_with("Be brief."));
    }
}

#[test]
fn a_dialogue_is_played_turn_by_turn_with_the_servers_own_answers_also_under_load() {
    for load in ["", "load: { concurrency: 2 }, requests: 2,"] {
        let (project, seen) = served("model: 'says=so'", &format!("{load} {TOTAL}"));
        with_prompts(&project, &[json!({ "turns": ["one", "two", "six"] })]);
        let (_, records) = profiled(&project);
        assert!(records.chunks(3).all(|turns| turns.iter().map(|turn| &turn["turn"]).eq(&[1, 2, 3])), "{records:?}");
        let chats = Vec::from_iter(bodies(&seen).into_iter().map(|body| body["messages"].as_array().unwrap().clone()));
        for (place, chat) in chats.iter().enumerate().filter(|(_, chat)| chat.len() > 1) {
            let (earlier, new) = chat.split_at(chat.len() - 2);
            assert!(chats[..place].contains(&earlier.to_vec()), "{chat:?}");
            assert_eq!(new[0], json!({ "role": "assistant", "content": " so so so so" }));
        }
        assert_eq!(chats.iter().filter(|chat| chat.len() == 5).count(), chats.len() / 3);
    }
}

fn agents_request() -> Value {
    let image = json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,4111111111111111" } });
    let call = json!({ "id": "c", "function": { "name": "log_in", "arguments": r#"{"password":"hunter2","pin":4}"# } });
    let schema = json!({ "type": "object", "properties": { "password": { "type": "string" } } });
    json!({
        "user_id": 7,
        "messages": [
            { "role": "user", "content": [image, { "type": "text", "text": "I am ann@example.com" }] },
            { "role": "assistant", "content": null, "tool_calls": [call] },
            { "role": "tool", "tool_call_id": "c", "content": "done" },
        ],
        "tools": [{ "type": "function", "function": { "name": "log_in", "parameters": schema } }],
        "response_format": { "type": "json_object" },
    })
}

#[test]
fn tools_results_formats_and_images_reach_a_server_and_a_worker_says_that_they_do_not() {
    let (project, seen) = served("model: m", TOTAL);
    let request = agents_request();
    with_prompts(&project, std::slice::from_ref(&request));
    profiled(&project).0.says("does not send its file's `user_id`");
    let sent = bodies(&seen).remove(0);
    for pointer in ["/messages/0", "/messages/1", "/messages/2/tool_call_id", "/tools", "/response_format"] {
        assert_eq!(sent.pointer(pointer), request.pointer(pointer));
    }

    let project = Project::with(&CONFIG.replace("[8]", "[12]"));
    with_prompts(&project, &[request]);
    project.gate("profile").exits(0).says("no way to take `image_url`, `response_format`, `tool_calls`, `tools`");
}

#[test]
fn a_cold_cache_does_not_know_the_tools_either() {
    let (project, seen) = served("model: m, cache: cold", TOTAL);
    let tool = json!({ "type": "function", "function": { "name": "find", "description": "Finds it." } });
    with_prompts(&project, &[json!({ "messages": [{ "role": "user", "content": "Why?" }], "tools": [tool] })]);
    profiled(&project);
    assert_eq!(distinct(&bodies(&seen), "/tools/0/function/description"), 9);
}

#[test]
fn a_sample_keeps_them_and_takes_out_what_is_private() {
    let project = Project::empty();
    let dialogue = json!({ "turns": ["Call +1 415 555 0100", "Again"] });
    project.write("log.jsonl", &format!("{}\n{dialogue}\n", agents_request()));
    project.gate("sample log.jsonl --out set.jsonl").exits(0).says("No pattern can search its `image_url` parts");
    let expected = agents_request().to_string().replace("ann@example.com", "[EMAIL]").replace("hunter2", "[KEY]");
    let expected: Value = serde_json::from_str(&expected.replace(r#""user_id":7,"#, "")).unwrap();
    assert!(project.records("set.jsonl").contains(&expected), "{}", project.read("set.jsonl"));

    project.gate("sample set.jsonl --out again.jsonl").exits(0);
    assert!(
        project.read("set.jsonl").contains("Call [PHONE]") && project.read("set.jsonl") == project.read("again.jsonl")
    );
}

#[test]
fn calls_that_do_not_stream_embeddings_and_rankings_have_a_total() {
    for (endpoint, scenario, texts) in [
        ("model: 'ttft=20'", "body: { stream: false }", None),
        ("api: openai-embeddings, model: m", "batch_size: 3", Some("input")),
        ("api: rerank, model: m", "batch_size: 3", Some("documents")),
    ] {
        let (project, seen) = served(endpoint, &format!("{scenario}, {TOTAL}"));
        assert!(profiled(&project).1.iter().all(|record| record["status"] == "ok"));
        let sent = bodies(&seen).remove(0);
        assert!(sent.get("stream_options").is_none(), "{sent}");
        assert!(texts.is_none_or(|key| distinct(sent[key].as_array().unwrap(), "") == 3), "{sent}");
        project.edit("thresholds.yaml", "total.p50", "tpot.p50");
        project.gate("profile").exits(2).says("in one piece");
    }
}

fn with_a_system_prompt(repeats: usize, questions: &[&str]) -> String {
    let row = |question| {
        let system = json!({ "role": "system", "content": "rule ".repeat(repeats) });
        format!("{}\n", json!({ "messages": [system, { "role": "user", "content": question }] }))
    };
    questions.iter().map(row).collect()
}

/// Its TTFT is the length of what no cache knows.
fn project_with_a_cache() -> Project {
    let project = Project::with(&CONFIG.replace("tokens: [8]", "file: set.jsonl"));
    project.set(r#"ON_REQUEST='case $run in *\"text\":\"rule*) TTFT=50 ;; *) TTFT=${#run} ;; esac; eval "$SLOW"'"#);
    project.write("set.jsonl", &with_a_system_prompt(20, &["why so", "what about tortoises"]));
    project.commit();
    project
}

#[test]
fn a_longer_system_prompt_fails_though_a_cache_hides_it_and_no_stored_numbers_pass_it() {
    let project = project_with_a_cache();
    project.bless();
    project.write("set.jsonl", &with_a_system_prompt(60, &["why so", "what about tortoises"]));
    for command in ["check", CHECK] {
        let run = project.json(command).verdict("regression");
        assert_eq!(run.check("chat", "ttft.p50")["lengths"][2]["length"]["uncached"], true);
        assert!(!run.has_note("loosened") && !run.has_note("workload_changed"));
    }
    project.json("check --stored").verdict("inconclusive").says("longer_prefix");
}

#[test]
fn a_row_whose_question_was_edited_too_still_has_its_own_system_prompt() {
    let project = project_with_a_cache();
    project.write("set.jsonl", &(with_a_system_prompt(20, &["why so"]) + &with_a_system_prompt(21, &["how so"])));
    project.commit();
    project.git("switch --quiet --create feature");
    project.write("set.jsonl", &(with_a_system_prompt(60, &["why so?"]) + &with_a_system_prompt(61, &["how so?"])));
    project.json(CHECK).verdict("regression");
}

#[test]
fn a_pull_request_is_sent_the_users_of_its_base_unless_other_work_is_accepted() {
    let project = project_with_a_cache();
    project.git("switch --quiet --create feature");
    project.write("settings.sh", &(project.read("settings.sh") + " SLOW='case $run in *tortoises*) TTFT=150; esac'"));
    project.write("set.jsonl", &with_a_system_prompt(20, &["why so"]));
    project.gate(CHECK).exits(1).says("The base's is sent until this is merged");
    project.gate("accept --check chat:ttft.p50 --check chat:tpot.p50 --reason gone").exits(0);
    project.json(CHECK).verdict("pass");
}

#[test]
fn a_later_turn_is_judged_apart_and_its_worker_is_told_the_conversation() {
    let project = Project::with(&CONFIG.replace("[8] }", "[8] }\n    conversation: { turns: 2 }"));
    project.gate("profile").exits(0).says("does not say that it keeps a cache");
    let keeps =
        r#"CAN_PACE='true,"keeps_cache":true' ON_REQUEST='printf "run %s\n" "$run" >>"$LOG"; TTFT=100; eval "$SLOW"'"#;
    project.set(keeps);
    project.commit();
    project.set(&format!("{keeps} SLOW='case $run in *,7,7,7,7,*) TTFT=130; esac'"));
    project.gate("check --base HEAD").exits(1).says("30.0% slower on later turns of 8 new tokens");
    let runs = project.take_log().into_iter().filter_map(|line| serde_json::from_str(line.strip_prefix("run ")?).ok());
    let runs: Vec<Value> = runs.filter(|run: &Value| run["conversation"].is_u64()).collect();
    let later = runs.iter().find(|run| run["prompt"]["tokens"].as_array().unwrap().len() == 20).unwrap();
    let first = runs.iter().find(|run| run["conversation"] == later["conversation"]).unwrap();
    assert_eq!(first["prompt"]["tokens"].as_array().unwrap()[..], later["prompt"]["tokens"].as_array().unwrap()[..8]);
}

#[test]
fn a_cache_that_keeps_a_prefix_at_its_second_use_is_warm_for_every_timed_request() {
    let project = Project::with(&CONFIG.replace("[8] }", "[8] }\n    prefix: { tokens: 32 }"));
    project.set("ON_REQUEST='TTFT=$(((met += 1) > 2 ? 100 : 900))'");
    project.commit();
    project.gate("check --base HEAD --records ..").exits(0);
    let records = project.records("../candidate.jsonl");
    let times = BTreeSet::from_iter(records.iter().filter_map(|record| Some(record["ttft_ms"].as_f64()? as u64)));
    assert_eq!(times, [100].into());
}

/// It answers overlapping runs only once it has three, and the last one first.
const BATCHING_WORKER: &str = r#"
echo '@latency-gate {"type":"ready","protocol":1,"load_ms":1,"device":"cpu","can_overlap":true}'
while read -r run; do
  case $run in *'"id":'*) id=${run##*:} batch="${id%\}} $batch" ;; *) batch=null ;; esac
  set -- $batch
  [ "$1" = null ] || [ $# = 3 ] || continue
  for id; do echo "@latency-gate {\"type\":\"done\",\"id\":$id,\"ttft_ms\":0.001,\"gaps_ms\":[],\"input_tokens\":${id#null}0}" | sed 's/:0\([0-9]\)/:\1/'; done
  batch=
done
"#;

#[test]
fn a_worker_that_batches_gets_its_requests_at_once() {
    let scenario = "output_tokens: 1\n    load: { concurrency: 3 }\n    requests: 6\n";
    let project = Project::with(&format!("{}{scenario}", CONFIG.split("output_tokens").next().unwrap()));
    project.gate("profile").exits(0).says("wait in a queue");
    project.write("worker.sh", BATCHING_WORKER);
    project.edit("thresholds.yaml", "probe: false", "probe: false, timeout: 20s");
    let run = project.json("profile --out records.jsonl").exits(0);
    assert_eq!(run.report()["scenarios"]["chat"]["candidate"]["load"]["peak_concurrency"], 3);
    let is_its_own = |record: &Value| record["input_tokens"] == 10 * record["request"].as_u64().unwrap();
    assert!(project.records("records.jsonl").iter().all(is_its_own));
}

#[test]
fn an_earlier_releases_cold_numbers_still_hold_and_its_warm_ones_do_not() {
    let (project, _) = served("model: m, cache: cold", TOTAL);
    project.gate("bless").exits(0);
    project.edit("thresholds.yaml", ", cache: cold", "");
    project.edit(BASELINE, r#""has_new_prompts": true"#, r#""from_the_past": true"#);
    assert!(!project.json("check").has_a_verdict().has_note("workload_changed"));
    project.edit(BASELINE, r#""warm_cache": false"#, r#""warm_cache": true"#);
    assert!(project.json("check").has_a_verdict().has_note("workload_changed"));
}

#[test]
fn init_asks_a_server_what_it_can_do() {
    let project = started_server("", "4", "");
    project.write("built", "context=200,refuses=seed,gap=0");
    let init = || Run::of(project.gate_command("init --force --server").arg("SCRIPTED_PORT={port} sh serve.sh"));
    init().exits(0).says("`sampled` is left out").says("`long` has prompts of only 114 tokens");
    let config = project.read("thresholds.yaml");
    for part in
        ["api: openai-chat", "model: listed", "ignore_eos: true", "turns: 2", "concurrency: 4", "output_tokens: 256"]
    {
        assert!(config.contains(part), "{config}");
    }
    project.edit("thresholds.yaml", "time_limit: 10m", "rounds: 2");
    project.gate("profile --scenario conversation").exits(0);

    project.write("serve.sh", "echo no such weights; exit 7");
    init().exits(3).says("no such weights");
    assert!(project.read("thresholds.yaml").contains("rounds: 2"));
}

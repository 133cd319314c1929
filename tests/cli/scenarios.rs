//! Choosing scenarios, and their `sampling`.

use serde_json::json;

use crate::endpoint::{profiled, served};
use crate::project::{CONFIG, Project, ROUTE};

const SAMPLING: &str = "sampling: { temperature: 0.7, top_p: 0.9, top_k: 40 }";

#[test]
fn a_part_measures_only_its_scenarios_and_says_that_it_is_one() {
    let other = "  other: { target: engine, prompts: { tokens: [4] }, output_tokens: 4, checks: { ttft.p50: { tolerance: 5% } } }\n";
    let project = Project::blessed(&format!("{CONFIG}{other}{ROUTE}"));
    project.set("SHORT_TTFT=200");
    let part = project.json("check --scenario chat").verdict("pass");
    assert!(part.report()["partial"] == true && part.report()["scenarios"].get("other").is_none());
    assert_eq!(part.change("answer", "total.p95"), 0.0);
    project.gate("check --scenario other").exits(1).says("The run is partial: `--scenario` chose 1 of 2");
    assert!(project.json("check --scenario chat --scenario other").verdict("regression").report()["partial"].is_null());
    project.gate("check --scenario chta").exits(2).says("`chat`");
}

#[test]
fn a_worker_that_cannot_sample_is_refused_and_one_that_can_gets_the_same_seeds_on_both_sides() {
    let project = Project::with(&CONFIG.replace("    requests: 2", &format!("    requests: 2\n    {SAMPLING}")));
    project.gate("profile").exits(3).says("cannot sample");

    project.set(r#"CAN_PACE='true,"can_sample":true' ON_REQUEST='echo "$NAME ${run#*sampling}" >>"$LOG"'"#);
    project.commit();
    project.write("settings.sh", &(project.read("settings.sh") + " NAME=candidate"));
    project.take_log();
    project.json("check --base HEAD").verdict("pass");
    let log = project.take_log();
    let asked =
        |side| std::collections::BTreeSet::from_iter(log.iter().filter_map(move |line| line.strip_prefix(side)));
    assert!(asked("worker ").len() >= 2 && asked("worker ").is_superset(&asked("candidate ")), "{log:?}");
    assert!(asked("worker ").iter().all(|run| run.contains(r#""temperature":0.7,"top_p":0.9,"top_k":40,"seed":"#)));
}

#[test]
fn an_endpoint_is_sent_the_sampling_and_a_seed_where_its_api_has_one() {
    for (api, has_a_seed) in [("openai-chat", true), ("anthropic", false)] {
        let (project, seen) = served(&format!("api: {api}, model: 'ttft=1'"), SAMPLING);
        profiled(&project);
        for (_, body) in seen.lock().unwrap().iter() {
            assert_eq!([&body["temperature"], &body["top_p"], &body["top_k"]], [&json!(0.7), &json!(0.9), &json!(40)]);
            assert_eq!(body["seed"].is_u64(), has_a_seed);
        }
    }
}

#[test]
fn sampling_that_would_be_greedy_or_is_out_of_range_is_refused() {
    for (keys, cause) in [("temperature: 0, top_k: 5", "is greedy"), ("top_p: 90", "up to 1"), ("", "`temperature`")] {
        let project = Project::with(&CONFIG.replace("    requests: 2", &format!("    sampling: {{ {keys} }}")));
        project.gate("profile").exits(2).says(cause);
    }
}

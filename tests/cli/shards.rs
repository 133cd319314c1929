//! One gate over several machines.

use crate::project::{CONFIG, Project, ROUTE, Run};

/// `search` has no checks of its own and runs on the second shard, so only the route can catch its slowdown.
fn two_scenarios() -> Project {
    let search = "  search: { target: engine, prompts: { tokens: [4] }, output_tokens: 4 }\n";
    Project::blessed(&format!("{CONFIG}{search}{}", ROUTE.replace("call: chat }]", "call: search }]")))
}

fn merged(project: &Project, options: &str) -> Run {
    for index in 1..=3 {
        project
            .json(&format!("check --shard {index}/3 --out ../{index}.json {options}"))
            .exits(0)
            .says("without the routes");
    }
    project.json("merge ../3.json ../1.json ../2.json")
}

#[test]
fn a_route_across_shards_gets_the_verdict_of_one_machine() {
    let project = two_scenarios();
    assert_eq!(merged(&project, "").verdict("pass").report()["checks"].as_array().unwrap().len(), 5);
    project.set("SHORT_TTFT=152");
    for options in ["", "--stored"] {
        let whole = project.json(&format!("check {options}")).verdict("regression");
        let sharded = merged(&project, options).verdict("regression");
        assert_eq!([&whole, &sharded].map(|run| run.change("answer", "total.p95")), [20.0; 2]);
        assert_eq!(sharded.check("answer", "total.p95")["driver"]["scenario"], "search");
    }
    let second: serde_json::Value = serde_json::from_str(&project.read("../2.json")).unwrap();
    assert_eq!(second["scenarios"].as_object().unwrap().keys().collect::<Vec<_>>(), ["search"]);
}

#[test]
fn a_routes_slowdown_can_be_accepted_across_shards() {
    let project = two_scenarios();
    project.git("switch --quiet --create feature");
    project.set("SHORT_TTFT=152");
    project.commit();
    project.gate("bless --reason reranking").exits(0);
    assert_eq!(
        merged(&project, "--pull-request-base main").verdict("pass").check("answer", "total.p95")["accepted"],
        "reranking"
    );
}

#[test]
fn a_missing_repeated_failed_or_foreign_shard_is_an_error() {
    let project = two_scenarios();
    merged(&project, "").verdict("pass");
    project.gate("merge ../1.json ../3.json").exits(3).says("shard 2/3 is missing");
    project.gate("merge").exits(3).says("every shard is missing");
    project.gate("merge ../1.json ../1.json ../3.json").exits(2).says("twice");
    project.commit();
    project.gate("check --shard 2/3 --out ../2.json").exits(0);
    project.gate("merge ../1.json ../2.json ../3.json").exits(2).says("not of one commit");
    project.set("FAULT=crash");
    project.gate("check --shard 2/3 --out ../2.json").exits(1);
    for shard in [1, 3] {
        project.gate(&format!("check --shard {shard}/3 --out ../{shard}.json"));
    }
    project.gate("merge ../1.json ../2.json ../3.json").exits(1).says("index out of bounds");
    project.set("PROTOCOL=2");
    project.gate("check --shard 2/3 --out ../2.json").exits(3);
    project.gate("merge ../1.json ../2.json ../3.json").exits(3).says("upgrade cargo-latency-gate");
    project.gate("check --shard 0/3").exits(2);
}

#[test]
fn a_file_that_both_sides_use_is_an_error_for_a_route_across_shards_too() {
    let project = Project::with(&format!("{}{ROUTE}", CONFIG.split_once("    checks:").unwrap().0));
    project.write(".gitignore", "ignored");
    project.write("ignored/tool", "");
    project.set(&format!(". {}/ignored/tool", project.root.display()));
    project.commit();
    project.bless();
    project.json("check").verdict("error");
    merged(&project, "").verdict("error").says("uses the working tree's `ignored/tool`");
}

#[test]
fn a_route_that_a_pull_request_adds_is_compared_unless_only_stored_numbers_count() {
    let project = Project::blessed(CONFIG);
    project.git("switch --quiet --create feature");
    project.write("thresholds.yaml", &format!("{CONFIG}{ROUTE}"));
    project.bless();
    assert_eq!(merged(&project, "--pull-request-base main").verdict("pass").change("answer", "total.p95"), 0.0);
    let stored = merged(&project, "--pull-request-base main --stored").verdict("inconclusive");
    assert_eq!(stored.check("answer", "total.p95")["no_baseline"], true);
}

#[test]
fn shards_hold_a_route_against_the_base_and_the_blessed_commit() {
    for (main, own, verdict, against) in [
        ("50", "100", "regression", "base"),
        ("120", "140", "regression", "blessed"),
        ("200", "200", "inconclusive", "blessed"),
    ] {
        let project = two_scenarios();
        project.set(&format!("SHORT_TTFT={main}"));
        project.commit();
        project.set(&format!("SHORT_TTFT={own}"));
        let route = merged(&project, "--pull-request-base main").verdict(verdict).check("answer", "total.p95");
        assert_eq!(route["against"], against);
        if against == "base" {
            project.gate("accept --reason reranking --up-to 30%").exits(0);
            merged(&project, "--pull-request-base main").verdict("pass");
        }
    }
}

//! `record` and `history`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::bisect::line_of;
use crate::project::{Project, Run, on_one_core, percent};

const LEDGER: &str = "refs/latency-gate/history";

fn changes(history: &Value) -> Vec<Option<f64>> {
    let curve = history["checks"].as_array().unwrap().iter().find(|curve| curve["check"] == "tpot.p50").unwrap();
    curve["points"].as_array().unwrap().iter().map(|point| point.get("change").map(percent)).collect()
}

/// A commit on main, as its workflow treats it.
fn land(project: &Project, settings: &str, record: &str) -> String {
    project.set(settings);
    let commit = project.commit();
    project.gate("check --out ../report.json");
    project.gate(&format!("record ../report.json {record}")).exits(0).says("Recorded");
    commit
}

fn with_a_remote() -> Project {
    let project = Project::blessed(&on_one_core());
    project.git("init --quiet --bare --initial-branch=main ../remote.git");
    project.git("remote add origin ../remote.git");
    project
}

#[test]
fn missing_commits_are_measured_once_and_steps_are_marked() {
    let project = Project::with(&on_one_core());
    let commits = line_of(&project, &["", "GAP=12", "FAULT=crash", "GAP=12", "GAP=12", "GAP=9"]);
    let range = format!("history {}..main", commits[0]);
    project.gate(&range).exits(0).says("no results").says("--measure");
    assert_eq!(project.take_log(), [""; 0]);

    let measured = project.json(&format!("{range} --measure")).exits(0).report();
    assert_eq!(changes(&measured), [Some(0.0), Some(0.0), Some(20.0), None, Some(20.0), Some(20.0), Some(-10.0)]);
    assert_eq!(measured["skipped"][0]["commit"]["id"], commits[3]);

    project.take_log();
    let shown = project.gate(&format!("{range} --html page.html")).exits(0).says("2 steps").says("▲ +20.0%");
    shown.says("changed by -25.0%").says(&format!("at `{:.12}`", commits[6]));
    assert_eq!(project.take_log(), [""; 0]);
    assert_eq!(project.read("page.html").matches("<svg").count(), 2);
    project.gate(&format!("{range} --html thresholds.yaml")).exits(2);
}

#[test]
fn results_from_main_chain_through_a_new_baseline_although_the_machine_has_changed() {
    let project = with_a_remote();
    let start = land(&project, "GAP=10.0", "--push");
    land(&project, "GAP=12", "--push");
    project.bless();
    // Both sides of every later run take three times as long to their first token, and the curve must not show it.
    project.set("GAP=13.2");
    project.commit();
    Run::of(project.gate_command("check --out ../report.json").env("TTFT", "300")).exits(1);
    project.gate("record ../report.json --push").exits(0).says("Recorded");
    project.git("push --quiet origin main");

    project.git("clone --quiet ../remote.git ../reader");
    let words = format!("history {start} --config ../reader/thresholds.yaml");
    let history = project.json(&words).exits(0).report();
    assert_eq!(changes(&history), [Some(0.0), Some(20.0), None, Some(32.0)]);
    assert_eq!(percent(&history["checks"][0]["points"][3]["change"]), 0.0);

    std::fs::rename(project.outside("remote.git"), project.outside("gone.git")).unwrap();
    assert_eq!(project.json(&words).exits(0).says("may be missing").report(), history);
}

#[test]
fn runs_at_once_lose_nothing() {
    let project = with_a_remote();
    land(&project, "GAP=12", "");
    let report = project.read("../report.json");
    for (place, push) in [("--git-dir=.git", ""), ("--git-dir=../remote.git", "--push")] {
        let start = |number: usize| {
            let file = format!("../report-{number}.json");
            project.write(&file, &report.replace("\"lab\"", &format!("\"lab-{number}\"")));
            project.gate_command(&format!("record {file} {push}")).stderr(Stdio::null()).spawn().unwrap()
        };
        for mut writer in (0..6).map(start).collect::<Vec<_>>() {
            assert!(writer.wait().unwrap().success());
        }
        let kept = project.git(&format!("{place} log --format=%B {LEDGER}"));
        assert!((0..6).all(|number| kept.matches(&format!("lab-{number}")).count() == 1), "{kept}");
    }
}

#[test]
fn a_gain_from_work_that_left_the_clock_is_not_kept() {
    let project = with_a_remote();
    project.edit("thresholds.yaml", "probe: false", "probe: false, long_life: 0");
    project.set("ON_REQUEST='sleep 0.2' GAP=5");
    project.commit();
    project.gate("check --out ../report.json").exits(3).says("tpot.p50");
    project.gate("record ../report.json").exits(0).says("nothing to keep");
}

#[test]
fn neither_a_pull_request_nor_uncommitted_code_is_kept() {
    let project = with_a_remote();
    project.set("GAP=12");
    project.gate("check --out ../report.json").exits(1);
    project.gate("record ../report.json").exits(0).says("nothing to keep");
    project.commit();
    project.gate("check --pull-request-base HEAD~1 --out ../report.json").exits(1);
    project.gate("record ../report.json").exits(0).says("nothing to keep");

    project.gate("check --out ../report.json").exits(1);
    project.write("../event.json", &json!({ "workflow_run": { "event": "pull_request" } }).to_string());
    for event in ["pull_request", "pull_request_target", "merge_group", "workflow_run"] {
        let mut record = project.gate_command("record ../report.json --push");
        record.env("GITHUB_EVENT_PATH", project.outside("event.json")).env("GITHUB_EVENT_NAME", event);
        Run::of(&mut record).exits(2).says("a pull request may not write");
    }
    assert_eq!(project.git("for-each-ref refs/latency-gate") + &project.git("ls-remote origin"), "");
    project.gate("record ../report.json --push=nowhere").exits(3).says("was not kept on nowhere");
}

#[test]
fn results_of_another_testbed_or_of_other_requests_stay_apart() {
    let project = Project::blessed(&on_one_core());
    let start = project.git("rev-parse HEAD");
    land(&project, "GAP=12", "");
    let history = project.json(&format!("history {start}")).exits(0).report();
    assert_eq!(
        (changes(&history), &history["reference"]),
        (vec![None, Some(20.0)], &json!(project.git("rev-parse HEAD~2")))
    );
    project.gate(&format!("history {start} --testbed laptop")).says("no results").says("also results on `lab`");

    project.edit("thresholds.yaml", "testbed: lab\n", "");
    assert_eq!(project.json(&format!("history {start}")).report()["testbed"], "lab");
    project.edit("thresholds.yaml", "output_tokens: 4", "output_tokens: 5");
    project.gate(&format!("history {start}")).says("no results").says("other requests");
}

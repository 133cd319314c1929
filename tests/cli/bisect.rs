//! `bisect`, and `git bisect run`, over commits of the made-up worker.

use serde_json::json;

use crate::project::{Project, Run, on_one_core, percent};

/// One commit for each of the worker's settings, after the good one. Gives all their ids.
pub fn line_of(project: &Project, settings: &[&str]) -> Vec<String> {
    let commit = |(number, settings): (usize, &&str)| {
        project.set(&format!("NAME=commit{number} {settings}"));
        project.commit()
    };
    [""].iter().chain(settings).enumerate().map(commit).collect()
}

fn bisected(settings: &[&str]) -> (Project, Vec<String>, Run) {
    let project = Project::with(&on_one_core());
    let commits = line_of(&project, settings);
    let run = project.json(&format!("bisect {}..main --out report.json", commits[0])).exits(0);
    (project, commits, run)
}

const SLOW: &str = "GAP=11 SAMPLE=4";

#[test]
fn the_culprit_is_found_past_broken_commits_with_its_change_and_cause_and_each_commit_is_built_once() {
    let build =
        r#"worker.sh], build: [sh, -c, '. ./settings.sh; echo "build $NAME" >>"$LOG"; [ -z "$UNBUILDABLE" ]'] }"#;
    let project = Project::with(&on_one_core().replace("worker.sh] }", build));
    let settings = ["", "", "FAULT=crash", "", "", "UNBUILDABLE=1", "", SLOW, SLOW, SLOW, SLOW, SLOW];
    let commits = line_of(&project, &settings);
    let run = project.json(&format!("bisect {} --out report.json", commits[0])).exits(0);

    let report = run.report();
    assert_eq!((&report["culprits"], &report["bisect"]["result"]), (&json!([commits[8]]), &json!("found")));
    assert_eq!(run.change("chat", "tpot.p50"), 10.0);
    assert!(!run.check("chat", "tpot.p50")["causes"].as_array().unwrap().is_empty());
    let skipped = report["bisect"]["skipped"].as_array().unwrap();
    assert_eq!(Vec::from_iter(skipped.iter().map(|found| &found["commit"]["id"])), [&commits[3], &commits[6]]);

    let mut builds = project.take_log();
    builds.retain(|line| line.starts_with("build"));
    let distinct = std::collections::BTreeSet::from_iter(&builds);
    assert!(distinct.len() == builds.len() && builds.len() < commits.len(), "{builds:?}");
    project.gate("report report.json").exits(0).says(&format!("Found: `{:.12}`", commits[8])).says("by +10.0%");
    assert_eq!(project.git("status --porcelain --branch"), "## main\n?? report.json");
}

#[test]
fn broken_commits_just_before_it_are_named_with_it() {
    let (project, commits, run) = bisected(&["", "FAULT=crash", "FAULT=crash", SLOW, SLOW]);
    assert_eq!(run.report()["culprits"], json!(commits[2..=4]));
    project.gate("report report.json").says("one of 3 commits").says("cannot run");
}

#[test]
fn a_spread_slowdown_and_an_absent_one_have_no_culprit() {
    let creep: Vec<String> = (1..=10).map(|step| format!("GAP={}", 10.0 + 0.15 * f64::from(step))).collect();
    let (project, _, run) = bisected(&Vec::from_iter(creep.iter().map(String::as_str)));
    assert_eq!((&run.report()["culprits"], &run.report()["bisect"]["result"]), (&json!([]), &json!("spread")));
    project.gate("report report.json").says("Spread: ").says("cargo latency-gate history");

    let (project, commits, run) = bisected(&["GAP=20", "", "GAP=10.4"]);
    assert_eq!((&run.report()["culprits"], &run.report()["bisect"]["result"]), (&json!([]), &json!("absent")));
    project.gate("report report.json").says("Not there: ").says("--tolerance 1%");
    let closer = project.json(&format!("bisect {} --tolerance 1% --check tpot.p50", commits[0])).exits(0);
    assert_eq!(closer.report()["culprits"], json!([commits[3]]));
}

#[test]
fn a_slowdown_of_one_prompt_length_is_followed_at_that_length() {
    let project = Project::with(&on_one_core().replace("tokens: [8]", "tokens: [4, 64]"));
    let commits = line_of(&project, &["", "SHORT_TTFT=130", "SHORT_TTFT=130"]);
    let report = project.json(&format!("bisect {}", commits[0])).exits(0).report();
    assert_eq!(report["culprits"], json!([commits[2]]));
    assert_eq!(percent(&report["bisect"]["slowdown"]["change"]), 30.0);
}

#[test]
fn a_search_that_was_killed_goes_on_where_it_was() {
    let project = Project::with(&on_one_core());
    let waits = r#"ON_REQUEST='[ -e "$LOG.go" ] || { touch "$LOG.waiting"; sleep 600; }'"#;
    let commits = line_of(&project, &[waits, SLOW, SLOW]);
    let words = format!("bisect {}", commits[0]);
    let mut gate = project.gate_command(&words).stderr(std::process::Stdio::null()).spawn().unwrap();
    while !project.outside("log.waiting").exists() {
        assert!(gate.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    gate.kill().unwrap();
    gate.wait().unwrap();

    project.write("../log.go", "");
    let resumed = project.json(&words).exits(0).says("Resuming");
    assert!(!resumed.stderr.contains("Comparing"));
    assert_eq!(resumed.report()["culprits"], json!([commits[2]]));
    project.gate(&words).says("Comparing");
}

#[test]
fn a_merge_is_one_commit_and_its_branch_can_be_searched_next() {
    let project = Project::with(&on_one_core());
    project.git("switch --quiet --create feature");
    let feature = line_of(&project, &[SLOW, SLOW]);
    project.git("switch --quiet main");
    let good = project.git("rev-parse HEAD");
    project.write("other", "");
    project.commit();
    project.git("merge --quiet --no-edit feature");

    let shallow = project.clone("shallow", "--depth=1");
    let run = shallow.gate(&format!("bisect {good}")).exits(0).says(&project.git("rev-parse --short=12 HEAD"));
    let next = run.stdout.lines().find_map(|line| line.trim().strip_prefix("cargo latency-gate ")).unwrap();
    assert_eq!(shallow.json(next).report()["culprits"], json!([feature[1]]));
}

#[test]
fn a_range_that_cannot_be_searched_says_why() {
    let project = Project::with(&on_one_core());
    let commits = line_of(&project, &["FAULT=crash", SLOW]);
    project.gate(&format!("bisect main..{}", commits[0])).exits(2).says("put the older one first");
    project.gate("bisect main..main").exits(2).says("the same commit");
    project.gate("bisect nowhere..main").exits(2).says("`nowhere` is not a commit");
    project.gate(&format!("bisect {} --check total.p50", commits[0])).exits(2).says("no check `total.p50`");
    project.gate(&format!("bisect {}", commits[1])).exits(3).says("an end of the range, cannot run");
}

#[test]
fn a_red_check_of_a_commit_prints_a_bisect_that_works_and_one_of_a_dirty_tree_does_not() {
    let project = Project::blessed(&on_one_core());
    let commits = line_of(&project, &[SLOW, SLOW]);
    let red = project.gate("check").exits(1);
    let command = red.stdout.lines().find_map(|line| line.trim().strip_prefix("cargo latency-gate bisect")).unwrap();
    assert_eq!(project.json(&format!("bisect {command}")).report()["culprits"], json!([commits[1]]));
    project.set("GAP=12");
    assert!(!project.gate("check").exits(1).stdout.contains("bisect"));
}

#[test]
fn a_red_check_of_one_commit_or_one_merge_prints_no_bisect() {
    let project = Project::with(&on_one_core());
    project.git("switch --quiet --create feature");
    line_of(&project, &[SLOW]);
    assert!(!project.gate("check --base HEAD~").exits(1).stdout.contains("bisect"));
    project.git("switch --quiet main");
    project.git("merge --quiet --no-ff --no-edit feature");
    assert!(!project.gate("check --base HEAD~").exits(1).stdout.contains("bisect"));
}

#[test]
fn git_bisect_skips_a_commit_that_cannot_be_measured() {
    let project = Project::with(&on_one_core());
    let commits = line_of(&project, &["", "FAULT=crash", "", SLOW, SLOW]);
    project.git(&format!("switch --quiet --detach {}", commits[2]));
    let check = format!("check --base {} --git-bisect", commits[0]);
    project.gate(&check).exits(125);
    project.git(&format!("bisect start main {}", commits[0]));
    project.git(&format!("bisect run {} {check}", env!("CARGO_BIN_EXE_cargo-latency-gate")));
    assert_eq!(project.git("rev-parse refs/bisect/bad"), commits[4]);
}

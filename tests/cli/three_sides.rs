//! A pull request against its base and the blessed commit, in one run.

use crate::project::{CONFIG, Project, on_one_core, percent};
use crate::pull_request::{CHECK, branch, in_workflow};

const NEW: &str =
    "  new: { target: engine, prompts: { tokens: [4] }, output_tokens: 2, checks: { ttft.p50: { tolerance: 5% } } }\n";

#[test]
fn a_gain_on_main_cannot_be_given_back_and_main_says_to_bless_it() {
    let project = branch(&on_one_core(), "GAP=7");
    let on_main = project.gate("check").passes().says("run `cargo latency-gate bless` to keep it");
    assert!(on_main.stdout.lines().next().unwrap().contains("`chat` tpot.p50 got faster: -30.0%"));
    assert!(!project.gate(CHECK).passes().stdout.contains("faster"));

    project.set("GAP=9.8");
    let run = project.json(CHECK).verdict("regression");
    let check = run.check("chat", "tpot.p50");
    assert_eq!((percent(&check["change"]), percent(&check["blame"]["inherited"])), (40.0, -30.0));
    assert_eq!((check["against"].as_str(), run.stderr.matches("Warming up").count()), (Some("base"), 1));
}

#[test]
fn a_base_that_is_what_was_blessed_is_one_side_with_it() {
    let project = branch(CONFIG, "");
    project.set("NAME=candidate");
    project.take_log();
    project.gate(CHECK).passes();
    let log = project.take_log();
    let starts = |name: &str| log.iter().filter(|line| line.starts_with(&format!("start {name}"))).count();
    assert!(starts("worker") <= starts("candidate") + 1, "{log:?}");
}

#[test]
fn where_three_do_not_fit_the_base_comes_first_and_creep_still_fails() {
    let room_for_two = r#"for place in 1 2 none; do mkdir "$LOG.$place" 2>/dev/null && break; done
        trap 'rmdir "$LOG.$place"' EXIT
        [ $place != none ] || { echo 'out of memory' >&2; exit 1; }
    "#;
    let project = Project::with(CONFIG);
    project.set(room_for_two);
    project.commit();
    project.bless();
    project.set(&format!("{room_for_two} GAP=10.4"));
    project.commit();
    project.git("switch --quiet --create feature");
    for (gap, runs) in [("10.816", 2), ("20", 1)] {
        project.set(&format!("{room_for_two} GAP={gap}"));
        let run = project.json(CHECK).verdict("regression");
        assert!(run.has_note("base_came_first") && run.report()["targets"]["engine"]["turns"] == "time");
        assert_eq!(run.stderr.matches("Warming up").count(), runs);
    }
}

#[test]
fn without_a_baseline_or_even_a_config_the_base_is_enough() {
    let project = Project::with(CONFIG);
    project.json(CHECK).verdict("pass");
    project.set("GAP=12");
    project.json(CHECK).verdict("regression");

    let push = serde_json::json!({ "before": project.git("rev-parse HEAD") });
    in_workflow(&project, "push", &push).verdict("regression");

    project.git("rm --quiet --cached thresholds.yaml");
    project.git("commit --quiet --message=before");
    assert!(project.json(CHECK).verdict("regression").has_note("loosened"));
    project.git("rm --quiet --cached worker.sh");
    project.git("commit --quiet --message=earlier");
    project.json(CHECK).verdict("inconclusive").says("cannot run the new `chat`");
}

#[test]
fn a_new_scenario_is_measured_on_every_side_that_can_run_it() {
    let project = branch(CONFIG, "# another commit");
    project.write("thresholds.yaml", &format!("{CONFIG}{NEW}"));
    for check in [CHECK, "check --base main", "check"] {
        project.set("");
        project.json(check).verdict("pass");
        project.set("SHORT_TTFT=120");
        assert_eq!(project.json(check).verdict("regression").change("new", "ttft.p50"), 20.0);
    }
}

#[test]
fn a_new_scenario_that_the_base_cannot_run_is_still_measured_and_never_passes_unjudged() {
    let crashes_on_it = r#"ON_REQUEST='case $run in *\"output_tokens\":7*) FAULT=crash ;; esac'"#;
    let project = Project::with(CONFIG);
    project.set(crashes_on_it);
    project.commit();
    project.write("thresholds.yaml", &format!("{CONFIG}{}", NEW.replace("output_tokens: 2", "output_tokens: 7")));
    for check in [CHECK, "check --base main"] {
        project.set("");
        let run = project.json(check).verdict("inconclusive").says("cannot run the new `new`");
        assert_eq!(run.check("chat", "tpot.p50")["verdict"], "pass");
        assert!(run.report()["scenarios"]["new"]["candidate"]["rounds"].as_u64() >= Some(2));
        project.set(crashes_on_it);
        project.gate(check).exits(3);
    }
}

#[test]
fn a_broken_base_leaves_the_blessed_commit_and_no_pass() {
    let project = branch(CONFIG, "FAULT=crash");
    project.set("");
    assert!(project.json(CHECK).verdict("inconclusive").has_note("base_not_measured"));
    project.set("GAP=12");
    project.json(CHECK).verdict("regression");
}

#[test]
fn a_pull_request_is_not_red_for_a_base_that_dies_after_many_requests() {
    let project = branch(CONFIG, "ON_REQUEST='[ $((served += 1)) = 18 ] && FAULT=crash'");
    project.json(CHECK).verdict("inconclusive").says("the base branch already has this fault");
    project.set("");
    assert!(project.json(CHECK).verdict("inconclusive").has_note("base_not_measured"));
}

/// `chat` is served by `engine`, and `new` by a worker whose NAME is `other`.
fn two_targets(new: &str) -> String {
    let other = "  other: { command: [sh, worker.sh], env: { NAME: other } }\nscenarios:";
    CONFIG.replace("scenarios:", other) + &new.replace("engine", "other")
}

#[test]
fn a_crash_of_the_base_excuses_nothing_in_another_target() {
    let project = branch(&two_targets(NEW), "[ $NAME = other ] || FAULT=crash");
    let run = project.json(CHECK).verdict("inconclusive");
    assert_eq!(run.change("new", "ttft.p50"), 0.0);
    for settings in ["TTFT=300; [ $NAME = other ] || FAULT=crash", "[ $NAME != other ] || FAULT=crash"] {
        project.set(settings);
        assert_eq!(project.json(CHECK).verdict("regression").check("new", "ttft.p50")["verdict"], "regression");
    }
}

#[test]
fn a_crash_that_no_check_rests_on_is_an_error() {
    let project = branch(&two_targets(&NEW.replace(", checks: { ttft.p50: { tolerance: 5% } }", "")), "");
    project.set("[ $NAME != other ] || FAULT=crash");
    project.gate(CHECK).exits(3).says("index out of bounds");
}

#[test]
fn a_shallow_checkout_of_the_branch_itself_finds_where_it_began() {
    let origin = branch(CONFIG, "GAP=7");
    origin.set("GAP=9.8");
    origin.commit();
    origin.commit();
    origin.git("switch --quiet main");
    origin.set("GAP=5");
    origin.commit();
    let run = origin.clone("shallow", "--depth=1 --branch=feature").json(CHECK).verdict("regression");
    assert_eq!(run.change("chat", "tpot.p50"), 40.0);
}

#[test]
fn a_broken_base_and_no_baseline_leave_the_budgets_or_else_nothing() {
    let project = Project::with(CONFIG);
    project.set("FAULT=crash");
    project.commit();
    project.set("");
    project.gate(CHECK).exits(3);
    project.edit("thresholds.yaml", "tolerance: 5%", "tolerance: 5%, budget: 9ms");
    assert!(project.json(CHECK).verdict("regression").has_note("base_not_measured"));
}

#[test]
fn a_new_scenario_meets_the_settings_that_its_target_had() {
    let project = Project::blessed(CONFIG);
    project.write(
        "thresholds.yaml",
        &CONFIG.replace("chat", "renamed").replace("worker.sh]", "worker.sh], env: { GAP: 12 }"),
    );
    assert_eq!(project.json("check").verdict("regression").change("renamed", "tpot.p50"), 20.0);
}

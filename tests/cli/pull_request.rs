//! A pull request is judged by its base's rules, and for its own share.

use serde_json::{Value, json};

use crate::project::{BASELINE, CONFIG, Project, Run, percent};

pub const CHECK: &str = "check --pull-request-base main";

/// A branch off a main that has `on_main` committed on top of what was blessed.
pub fn branch(config: &str, on_main: &str) -> Project {
    let project = Project::blessed(config);
    project.set(on_main);
    project.commit();
    project.git("switch --quiet --create feature");
    project
}

pub fn in_workflow(project: &Project, name: &str, event: &Value) -> Run {
    project.write("../event.json", &event.to_string());
    let mut command = project.gate_command("check --message-format json");
    Run::of(command.env("GITHUB_EVENT_NAME", name).env("GITHUB_EVENT_PATH", project.outside("event.json")))
}

#[test]
fn the_command_that_a_red_report_gives_makes_the_same_comparison() {
    let project = Project::with(CONFIG);
    project.git("switch --quiet --create feature");
    project.set("GAP=20");
    project.commit();
    for asked in [CHECK, "check --base main", "check --base HEAD~1"] {
        let red = project.gate(asked).exits(1);
        let given = red.stdout.lines().find(|line| line.trim().starts_with("cargo latency-gate check")).unwrap();
        project.gate(given.trim().trim_start_matches("cargo ")).exits(1);
    }
}

#[test]
fn it_fails_for_its_own_share_or_for_crossing_and_not_for_what_main_carries() {
    for (main, own, verdict, shares) in [
        ("GAP=12", "GAP=12.12", "inconclusive", (1.0, 20.0)),
        ("GAP=12", "GAP=13.2", "regression", (10.0, 20.0)),
        ("GAP=10.45", "GAP=10.5545", "regression", (1.0, 4.5)),
    ] {
        let project = branch(CONFIG, main);
        project.set(own);
        let blame = &project.json(CHECK).verdict(verdict).check("chat", "tpot.p50")["blame"];
        assert_eq!((percent(&blame["own"]), percent(&blame["inherited"])), shares);
    }
    let project = branch(CONFIG, "GAP=12");
    project.gate(CHECK).exits(0).says("Inconclusive: ").says("for +0.0%, and the base branch already has +20.0%");
    project.gate("check").exits(1);
}

#[test]
fn loosening_its_own_rules_does_not_help_it_and_heads_the_report() {
    for (from, to, told) in [
        ("tolerance: 5%", "tolerance: 50%", "tolerance raised from 5% to 50%"),
        ("      tpot.p50: { tolerance: 5% }\n", "", "tpot.p50 is removed"),
        ("tokens: [8]", "tokens: [2]", "`chat` has another target or workload"),
        ("worker.sh]", "worker.sh], lend: [slow]", "its target's `lend` changed"),
        ("testbed: lab", "testbed: other", "`testbed` is changed"),
    ] {
        let project = branch(CONFIG, "");
        project.set("GAP=12");
        project.edit("thresholds.yaml", from, to);
        let shown = project.gate(CHECK).exits(1).stdout;
        assert!(shown.lines().nth(1).unwrap().contains(told), "{shown}");
    }
}

#[test]
fn the_rules_of_a_base_that_was_saved_as_utf16_apply() {
    let project = Project::blessed(CONFIG);
    let utf16: Vec<u8> = format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("thresholds.yaml", &utf16);
    project.commit();
    project.git("switch --quiet --create feature");
    project.set("GAP=12");
    project.write("thresholds.yaml", &CONFIG.replace("tolerance: 5%", "tolerance: 50%"));
    project.gate(CHECK).exits(1).says("tolerance raised from 5% to 50%");
}

#[test]
fn blessing_itself_takes_a_reason_which_covers_only_what_was_blessed() {
    let project = branch(&CONFIG.replace("tolerance: 5%", "tolerance: 5%, budget: 11ms"), "");
    project.set("GAP=12");
    project.edit("thresholds.yaml", "11ms", "13ms");
    project.commit();
    project.bless();
    project.gate(CHECK).exits(1).says("with no reason given");

    project.gate("bless --reason better-answers").exits(0);
    let run = project.json(CHECK).verdict("pass");
    assert_eq!(
        (&run.check("chat", "tpot.p50")["accepted"], run.change("chat", "tpot.p50")),
        (&json!("better-answers"), 20.0)
    );
    assert!(project.gate(CHECK).stdout.starts_with("Accepted"));
    project.set("GAP=12.9");
    project.gate(CHECK).exits(1).says("+7.5%");
}

#[test]
fn a_reason_that_is_already_on_main_accepts_nothing() {
    let project = Project::with(CONFIG);
    project.gate("bless --reason once").exits(0);
    project.commit();
    project.set("GAP=12");
    project.json(CHECK).verdict("regression");
    std::fs::remove_file(project.root.join(BASELINE)).unwrap();
    project.gate(CHECK).exits(1).says("`baselines/lab.json` is removed");
}

#[test]
fn it_can_bring_the_first_baseline_or_a_new_scenario_with_its_baseline() {
    let project = Project::with(CONFIG);
    project.git("switch --quiet --create first");
    project.bless();
    assert!(project.json(CHECK).verdict("pass").has_note("new_baseline"));

    let project = branch(CONFIG, "");
    let added = "  new: { target: engine, prompts: { tokens: [8] }, output_tokens: 2, checks: { ttft.p50: { tolerance: 5% } } }\n";
    project.write("thresholds.yaml", &format!("{CONFIG}{added}"));
    let stored = format!("{CHECK} --stored");
    project.gate(&stored).exits(2).says("bless");
    project.bless();
    assert_eq!(project.json(&stored).verdict("inconclusive").check("new", "ttft.p50")["no_baseline"], true);
}

#[test]
fn in_a_shallow_test_merge_the_base_is_the_first_parent_and_not_the_events() {
    let origin = branch(CONFIG, "");
    let stale_base = origin.git("rev-parse main");
    origin.write("notes.txt", "harmless");
    let head = origin.commit();
    origin.git("switch --quiet main");
    origin.set("GAP=12");
    let base = origin.commit();
    origin.git("switch --quiet --create merge");
    origin.git("merge --quiet --no-edit feature");
    let runner = origin.clone("runner", "--depth=1 --branch=merge");

    let event = json!({ "pull_request": { "base": { "sha": stale_base }, "head": { "sha": head } } });
    in_workflow(&runner, "pull_request", &event).verdict("inconclusive").says("base branch already carries");
    in_workflow(&runner, "merge_group", &json!({ "merge_group": { "base_sha": base } })).verdict("inconclusive");
    for name in ["push", "schedule"] {
        in_workflow(&runner, name, &json!({})).verdict("regression");
    }
    in_workflow(&runner, "merge_group", &json!({ "merge_group": { "base_sha": "1".repeat(40) } })).exits(3);
}

#[test]
fn nothing_is_built_or_run_under_an_event_that_has_secrets() {
    let project = branch(CONFIG, "");
    project.take_log();
    let fork = json!({ "repository": { "full_name": "acme/demo" }, "workflow_run": { "head_repository": { "full_name": "fork/demo" } } });
    for name in ["pull_request_target", "workflow_run"] {
        in_workflow(&project, name, &fork).exits(2).says("secrets");
    }
    assert_eq!(project.take_log(), [""; 0]);
}

#[test]
fn renaming_a_scenario_does_not_escape_its_checks_and_removing_one_takes_a_reason() {
    let project = branch(CONFIG, "");
    project.write("thresholds.yaml", &CONFIG.replace("chat", "renamed").replace("engine", "other"));
    project.set("GAP=12");
    project.commit();
    project.bless();
    assert_eq!(project.json(CHECK).verdict("regression").change("chat", "tpot.p50"), 20.0);
    project.gate("bless --reason renaming").exits(0);
    assert_eq!(project.json(CHECK).verdict("pass").check("chat", "tpot.p50")["accepted"], "renaming");
}

#[test]
fn a_first_baseline_neither_judges_its_own_pull_request_nor_switches_budgets_off() {
    for (limits, told) in [("tolerance: 5%", "over its tolerance"), ("tolerance: 50%, budget: 11ms", "over its budget")]
    {
        let project = Project::with(&CONFIG.replace("tolerance: 5%", limits));
        project.git("switch --quiet --create feature");
        project.set("GAP=12");
        project.commit();
        project.gate("bless --testbed laptop").exits(0);
        project.gate(CHECK).exits(1).says(told);
    }
}

#[test]
fn a_reason_does_not_cover_what_was_squashed_in_after_it() {
    let project = branch(CONFIG, "");
    project.set("GAP=12");
    project.commit();
    project.gate("bless --reason small-cost").exits(0);
    project.set("GAP=30");
    for words in
        ["add --all", "commit --quiet --amend --no-edit", "reflog expire --expire=now --all", "gc --quiet --prune=now"]
    {
        project.git(words);
    }
    project.gate(CHECK).exits(1).says("its reason covers nothing");
}

#[test]
fn a_baseline_that_cannot_be_compared_with_can_be_replaced_with_a_reason() {
    let project = branch(CONFIG, "");
    project.set("DEVICE=cuda:0");
    project.commit();
    project.bless();
    project.gate(CHECK).exits(3);
    project.gate("bless --reason moved-to-the-gpu").exits(0);
    project.gate(CHECK).passes().says("this run is against the new one");
}

#[test]
fn the_bases_config_is_read_through_a_link_and_cannot_be_shadowed() {
    let project = Project::with(CONFIG);
    project.git("mv thresholds.yaml real.yaml");
    std::os::unix::fs::symlink("real.yaml", project.root.join("thresholds.yaml")).unwrap();
    project.commit();
    project.bless();
    project.set("GAP=12");
    project.edit("real.yaml", "5%", "50%");
    project.gate(CHECK).exits(1);
    project.write("engine/thresholds.yaml", CONFIG);
    Run::of(project.gate_command(CHECK).current_dir(project.root.join("engine"))).exits(2).says("would take the place");
}

#[test]
fn a_base_config_that_cannot_be_read_is_never_taken_for_none() {
    for broken in [&b"version: 1\nscenarios: ["[..], b"# caf\xe9\n"] {
        let project = Project::blessed(CONFIG);
        project.write("thresholds.yaml", broken);
        project.commit();
        project.write("thresholds.yaml", CONFIG);
        project.gate(CHECK).exits(3).says("cannot be read").says("base branch");
    }
    let origin = branch(CONFIG, "");
    origin.edit("thresholds.yaml", "5%", "50%");
    origin.commit();
    origin.git("config uploadpack.allowFilter true");
    let partial = origin.clone("partial", "--filter=blob:none");
    partial.git("remote set-url origin ../gone");
    partial.gate("check --stored --pull-request-base origin/main").exits(3).says("thresholds.yaml at ");
}

#[test]
fn a_reason_accepts_neither_a_revert_nor_a_change_on_another_testbed() {
    let project = Project::with(CONFIG);
    project.gate("bless --reason last-year").exits(0);
    project.commit();
    project.set("GAP=5");
    project.commit();
    project.bless();
    project.git("switch --quiet --create feature");
    project.git("revert --no-edit HEAD HEAD~1");
    project.gate(CHECK).exits(1).says("given for an earlier change");

    project.git("checkout --quiet main -- baselines");
    project.gate("bless --testbed laptop --reason fine-here").exits(0);
    project.gate(CHECK).exits(1).says("another testbed's");
    project.gate(&format!("{CHECK} --testbed new")).exits(1);
    project.gate(&format!("{CHECK} --testbed laptop")).exits(0).says("Accepted");
}

//! A slowdown that is accepted up to a bound, before and after its merge.

use crate::project::{BASELINE, CONFIG, Project, Run};
use crate::pull_request::{CHECK, branch};

/// A branch that is 10% slower, and accepts 14%.
fn accepted(config: &str) -> Project {
    let project = branch(config, "");
    project.set("GAP=11");
    project.commit();
    project.take_log();
    project.gate("accept --reason exact-sampling --up-to 14%").exits(0).says("baselines/accepted/");
    assert_eq!(project.take_log(), [""; 0]);
    project
}

fn merge(project: &Project, how: &str) {
    project.commit();
    project.git("switch --quiet main");
    project.git(&format!("merge --quiet {how} feature"));
    if how == "--squash" {
        project.commit();
    }
}

#[test]
fn the_bound_holds_on_any_testbed_and_more_still_fails() {
    let project = accepted(CONFIG);
    for check in [CHECK, "check", "check --base main", "check --stored", &format!("{CHECK} --testbed other")] {
        project.set("GAP=11");
        let run = project.json(check).verdict("pass");
        assert_eq!(run.check("chat", "tpot.p50")["accepted"], "exact-sampling", "{check}");
        assert!(run.check("chat", "ttft.p50")["accepted"].is_null());
        project.set("GAP=12.2");
        project.gate(check).exits(1).says("what was accepted for `exact-sampling`");
    }
    project.set("GAP=11.6");
    project.git("commit --quiet --all --amend --no-edit");
    project.commit();
    project.write("report.txt", "");
    project.json("check").verdict("regression");
    project.set("GAP=11");
    let shown = project.gate(CHECK).stdout;
    assert!(shown.starts_with("Accepted") && shown.lines().nth(1).unwrap().contains("up to 14%"), "{shown}");
}

#[test]
fn once_merged_main_is_held_to_the_commit_that_brought_it() {
    for how in ["--squash", "--no-ff --no-edit", "--ff-only"] {
        let project = accepted(CONFIG);
        merge(&project, how);
        project.json("check").verdict("pass");
        project.write("later.txt", "");
        project.commit();
        let shallow = project.clone("shallow", "--depth=1");
        assert_eq!(shallow.json("check").verdict("pass").change("chat", "tpot.p50"), 0.0, "{how}");
        project.json("check --stored").verdict("pass");

        project.set("GAP=11.88");
        for check in ["check", CHECK] {
            assert_eq!(project.json(check).verdict("regression").change("chat", "tpot.p50"), 8.0, "{how}");
        }
    }
}

#[test]
fn what_main_had_crept_does_not_turn_it_red_at_the_merge() {
    let project = branch(CONFIG, "GAP=10.4");
    project.set("GAP=11.648");
    project.gate("accept --reason worth-it --up-to 14%").exits(0);
    project.json(CHECK).verdict("pass");
    merge(&project, "--squash");
    project.json("check").verdict("pass");
}

#[test]
fn a_later_bless_takes_its_place_and_a_revert_does_not_bring_it_back_to_life() {
    let project = accepted(CONFIG);
    merge(&project, "--squash");
    project.set("GAP=10");
    project.commit();
    project.bless();
    project.set("GAP=11");
    project.json("check").verdict("regression");

    project.git("rm --quiet -r baselines/accepted");
    project.set("GAP=10");
    project.commit();
    project.bless();
    project.git("switch --quiet --create revert");
    project.git("checkout --quiet feature -- settings.sh baselines/accepted");
    project.commit();
    project.gate(CHECK).exits(1).says("given for an earlier change");
    project.json("check").verdict("regression");
    project.json("check --base main").verdict("regression");
}

#[test]
fn a_pull_request_that_goes_on_after_it_is_warned_and_a_broken_commit_leaves_the_baseline() {
    let project = branch(CONFIG, "");
    project.set("FAULT=crash");
    project.gate("accept --reason early --up-to 14%").exits(0);
    project.commit();
    project.set("GAP=11");
    project.commit();
    project.gate(CHECK).exits(0).says("add the file last");
    merge(&project, "--ff-only");
    project.json("check").verdict("pass");
    project.json(CHECK).verdict("pass");
}

#[test]
fn a_baseline_that_is_merged_later_holds_with_the_bound_on_top() {
    let project = accepted(CONFIG);
    project.commit();
    project.git("switch --quiet --create other main");
    project.edit("worker.sh", "TTFT:=100", "TTFT:=200");
    project.commit();
    project.gate("bless --reason longer-prefill").exits(0);
    merge(&project, "--squash");
    project.git("merge --quiet --no-edit other");
    project.json("check").verdict("pass");
}

#[test]
fn it_lets_a_pull_request_raise_a_budget_by_as_much() {
    let project = accepted(&CONFIG.replace("tolerance: 5%", "tolerance: 5%, budget: 10.5ms"));
    project.gate(CHECK).exits(1).says("over its budget");
    project.edit("thresholds.yaml", "10.5ms", "12ms");
    project.gate(CHECK).exits(0).says("budget raised");

    let project = accepted(&CONFIG.replace("tolerance: 5%", "budget: 12ms"));
    project.edit("thresholds.yaml", "12ms", "50ms");
    project.set("GAP=40");
    project.gate(CHECK).exits(1).says("over its budget of 13.7 ms");
}

#[test]
fn a_wrong_bound_or_a_damaged_file_is_exit_2() {
    let project = branch(CONFIG, "");
    project.gate("accept --reason why --up-to 12").exits(2).says("write `12%`");
    project.gate("accept --reason why --up-to 0%").exits(2);
    Run::of(project.gate_command("accept --up-to 5% --reason").arg(" ")).exits(2).says("say why");
    project.write("baselines/accepted/edited.json", r#"{"version":1,"reason":"why","up_to":"much"}"#);
    project.gate(CHECK).exits(2).says("edited.json: `up_to` is `much`");
    project.write(
        "baselines/accepted/edited.json",
        r#"{"version":2,"reason":"why","up_to":"9%","check":["chat:tpot.p50"]}"#,
    );
    project.gate(CHECK).exits(2).says("it has no `checks`");
}

/// Runs each `accept` that a red report prints, and commits.
fn accept_as_told(project: &Project, red: &Run) -> Vec<String> {
    let lines = red.stdout.lines().filter_map(|line| line.trim().strip_prefix("cargo latency-gate accept"));
    let told: Vec<String> =
        lines.map(|line| line.split(" --reason").next().unwrap().trim().replace('\'', "")).collect();
    for options in &told {
        project.gate(&format!("accept {options} --reason intended")).exits(0);
    }
    project.commit();
    told
}

#[test]
fn a_red_report_gives_each_check_its_own_bound_which_covers_no_other() {
    let project = branch(CONFIG, "");
    project.set("TTFT=180");
    let told = accept_as_told(&project, &project.gate(CHECK).exits(1));
    assert!(told.len() == 1 && told[0].starts_with("--check chat:ttft.p50 --up-to 8"), "{told:?}");
    project.json(CHECK).verdict("pass");
    project.set("TTFT=180 GAP=12");
    let told = accept_as_told(&project, &project.gate(CHECK).exits(1));
    assert!(told.len() == 1 && told[0].starts_with("--check chat:tpot.p50 --up-to 2"), "{told:?}");
    project.json(CHECK).verdict("pass");
}

#[test]
fn other_work_is_accepted_without_a_bound_which_lets_no_slowdown_through() {
    let project = branch(&CONFIG.replace("rounds: 6", "rounds: 2, max_rounds: 10, long_life: 0, turns: request"), "");
    project.set("ON_REQUEST='sleep 0.2'");
    let told = accept_as_told(&project, &project.gate(CHECK).exits(3));
    assert!(told.len() == 1 && !told[0].contains("--up-to"), "{told:?}");
    project.json(CHECK).verdict("pass");
    project.set("ON_REQUEST='sleep 0.2' GAP=12");
    project.json(CHECK).verdict("regression");
}

#[test]
fn an_sla_is_accepted_with_its_new_limits_or_up_to_a_share() {
    let config = CONFIG.replace("    checks:\n", "    sla: { ttft: 105ms, violations: 10% }\n    checks:\n");
    let project = branch(&config, "");
    project.set("TTFT=108");
    project.edit("thresholds.yaml", "105ms", "110ms");
    project.gate(CHECK).exits(1);
    project.gate("accept --check chat:sla --reason longer-prompts").exits(0);
    project.json(CHECK).verdict("pass");

    let project = branch(&config, "");
    project.set("TTFT=108");
    accept_as_told(&project, &project.gate(CHECK).exits(1));
    project.json(CHECK).verdict("pass");
    merge(&project, "--squash");
    project.write("later.txt", "");
    project.commit();
    project.json("check").verdict("pass");
}

#[test]
fn a_removed_scenario_is_accepted_by_name_and_a_name_that_never_was_is_refused() {
    let old = "  old: { target: engine, prompts: { tokens: [2] }, output_tokens: 2, checks: { ttft.p50: { tolerance: 5% } } }\n";
    let project = branch(&format!("{CONFIG}{old}"), "");
    project.write("thresholds.yaml", CONFIG);
    project.set("SHORT_TTFT=900");
    project.gate(CHECK).exits(1);
    project.gate("accept --check chta:tpot.p50 --reason why").exits(2).says("did you mean `chat:tpot.p50`");
    project.gate("accept --check tpot.p50 --reason why").exits(2).says("`chat:tpot.p50`");
    project.gate("accept --check old:ttft.p50 --reason retired").exits(0);
    for check in [CHECK, "check"] {
        assert_eq!(project.json(check).verdict("pass").check("old", "ttft.p50")["accepted"], "retired");
    }
}

#[test]
fn the_bound_is_held_whatever_commits_follow() {
    let project = accepted(CONFIG);
    project.set("GAP=20");
    merge(&project, "--squash");
    project.write("later.txt", "");
    project.commit();
    assert_eq!(project.json("check").verdict("regression").change("chat", "tpot.p50"), 100.0);
}

#[test]
fn it_unpins_no_weights() {
    let project = Project::blessed_with_ignored_weights();
    project.set(". ./model/weights; TTFT=112");
    project.gate("accept --reason why --up-to 14%").exits(0);
    project.commit();
    project.write("later.txt", "");
    project.commit();
    project.json("check").verdict("pass");
    project.write("model/weights", "GAP=20");
    for check in ["check", CHECK] {
        project.gate(check).exits(3).says("not the ones that were blessed");
    }
}

#[test]
fn a_reason_that_an_earlier_release_kept_in_the_baseline_still_accepts() {
    let project = branch(CONFIG, "");
    project.set("GAP=12");
    project.commit();
    project.gate("bless").exits(0);
    project.edit(BASELINE, r#""testbed": "lab","#, r#""testbed": "lab", "reason": "better-answers","#);
    assert_eq!(project.json(CHECK).verdict("pass").check("chat", "tpot.p50")["accepted"], "better-answers");
}

#[test]
fn an_acceptance_of_a_check_does_not_let_it_be_removed_later() {
    for bound in ["--up-to 30%", ""] {
        let project = branch(CONFIG, "");
        project.gate(&format!("accept --check chat:ttft.p50 {bound} --reason why")).exits(0);
        project.edit("thresholds.yaml", "      ttft.p50: { tolerance: 10% }\n", "");
        project.set("TTFT=1000");
        project.json(CHECK).verdict("regression");
    }
}

//! A slowdown that is accepted up to a bound, before and after its merge.

use crate::project::{CONFIG, Project, Run};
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
    assert!(shown.starts_with("Accepted") && shown.lines().nth(2).unwrap().contains("up to 14%"), "{shown}");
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
}

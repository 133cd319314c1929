//! Comparing with stored numbers.

use serde_json::Value;

use crate::project::{BASELINE, CONFIG, Project, Run};

#[test]
fn stored_numbers_need_no_git_and_run_one_side() {
    let project = Project::with(&format!("{CONFIG}reference: stored\n"));
    std::fs::remove_dir_all(project.root.join(".git")).unwrap();
    project.gate("bless").exits(0);
    assert_eq!(project.json("check").verdict("pass").report()["reference"], "stored");
    project.set("GAP=12");
    assert!(project.json("check").verdict("regression").report()["targets"]["engine"]["baseline"].is_null());
    project.gate("check --testbed laptop").exits(2).says("no baseline");
}

#[test]
fn appended_runs_widen_the_interval_by_the_machines_variation() {
    let project = Project::blessed(CONFIG);
    let with_gap = |words, gap| Run::of(project.gate_command(words).env("GAP", gap));
    with_gap("check --stored", "12").exits(1);
    for gap in ["12", "9", "11", "10"] {
        with_gap("bless --append", gap).exits(0);
    }
    with_gap("check --stored --message-format json", "12").verdict("inconclusive");
    with_gap("check --stored", "40").exits(1);
    project.set("TTFT=99");
    project.commit();
    project.gate("bless --append").exits(2).says("other sources");
}

#[test]
fn a_machine_that_the_probe_finds_slower_is_inconclusive_and_not_red() {
    let project = Project::blessed(CONFIG);
    let mut baseline: Value = serde_json::from_str(&project.read(BASELINE)).unwrap();
    // No real machine is this fast, so the probe now must come out slower.
    baseline["runs"][0]["probe"] = serde_json::json!({ "compute_ms": 0.001, "memory_ms": 0.001 });
    project.write(BASELINE, &baseline.to_string());
    project.edit("thresholds.yaml", "probe: false", "time_limit: 1us");
    project.set("GAP=13");
    assert!(project.json("check --stored").verdict("inconclusive").has_note("machine_changed"));
}

#[test]
fn a_tolerance_whose_stored_numbers_no_longer_apply_does_not_pass_on_its_budget() {
    let project = Project::blessed(
        &CONFIG
            .replace("tolerance: 5%", "tolerance: 5%, budget: 1s")
            .replace("      ttft.p50: { tolerance: 10% }\n", ""),
    );
    project.edit("thresholds.yaml", "output_tokens: 4", "output_tokens: 5");
    project.set("GAP=30");
    project.json("check --stored").verdict("inconclusive").says("only its budget was checked");
}

#[test]
fn after_a_change_of_driver_stored_numbers_neither_fail_nor_pass() {
    let project = Project::blessed(CONFIG);
    project.edit(BASELINE, "\"machine\": {", "\"machine\": { \"driver\": \"1.0\",");
    for settings in ["", "GAP=20"] {
        project.set(settings);
        project.json("check --stored").verdict("inconclusive").says("its driver or its power limit changed");
    }
}

#[test]
fn the_first_releases_numbers_show_a_slowdown_and_no_other() {
    let project = Project::with(include_str!("../fixtures/formats/1/thresholds.yaml"));
    let blessed = include_str!("../fixtures/formats/1/baseline.json");
    let commit = project.git("rev-parse HEAD");
    project.write(BASELINE, &blessed.replace("3d3c609a04fe00423cffe21f5b2c3fe065e3f799", &commit));
    project.write("thresholds.yaml", &(project.read("thresholds.yaml") + "drift: fail\n"));
    for words in ["check --stored --message-format json", "check --message-format json"] {
        Run::of(&mut project.gate_command(words)).verdict("pass");
        // The variable reaches both sides, as a slower machine does.
        Run::of(project.gate_command(words).env("GAP", "12")).verdict("regression");
    }
}

//! `bless`, `check` and `profile`, and each way in which a change can touch the config.

use serde_json::{Value, json};

use crate::project::{BASELINE, CONFIG, Project, ROUTE, Run, on_one_core, percent};

#[test]
fn unchanged_code_passes_in_two_rounds_and_leaves_the_baseline_alone() {
    let project = Project::blessed(&on_one_core());
    let run = project.json("latency-gate check").verdict("pass");
    let check = run.check("chat", "tpot.p50");
    let change = ["low", "value", "high"].map(|end| (check["change"][end].as_f64().unwrap() * 1e3).round() / 10.0);
    // A round's number of requests follows from what they cost. One in each gives 3.8%, and any number over 2%.
    assert!(change[1] == 0.0 && (2.0..=3.8).contains(&change[2]) && change[0] < -change[2], "{change:?}");
    assert_eq!((&check["baseline_ms"]["value"], &check["candidate_ms"]["value"]), (&json!(10.0), &json!(10.0)));
    assert_eq!(
        (&check["rounds"], &run.report()["version"], &run.report()["reference"]),
        (&json!(2), &json!(1), &json!("replay"))
    );
    assert_eq!(project.git("status --porcelain"), "");
}

#[test]
fn a_slowdown_fails_and_the_first_lines_say_which_and_what_to_do() {
    let project = Project::blessed(&on_one_core());
    project.set("GAP=11.2 SAMPLE=4.6");
    let run = project.gate("check --out ../report.json").exits(1).says("in the phase `sample`");
    let first = "Regression: `chat` tpot.p50 is 12.0% slower, over its tolerance of 5%.";
    assert_eq!(run.stdout.lines().next(), Some(first));
    assert!(run.stdout.lines().take(5).any(|line| line.starts_with("Next: ")));
    assert_eq!(project.gate("report ../report.json").exits(0).stdout, run.stdout);
    project.gate("report ../report.json --format markdown").says("| `chat` | tpot.p50 | 10.0 ms | 11.2 ms | +12.0% |");
    project
        .gate("report ../report.json --format annotations")
        .says("::error title=latency gate,file=thresholds.yaml,line=14::");
}

#[test]
fn a_slowdown_of_short_prompts_alone_is_caught() {
    let project = Project::blessed(&CONFIG.replace("[8]", "[4, 8, 9, 10]"));
    project.set("SHORT_TTFT=120");
    let check = project.json("check").verdict("regression").check("chat", "ttft.p50");
    assert_eq!((percent(&check["change"]), &check["length"]["max"]), (20.0, &json!(4)));
}

#[test]
fn a_slower_machine_is_drift_and_fails_only_when_asked() {
    let project = Project::blessed(CONFIG);
    let on_slow_machine = |words| Run::of(project.gate_command(words).env("GAP", "13"));
    let check = on_slow_machine("check --message-format json").verdict("pass").check("chat", "tpot.p50");
    assert_eq!((percent(&check["change"]), percent(&check["drift"])), (0.0, 30.0));
    on_slow_machine("check --drift fail").exits(1).says("the blessed code itself now runs slower");
    project.gate("check --drift fail --testbed gpu-not-found").exits(3).says("stored numbers");
}

#[test]
fn budgets_are_enforced_except_on_a_testbed_that_was_not_blessed() {
    let project = Project::with(&CONFIG.replace("tolerance: 5%", "tolerance: 5%, budget: 9ms"));
    project.gate("check").exits(1).says("over its budget of 9.00 ms").says("no baseline");
    project.gate("bless").exits(0).says("is over its budget");
    project.gate("check").exits(1);
    let elsewhere = project.json("check --testbed laptop").verdict("pass");
    assert!(elsewhere.has_note("other_testbed") && elsewhere.check("chat", "tpot.p50")["drift"].is_null());
    project.gate("check --testbed laptop").says("only warns");
    project.gate("check --testbed laptop --base HEAD").passes();
    project.gate("check --testbed laptop --strict").exits(1);
}

#[test]
fn with_neither_baseline_nor_budget_nothing_is_measured_or_passed() {
    let project = Project::with(CONFIG);
    assert_eq!(project.json("check").exits(2).says("bless").report()["verdict"], "error");
    project.write("thresholds.yaml", CONFIG.split("    checks:").next().unwrap());
    project.gate("check").exits(2).says("has no checks");
    assert_eq!(project.take_log(), [""; 0]);
}

#[test]
fn a_new_scenario_has_no_stored_numbers_and_is_held_to_its_budget_alone() {
    let project = Project::blessed(CONFIG);
    let added =
        "  new: { target: engine, prompts: { tokens: [8] }, output_tokens: 2, checks: { ttft.p50: { budget: 1s } } }\n";
    project.write("thresholds.yaml", &format!("{CONFIG}{added}"));
    assert_eq!(project.json("check --stored").verdict("pass").check("new", "ttft.p50")["no_baseline"], true);
    project.edit("thresholds.yaml", "budget: 1s", "tolerance: 5%");
    project.gate("check --stored").exits(2).says("`new` has no baseline and no budget");
}

#[test]
fn a_new_workload_runs_on_both_sides_and_asks_for_bless() {
    let project = Project::blessed(&on_one_core());
    project.edit("thresholds.yaml", "output_tokens: 4", "output_tokens: 6");
    let run = project.json("check").verdict("pass");
    assert!(run.has_note("workload_changed") && run.check("chat", "tpot.p50")["drift"].is_null());
    let baseline = &run.report()["scenarios"]["chat"]["baseline"];
    assert_eq!(baseline["output_tokens"], 6 * baseline["requests"].as_u64().unwrap());
}

#[test]
fn a_call_added_to_a_route_is_a_regression() {
    let project = Project::blessed(&format!("{CONFIG}{ROUTE}"));
    assert_eq!(project.json("check").verdict("pass").check("answer", "total.p95")["candidate_ms"]["value"], 260.0);
    project.edit("thresholds.yaml", "[{ call: chat },", "[{ call: chat }, { call: chat },");
    let run = project.json("check").verdict("regression");
    assert_eq!(run.change("answer", "total.p95"), 50.0);
    assert_eq!(run.check("answer", "total.p95")["driver"], json!({ "scenario": null, "ms": 130.0 }));
}

#[test]
fn a_scenario_that_vanished_is_never_a_pass() {
    let second = "  gone: { target: engine, prompts: { tokens: [8] }, output_tokens: 4, checks: { ttft.p50: { tolerance: 5% } } }\n";
    let project = Project::blessed(&format!("{CONFIG}{second}{}", ROUTE.replace("call: chat }]", "call: gone }]")));
    project.write("thresholds.yaml", &format!("{CONFIG}{ROUTE}"));
    let run = project.json("check").verdict("inconclusive").says("warning: the verdict is inconclusive");
    assert_eq!(
        (&run.check("gone", "ttft.p50")["verdict"], run.change("answer", "total.p95")),
        (&json!("inconclusive"), 0.0)
    );
    project.gate("check --strict").exits(4);
}

#[test]
fn a_baseline_holds_no_prompt_text_and_bless_shows_old_against_new() {
    let project = Project::with(&CONFIG.replace("tokens: [8]", "file: prompts.txt"));
    project.write("prompts.txt", "a private prompt\n");
    project.commit();
    project.bless();
    let baseline = project.read(BASELINE);
    assert!(!baseline.contains("private") && baseline.lines().all(|line| line.len() < 300), "{baseline}");
    assert_eq!(serde_json::from_str::<Value>(&baseline).unwrap()["runs"][0]["records"].as_array().unwrap().len(), 12);
    project.set("GAP=12");
    project.commit();
    let shown = project.gate("bless").exits(0).stdout;
    assert!(
        shown.lines().any(|line| ["tpot.p50", "10.0 ms", "12.0 ms", "+20.0%"].iter().all(|cell| line.contains(cell))),
        "{shown}"
    );
}

#[test]
fn profile_withholds_what_it_cannot_support_and_its_records_can_be_compared() {
    let project = Project::with(CONFIG);
    project.gate("profile --out before.jsonl").exits(0).says("needs 59 requests").says("30.8 tokens a second");
    project.set("GAP=12");
    project.gate("profile --out after.jsonl").exits(0);
    assert_eq!(project.json("compare before.jsonl after.jsonl").verdict("regression").change("chat", "tpot.p50"), 20.0);
}

#[test]
fn calibrate_and_doctor_describe_the_runner() {
    let project = Project::with(CONFIG);
    let check = project.json("calibrate --rounds 10").exits(0).check("chat", "tpot.p50");
    assert_eq!((&check["noise"], &check["holds_tolerance"]), (&json!(0.0), &json!(0.01)));
    let verdicts: Vec<&Value> =
        check["injected"].as_array().unwrap().iter().map(|injected| &injected["verdict"]).collect();
    assert_eq!(verdicts, ["pass", "pass", "regression", "regression", "regression"]);
    let diagnosis = project.json("doctor").exits(0).report();
    assert!(
        diagnosis["testbed"] == "lab"
            && diagnosis["health"]["load"].is_string()
            && diagnosis["machine"]["cpu"].is_string()
    );
}

#[test]
fn the_config_is_found_from_a_folder_below_it() {
    let project = Project::blessed(CONFIG);
    project.write("src/lib.rs", "");
    Run::of(project.gate_command("check").current_dir(project.root.join("src"))).passes();
}

#[test]
fn one_slow_request_does_not_make_drift_jump_between_prompt_lengths() {
    let project = Project::with(&CONFIG.replace("[8]", "[4, 8]").replace("rounds: 6", "rounds: 10"));
    project.set("SHORT_TTFT=50");
    project.commit();
    project.bless();
    // Half of the requests are short, so the median over both lengths is the slowest short one.
    project.write(BASELINE, &project.read(BASELINE).replacen("\"ttft_ms\":50.0", "\"ttft_ms\":99.0", 1));
    assert_eq!(percent(&project.json("check").verdict("pass").check("chat", "ttft.p50")["drift"]), 0.0);
}

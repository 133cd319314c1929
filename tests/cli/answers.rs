//! The same answers to the same prompts.

use crate::endpoint::started_server;
use crate::project::{CONFIG, Project};
use crate::pull_request::{CHECK, branch};

#[test]
fn wrong_answers_fail_are_no_gain_and_can_be_accepted() {
    let project = branch(CONFIG, "");
    project.set("TOKEN=8 GAP=5");
    let red = project.gate(CHECK).exits(1).says("token 1: the baseline gives the id 7 and the candidate 8");
    assert!(!red.stdout.contains("got faster"), "{}", red.stdout);
    project.json("check --stored").verdict("regression");

    let accept = red.stdout.lines().find(|line| line.contains("latency-gate accept")).unwrap();
    assert!(accept.contains("--check chat:output_mismatch --reason"), "{accept}");
    project.gate("accept --check chat:output_mismatch --reason template").exits(0);
    project.commit();
    assert_eq!(project.json(CHECK).verdict("pass").check("chat", "output_mismatch")["accepted"], "template");

    // Once it is merged, it covers no further change.
    project.git("branch --force main");
    project.json(CHECK).verdict("pass");
    project.set("TOKEN=9 GAP=5");
    project.json(CHECK).verdict("regression");
}

#[test]
fn accepted_answers_leave_the_workload_to_the_base() {
    let project = branch(CONFIG, "");
    project.edit("thresholds.yaml", "[8]", "[2]");
    project.set("TOKEN=8 TTFT=150 SHORT_TTFT=100");
    project.gate("accept --check chat:output_mismatch --reason template").exits(0);
    project.commit();
    assert_eq!(project.json(CHECK).check("chat", "ttft.p50")["verdict"], "regression");
}

#[test]
fn a_pull_request_cannot_raise_its_own_budget_or_sample_its_way_out() {
    let project = branch(CONFIG, "");
    project.set("TOKEN=8");
    project.edit("thresholds.yaml", "    checks:\n", "    checks:\n      output_mismatch: { budget: 100% }\n");
    project.gate(CHECK).exits(1).says("budget raised");
    project.write("thresholds.yaml", &CONFIG.replace("    checks:", "    sampling: { top_k: 2 }\n    checks:"));
    project.gate(CHECK).exits(1).says("another target or workload");
}

#[test]
fn an_engine_whose_processes_each_answer_otherwise_is_not_red() {
    let project = Project::with(CONFIG);
    project.set("TOKEN=$$");
    project.commit();
    project.bless();
    for command in ["check --strict", "check --strict --stored"] {
        let check = project.json(command).verdict("pass").check("chat", "output_mismatch");
        assert_eq!(check["rate"]["baseline"]["value"], 1.0);
    }
}

#[test]
fn a_servers_text_is_compared_and_another_model_is_only_said() {
    let project = started_server("", "4", "says=one");
    project.write("script", "says=two");
    project.gate("check").exits(1).says(r#"the baseline says `"one one"` and the candidate `"two two"`"#);
    project.edit("thresholds.yaml", "model: m", "model: other");
    let run = project.json("check").has_a_verdict().says("since the model has changed");
    assert!(!run.stdout.contains("other_answers"));
}

#[test]
fn another_system_prompt_neither_hides_wrong_answers_nor_counts_as_them() {
    let project = Project::with(&CONFIG.replace("[8] }", "[8] }\n    prefix: { file: rules.txt }"));
    project.write("rules.txt", "Be brief.");
    let obeys = r#"ON_REQUEST='case $run in *brief*) TOKEN=${BROKEN:-7} ;; *) TOKEN=9 ;; esac'"#;
    project.set(obeys);
    project.commit();
    project.write("rules.txt", "Be terse.");
    let run = project.json("check --base HEAD").verdict("pass");
    assert_eq!(run.check("chat", "output_mismatch")["rate"]["candidate"]["value"], 0.0);

    project.set(&format!("{obeys} BROKEN=8 GAP=5"));
    let red = project.gate("check --base HEAD").exits(1).says("the baseline gives the id 7 and the candidate 8");
    assert!(!red.stdout.contains("got faster"), "{}", red.stdout);
}

#[test]
fn a_prompt_that_is_cut_is_an_error_and_a_shorter_system_prompt_is_none() {
    let project = Project::with(&CONFIG.replace("[8] }", "[8, 64] }\n    prefix: { tokens: 32 }"));
    project.bless();
    project.edit("thresholds.yaml", "tokens: 32", "tokens: 4");
    project.json("check --strict").verdict("pass");

    project.git("checkout -- thresholds.yaml");
    project.edit("worker.sh", "ttft=$TTFT", "ttft=$TTFT; [ $# -gt 48 ] && shift 48");
    for command in ["check", "check --stored"] {
        project.json(command).verdict("error").says("read 48 prompt tokens and the baseline 96");
    }
}

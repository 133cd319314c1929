//! Memory, load time, and what shows only in a soak.

use crate::gpu::GpuHost;
use crate::project::{BASELINE, CONFIG, Project};

/// The shell keeps a variable of that many megabytes.
fn holds(megabytes: usize) -> String {
    format!("held=$held$(head -c {megabytes}000000 /dev/zero | tr '\\0' x)")
}

fn with_check(check: &str) -> String {
    format!("{CONFIG}      {check}\n")
}

#[test]
fn memory_is_of_the_whole_tree_and_fails_its_tolerance_or_its_budget() {
    let project = Project::blessed(&with_check("memory: { tolerance: 100%, budget: 500MB }"));
    let rate = project.json("check").verdict("pass").check("chat", "memory")["rate"].clone();
    assert_eq!((&rate["unit"], &rate["limit"]), (&"bytes".into(), &5e8.into()));

    // In a child that has left the worker's process group, and that ends with the worker.
    project.write("helper.sh", &format!("{}; echo >ready-$1; while kill -0 $1; do sleep 0.2; done", holds(20)));
    project.set("setsid sh helper.sh $$ >/dev/null 2>&1 </dev/null & until [ -e ready-$$ ]; do sleep 0.01; done");
    for words in ["check", "check --stored"] {
        assert_eq!(project.json(words).verdict("regression").check("chat", "memory")["verdict"], "regression");
    }
    project.edit("thresholds.yaml", "tolerance: 100%, budget: 500MB", "budget: 10MB");
    project.gate("check").exits(1).says("over its budget of 10.0 MB");
}

#[test]
fn a_higher_peak_during_the_load_does_not_hide_what_is_held_while_serving() {
    let peaking = |then: &str| format!("{}\nunset held\n{then}", holds(40));
    let project = Project::with(&with_check("memory: { tolerance: 50% }\n      serving_memory: { tolerance: 100% }"));
    project.set(&peaking(""));
    project.commit();
    project.bless();
    project.json("check").verdict("pass");

    project.set(&peaking(&holds(10)));
    let run = project.json("check").verdict("regression");
    assert_eq!(run.check("chat", "serving_memory")["verdict"], "regression");
    assert!(run.change("chat", "memory").abs() < 10.0);
    assert!(run.report()["scenarios"]["chat"]["candidate"]["memory_bytes"].as_f64().unwrap() > 4e7);

    project.edit(BASELINE, "serving_memory_bytes", "unknown");
    let stored = project.json("check --stored").verdict("inconclusive");
    assert_eq!(stored.check("chat", "serving_memory")["findings"][0], "no_baseline");
}

#[test]
fn a_load_time_is_taken_alone_and_by_the_gates_clock() {
    let project = Project::blessed(&with_check("load_time: { tolerance: 20% }"));
    project.set("sleep 0.4");
    let run = project.json("check").verdict("regression");
    assert!(run.check("chat", "load_time")["candidate_ms"]["value"].as_f64().unwrap() >= 400.0);
    assert_eq!(run.report()["scenarios"]["chat"]["candidate"]["loaded_beside_others"], false);
}

#[cfg(target_os = "linux")]
#[test]
fn a_load_in_turns_does_not_hide_a_wait_beside_its_work() {
    let project = Project::with(&with_check("load_time: { tolerance: 1000% }"));
    let work = "until [ $((loop += 1)) = 100000 ]; do :; done";
    project.set(work);
    project.commit();
    let load_ms = |waiting: &str| {
        project.set(&format!("{waiting} & {work}; wait"));
        let report = project.json("check --base HEAD").verdict("pass").report();
        assert_eq!(report["scenarios"]["chat"]["candidate"]["loaded_beside_others"], false);
        report["scenarios"]["chat"]["candidate"]["load_time_ms"].as_f64().unwrap()
    };
    assert!(load_ms("true") > 0.0);
    project.edit("thresholds.yaml", "tolerance: 1000%", "budget: 1h");
    assert!(load_ms("sleep 0.5") >= 500.0);
}

#[test]
fn unchecked_memory_and_load_time_are_shown_and_their_growth_is_a_warning() {
    let project = Project::blessed(CONFIG);
    project.set(&format!("sleep 0.6; {}", holds(30)));
    project.gate("check --out ../report.json").passes().says("load_time grew from").says("memory grew from");
    project.gate("report ../report.json --verbose").says("tokens a second").says("GPU memory").says("soak");
}

#[test]
fn growth_is_no_warning_where_another_scenario_of_the_target_checks_it() {
    let other = "  other: { target: engine, prompts: { tokens: [4] }, output_tokens: 4, checks: { tpot.p50: { tolerance: 5% } } }";
    let project = Project::blessed(&format!("{}{other}\n", with_check("memory: { tolerance: 100% }")));
    project.set(&holds(30));
    let run = project.gate("check").exits(1).says("`other`: serving_memory grew");
    assert!(!run.stdout.contains(": memory grew"), "{}", run.stdout);
}

#[test]
fn numbers_stored_without_memory_leave_its_tolerance_undecided() {
    let project = Project::blessed(&with_check("memory: { tolerance: 10% }"));
    project.edit(BASELINE, "process_usage", "unknown");
    assert_eq!(
        project.json("check --stored").verdict("inconclusive").check("chat", "memory")["findings"][0],
        "no_baseline"
    );
}

#[test]
fn gpu_memory_is_each_sides_own_even_in_a_container() {
    for is_in_container in [false, true] {
        let host = GpuHost::recorded("gpu_memory: { tolerance: 5% }", "", "MEMORY_MB: 3876");
        if is_in_container {
            host.write("container", "");
        }
        let run = host.json("check").verdict("regression");
        assert_eq!(run.change("chat", "gpu_memory"), 20.0);
        assert_eq!(run.report()["targets"]["engine"]["turns"] == "process", is_in_container);
    }
    Project::with(&with_check("gpu_memory: { budget: 8GB }")).gate("check").exits(3).says("was not measured");
}

#[test]
fn a_leak_fails_a_check_of_that_memory_and_is_named_without_one() {
    let leaking = |checks| {
        GpuHost::recorded(checks, "", "LEAK_MB: 1").json("check").says("its gpu_memory grew by 1.0 MB a request")
    };
    assert_eq!(
        leaking("gpu_memory: { tolerance: 5% }").verdict("regression").check("chat", "gpu_memory")["findings"][0],
        "leaks"
    );
    leaking("tpot.p50: { tolerance: 5% }").verdict("pass");
    GpuHost::recorded("gpu_memory: { tolerance: 5% }", "LEAK_MB: 1", "").json("check").verdict("pass");
}

#[test]
fn a_stall_every_so_many_requests_fails_a_mean_and_a_median() {
    const STALLS: &str = "ON_REQUEST='TTFT=100; [ $(((served += 1) % 25)) = 0 ] && TTFT=5000'";
    let project = Project::blessed(CONFIG);
    project.set(STALLS);
    project.json("check").verdict("regression").says("the candidate stalled in");
    project.edit("thresholds.yaml", "ttft.p50", "ttft.mean");
    project.edit(
        "thresholds.yaml",
        "tpot.p50: { tolerance: 5% }",
        "ttft.p50: { tolerance: 10% }\n      tpot.p50: { tolerance: 5% }",
    );
    project.json("check").verdict("regression");

    let stalling_all_along = Project::with(CONFIG);
    stalling_all_along.set(STALLS);
    stalling_all_along.commit();
    stalling_all_along.bless();
    stalling_all_along.json("check").verdict("pass");
}

#[test]
fn an_engine_that_takes_only_its_own_prompts_is_soaked_with_those() {
    let project = Project::with(&CONFIG.replace("probe: false", "probe: false, long_life: 7"));
    project.set(r#"ON_REQUEST='case $run in *[[]???,???]*) exit 1 ;; esac'"#);
    assert_eq!(project.json("profile").exits(0).report()["scenarios"]["chat"]["candidate"]["long_life_requests"], 7);
}

#[test]
fn a_pull_request_fails_for_its_own_leak_and_not_for_its_bases() {
    for (on_main, own, verdict) in
        [("LEAK_MB: 1", 1, "inconclusive"), ("LEAK_MB: 1", 3, "regression"), ("", 1, "regression")]
    {
        let host = GpuHost::recorded("gpu_memory: { tolerance: 5% }", "", on_main);
        host.project.commit();
        host.project.git("switch --quiet --create feature");
        let before = if on_main.is_empty() { "SIDE: b" } else { "SIDE: b, LEAK_MB: 1" };
        host.project.edit("thresholds.yaml", before, &format!("SIDE: b, SLOWER: 1, LEAK_MB: {own}"));
        host.json("check --pull-request-base main").verdict(verdict);
    }
}

#[test]
fn a_fresh_machines_first_start_is_no_load_time() {
    for (checks, both) in [
        ("load_time: { budget: 5s }", ""),
        ("tpot.p50: { tolerance: 50% }", ""),
        ("load_time: { budget: 5s }", "CLAIM: 1"),
    ] {
        let host = GpuHost::recorded(checks, both, "");
        host.write("fresh", "");
        let report = host.json("check").verdict("pass").report();
        assert!(!host.project.outside("gpu/fresh").exists());
        for side in ["baseline", "candidate"] {
            let load_ms = report["scenarios"]["chat"][side]["load_time_ms"].as_f64().unwrap();
            assert!((540.0..5366.0).contains(&load_ms), "{load_ms}");
        }
    }
}

#[test]
fn a_gpu_leak_in_a_container_is_of_the_side_that_ran() {
    for (both, candidate) in [("", "LEAK_MB: 1"), ("LEAK_MB: 1", "")] {
        let host = GpuHost::recorded("tpot.p50: { tolerance: 5% }", both, candidate);
        host.write("container", "");
        let run = host.json("check").verdict("pass");
        assert_eq!(run.stdout.contains("its gpu_memory grew by 1.0 MB a request"), both.is_empty());
    }
}

#[test]
fn a_worker_that_takes_only_whole_requests_is_sent_only_those() {
    let project = Project::with(CONFIG);
    project.set(r#"ON_REQUEST='case $run in *output_tokens?:[123],*) exit 1 ;; esac'"#);
    project.commit();
    project.bless();
    let run = project.json("check").verdict("pass");
    assert!(run.has_note("only_whole_requests"));
    assert!(run.report()["scenarios"]["chat"]["candidate"]["long_life_requests"].as_u64() >= Some(20));
}

#[test]
fn a_crash_late_in_a_soak_is_not_taken_for_a_refusal_of_short_requests() {
    let project = Project::blessed(&CONFIG.replace("probe: false", "probe: false, long_life: 120"));
    project.set("ON_REQUEST='[ $((served += 1)) = 100 ] && FAULT=crash'");
    project.gate("check").exits(1).says("index out of bounds");
}

#[test]
fn a_helper_that_has_ended_counts() {
    let project = Project::blessed(&with_check("memory: { tolerance: 100% }"));
    // A shell would become its last command, and so give up the memory.
    project.set(&format!("({}; sleep 0.5; true)", holds(20)));
    assert_eq!(project.json("check").verdict("regression").check("chat", "memory")["verdict"], "regression");
}

#[test]
fn a_first_request_that_loads_the_model_counts_as_load_time() {
    let project = Project::blessed(&with_check("load_time: { budget: 1h }"));
    project.set("ON_REQUEST='[ $((served += 1)) = 1 ] && sleep 0.5'");
    let report = project.json("check").verdict("pass").report();
    assert!(report["scenarios"]["chat"]["candidate"]["load_time_ms"].as_f64() > Some(300.0), "{report}");
}

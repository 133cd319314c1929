//! How the two sides alternate, read from the workers' own log.

use crate::project::{CONFIG, Project, Run, on_one_core};

/// The baseline's worker calls itself `a`, and the candidate's `b`.
fn named_sides(config: &str, both: &str, candidate: &str) -> Project {
    let project = Project::with(config);
    project.set(&format!("NAME=a {both}"));
    project.commit();
    project.bless();
    project.set(&format!("NAME=b {both} {candidate}"));
    project.take_log();
    project
}

/// After a run that has not failed, the baseline is started once more to see what it opens.
fn log_of_the_run(project: &Project, run: &Run) -> Vec<String> {
    let mut log = project.take_log();
    if run.stderr.contains("Verifying") {
        log.truncate(log.iter().rposition(|line| line.starts_with("start a")).unwrap());
    }
    log
}

fn in_turns_by(turns: &str) -> String {
    CONFIG.replace("probe: false", &format!("probe: false, turns: {turns}"))
}

fn sides_of(log: &[String], event: &str) -> String {
    log.iter().filter_map(|line| line.strip_prefix(event)?.split_whitespace().next()).collect()
}

#[test]
fn the_sides_alternate_by_token_and_in_load_order() {
    let project = named_sides(&in_turns_by("token"), "", "");
    assert_eq!(project.json("check --records ..").verdict("pass").report()["targets"]["engine"]["turns"], "token");
    assert!(sides_of(&project.take_log(), "token").starts_with("abababab"));
    for line in project.read("../candidate.jsonl").lines() {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(record["loaded_first"], record["round"].as_u64().unwrap() % 2 == 1);
    }
}

#[test]
fn without_pacing_they_alternate_by_request_and_the_first_start_is_the_first_round() {
    let project = named_sides(&in_turns_by("token"), "CAN_PACE=false", "");
    let run = project.json("check").verdict("pass");
    assert_eq!(run.report()["targets"]["engine"]["turns"], "request");
    // Two warm-up passes, then the first request.
    assert!(sides_of(&log_of_the_run(&project, &run), "request").starts_with("abbaab"));
}

#[test]
fn a_cost_that_token_turns_hide_moves_the_gate_to_request_turns_and_fails() {
    let project = named_sides(&in_turns_by("token"), "", "STRAIGHT_GAP=12");
    let run = project.json("check").verdict("regression").says("+0.0% in turns and by +20.0% straight through");
    assert_eq!(
        (run.change("chat", "tpot.p50"), run.report()["targets"]["engine"]["turns"].as_str()),
        (20.0, Some("request"))
    );
}

#[cfg(target_os = "linux")]
#[test]
fn sides_that_do_not_fit_together_run_one_at_a_time_in_abba_order() {
    let project = named_sides(&CONFIG.replace("probe: false", "probe: false, memory: 1kB"), "", "");
    let run = project.json("check").verdict("pass").says("do not fit in memory together");
    let mut lives = log_of_the_run(&project, &run);
    lives.retain(|line| !line.starts_with("request"));
    // They were first tried together.
    lives.drain(..4);
    assert!(lives.chunks(2).all(|life| life[0].starts_with("start") && life[1].starts_with("end")), "{lives:?}");
    assert!(sides_of(&lives, "start").starts_with("abba"));
}

#[test]
fn a_side_that_runs_out_of_memory_is_tried_alone_before_it_is_blamed() {
    let project = named_sides(CONFIG, "FAULT=crowded", "");
    let run = project.json("check").verdict("pass").says("tried again alone");
    assert_eq!(run.report()["targets"]["engine"]["turns"], "process");
    project.set("FAULT=killed");
    project.gate("check").exits(1).says("run out of memory");
}

#[test]
fn a_side_that_cannot_start_beside_another_is_tried_alone_with_a_warning() {
    let one_port = r#"mkdir "$LOG.port" || exit 1; trap 'rmdir "$LOG.port"' EXIT"#;
    let report = named_sides(CONFIG, &format!(";{one_port};"), "").json("check").verdict("pass").report();
    assert_eq!(report["targets"]["engine"]["turns"], "process");
    let mut notes = report["notes"].as_array().unwrap().iter();
    assert_eq!(notes.find(|note| note["kind"] == "turns_changed").unwrap()["warning"], true);
}

#[cfg(target_os = "linux")]
#[test]
fn both_sides_get_the_same_core_and_the_waiting_one_is_stopped() {
    let look_around = r#"TTFT=300 GAP=300 ON_REQUEST='grep Cpus_allowed_list /proc/$$/status >>"$LOG"
        other=$(sed -n "s/^start a //p" "$LOG" | tail -n 1)
        if [ $NAME = b ] && [ -d "/proc/${other:-none}" ]; then
          until grep -q State:.T /proc/$other/status; do :; done; echo stopped a >>"$LOG"
        fi'"#;
    let project = named_sides(&CONFIG.replace("probe: false", "probe: false, cores: 1, timeout: 60s"), look_around, "");
    project.json("check").verdict("pass");
    let log = project.take_log();
    let mut cores: Vec<&str> = log.iter().filter_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).collect();
    cores.dedup();
    assert!(matches!(cores[..], [core] if core.parse::<usize>().is_ok()), "{cores:?}");
    assert!(sides_of(&log, "stopped").starts_with("aaa"));
}

#[cfg(target_os = "linux")]
#[test]
fn sides_start_on_one_core_only_after_a_round_has_shown_that_they_need_no_more() {
    let config = CONFIG.replace("rounds: 6", "turns: time, long_life: 0");
    let project = Project::with(&format!("{config}      load_time: {{ tolerance: 1000% }}\n"));
    project.set(r#"sleep 0.2; sed -n "s/^Cpus_allowed_list:.//p" /proc/$$/status >>"$LOG.cores""#);
    project.commit();
    project.json("check --base HEAD").verdict("pass");
    let log = std::fs::read_to_string(project.outside("log.cores")).unwrap();
    let log: Vec<&str> = log.lines().collect();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let all = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    assert_eq!(log[..4], [all; 4]);
    assert!(log[4].parse::<usize>().is_ok() && log[5] == log[4], "{log:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_side_that_is_stopped_with_a_lock_does_not_hang_the_other() {
    let config = CONFIG.replace("rounds: 6", "turns: time, long_life: 0, timeout: 60s, time_limit: 1s");
    let project = Project::with(&format!("{config}      load_time: {{ tolerance: 1000% }}\n"));
    project.set(r#"(flock 9; until [ $((loop += 1)) = 50000 ]; do :; done) 9>"$LOG.lock""#);
    project.commit();
    project.json("check --base HEAD").exits(0);
}

#[test]
fn a_decided_target_stops_using_time() {
    let slow = "  stalls: { target: other, prompts: { tokens: [8] }, output_tokens: 9, checks: { tbt.tail: { tolerance: 10% } } }\n";
    let config = on_one_core().replace("targets:\n", "targets:\n  other: { command: [sh, worker.sh] }\n");
    let run = Project::blessed(&(config + slow)).json("check").verdict("pass");
    let rounds = |name: &str| run.report()["scenarios"][name]["candidate"]["rounds"].as_u64();
    assert_eq!((rounds("chat"), rounds("stalls")), (Some(2), Some(11)));
}

#[test]
fn out_of_time_the_gate_says_what_would_settle_a_check_and_still_fails_a_slowdown() {
    let project = Project::with(&format!(
        "{}      tbt.tail: {{ tolerance: 50% }}\n",
        on_one_core().replace("probe: false", "probe: false, time_limit: 1us")
    ));
    project.gate("bless").exits(0).says("`measure.time_limit` allows 0");
    project.gate("check").exits(0).says("Inconclusive").says("it needs 500 samples and has ");
    project.set("GAP=11");
    assert_eq!(project.json("check").verdict("regression").check("chat", "tpot.p50")["rounds"], 7);
}

#[test]
fn a_first_token_that_pays_for_the_answer_before_it_fails_when_only_ttft_is_open() {
    let project = Project::blessed(&on_one_core().replace("output_tokens: 4", "output_tokens: 12"));
    project.set("ON_REQUEST='TTFT=100; [ ${count:-0} -gt 3 ] && TTFT=120'");
    assert_eq!(project.json("check").verdict("regression").check("chat", "ttft.p50")["verdict"], "regression");
}

#[test]
fn stolen_time_and_swapping_have_a_round_redone() {
    for (counts, said) in [
        (r#"echo "cpu 700 0 0 0 0 0 0 300" >stat"#, "the hypervisor took 30% of the CPU"),
        (r#"echo "pswpin 9000" >vmstat"#, "swapped"),
    ] {
        let project = Project::with(CONFIG);
        project.set(&format!("ON_REQUEST='(cd $LATENCY_GATE_COUNTERS; {counts})'"));
        project.json("profile").exits(0).says("Round 1 was redone").says(said);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn in_turns_by_time_a_sleep_is_never_shorter_than_it_was() {
    let config = CONFIG.replace("[sh, worker.sh]", "[bash, worker.sh]");
    let project = Project::with(&config.replace("rounds: 6", "time_limit: 1s, long_life: 0"));
    project.write("worker.sh", include_str!("../fixtures/waiting_worker.sh"));
    project.write("settings.sh", "SLEEP=0.03");
    project.commit();
    project.gate("check --base HEAD --records .. --verbose").says("took turns");
    let records = project.records("../candidate.jsonl");
    let in_turns = records.iter().filter(|record| record["paced"] == true);
    let mut gaps: Vec<f64> =
        in_turns.flat_map(|record| record["gaps_ms"].as_array().unwrap()).filter_map(|gap| gap.as_f64()).collect();
    gaps.sort_by(f64::total_cmp);
    assert!(gaps[gaps.len() / 2] >= 30.0, "{gaps:?}");
}

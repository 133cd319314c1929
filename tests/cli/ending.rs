//! However a run ends, its children may clean up, and none is left.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::{CONFIG, Project};

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let mut pause_then_look = |_| {
        std::thread::sleep(Duration::from_millis(20));
        holds()
    };
    assert!((0..3000).any(&mut pause_then_look));
}

pub fn assert_all_ended(project: &Project) {
    for id in project.take_log().iter().filter_map(|line| line.split(' ').nth(2)?.parse().ok()) {
        // Where nothing reaps orphans, an ended process stays as a zombie.
        let is_zombie = || std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| stat.contains(") Z "));
        eventually(|| kill(Pid::from_raw(id), None).is_err() || is_zombie());
    }
}

fn start_hanging(project: &Project, words: &str) -> Child {
    project.set("FAULT=hang");
    project.commit();
    let gate = project.gate_command(words).stderr(Stdio::null()).spawn().unwrap();
    await_log(project, "child");
    gate
}

fn await_log(project: &Project, text: &str) {
    eventually(|| std::fs::read_to_string(project.outside("log")).is_ok_and(|log| log.contains(text)));
}

fn send(gate: &Child, signal: Signal) {
    kill(Pid::from_raw(gate.id().cast_signed()), signal).unwrap();
}

fn interrupt(mut gate: Child) -> Option<i32> {
    send(&gate, Signal::SIGINT);
    gate.wait().unwrap().code()
}

#[test]
fn a_hang_is_ended_with_everything_that_it_started() {
    let project = Project::with(&CONFIG.replace("probe: false", "timeout: 1s"));
    project.set("FAULT=hang");
    project.gate("profile").exits(3).says("gave no answer for 1s").says("measure.timeout");
    assert_all_ended(&project);
}

#[test]
fn ctrl_c_prints_what_the_rounds_so_far_have_shown() {
    let project = Project::blessed(CONFIG);
    project.take_log();
    project.set(r#"GAP=20; [ "$(grep -c start "$LOG")" -gt 7 ] && FAULT=hang"#);
    let gate = project.gate_command("check").stderr(Stdio::piped()).spawn().unwrap();
    await_log(&project, "child");
    send(&gate, Signal::SIGINT);
    let output = gate.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let (_, known) = said.split_once("interrupted before a verdict\nAfter ").expect(&said);
    assert!(output.status.code() == Some(3) && known.contains("+100.0%") && known.contains("too few rounds"), "{said}");
}

#[test]
fn ctrl_c_leaves_no_process_and_no_earlier_pass() {
    let project = Project::blessed(CONFIG);
    project.gate("check --out ../report.json").passes();
    assert_eq!(interrupt(start_hanging(&project, "check --out ../report.json")), Some(3));
    assert_all_ended(&project);
    assert_eq!(project.gate("report ../report.json --format verdict").stdout, "error\n");
}

#[test]
fn a_second_gate_waits_for_the_first() {
    let project = Project::with(CONFIG);
    let first = start_hanging(&project, "profile");
    project.set("");
    let mut second = project.gate_command("profile").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(second.stderr.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("Waiting for another gate"));
    assert_eq!(project.take_log().iter().filter(|line| line.starts_with("start")).count(), 1);
    interrupt(first);
    assert!(second.wait().unwrap().success());
}

/// Leaves its group, its parent and its environment behind.
#[cfg(target_os = "linux")]
const DAEMON: &str = r#"(setsid env -i sleep 600 >/dev/null 2>&1 & echo "daemon $NAME $!" >>"$LOG")"#;

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_ends_with_its_round() {
    let project = Project::with(CONFIG);
    project.set(DAEMON);
    project.gate("profile").exits(0);
    await_log(&project, "daemon");
    assert_all_ended(&project);
}

#[test]
#[cfg(target_os = "linux")]
fn whatever_ends_the_gate_a_worker_or_a_build_gets_sigterm_and_nothing_is_left() {
    let hangs = r#"trap 'echo cleaned >>"$LOG"; exit' TERM; sleep 600 & echo "child $NAME $!" >>"$LOG"; wait"#;
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        for target in ["command: [sh, hang.sh]", "command: [sh, worker.sh], build: [sh, hang.sh]"] {
            let project = Project::with(&CONFIG.replace("command: [sh, worker.sh]", target));
            project.write("hang.sh", &format!("NAME=hang\n{DAEMON}\n{hangs}"));
            let mut command = project.command("env", "--default-signal=HUP");
            command.args([env!("CARGO_BIN_EXE_cargo-latency-gate"), "profile"]);
            let mut gate = command.stderr(Stdio::null()).spawn().unwrap();
            await_log(&project, "child");
            send(&gate, signal);
            gate.wait().unwrap();
            await_log(&project, "cleaned");
            assert_all_ended(&project);
        }
    }
}

#[test]
fn under_nohup_a_hang_up_ends_nothing() {
    let project = Project::with(CONFIG);
    project.set(r#"until [ -e "$LOG.go" ]; do echo waiting >>"$LOG"; sleep 0.1; done"#);
    let mut command = project.command("nohup", "");
    command.args([env!("CARGO_BIN_EXE_cargo-latency-gate"), "profile"]);
    let mut gate = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    await_log(&project, "waiting");
    send(&gate, Signal::SIGHUP);
    project.write("../log.go", "");
    assert!(gate.wait().unwrap().success());
}

#[test]
fn a_build_has_a_time_limit_and_one_that_was_cut_short_is_never_reused() {
    let config = CONFIG.replace("probe: false", "probe: false, build_timeout: 2s");
    let project = Project::with(&config.replace("[sh, worker.sh]", "[sh, built], build: [sh, make.sh]"));
    project.write(".gitignore", "built");
    let slow = r#"[ -e "$LOG.slow" ] && echo "child build $$" >>"$LOG" && sleep 600"#;
    project.write("make.sh", &format!("[ -e built ] && exit\n: >built\n{slow}\ncat worker.sh >built"));
    project.commit();
    project.bless();

    project.write("../log.slow", "");
    let gate = project.gate_command("check").stderr(Stdio::null()).spawn().unwrap();
    await_log(&project, "child");
    interrupt(gate);
    project.gate("check").exits(3).says("did not finish in the 2s of `measure.build_timeout`");
    std::fs::remove_file(project.outside("log.slow")).unwrap();
    project.gate("check").passes();
    assert!(!project.gate("check").passes().stderr.contains("Checking out"));
    assert_all_ended(&project);
}

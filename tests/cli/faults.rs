//! Whatever goes wrong ends in one message with a next step, and leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::{BASELINE, CONFIG, Project, Run};

fn eventually(mut holds: impl FnMut() -> bool) {
    let mut pause_then_look = |_| {
        std::thread::sleep(Duration::from_millis(20));
        holds()
    };
    assert!((0..3000).any(&mut pause_then_look));
}

fn assert_all_ended(project: &Project) {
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
    eventually(|| std::fs::read_to_string(project.outside("log")).is_ok_and(|log| log.contains("child")));
    gate
}

fn interrupt(mut gate: Child) -> Option<i32> {
    kill(Pid::from_raw(gate.id().cast_signed()), Signal::SIGINT).unwrap();
    gate.wait().unwrap().code()
}

#[test]
fn a_broken_worker_is_exit_3_and_the_baseline_is_untouched() {
    let project = Project::blessed(CONFIG);
    let baseline = project.read(BASELINE);
    for (settings, cause) in [
        ("FAULT=crash", "index out of bounds"),
        ("FAULT=killed", "out of memory"),
        ("FAULT=short", "produced 2 tokens where 4 were asked"),
        ("GAP=-1", "a time that is not possible"),
        ("GAP=oops", "cannot be read"),
        ("PROTOCOL=2", "upgrade cargo-latency-gate"),
        ("exit 0", "speak the worker protocol"),
    ] {
        project.set(settings);
        project.commit();
        for command in ["check", "bless"] {
            let run = project.gate(command).exits(3).says(cause).says("\nhelp: ");
            assert_eq!((run.stdout.as_str(), run.stderr.matches("error:").count()), ("", 1), "{}", run.stderr);
        }
    }
    assert_eq!(project.read(BASELINE), baseline);
    assert_all_ended(&project);
}

#[test]
fn a_hang_is_ended_with_everything_that_it_started() {
    let project = Project::with(&CONFIG.replace("probe: false", "timeout: 1s"));
    project.set("FAULT=hang");
    project.gate("profile").exits(3).says("gave no answer for 1s").says("measure.timeout");
    assert_all_ended(&project);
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

#[test]
fn a_device_that_differs_is_never_faster() {
    let project = Project::blessed(CONFIG);
    project.set("DEVICE=cuda:0 GAP=1");
    for command in ["check", "check --stored"] {
        project.gate(command).exits(3).says("ran on cpu and then on cuda:0");
    }
}

#[test]
fn a_worker_never_sees_the_token() {
    let project = Project::with(CONFIG);
    project.set("FAULT=token");
    Run::of(project.gate_command("profile").env("GITHUB_TOKEN", "secret")).exits(3).says("token: none");
}

#[test]
fn wrong_input_is_exit_2_with_its_place() {
    let project = Project::blessed(CONFIG);
    project.edit("thresholds.yaml", "tolerance: 5%", "tolerance: 5");
    project.gate("check").exits(2).says("thresholds.yaml:14:").says("tpot.p50: { tolerance: 5 }").says("write `5%`");
    project.write("thresholds.yaml", CONFIG);
    let baseline = project.read(BASELINE);
    for (damaged, cause) in [
        (format!("<<<<<<< HEAD\n{baseline}"), "lab.json:1: the baseline has merge-conflict markers"),
        (baseline.replacen("\"version\": 1", "\"version\": 2", 1), "upgrade"),
        (baseline[..300].to_owned(), "restore the file"),
    ] {
        project.write(BASELINE, &damaged);
        project.gate("check").exits(2).says(cause);
    }
    project.gate("bless").exits(0).says("it will be replaced");
    project.gate("report thresholds.yaml").exits(2).says("is not a report");
    Project::empty().gate("check").exits(2).says("cargo latency-gate init");
}

#[test]
fn a_closed_pipe_does_not_change_the_exit_code() {
    let project = Project::blessed(CONFIG);
    project.set("GAP=12");
    let mut gate = project.gate_command("check").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((gate.stdout.take(), gate.stderr.take()));
    assert_eq!(gate.wait().unwrap().code(), Some(1));
}

//! Whatever goes wrong ends in one message with a next step, and leaves nothing behind.

use std::process::Stdio;

use crate::ending::assert_all_ended;
use crate::project::{BASELINE, CONFIG, Project, Run};

#[test]
fn a_broken_worker_is_never_exit_0_and_the_baseline_is_untouched() {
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
        let crashes = ["FAULT=crash", "FAULT=killed", "exit 0"].contains(&settings);
        if crashes {
            project.gate("check").exits(1).says(cause).says("on requests that the baseline served");
        }
        for command in &["check", "bless"][usize::from(crashes)..] {
            let run = project.gate(command).exits(3).says(cause).says("\nhelp: ");
            assert_eq!((run.stdout.as_str(), run.stderr.matches("error:").count()), ("", 1), "{}", run.stderr);
        }
    }
    assert_eq!(project.read(BASELINE), baseline);
    assert_all_ended(&project);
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

#[test]
fn no_output_takes_the_place_of_a_config_or_a_baseline() {
    let project = Project::blessed(CONFIG);
    project.write("other/gate.yaml", CONFIG);
    project.write("other/baselines/lab.json", &project.read(BASELINE));
    project.write("prompts.txt", "a prompt");
    std::os::unix::fs::symlink("baselines", project.root.join("link")).unwrap();
    project.gate("check --out ../report.json").passes();
    project.commit();
    let commands =
        ["check --out", "profile --out", "profile --costs", "report ../report.json --html", "sample prompts.txt --out"];
    for command in commands {
        for file in [BASELINE, "thresholds.yaml", "link/new.json", "other/gate.yaml", "other/baselines/lab.json"] {
            project.gate(&format!("{command} {file}")).exits(2).says("write to another file");
        }
    }
    assert_eq!(project.git("status --porcelain"), "");
}

#[test]
fn bless_notices_an_edit_in_mid_run_even_if_it_is_undone() {
    for (meddling, told) in [
        ("echo 1 >>notes; git checkout --quiet notes", "notes changed while `bless` ran"),
        ("echo 1 >new; git add new; git commit --quiet --message=new", "another commit was checked out"),
    ] {
        let project = Project::with(CONFIG);
        project.write("notes", "");
        let meddling = format!("cd \"${{LOG%/*}}/project\"; {meddling}");
        project.set(&format!("ON_REQUEST='mkdir \"$LOG.once\" 2>/dev/null && ({meddling})'"));
        project.commit();
        project.gate("bless").exits(3).says(told);
        assert!(!project.root.join(BASELINE).exists());
    }
}

//! Every side is a checkout that is made in the same way, and has what the user's clone has.

use std::os::unix::fs::symlink;
use std::process::Stdio;

use crate::own_files::{CHECK, unisolated, with_target};
use crate::project::{CONFIG, Project, Run};
use crate::pull_request;

fn lines_of(project: &Project, name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project.outside(name)).unwrap_or_default();
    let _ = std::fs::remove_file(project.outside(name));
    text.lines().map(str::to_owned).collect()
}

#[test]
fn the_candidate_has_edits_and_new_files_and_a_second_check_builds_only_what_was_edited() {
    let project = with_target("command: [sh, worker.sh], build: [sh, make.sh]");
    let make = "mkdir -p ignored; for f in *.c; do [ ignored/$f -nt $f ] || { sleep 0.02; cp $f ignored; echo $f >>$LOG.made; }; done";
    project.write("make.sh", make);
    project.set("for f in *.c; do . ./ignored/$f; done");
    project.write("a.c", "GAP=10");
    project.write("b.c", "TTFT=100");
    project.commit();
    project.gate(CHECK).verdict("pass");
    assert_eq!(lines_of(&project, "log.made"), ["a.c", "b.c", "a.c", "b.c"]);
    project.write("a.c", "GAP=10");
    project.write("b.c", "TTFT=101");
    project.gate(CHECK).verdict("pass");
    assert_eq!(lines_of(&project, "log.made"), ["b.c"]);
    project.write("c.c", "GAP=20");
    project.gate(CHECK).verdict("regression");
    std::fs::remove_file(project.root.join("c.c")).unwrap();
    project.gate(CHECK).verdict("pass");
}

#[test]
fn another_branch_does_not_get_the_outputs_of_the_last() {
    let project = with_target("command: [sh, worker.sh], build: [sh, -c, '[ -e ignored ] || cp engine ignored']");
    project.set(". ./ignored");
    project.write("engine", "GAP=10");
    project.commit();
    for (branch, engine, verdict) in [("one", "GAP=10.1", "pass"), ("other", "GAP=20", "regression")] {
        project.git(&format!("switch --quiet --create {branch} main"));
        project.write("engine", engine);
        project.commit();
        project.json(pull_request::CHECK).verdict(verdict);
    }
}

#[test]
fn a_file_and_a_folder_can_take_each_others_place() {
    let project = with_target("command: [sh, worker.sh]");
    project.set("[ ! -f new ] || GAP=20");
    project.commit();
    for (file, verdict) in [("new/file", "pass"), ("new", "regression"), ("new/file", "pass")] {
        Run::of(&mut project.command("rm", "-rf new")).exits(0);
        project.write(file, "");
        project.gate(CHECK).verdict(verdict);
    }
}

#[test]
fn each_side_has_its_own_caches_which_stay_warm_and_downloads_are_shared() {
    let project = with_target("command: [sh, worker.sh]");
    let compile = "[ -e $cache/kernel ] || { cp kernel $cache; echo compiled >>$LOG.caches; }; . $cache/kernel";
    let caches = "$XDG_CACHE_HOME $TORCH_EXTENSIONS_DIR $TRITON_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR $CUDA_CACHE_PATH";
    project.set(&format!("for cache in {caches}; do {compile}; done; echo $HF_HOME >>$LOG.hub"));
    project.write("kernel", "GAP=10");
    project.commit();
    project.write("kernel", "GAP=30");
    for compiled in [10, 0] {
        project.gate(CHECK).verdict("regression");
        assert_eq!(lines_of(&project, "log.caches").len(), compiled);
    }
    assert!(lines_of(&project, "log.hub").iter().all(|hub| project.outside("hub").to_str() == Some(hub)));
}

#[test]
fn what_requests_have_written_is_gone_in_the_next_run() {
    for file in ["ignored", "$XDG_CACHE_HOME/prompts"] {
        let project = with_target("command: [sh, worker.sh]");
        project.set(&format!("[ -e {file} ] || echo empty >>$LOG.starts; ON_REQUEST='sleep 0.001; echo >>{file}'"));
        project.commit();
        project.bless();
        lines_of(&project, "log.starts");
        project.gate("check").passes();
        assert_eq!(lines_of(&project, "log.starts").len(), 2);
    }
}

#[test]
fn a_side_has_the_tags_the_surroundings_and_a_short_path() {
    let project = with_target("command: [sh, worker.sh], weights: [model], build: [git, describe]");
    project.git("tag --annotate --message=first v1");
    project.write("../models/small/weights", "GAP=10");
    project.write("../tools/tool", "");
    symlink("../models/small", project.root.join("model")).unwrap();
    project.set(". ./model/weights; . ../tools/tool; pwd -P >>$LOG.paths");
    project.commit();
    let run = unisolated(&project, CHECK).verdict("pass");
    assert_eq!(run.stderr.matches("v1-1-g").count(), 2);
    let most = project.outside("cache").as_os_str().len() + 18 + 2 * project.root.iter().count();
    assert!(lines_of(&project, "log.paths").iter().all(|path| path.len() <= most));
}

#[test]
fn a_side_has_the_large_files_that_the_clone_has_and_needs_no_others() {
    let pointer =
        |digit: &str| format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 6\n", digit.repeat(64));
    let project = with_target("command: [sh, worker.sh]");
    project.set("grep -q GAP model.bin || exit; . ./model.bin");
    project.write("model.bin", &pointer("1"));
    project.write("logo.png", &pointer("2"));
    project.write(".gitattributes", "*.png filter=lfs");
    project.commit();
    project.write("logo.png", &pointer("3"));
    project.write("model.bin", "GAP=20");
    project.commit();
    project.write_program("../smudge", "#!/bin/sh\n[ -n \"$GIT_LFS_SKIP_SMUDGE\" ] && exec cat");
    for setting in [&format!("smudge {}", project.outside("smudge").display()), "clean cat", "required true"] {
        project.git(&format!("config filter.lfs.{setting}"));
    }
    project.json("check --pull-request-base HEAD~1").verdict("error").says("git lfs fetch");
    project.write(format!(".git/lfs/objects/11/11/{}", "1".repeat(64)), "GAP=11");
    project.json("check --base HEAD~1").verdict("regression");
}

#[test]
fn a_submodule_that_the_clone_has_not_fetched_is_not_needed() {
    let project = with_target("command: [sh, worker.sh]");
    project.write(".gitmodules", "[submodule \"theme\"]\npath = theme\nurl = ../nowhere\n");
    std::fs::create_dir(project.root.join("theme")).unwrap();
    project.git(&format!("update-index --add --cacheinfo 160000,{},theme", "7".repeat(40)));
    project.commit();
    project.set("GAP=20");
    assert!(!project.gate(CHECK).verdict("regression").stderr.contains("theme"));
}

#[test]
fn a_submodule_that_has_been_removed_since_is_fetched() {
    let project = with_target("command: [sh, worker.sh]");
    let library = project.clone("library", "");
    project.git(&format!("submodule --quiet add {} kernels", library.root.display()));
    project.set(". ./kernels/settings.sh");
    project.commit();
    project.git("rm --quiet kernels");
    project.set("GAP=20");
    project.commit();
    for _ in 0..2 {
        project.json("check --base HEAD~1").verdict("regression");
    }
}

#[test]
fn a_fault_of_the_runners_is_never_the_bases() {
    let build = "build: [sh, -c, '[ ! -e old ] || { cat old; exit 1; }']";
    let config = CONFIG.replace("worker.sh]", &format!("worker.sh], {build}")).replace("% }", "%, budget: 1s }");
    for (printed, verdict) in [("write error: No space left on device", "error"), ("syntax error", "inconclusive")] {
        let project = Project::with(&config);
        project.write("old", printed);
        project.commit();
        std::fs::remove_file(project.root.join("old")).unwrap();
        project.json(pull_request::CHECK).verdict(verdict);
        project.write("../file", "");
        Run::of(project.gate_command(pull_request::CHECK).env("LATENCY_GATE_CACHE", project.outside("file"))).exits(3);
    }
}

#[test]
fn two_gates_at_once_both_end_with_the_right_verdict() {
    let project = with_target("command: [sh, worker.sh], build: [sh, -c, 'sleep 0.3; date >ignored']");
    project.set("GAP=20");
    let start = || {
        project
            .gate_command(CHECK)
            .env("LATENCY_GATE_NO_NAMESPACE", "1")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    let gates = [start().unwrap(), start().unwrap()];
    assert_eq!(gates.map(|mut gate| gate.wait().unwrap().code()), [Some(1); 2]);
}

#[test]
fn a_secret_of_the_environment_is_in_no_report_or_log() {
    const SECRET: &str = "made-up-value-0123456789";
    let project = with_target("command: [sh, worker.sh], build: [sh, -c, 'echo built with $MODEL_API_KEY']");
    project.set(&format!("echo {}$MODEL_API_KEY; exit 1", "x".repeat(290)));
    let run = Run::of(project.gate_command(CHECK).env("MODEL_API_KEY", SECRET)).exits(1).says("built with [secret]");
    assert!(!format!("{}{}", run.stdout, run.stderr).contains(&SECRET[..8]));
}

#[test]
fn what_a_build_made_from_a_source_goes_with_that_source() {
    let project = with_target("command: [sh, worker.sh], build: [cp, -R, src/., ignored]");
    project.set("GAP=30; [ ! -e ignored/fast ] || GAP=10");
    project.write("src/fast", "");
    project.write("src/other", "");
    project.commit();
    project.gate(CHECK).verdict("pass");
    project.git("rm --quiet src/fast");
    project.gate(CHECK).verdict("regression");
}

#[test]
fn an_edit_that_git_was_told_to_overlook_is_the_candidates_alone() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let project = with_target("command: [sh, worker.sh]");
        project.git(&format!("update-index {flag} settings.sh"));
        project.set("GAP=20");
        project.gate(CHECK).verdict("regression");
    }
}

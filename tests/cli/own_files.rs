//! Each side runs on its own files, or gets no pass.

use std::os::unix::fs::symlink;

use crate::project::{CONFIG, Project, Run};

pub const CHECK: &str = "check --base HEAD --message-format json";

pub fn with_target(keys: &str) -> Project {
    let project = Project::with(CONFIG);
    let keys = keys.replace("ROOT", project.root.to_str().unwrap());
    project.edit("thresholds.yaml", "command: [sh, worker.sh]", &keys);
    project.write(".gitignore", "ignored");
    project.commit();
    project
}

pub fn unisolated(project: &Project, words: &str) -> Run {
    Run::of(project.gate_command(words).env("LATENCY_GATE_NO_NAMESPACE", "1"))
}

/// Without a namespace, which not every machine allows, the gate can only refuse.
fn fails_or_names(run: Run, file: &str) {
    if run.code == 3 {
        run.exits(3).says(file);
    } else {
        assert_eq!(run.verdict("regression").change("chat", "tpot.p50"), 100.0);
    }
}

#[test]
fn a_path_to_what_the_build_makes_leads_to_each_sides_own() {
    let build = "build: [sh, -c, 'mkdir -p ROOT/ignored && cp worker.sh settings.sh ROOT/ignored']";
    let project =
        with_target(&format!("command: [sh, -c, 'exec sh $BUILT/worker.sh'], env: {{ BUILT: ROOT/ignored }}, {build}"));
    project.set("GAP=20");
    project.gate(CHECK).verdict("regression");
    unisolated(&project, CHECK).verdict("regression");
    assert!(!project.root.join("ignored").exists());
}

#[test]
fn the_workflows_workspace_is_each_sides_own() {
    let project = with_target("command: [sh, -c, 'exec sh $GITHUB_WORKSPACE/worker.sh']");
    project.set("GAP=20");
    let mut check = project.gate_command(CHECK);
    Run::of(check.env("GITHUB_WORKSPACE", &project.root).env("LATENCY_GATE_NO_NAMESPACE", "1")).verdict("regression");
}

#[test]
fn a_path_that_no_setting_shows_is_prevented_or_named() {
    for way in ["ROOT", "LINK"] {
        let project = with_target("command: [sh, run.sh]");
        symlink(&project.root, project.outside("link")).unwrap();
        let way = way
            .replace("ROOT", project.root.to_str().unwrap())
            .replace("LINK", project.outside("link").to_str().unwrap());
        project.write("run.sh", &format!("export HERE={way}\nexec sh $HERE/worker.sh"));
        project.commit();
        project.set("GAP=20");
        fails_or_names(project.gate(CHECK), "`settings.sh` in place of its own");
        unisolated(&project, CHECK).exits(3).says("`settings.sh` in place of its own");
    }
}

#[test]
fn a_build_that_writes_into_the_working_tree_is_prevented_or_named() {
    let project = with_target("command: [sh, ignored/worker.sh], build: [sh, make.sh]");
    project.write("make.sh", &format!("mkdir -p ignored; cp worker.sh settings.sh {}/ignored", project.root.display()));
    project.commit();
    project.set("GAP=20");
    project.write("ignored/settings.sh", "the user's");
    fails_or_names(project.gate(CHECK), "in the working tree");
    unisolated(&project, CHECK).exits(3).says("tried to write").says("ignored/settings.sh in the working tree");
    assert_eq!(project.read("ignored/settings.sh"), "the user's");
}

#[test]
fn an_ignored_file_that_both_sides_use_gets_no_pass_until_it_is_lent() {
    for (keys, settings) in
        [("env: { TOOLS: ROOT/ignored/bin }", ". $TOOLS/tool"), ("env: {}", ". ROOT/ignored/bin/tool")]
    {
        let project = with_target(&format!("command: [sh, worker.sh], {keys}"));
        project.write("ignored/bin/tool", "");
        project.set(&settings.replace("ROOT", project.root.to_str().unwrap()));
        project.commit();
        project.gate(CHECK).verdict("error").says("ignored").says("`lend`");
        project.edit("thresholds.yaml", "worker.sh]", "worker.sh], lend: [ignored]");
        project.gate(CHECK).verdict("pass");
        unisolated(&project, CHECK).verdict("pass");
    }
}

#[test]
fn a_variable_that_only_mentions_an_ignored_file_is_no_doubt() {
    let project = with_target("command: [sh, worker.sh]");
    project.write("ignored/tool", "");
    Run::of(project.gate_command(CHECK).env("UNUSED", project.root.join("ignored/tool"))).verdict("pass");
}

#[test]
fn an_ignored_file_speeds_up_neither_side() {
    let project = with_target("command: [sh, worker.sh]");
    project.write("ignored", "");
    project.set("[ -e ignored ] || GAP=30");
    project.commit();
    project.set("GAP=20; [ -e ignored ] || GAP=60");
    assert_eq!(project.gate(CHECK).verdict("regression").change("chat", "tpot.p50"), 100.0);
}

#[test]
fn a_target_that_opens_nothing_of_the_repository_is_told() {
    let project = with_target("command: [sh, -c, 'exec sh worker.sh']");
    assert!(!project.gate(CHECK).verdict("pass").has_note("no_repository_code"));
    for name in ["worker.sh", "settings.sh"] {
        project.write(format!("../installed/{name}"), &project.read(name));
    }
    project.edit(
        "thresholds.yaml",
        "sh worker.sh",
        &format!("sh {}", project.outside("installed/worker.sh").display()),
    );
    project.commit();
    assert!(project.gate(CHECK).verdict("pass").has_note("no_repository_code"));
}

#[test]
fn a_build_does_not_reach_the_candidate_through_what_is_lent_or_its_weights() {
    for keys in ["lend: [ignored]", "lend: [ignored/settings.sh]", "weights: [ignored]"] {
        let build = "build: [sh, -c, 'mkdir -p ignored && cat own.sh >ignored/settings.sh']";
        let project = with_target(&format!("command: [sh, worker.sh], {keys}, {build}"));
        project.set(". ./ignored/settings.sh");
        project.write("own.sh", "GAP=10");
        project.commit();
        project.write("own.sh", "GAP=20");
        project.write("ignored/settings.sh", "GAP=1");
        for run in [project.gate(CHECK), unisolated(&project, CHECK)] {
            run.exits(if keys.starts_with("lend") { 1 } else { 3 });
        }
        assert_eq!(project.read("ignored/settings.sh"), "GAP=1");
    }
}

#[test]
fn weights_that_are_a_link_out_of_the_repository_reach_the_baseline() {
    let project = with_target("command: [sh, worker.sh], weights: [ignored]");
    project.set(". ./ignored/settings.sh");
    project.commit();
    project.write(project.outside("models/settings.sh"), "GAP=10");
    symlink(project.outside("models"), project.root.join("ignored")).unwrap();
    let run = project.gate(CHECK).verdict("pass");
    assert!(!run.stderr.contains("Switching to process turns"), "{}", run.stderr);
}

#[test]
fn a_build_that_installs_over_the_candidates_gets_no_pass() {
    let install = "build: [sh, -c, 'sleep 0.1; mkdir -p ROOT-installed; cp worker.sh settings.sh ROOT-installed']";
    let project = with_target(&format!("command: [sh, ROOT-installed/worker.sh], {install}"));
    project.set("GAP=20");
    project.gate(CHECK).verdict("error").says("-installed/").says("which one of them wrote");
}

#[test]
fn code_that_a_start_writes_outside_gets_no_pass_also_once_it_is_up_to_date() {
    let project = with_target("command: [sh, worker.sh]");
    let kernel = project.outside("kernel.sh");
    project.set(&format!("[ {0} -nt kernel ] || {{ cp kernel {0}.$$; mv {0}.$$ {0}; }}; . {0}", kernel.display()));
    project.write("kernel", "GAP=10");
    project.commit();
    project.write("kernel", "GAP=30");
    for run in [project.gate(CHECK), project.gate(CHECK), unisolated(&project, CHECK)] {
        assert!(run.code == 1 || run.exits(3).stdout.contains("kernel.sh`, which one of them wrote"));
    }
}

#[test]
fn code_that_a_side_writes_outside_for_itself_alone_is_no_doubt() {
    let project = with_target("command: [sh, worker.sh]");
    project.set("echo GAP=10 >$LOG.$$.sh; . $LOG.$$.sh");
    project.commit();
    project.write("notes", "");
    project.gate(CHECK).verdict("pass");
}

#[test]
fn an_installed_copy_of_what_changed_gets_no_pass() {
    let lent = "lend: [ignored]";
    for (place, keys, version) in
        [("../installed", "env: {}", "GAP=20"), ("ignored", lent, "GAP=20"), ("ignored/site-packages", lent, "GAP=5")]
    {
        let project = with_target(&format!("command: [sh, worker.sh], {keys}"));
        project.set(&format!(". {place}/engine"));
        project.write("src/engine", "GAP=10");
        project.commit();
        project.write("src/engine", "GAP=20");
        project.write(format!("{place}/engine"), version);
        for run in [project.gate(CHECK), unisolated(&project, CHECK)] {
            run.verdict("error").says("engine`, an installed copy of the changed `src/engine`");
        }
    }
}

#[test]
fn no_number_of_other_files_hides_the_one_that_a_side_takes_from_the_working_tree() {
    let project = with_target("command: [sh, worker.sh]");
    let many = "i=0; while [ $((i += 1)) -lt 10000 ]; do : <ROOT/worker.sh; : <ROOT/.gitignore; done";
    project.set(&format!("{many}; . ROOT/engine").replace("ROOT", project.root.to_str().unwrap()));
    project.write("engine", "GAP=10");
    project.commit();
    project.write("engine", "GAP=20");
    unisolated(&project, CHECK).exits(3).says("`engine` in place of its own");
}

#[test]
fn what_is_lent_leads_to_each_sides_own_code() {
    for way in ["relative link", "absolute link", "absolute path"] {
        let project = with_target("command: [sh, worker.sh], lend: [ignored]");
        project.set(". ./ignored/engine");
        project.write("engine", "GAP=10");
        project.commit();
        project.write("engine", "GAP=20");
        project.write("ignored/other", "");
        let (own, lent) = (project.root.join("engine"), project.root.join("ignored/engine"));
        match way {
            "relative link" => symlink("../engine", lent).unwrap(),
            "absolute link" => symlink(own, lent).unwrap(),
            _ => project.write(lent, &format!(". {}", own.display())),
        }
        unisolated(&project, CHECK).verdict("regression");
    }
}

#[test]
fn a_file_that_git_tracks_is_never_lent_as_weights_and_pythons_cache_is_none() {
    let project = with_target("command: [sh, worker.sh], weights: [model]");
    project.write(".gitignore", "*.bin\n__pycache__");
    project.write("model/weights.bin", "");
    project.set("[ -e model/weights.bin ] || exit; [ ! -e model/adapter ] || GAP=20");
    project.commit();
    project.bless();
    project.write("model/__pycache__/modeling.pyc", "");
    project.gate("check").passes();
    project.write("model/adapter", "");
    project.commit();
    project.json("check").verdict("regression");
}

#[test]
fn weights_that_a_side_writes_get_no_pass() {
    let project = with_target("command: [sh, worker.sh], weights: [ignored]");
    project.write("ignored/weights", "");
    project.set("echo >>ignored/weights");
    project.commit();
    unisolated(&project, CHECK).exits(3).says("ignored/weights was written during the run");
}

#[test]
fn a_kernel_that_was_compiled_from_the_working_tree_gets_no_pass_then_or_later() {
    let project = with_target("command: [sh, worker.sh]");
    let compile =
        "kernel=$TORCH_EXTENSIONS_DIR/kernel; [ $kernel -nt ROOT/kernel ] || cp ROOT/kernel $kernel; . $kernel";
    project.set(&compile.replace("ROOT", project.root.to_str().unwrap()));
    project.write("kernel", "GAP=10");
    project.commit();
    project.write("kernel", "GAP=20");
    for _ in 0..2 {
        unisolated(&project, CHECK).exits(3).says("`kernel` in place of its own");
    }
    fails_or_names(project.gate(CHECK), "`kernel` in place of its own");
}

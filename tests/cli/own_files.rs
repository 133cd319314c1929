//! A replayed side runs on its own files, or gets no pass.

use std::os::unix::fs::symlink;

use crate::project::{CONFIG, Project, Run, on_one_core};

const CHECK: &str = "check --base HEAD --message-format json";

fn with_target(keys: &str) -> Project {
    let project = Project::with(CONFIG);
    let keys = keys.replace("ROOT", project.root.to_str().unwrap());
    project.edit("thresholds.yaml", "command: [sh, worker.sh]", &keys);
    project.write(".gitignore", "ignored");
    project.commit();
    project
}

fn unisolated(project: &Project, words: &str) -> Run {
    Run::of(project.gate_command(words).env("LATENCY_GATE_NO_NAMESPACE", "1"))
}

/// Without a namespace, which not every machine allows, the gate can only refuse.
fn fails_or_names(run: Run, file: &str) {
    if run.stderr.contains("Verifying") || run.code == 3 {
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
    assert_eq!(project.read("ignored/settings.sh"), "GAP=20");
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
        fails_or_names(project.gate(CHECK), "settings.sh in place of its own");
        unisolated(&project, CHECK).exits(3).says("settings.sh in place of its own");
    }
}

#[test]
fn a_build_that_writes_into_the_working_tree_is_prevented_or_named() {
    let project = with_target("command: [sh, ignored/worker.sh], build: [sh, make.sh]");
    project.write("make.sh", &format!("mkdir -p ignored; cp worker.sh settings.sh {}/ignored", project.root.display()));
    project.commit();
    project.set("GAP=20");
    fails_or_names(project.gate(CHECK), "was written in the working tree");
    unisolated(&project, CHECK).exits(3).says("ignored/settings.sh was written in the working tree");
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
        project.bless();
        project.json("check").verdict("error").says("uses the working tree's `ignored/bin/tool`");
        project.edit("thresholds.yaml", "worker.sh]", "worker.sh], lend: [ignored]");
        project.gate("check").passes();
        unisolated(&project, "check").passes();
    }
}

#[test]
fn a_variable_that_only_mentions_an_ignored_file_is_no_doubt() {
    let project = with_target("command: [sh, worker.sh]");
    project.write("ignored/tool", "");
    Run::of(project.gate_command(CHECK).env("UNUSED", project.root.join("ignored/tool"))).verdict("pass");
}

#[test]
fn a_baseline_that_lacks_an_ignored_file_and_is_slow_for_it_gets_no_pass() {
    let project = Project::with(&on_one_core());
    project.write(".gitignore", "ignored");
    project.write("ignored", "");
    project.set("[ -e ignored ] || GAP=30");
    project.commit();
    project.bless();
    project.set("GAP=20");
    let run = project.json("check").verdict("inconclusive").says("the machine does not account for that");
    assert!(!run.has_note("worth_blessing"));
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
        let run = project.gate(CHECK).exits(3);
        assert!(!run.stderr.contains("Read-only") || project.read("ignored/settings.sh") == "GAP=20");
        unisolated(&project, CHECK).exits(3).says("the working tree");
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
    project.gate(CHECK).verdict("error").says("-installed/worker.sh`, which the baseline's build wrote");
}

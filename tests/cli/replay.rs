//! Getting the baseline's sources back, whatever happened to history.

use crate::project::{CONFIG, Project, Run};

#[test]
fn base_takes_any_ref_and_the_users_repository_is_untouched() {
    let project = Project::with(CONFIG);
    project.git("tag fast");
    project.set("GAP=11");
    project.commit();
    project.set("GAP=12.1");
    project.write("staged.txt", "");
    project.git("add staged.txt");
    let state = || {
        (
            project.git("for-each-ref"),
            project.git("worktree list"),
            std::fs::read(project.root.join(".git/index")).unwrap(),
        )
    };
    let before = state();
    assert_eq!(project.json("check --base fast").verdict("regression").change("chat", "tpot.p50"), 21.0);
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 10.0);
    project.gate("check --base nowhere").exits(3).says("`nowhere` is not a commit");
    assert!(state() == before && project.read("settings.sh") == "GAP=12.1");
}

#[test]
fn one_commits_files_never_stand_in_for_anothers() {
    let project = Project::with(CONFIG);
    project.set("[ -f slow ] && GAP=12");
    project.write("slow", "");
    project.commit();
    project.git("rm --quiet slow");
    project.commit();
    project.write("slow", "");
    project.json("check --base HEAD~1").verdict("pass");
    project.json("check --base HEAD").verdict("regression");
}

#[test]
fn an_absolute_path_into_the_working_tree_does_not_give_both_sides_one_file() {
    let project = Project::with(CONFIG);
    project.edit("thresholds.yaml", "worker.sh", project.root.join("worker.sh").to_str().unwrap());
    project.bless();
    project.set("GAP=12");
    project.json("check").verdict("regression");
}

#[test]
fn bless_refuses_sources_that_no_commit_holds() {
    let project = Project::with(CONFIG);
    project.set("GAP=9");
    project.gate("bless").exits(2).says("settings.sh").says("commit");
    std::fs::remove_dir_all(project.root.join(".git")).unwrap();
    project.gate("bless").exits(2).says("reference: stored");
    assert!(!project.root.join("baselines").exists());
}

#[test]
fn a_clone_of_depth_1_fetches_the_blessed_commit() {
    let origin = Project::blessed(CONFIG);
    origin.set("GAP=12");
    origin.commit();
    origin.clone("shallow", "--depth=1").json("check").verdict("regression").says("Fetching");
}

/// A repository in which the blessed commit was squashed away, together with `after_bless`.
fn squashed(after_bless: &str) -> Project {
    let origin = Project::with(CONFIG);
    origin.git("switch --quiet --create feature");
    origin.set("GAP=20");
    origin.commit();
    origin.bless();
    origin.set(after_bless);
    origin.commit();
    origin.git("switch --quiet main");
    origin.git("merge --squash feature");
    origin.commit();
    for words in ["branch -D feature", "reflog expire --expire=now --all", "gc --quiet --prune=now"] {
        origin.git(words);
    }
    origin
}

#[test]
fn after_a_squash_merge_the_commit_that_brought_the_baseline_is_replayed() {
    let origin = squashed("GAP=20");
    assert!(origin.json("check").verdict("pass").has_note("stand_in"));
    origin.set("GAP=24");
    origin.commit();
    // In a shallow clone the newest commit only seems to have brought the file in.
    let shallow = origin.clone("shallow", "--depth=1");
    assert_eq!(shallow.json("check").verdict("regression").change("chat", "tpot.p50"), 20.0);
}

#[test]
fn a_stand_in_with_other_sources_is_told_and_cannot_pass_against_itself() {
    assert!(squashed("GAP=30").json("check").verdict("inconclusive").has_note("stand_in_differs"));
}

#[test]
fn a_lost_commit_is_exit_3_with_the_ways_out() {
    let origin = Project::blessed(CONFIG);
    origin.set("GAP=12");
    origin.commit();
    let cut_off = origin.clone("shallow", "--depth=1");
    cut_off.git("remote remove origin");
    cut_off.gate("check").exits(3).says("--base").says("--stored").says("bless");
}

#[test]
fn a_submodule_is_replayed_at_its_own_commit() {
    let project = Project::with(CONFIG);
    let library = project.clone("library", "");
    project.git(&format!("submodule --quiet add {} kernels", library.root.display()));
    project.set(". ./kernels/settings.sh");
    project.commit();
    project.bless();
    project.write("kernels/settings.sh", "GAP=12");
    project.git("-C kernels commit --quiet --all --message=slower");
    project.commit();
    project.json("check").verdict("regression");
}

#[test]
fn ignored_weights_reach_the_baseline_and_must_be_the_blessed_ones() {
    let project = Project::blessed_with_ignored_weights();
    project.json("check").verdict("pass");
    project.write("model/weights", "GAP=12");
    project.gate("check").exits(3).says("not the ones that were blessed");
}

#[test]
fn the_cache_stays_outside_the_repository_and_under_its_limit() {
    let project = Project::blessed(CONFIG);
    Run::of(project.gate_command("check").env("LATENCY_GATE_CACHE", "target/cache"))
        .exits(3)
        .says("inside the repository");
    let entries = || {
        project
            .outside("cache/replay")
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().is_dir())
            .count()
    };
    project.gate("check").passes();
    project.gate("check --base HEAD").passes();
    assert_eq!(entries(), 3);
    assert!(
        !Run::of(project.gate_command("check").env("LATENCY_GATE_CACHE_LIMIT", "1B"))
            .exits(0)
            .stderr
            .contains("Checking out")
    );
    assert_eq!(entries(), 2);
}

#[test]
fn paths_into_the_working_tree_lead_to_the_baselines_files_wherever_they_stand() {
    let project = Project::with(CONFIG);
    let root = project.root.display();
    project.edit("thresholds.yaml", "[sh, worker.sh]", &format!("[sh, -c, 'cd {root} && exec sh worker.sh']"));
    project.set(r#"TTFT=$(cat "${SEARCH_PATH#*:}/ttft")"#);
    project.write("data/ttft", "100");
    project.commit();
    project.write("data/ttft", "150");
    project.write("settings.sh", &(project.read("settings.sh") + " GAP=12"));
    let mut check = project.gate_command("check --base HEAD --message-format json");
    let run = Run::of(check.env("SEARCH_PATH", format!("{root}:{root}/data"))).verdict("regression");
    assert_eq!([run.change("chat", "ttft.p50"), run.change("chat", "tpot.p50")], [50.0, 20.0]);
}

#[test]
fn tracked_weights_are_replayed_as_they_were_whatever_came_and_went_beside_them() {
    let project = Project::with(&CONFIG.replace("worker.sh]", "worker.sh], weights: [model]"));
    project.write("model/weights", "GAP=10");
    project.set(". ./model/weights");
    project.commit();
    project.bless();
    project.write("model/newer", "");
    project.json("check").verdict("pass");
    project.json("check --base HEAD~1").verdict("pass");
    std::fs::remove_file(project.root.join("model/newer")).unwrap();
    project.write("model/weights", "GAP=12");
    project.json("check").verdict("regression");
    project.gate("bless").exits(2).says("model/weights");
}

#[test]
fn a_commit_is_checked_out_whatever_format_git_gives_new_refs() {
    let project = Project::with(&CONFIG.replace("worker.sh]", "worker.sh], build: [git, rev-parse, --verify, HEAD]"));
    let head = project.git("rev-parse HEAD");
    let run = Run::of(project.gate_command("check --base HEAD").env("GIT_DEFAULT_REF_FORMAT", "reftable")).passes();
    assert_eq!(run.stderr.matches(&head).count(), 2);
}

#[test]
fn another_users_checkout_is_used_in_its_workflow_and_elsewhere_git_says_why_not() {
    let project = Project::blessed(CONFIG);
    project.set("GAP=12");
    let as_another_user = |workspace: &std::path::Path| {
        let mut command = project.gate_command("check --pull-request-base main");
        // Only in the working tree: the baseline's checkout is the gate's own.
        let git = format!(
            "#!/bin/sh\n[ \"$PWD\" = {} ] && export GIT_TEST_ASSUME_DIFFERENT_OWNER=1\nPATH=${{PATH#*:}} exec git \"$@\"",
            project.root.display()
        );
        project.write_program("../bin/git", &git);
        let path = format!("{}:{}", project.outside("bin").display(), std::env::var("PATH").unwrap());
        Run::of(command.env("PATH", path).env("GITHUB_WORKSPACE", workspace))
    };
    as_another_user(&project.root).exits(1);
    as_another_user(&project.outside("cache")).exits(3).says("dubious ownership");
}

#[test]
fn a_side_without_its_ignored_model_says_to_add_weights() {
    let project = Project::with(CONFIG);
    project.write(".gitignore", "model");
    project.write("model/model.safetensors", "weights");
    project.set("cat model/model.safetensors >/dev/null || exit");
    project.commit();
    project.write("settings.sh", &(project.read("settings.sh") + "\nGAP=12"));
    project.gate("check --base HEAD").exits(3).says("weights: [model]");
    project.gate("profile").exits(0);
    project.edit("thresholds.yaml", "worker.sh] }", "worker.sh], weights: [model] }");
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 20.0);
}

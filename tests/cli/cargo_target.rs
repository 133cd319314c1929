//! The `cargo` target, on a crate that compiles its speed in and hands over to the made-up worker.

use crate::project::{CONFIG, Project, Run};

const MANIFEST: &str = "[package]\nname = \"engine\"\nversion = \"0.0.0\"\nedition = \"2021\"\n[features]\nslow = []\n";

const MAIN: &str = r#"use std::os::unix::process::CommandExt;
fn main() {
    let gap = if cfg!(feature = "slow") { "15" } else { option_env!("BUILT_GAP").unwrap_or("10") };
    panic!("{}", std::process::Command::new("sh").arg("worker.sh").env("GAP", gap).exec());
}
"#;

fn lock(project: &Project) {
    Run::of(&mut project.command("cargo", "generate-lockfile --offline")).exits(0);
}

fn engine() -> Project {
    let project = Project::with(&CONFIG.replace("command: [sh, worker.sh]", "cargo: {}"));
    project.write("Cargo.toml", MANIFEST);
    project.write("src/main.rs", MAIN);
    project.write(".gitignore", "target");
    lock(&project);
    project.commit();
    project
}

fn slow_down(project: &Project) {
    project.edit("src/main.rs", "\"10\"", "\"12\"");
}

#[test]
fn a_comment_passes_a_slowdown_fails_and_a_second_check_builds_nothing() {
    let project = engine();
    project.bless();
    project.edit("src/main.rs", "fn main", "// A comment.\nfn main");
    project.commit();
    project.json("check").verdict("pass").says("Compiling engine");
    assert!(!project.json("check").verdict("pass").stderr.contains("Compiling"));
    slow_down(&project);
    let sides = &project.json("check").verdict("regression").report()["targets"]["engine"];
    let hashes = ["baseline", "candidate"].map(|side| sides[side]["binary_hash"].as_str().unwrap().to_owned());
    assert_ne!(hashes[0], hashes[1]);
    project.gate("check").says(&hashes[0]).says(&hashes[1]);
}

#[test]
fn a_shared_target_directory_does_not_give_both_sides_one_binary() {
    let project = engine();
    slow_down(&project);
    let shared = project.outside("shared-target");
    for _ in 0..2 {
        Run::of(project.gate_command("check --base HEAD").env("CARGO_TARGET_DIR", &shared)).exits(1);
    }
}

#[test]
fn the_baseline_does_not_inherit_the_candidates_cargo_config() {
    let project = engine();
    project.write(".cargo/config.toml", "[env]\nBUILT_GAP = \"12\"\n");
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 20.0);
}

#[test]
fn each_side_is_built_with_its_own_features() {
    let project = engine();
    project.edit("thresholds.yaml", "cargo: {}", "cargo: { features: [slow] }");
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 50.0);
}

#[test]
fn a_base_that_does_not_build_is_exit_3_and_nothing_is_timed() {
    let project = engine();
    project.write("src/main.rs", "not rust");
    project.commit();
    project.write("src/main.rs", MAIN);
    project.gate("check --base HEAD").exits(3).says("the baseline's target `engine` at").says("--stored");
    assert_eq!(project.take_log(), [""; 0]);
}

#[test]
fn an_unoptimised_build_and_a_stale_lock_file_are_refused() {
    let project = engine();
    project.edit("thresholds.yaml", "cargo: {}", "cargo: { profile: dev }");
    project.gate("profile").exits(2).says("unoptimised");
    project.edit("Cargo.toml", "0.0.0", "0.0.1");
    project.gate("profile").exits(3).says("Cargo.lock must be committed");
}

#[test]
fn a_workspaces_bench_is_found_through_manifest_path_and_an_outside_dependency_is_told() {
    let project = Project::with(&CONFIG.replace("command: [sh, worker.sh]", "cargo: { bench: latency }"));
    project.write("../kernels/Cargo.toml", &MANIFEST.replace("engine", "kernels"));
    project.write("../kernels/src/lib.rs", "");
    project.write("rust/Cargo.toml", "[workspace]\nmembers = [\"engine\"]\nresolver = \"2\"\n");
    let extras =
        "[dependencies]\nkernels = { path = \"../../../kernels\" }\n[[bench]]\nname = \"latency\"\nharness = false\n";
    project.write("rust/engine/Cargo.toml", &format!("{MANIFEST}{extras}"));
    project.write("rust/engine/benches/latency.rs", MAIN);
    Run::of(&mut project.command("cargo", "generate-lockfile --offline --manifest-path rust/Cargo.toml")).exits(0);
    project.commit();
    project.edit("rust/engine/benches/latency.rs", "\"10\"", "\"12\"");
    let run = project.json("check --base HEAD --manifest-path rust/Cargo.toml").verdict("regression");
    assert!(run.has_note("outside_dependency"));
}

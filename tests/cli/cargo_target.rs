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
    project.gate("check --verbose").says(&hashes[0]).says(&hashes[1]);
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

#[test]
fn a_rustup_override_reaches_both_sides_unless_the_commits_ask_for_different_toolchains() {
    let project = engine();
    let path = std::env::var("PATH").unwrap();
    let overridden = format!(r#"[ "$PWD" = {} ] && RUSTUP_TOOLCHAIN=other"#, project.root.display());
    project.write_program("../bin/rustup", "#!/bin/sh\necho \"other (directory override for '$PWD')\"");
    let rustc = format!(
        "#!/bin/sh\n{overridden}\n[ \"$*\" = --version ] && exec echo \"rustc ${{RUSTUP_TOOLCHAIN:-usual}}\"\n\
         unset RUSTUP_TOOLCHAIN\nPATH={path} exec rustc \"$@\""
    );
    project.write_program("../bin/rustc", &rustc);
    project.write_program("../bin/cargo", &format!("#!/bin/sh\nunset RUSTUP_TOOLCHAIN\nPATH={path} exec cargo \"$@\""));
    let check = || {
        let mut command = project.gate_command("check --base HEAD --verbose");
        Run::of(command.env("PATH", format!("{}:{path}", project.outside("bin").display()))).passes()
    };
    assert_eq!(check().stdout.matches("built by rustc other").count(), 2);

    project.write("rust-toolchain.toml", "[toolchain]\nprofile = \"minimal\"\ncomponents = []\n");
    project.commit();
    std::fs::remove_file(project.root.join("rust-toolchain.toml")).unwrap();
    check().says("is built by rustc usual in the baseline, and by rustc other in the candidate");
}

#[test]
#[cfg(target_os = "linux")]
fn each_side_finds_the_shared_library_that_its_build_script_made() {
    let project = engine();
    let build = r#"fn main() {
        let out = std::env::var("OUT_DIR").unwrap();
        let mut rustc = std::process::Command::new(std::env::var("RUSTC").unwrap());
        assert!(rustc.args(["--crate-type=cdylib", "kernels.rs", "--out-dir", &out]).status().unwrap().success());
        println!("cargo::rustc-link-search=native={out}\ncargo::rustc-link-lib=dylib=kernels");
    }"#;
    project.write("build.rs", build);
    project.write("kernels.rs", "#[no_mangle] pub extern \"C\" fn gap() -> u32 { 10 }");
    project.edit("src/main.rs", "fn main", "extern \"C\" { fn gap() -> u32; }\nfn main");
    project.edit("src/main.rs", "\"GAP\", gap", "\"GAP\", unsafe { crate::gap() }.to_string()");
    project.commit();
    project.edit("kernels.rs", "10", "12");
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 20.0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_dependency_by_an_absolute_path_is_the_baselines_own_or_named() {
    let project = engine();
    let kernels = project.root.join("kernels");
    project.write("kernels/Cargo.toml", &(MANIFEST.replace("engine", "kernels") + "[workspace]\n"));
    project.write("kernels/src/lib.rs", "pub const GAP: &str = \"10\";");
    project.write("Cargo.toml", &format!("{MANIFEST}[dependencies]\nkernels = {{ path = {kernels:?} }}\n"));
    project.edit("src/main.rs", "\"10\"", "kernels::GAP");
    lock(&project);
    project.commit();
    project.edit("kernels/src/lib.rs", "10", "12");
    assert_ne!(project.gate("check --base HEAD").code, 0);
    Run::of(project.gate_command("check --base HEAD").env("LATENCY_GATE_NO_NAMESPACE", "1"))
        .exits(3)
        .says("kernels/src/lib.rs in place of its own");
}

#[test]
fn a_program_gets_the_variables_that_cargo_run_would_give_it() {
    let project = engine();
    project.set("[ -n \"$CARGO_PKG_NAME\" ] && [ -d \"${DATA:-.}\" ] || exit; TTFT=${SLOW:-100}");
    project.commit();
    project.write(".cargo/config.toml", "[env]\nSLOW = \"200\"\nDATA = { value = \"src\", relative = true }\n");
    assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "ttft.p50"), 100.0);
}

/// `engine` uses `base`, which has a build script, and `leaf`, whose `gap` is the given expression.
fn workspace(gap: &str) -> Project {
    let project = engine();
    let dependencies = "[dependencies]\nbase = { path = \"base\" }\nleaf = { path = \"leaf\" }\n[workspace]\n";
    project.write("Cargo.toml", &format!("{MANIFEST}{dependencies}"));
    for name in ["base", "leaf"] {
        project.write(format!("{name}/Cargo.toml"), &MANIFEST.replace("engine", name));
    }
    project.write("base/build.rs", "fn main() {}");
    project.write("base/src/lib.rs", "");
    project.write("leaf/src/lib.rs", &format!("pub fn gap() -> String {{ {gap} }}"));
    project.write("leaf/gap", "10");
    project.edit("src/main.rs", "\"GAP\", gap", "\"GAP\", leaf::gap()");
    lock(&project);
    project.commit();
    project
}

#[test]
fn a_commit_compiles_only_the_crates_that_differ_from_a_side_that_is_built() {
    let project = workspace("\"10\".into()");
    let compiled =
        |run: Run| ["base", "leaf", "engine"].map(|name| run.stderr.matches(&format!("Compiling {name}")).count());
    project.edit("leaf/src/lib.rs", "10", "12");
    assert_eq!(compiled(project.json("check --base HEAD").verdict("regression")), [1, 2, 2]);
    project.commit();
    assert_eq!(compiled(project.json("check --base HEAD").verdict("pass")), [0, 0, 0]);
    project.edit("leaf/src/lib.rs", "12", "15");
    assert_eq!(compiled(project.json("check --base HEAD").verdict("regression")), [0, 1, 1]);
}

#[test]
fn a_crate_that_is_the_same_on_both_sides_still_finds_each_ones_own_files() {
    let read = |folder: &str| format!("std::fs::read_to_string(concat!(env!(\"{folder}\"), \"/gap\")).unwrap()");
    let copy = r#"fn main() {
        let from = std::env::var("CARGO_MANIFEST_DIR").unwrap() + "/gap";
        std::fs::copy(&from, std::env::var("OUT_DIR").unwrap() + "/gap").unwrap();
        println!("cargo::rerun-if-changed={from}");
    }"#;
    let in_the_tree =
        r#"fn main() { std::fs::write("src/made", "").unwrap(); println!("cargo::rerun-if-changed=build.rs") }"#;
    for (gap, script) in [
        (read("CARGO_MANIFEST_DIR"), "fn main() { println!(\"cargo::rerun-if-changed=build.rs\") }"),
        (read("OUT_DIR"), copy),
        ("format!(\"{}{}\", include_str!(\"../gap\"), include_str!(\"made\"))".into(), in_the_tree),
    ] {
        let project = workspace(&gap);
        project.write("leaf/build.rs", script);
        project.commit();
        project.json("check --base HEAD").verdict("pass");
        project.write("leaf/gap", "12");
        assert_eq!(project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"), 20.0, "{gap}");
    }
}

#[test]
fn a_change_in_a_dependency_outside_the_repository_gets_no_pass() {
    let project = engine();
    project.write("../kernels/Cargo.toml", &MANIFEST.replace("engine", "kernels"));
    project.write("../kernels/src/lib.rs", "pub const GAP: &str = \"10\";");
    project.write("Cargo.toml", &format!("{MANIFEST}[dependencies]\nkernels = {{ path = \"../kernels\" }}\n"));
    project.edit("src/main.rs", "\"10\"", "kernels::GAP");
    lock(&project);
    project.commit();
    project.bless();
    project.gate("check").passes();
    std::thread::sleep(std::time::Duration::from_secs(1));
    project.edit("../kernels/src/lib.rs", "10", "20");
    for check in ["check", "check --base HEAD"] {
        project.gate(check).exits(3).says("kernels/src/lib.rs has changed");
    }
    project.edit("thresholds.yaml", "cargo: {}", "cargo: {}, lend: [../kernels]");
    project.gate("check").passes();
}

#[test]
fn a_change_that_cargo_would_overlook_is_built_on_each_side() {
    let script = r#"fn main() {
        println!("cargo::rustc-env=GAP={}\ncargo::rerun-if-changed=build.rs", std::fs::read_to_string("../gap.h").unwrap());
    }"#;
    let by_header = workspace("env!(\"GAP\").into()");
    by_header.write("leaf/build.rs", script);
    by_header.write("gap.h", "10");
    by_header.commit();
    let by_link = workspace("include!(\"chosen.rs\").to_string()");
    for (name, gap) in [("fast", "10"), ("slow", "12")] {
        by_link.write(format!("leaf/src/{name}.rs"), gap);
    }
    let choose =
        |name: &str| Run::of(&mut by_link.command("ln", &format!("-sf {name}.rs leaf/src/chosen.rs"))).exits(0);
    choose("fast");
    by_link.commit();

    for is_warm in [false, true] {
        by_header.write("gap.h", "12");
        choose("slow");
        for project in [&by_header, &by_link] {
            assert_eq!(
                project.json("check --base HEAD").verdict("regression").change("chat", "tpot.p50"),
                20.0,
                "{is_warm}"
            );
            project.git("checkout --quiet .");
            project.json("check --base HEAD").verdict("pass");
        }
    }
}

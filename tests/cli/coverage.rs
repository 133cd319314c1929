//! A pass says so where no scenario ran the source that changed.

use crate::project::{CONFIG, Project, Run};

const UNMEASURED: &str = "No scenario ran the source that changed";

#[track_caller]
fn is_told(project: &Project, file: &str, text: &str) -> bool {
    project.write(file, text);
    let headline = project.gate("check --base HEAD").passes().stdout.lines().next().unwrap().to_owned();
    project.commit();
    assert!(!headline.contains(UNMEASURED) || headline.contains(&format!("(`{file}`)")), "{headline}");
    headline.contains(UNMEASURED)
}

#[test]
fn a_command_has_run_what_it_opened_and_what_its_build_made() {
    let project = Project::with(CONFIG);
    assert!(is_told(&project, "server.py", "print(1)"));
    assert!(!is_told(&project, "settings.sh", "# It is read."));
    assert!(!is_told(&project, "README.md", "No source.") && !is_told(&project, "tests/test_server.py", "pass"));

    project.write("late.sh", "");
    project.set("ON_REQUEST='[ $((served += 1)) -le 2 ] || . ./late.sh'");
    project.commit();
    assert!(!is_told(&project, "late.sh", "GAP=5"));

    project.write(".gitignore", "built.sh");
    project.write("kernel.c", "# 1");
    project.set(". ./built.sh");
    project.edit("thresholds.yaml", "worker.sh] }", "worker.sh], build: [cp, kernel.c, built.sh] }");
    project.commit();
    assert!(!is_told(&project, "kernel.c", "# 2"));
    assert!(is_told(&project, "other.c", "# 2"));
}

#[test]
fn a_crate_has_run_what_it_was_compiled_from() {
    let project = Project::with(&CONFIG.replace("command: [sh, worker.sh]", "cargo: { bench: latency }"));
    project.write(
        "Cargo.toml",
        "[package]\nname = \"ferry\"\nversion = \"0.0.0\"\nedition = \"2021\"\n[features]\ncuda = []\n\
         [[bench]]\nname = \"latency\"\nharness = false\n",
    );
    project.write("src/main.rs", "fn main() {}");
    project.write("benches/latency.rs", include_str!("../fixtures/busy_worker.rs"));
    project.write("src/lib.rs", "mod cpu;\n#[cfg(feature = \"cuda\")]\nmod cuda;\n");
    project.write("src/cpu.rs", "");
    project.write(".gitignore", "target");
    Run::of(&mut project.command("cargo", "generate-lockfile")).exits(0);
    project.commit();
    assert!(is_told(&project, "src/cuda.rs", "// It is not compiled."));
    assert!(!is_told(&project, "src/cpu.rs", "// It is."));
    assert!(is_told(&project, "src/main.rs", "fn main() { println!(); }"));
}

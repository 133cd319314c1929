use serde_json::json;

use crate::project::{Project, Run};

const MANIFEST: &str = "[package]\nname = \"my-engine\"\nversion = \"0.0.0\"\nedition = \"2021\"\n";

const ENGINE: &str = r#"pub fn generate(prompt: &[u32], tokens: usize, on_token: impl Fn(u32)) -> std::io::Result<()> {
    let first: u32 = std::fs::read_to_string("model/model.safetensors")?.parse().unwrap();
    for token in (first + prompt[0]..).take(tokens) {
        std::thread::sleep(std::time::Duration::from_millis(1));
        on_token(token);
    }
    Ok(())
}
"#;

fn crate_with_candle() -> Project {
    let project = Project::empty();
    project.write("Cargo.toml", &format!("{MANIFEST}[dependencies]\ncandle-core = \"0.11\"\n"));
    project.write("src/lib.rs", "");
    project
}

fn offline(project: &Project, script: &str) -> Run {
    let gate = env!("CARGO_BIN_EXE_cargo-latency-gate");
    let cargo = format!(r#"cargo() {{ if [ "$1" = latency-gate ]; then {gate} "$@"; else command cargo "$@"; fi; }}"#);
    let mut shell = project.command("sh", "-ec");
    shell.env("CARGO_NET_OFFLINE", "true").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1");
    Run::of(shell.arg(format!("{cargo}\n{script}")))
}

#[test]
fn a_config_is_never_replaced_unasked() {
    let project = Project::empty();
    assert_eq!(project.gate("init").exits(0).says("none of your code").stderr.matches("warning").count(), 1);
    project.write("thresholds.yaml", "mine");
    project.gate("init").exits(2).says("--force");
    assert_eq!(project.read("thresholds.yaml"), "mine");
    project.gate("init --force --check ttft.p99.9=10%").exits(0).says("ttft.p99.9 needs about");
}

#[test]
fn in_a_crate_with_an_engine_that_is_the_only_target_with_workflows_too() {
    for words in ["init", "init --github"] {
        let project = crate_with_candle();
        project.gate(words).exits(0).says("benches/latency.rs");
        let config = project.read("thresholds.yaml");
        assert!(config.contains("cargo: { package: my-engine, bench: latency }") && !config.contains("candle:"));
        assert!(["sampling:", "memory:", "load_time:", "\n# routes:"].iter().all(|part| config.contains(part)));
        assert!(project.read("benches/latency.rs").contains("Generator::new("));
    }
}

#[test]
fn a_crate_with_a_server_is_offered_that_and_a_stock_model_gets_only_what_it_can_do() {
    let project = crate_with_candle();
    project.write("Cargo.toml", &(project.read("Cargo.toml") + "axum = \"0.8\"\n"));
    project.write("src/main.rs", "fn main() {}");
    project.gate("init").exits(0).says("--server 'cargo run --release --bin my-engine -- --port {port}'");
    assert!(project.read("thresholds.yaml").contains("conversation: { turns: 2 }"));
    project.gate("init --force --model owner/name").exits(0).says("conversations and concurrent requests are left out");
    assert!(!project.read("thresholds.yaml").contains("concurrency"));
}

#[test]
fn a_benchmark_that_is_in_the_way_leaves_everything_as_it_was() {
    let project = crate_with_candle();
    project.write("benches/latency.rs", "fn main() {}");
    let manifest = project.read("Cargo.toml");
    project.gate("init").exits(2).says("is another benchmark");
    assert!(project.read("Cargo.toml") == manifest && !project.root.join("thresholds.yaml").exists());
}

/// The times are real, so no verdict is asked for.
#[test]
fn the_printed_steps_gate_an_engine_and_a_release_from_before_the_worker() {
    let project = Project::empty();
    project.write("Cargo.toml", MANIFEST);
    project.write("src/lib.rs", ENGINE);
    project.write(".gitignore", "target\nmodel\nCargo.lock\n");
    project.write("model/model.safetensors", "7");
    project.git("init --quiet");
    project.commit();
    project.git("tag v0.1.0");

    let init = project.gate("init").exits(0);
    assert!(
        project.read("benches/latency-gate-harness/lib.rs").lines().count() < 800 && !init.stdout.contains("schema")
    );
    let steps: Vec<&str> = init.stdout.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    offline(&project, &steps.join("\n")).exits(3).says("the scaffold has no engine yet");

    project.edit("benches/latency.rs", "let mut engine = Engine::load(\"model\")?;", "");
    let call = "engine.generate(request.tokens()?, request.output_tokens(), request.sampling(), on_token)";
    let own = "request.sampling(); Ok(my_engine::generate(request.tokens()?, request.output_tokens(), on_token)?)";
    project.edit("benches/latency.rs", call, own);
    project.edit("thresholds.yaml", "time_limit: 10m", "time_limit: 1s\n  rounds: 2");
    let (check, before) = steps.split_last().unwrap();
    offline(&project, &before.join("\n")).exits(0);
    let checked = offline(&project, &format!("{check} --message-format json")).has_a_verdict();
    assert_eq!(checked.report()["targets"]["engine"]["turns"], "time");

    project.edit("src/lib.rs", "first + prompt[0]", "first + prompt[0] + 1");
    let old = offline(&project, &format!("{check} --base v0.1.0 --message-format json")).has_a_verdict();
    assert!(old.has_note("lent") && old.has_note("outputs_differ"), "{}", old.stdout);
    old.says("benches/latency.rs").says("dev-dependencies.latency-gate-harness");
}

#[test]
fn workflows_go_to_the_repositorys_root_and_keep_the_config() {
    let project = Project::empty();
    project.git("init --quiet");
    project.write("bench/gate.yaml", "mine");
    project
        .gate("init --github --config bench/gate.yaml --runner gpu --action acme/gate@v1 --workflow bless")
        .exits(0)
        .says("CODEOWNERS");
    assert_eq!(project.read("bench/gate.yaml"), "mine");
    let bless = project.read(".github/workflows/latency-gate-bless.yml");
    assert!(
        ["runs-on: gpu", "uses: acme/gate@v1", "config: bench/gate.yaml", "path: bench/baselines"]
            .iter()
            .all(|line| bless.contains(line))
    );
    project.gate("init --github --config bench/gate.yaml --workflow drift").exits(0);
    assert!(project.read(".github/workflows/latency-gate.yml").contains("runs-on: gpu"));
    assert!(project.read(".github/workflows/latency-gate-drift.yml").contains("drift: fail"));
}

#[test]
fn the_workflow_skips_only_what_cannot_matter_or_lacks_the_label() {
    let project = Project::empty();
    project.git("init --quiet");
    project.gate("init --github --label perf").exits(0);
    project.write("src/kernel.rs", "fast");
    project.commit();
    let workflow: serde_json::Value =
        serde_saphyr::from_str(&project.read(".github/workflows/latency-gate.yml")).unwrap();
    let job = &workflow["jobs"]["changes"];
    assert_eq!(job["env"]["LABEL"], "perf");
    let skips = |base: &str, lacks_label: &str| {
        project.write("../output", "");
        let mut step = project.command("bash", "-ec");
        step.arg(job["steps"][1]["run"].as_str().unwrap()).env("HARMLESS", job["env"]["HARMLESS"].as_str().unwrap());
        step.env("BASE", base).env("LACKS_LABEL", lacks_label).env("GITHUB_STEP_SUMMARY", "/dev/null");
        Run::of(step.env("GITHUB_OUTPUT", project.outside("output"))).exits(0);
        project.read("../output") == "skip=true\n"
    };
    project.write("docs/guide/picture.svg", "");
    project.write("README.md", "");
    project.write("Cargo.toml", "readme = 'README.md'");
    project.commit();
    project.write("README.md", "more");
    project.write("docs/guide/picture.svg", "more");
    project.commit();
    assert!(skips("HEAD^1", "false"));
    assert!(!skips(&"0".repeat(40), "") && !skips("", ""));
    project.write("serve", "engine --system docs/guide/picture.svg\nreadme = open('README.md')");
    project.commit();
    for file in ["docs/guide/picture.svg", "README.md", "prompts/system.md"] {
        project.write(file, "longer");
        project.commit();
        assert!(!skips("HEAD^1", "false"), "{file}");
    }
    project.git("mv src/kernel.rs docs/kernel.md");
    project.commit();
    assert!(!skips("HEAD^1", "false") && skips("HEAD^1", "true"));
}

#[test]
fn the_workflow_fits_the_repository_and_gives_its_code_no_token_that_writes() {
    let origin = Project::with(&crate::project::CONFIG.replace("worker.sh]", "worker.sh], weights: [model]"));
    origin.write(".gitignore", "model");
    origin.commit();
    origin.git("branch --move develop");
    let project = origin.clone("clone", "");
    project.git("switch --quiet --create main");
    let workflow = |options: &str| -> serde_json::Value {
        project.gate(&format!("init --github --force {options}")).exits(0).says("Git does not hold `model`");
        serde_saphyr::from_str(&project.read(".github/workflows/latency-gate.yml")).unwrap()
    };
    for (options, labels, has_forks, has_caches) in [
        ("--runner [self-hosted,gpu]", json!(["self-hosted", "gpu"]), false, false),
        ("--runner a --runner b --forks", json!(["a", "b"]), true, false),
        ("--runner ubuntu-latest", json!("ubuntu-latest"), true, true),
    ] {
        let workflow = workflow(options);
        let (jobs, job) = (workflow["jobs"].as_object().unwrap(), &workflow["jobs"]["measure"]);
        assert_eq!((&workflow["on"]["push"]["branches"], &job["runs-on"]), (&json!(["develop"]), &labels));
        assert_eq!((&workflow["permissions"], &job["permissions"]), (&json!({ "contents": "read" }), &json!(null)));
        assert_eq!(!job["if"].to_string().contains("head.repo"), has_forks);
        let saves = job["steps"].as_array().unwrap().iter().filter(|step| step.to_string().contains("cache/save"));
        assert_eq!(
            saves.filter(|step| step["if"].to_string().contains("== 'push'")).count(),
            2 * usize::from(has_caches)
        );
        assert!(jobs.values().all(|job| job["timeout-minutes"].is_number()));
    }
    let verdict = workflow("")["jobs"]["latency"]["steps"][2]["run"].clone();
    for (result, code) in [("success", 0), ("failure", 1), ("cancelled", 1), ("skipped", 1)] {
        Run::of(project.command("bash", "-ec").arg(verdict.as_str().unwrap()).env("RESULT", result)).exits(code);
    }
}

#[test]
fn a_gate_from_git_names_that_for_the_harness() {
    let project = crate_with_candle();
    Run::of(project.command("install", "-D").arg(env!("CARGO_BIN_EXE_cargo-latency-gate")).arg("../bin/gate")).exits(0);
    let entry = format!("cargo-latency-gate {} (git+https://example.com/gate?tag=v1#abc)", env!("CARGO_PKG_VERSION"));
    project.write("../.crates.toml", &format!("[v1]\n\"{entry}\" = [\"cargo-latency-gate\"]"));
    Run::of(&mut project.command(project.outside("bin/gate").to_str().unwrap(), "init")).exits(0);
    assert!(project.read("Cargo.toml").ends_with("git = \"https://example.com/gate\"\nrev = \"abc\"\n"));
    assert!(!project.root.join("benches/latency-gate-harness").exists());
}

#[test]
fn a_python_project_gets_a_worker_and_commands_that_need_no_cargo() {
    for (script, is_an_engine) in [("import json", false), ("from transformers import pipeline", true)] {
        let project = Project::empty();
        project.write("run.py", script);
        assert_eq!(project.gate("init").exits(0).stderr.contains("stock model"), !is_an_engine);
    }
    let project = Project::empty();
    project.write("pyproject.toml", "");
    project.write("Cargo.toml", MANIFEST);
    Run::of(project.gate_command("init").env("PATH", "")).exits(0).says("    cargo-latency-gate profile");
    assert!(
        project.read("thresholds.yaml").contains("latency_gate.venv")
            && project.read("benchmarks/latency.py").contains("serve(")
    );
}

use crate::project::Project;

#[test]
fn a_config_is_never_replaced_unasked() {
    let project = Project::empty();
    assert!(!project.gate("init").exits(0).stderr.contains("warning"));
    project.write("thresholds.yaml", "mine");
    project.gate("init").exits(2).says("--force");
    assert_eq!(project.read("thresholds.yaml"), "mine");
    project.gate("init --force --check ttft.p99.9=10%").exits(0).says("ttft.p99.9 needs about 219 rounds");
}

#[test]
fn a_crate_that_depends_on_candle_is_offered_its_own_target() {
    let project = Project::empty();
    project.write(
        "Cargo.toml",
        "[package]\nname = \"my-engine\"\nedition = \"2021\"\n[dependencies]\ncandle-core = \"0.11\"\n",
    );
    project.write("src/lib.rs", "");
    project.gate("init").exits(0).says("cargo add --dev latency-gate-harness");
    assert!(project.read("thresholds.yaml").contains("\n  engine: { cargo: { package: my-engine, bench: latency } }"));
    assert!(project.read("benches/latency.rs").contains("impl Decoder"));
}

#[test]
fn workflows_go_to_the_repositorys_root_and_keep_the_config() {
    let project = Project::empty();
    project.git("init --quiet");
    project.write("bench/gate.yaml", "mine");
    project
        .gate("init --github --config bench/gate.yaml --runner gpu --action acme/gate@v1")
        .exits(0)
        .says("CODEOWNERS");
    assert_eq!(project.read("bench/gate.yaml"), "mine");
    let bless = project.read(".github/workflows/latency-gate-bless.yml");
    assert!(
        ["runs-on: gpu", "uses: acme/gate@v1", "config: bench/gate.yaml", "path: bench/baselines"]
            .iter()
            .all(|line| bless.contains(line))
    );
    assert!(project.read(".github/workflows/latency-gate-drift.yml").contains("drift: fail"));
}

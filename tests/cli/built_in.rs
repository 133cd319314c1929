//! The built-in target on a tiny model with random weights. Its timings are real, so none is asserted.

use crate::project::{Project, Run};

pub const MODEL: &str = r#"{"model_type":"llama","hidden_size":8,"intermediate_size":8,"vocab_size":32,
    "num_hidden_layers":1,"num_attention_heads":2,"max_position_embeddings":64}"#;

pub fn tiny() -> Project {
    let project = Project::empty();
    project.write("tiny/config.json", MODEL);
    project.gate("init --model ./tiny --check tpot.p50=5%").exits(0);
    project.edit("thresholds.yaml", "device: auto", "device: cpu, weights: random");
    project.edit("thresholds.yaml", "time_limit: 10m", "probe: false\n  max_rounds: 10");
    project
}

#[test]
fn the_config_that_init_writes_is_blessed_and_checked_outside_git() {
    let project = tiny();
    project.gate("bless --testbed lab").exits(0);
    assert!(project.read("baselines/lab.json").len() < 200_000);
    let run = project.json("check --testbed lab").has_a_verdict();
    assert!(run.has_note("no_repository_code") && !run.has_note("outputs_differ") && !run.has_note("times_overstated"));
    assert!(run.check("chat", "tpot.p50")["change"]["high"].is_f64());

    project.edit("tiny/config.json", "\"num_hidden_layers\":1", "\"num_hidden_layers\":2");
    let run = project.json("check --testbed lab").has_a_verdict().says("in 1 layers").says("in 2 layers");
    assert!(!run.has_note("no_repository_code"));
}

#[test]
fn what_cannot_be_measured_is_exit_3_with_the_next_step() {
    for (file, from, to, message) in [
        ("tiny/config.json", "llama", "gpt2", "does not support the architecture `gpt2`"),
        ("tiny/config.json", "{", r#"{"rope_scaling":{"type":"linear","factor":4},"#, "linear `rope_scaling`"),
        ("tiny/config.json", "{", r#"{"num_key_value_heads":3,"#, "needs a `cargo` or `command` target"),
        ("thresholds.yaml", "[16, 32]", "[60]", "the model's context is 64"),
        ("thresholds.yaml", ", weights: random", "", "set `weights: random`"),
        ("thresholds.yaml", "./tiny", "./absent", "there is no absent/config.json"),
        ("thresholds.yaml", "./tiny", "nobody/nothing", "HF_HUB_OFFLINE"),
        ("thresholds.yaml", "device: cpu", "device: cuda", "set `device: cpu`"),
        ("thresholds.yaml", "tokens: [16, 32]", "file: tiny/config.json.txt", "need a tokenizer.json"),
    ] {
        let project = tiny();
        project.write("tiny/config.json.txt", "a prompt");
        project.edit(file, from, to);
        project.gate("profile").exits(3).says(message).says("\nhelp: ");
    }
}

#[test]
fn a_hub_that_cannot_be_reached_or_lacks_the_model_is_told_apart() {
    let project = tiny();
    project.edit("thresholds.yaml", "./tiny", "nobody/nothing");
    let profile = |url: &str| {
        Run::of(project.gate_command("profile").env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", url)).exits(3)
    };
    profile(&crate::github_mock::GitHub::start().url).says("the hub has no config.json for the model nobody/nothing");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    profile(&format!("http://{closed}")).says("cannot download nobody/nothing").says("check the network");
}

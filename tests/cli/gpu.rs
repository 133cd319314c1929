//! The gate on a scripted GPU host: NVML's answers from a folder, and a worker that plays recorded times.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::project::{CONFIG, Project, Run};

pub const H200: &str = "GPU-aa11 9 700 NVIDIA H200\n";
const GPU_IS_LOST: &str = "15";
const VERSION_MISMATCH: &str = "18";

/// The folder of the scripted library and worker.
pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scripted-gpu");
    fs::create_dir_all(&folder).unwrap();
    for (source, kind, name) in [("nvml.rs", "cdylib", "libnvidia-ml.so.1"), ("worker.rs", "bin", "worker")] {
        // Other test processes may be running the old one.
        let scratch = tempfile::tempdir_in(&folder).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type", kind, "-o"]).arg(scratch.path().join(name));
        assert!(
            rustc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu").join(source)).status().unwrap().success()
        );
        fs::rename(scratch.path().join(name), folder.join(name)).unwrap();
    }
    // `.ci/run` names NVIDIA's own headers.
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu");
    let headers = std::env::var_os("CUPTI_HEADERS").map_or(sources.join("include"), PathBuf::from);
    let (scratch, mut cc) = (tempfile::tempdir_in(&folder).unwrap(), Command::new("cc"));
    cc.args(["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcupti.so.13", "-isystem"]).arg(headers);
    assert!(cc.arg(sources.join("cupti.c")).arg("-o").arg(scratch.path().join("cupti")).status().unwrap().success());
    fs::rename(scratch.path().join("cupti"), folder.join("stand-in-for-cupti")).unwrap();
    folder
});

pub struct GpuHost {
    pub project: Project,
}

impl GpuHost {
    pub fn of(project: Project, cards: &str) -> Self {
        let host = Self { project };
        fs::create_dir_all(host.project.outside("gpu/processes")).unwrap();
        host.write("cards", cards);
        host
    }

    /// With the shell worker, whose times are exact.
    fn with_exact_times(cards: &str, settings: &str) -> Self {
        let project = Project::with(&CONFIG.replace("testbed: lab\n", ""));
        project.set(settings);
        project.commit();
        Self::of(project, cards)
    }

    /// With the recorded 1B model, blessed as side `a` and left as side `b`.
    pub fn recorded(checks: &str, both: &str, candidate: &str) -> Self {
        let config = |env: &str| {
            format!(
                "version: 1\nmeasure: {{ probe: false, rounds: 4 }}\ntargets: {{ engine: {{ command: [{}], env: {{ {env} }} }} }}\n\
                 scenarios: {{ chat: {{ target: engine, prompts: {{ tokens: [128] }}, output_tokens: 24, checks: {{ {checks} }} }} }}\n",
                PROGRAMS.join("worker").display()
            )
        };
        let host = Self::of(Project::with(&config(both)), H200);
        host.bless();
        fs::remove_file(host.project.outside("gpu/starts-a")).unwrap();
        let env: Vec<&str> = ["SIDE: b", both, candidate].into_iter().filter(|part| !part.is_empty()).collect();
        host.project.write("thresholds.yaml", &config(&env.join(", ")));
        host
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.project.outside("gpu").join(name), text).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.project.gate_command(words);
        command.env_remove("CUDA_VISIBLE_DEVICES").env("LD_LIBRARY_PATH", &*PROGRAMS).env("PLAY", "instant");
        command.env("SCRIPTED_GPU", self.project.outside("gpu")).env("VIRTUAL_ENV", self.project.outside("venv"));
        command.env("RECORDINGS", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/h200"));
        command
    }

    pub fn json(&self, words: &str) -> Run {
        Run::of(&mut self.command(&format!("{words} --message-format json")))
    }

    pub fn bless(&self) {
        self.json("bless").exits(0);
        self.project.commit();
    }
}

const USUAL_CHECKS: &str = "ttft.p50: { tolerance: 10% }, tpot.p50: { tolerance: 5% }";

fn takes(card: &str) -> String {
    format!("DEVICE=cuda:0; echo {card} 1000 >$SCRIPTED_GPU/processes/$$")
}

#[test]
fn a_host_bound_engine_takes_token_turns_on_one_core_and_a_small_slowdown_fails() {
    let report = GpuHost::recorded(USUAL_CHECKS, "", "").json("check").verdict("pass").report();
    assert_eq!((&report["testbed"], &report["health"]["gpu uuid"]), (&"nvidia-h200".into(), &"GPU-aa11".into()));
    assert_eq!(
        (&report["targets"]["engine"]["turns"], &report["targets"]["engine"]["cores"]),
        (&"token".into(), &1.into())
    );
    GpuHost::recorded("tpot.p50: { tolerance: 2% }", "ENGINE: casts", "").json("check").verdict("regression");
}

#[test]
fn a_cuda_graph_moves_to_request_turns_after_its_first_round_and_keeps_that() {
    let host = GpuHost::recorded("tpot.p50: { tolerance: 2% }", "ENGINE: graph", "SLOWER: 1.05");
    let run = host.json("check --records ..").verdict("regression").says("its tokens come steadily");
    let records = host.project.records("../candidate.jsonl");
    assert!(records.iter().any(|record| record["paced"] == true));
    assert!(records.iter().all(|record| record["paced"] != true || record["round"] == 0));
    // One start is for the untimed pass.
    let starts = fs::read(host.project.outside("gpu/starts-b")).unwrap().len() - 1;
    let redone = run.report()["notes"].as_array().unwrap().iter().filter(|note| note["kind"] == "round_redone").count();
    assert_eq!(run.check("chat", "tpot.p50")["rounds"], starts - redone);
}

#[test]
fn sides_that_each_claim_the_card_take_it_in_turn() {
    for (both, why) in [("CLAIM: 1", "ran out of memory"), ("MEMORY_MB: 70000", "do not fit in memory")] {
        let run = GpuHost::recorded("tpot.p50: { tolerance: 50% }", both, "").json("check").verdict("pass").says(why);
        assert_eq!(run.report()["targets"]["engine"]["turns"], "process");
    }
}

#[test]
fn the_card_is_the_one_that_the_worker_is_found_on() {
    let cards = "GPU-aa11 9 700 NVIDIA H200\nGPU-bb22 9 700 NVIDIA H200\nGPU-cc33 8 300 NVIDIA A100\nMIG-dd44 8 300 A100 MIG 1g\n";
    for uuid in ["GPU-bb22", "MIG-dd44"] {
        let host = GpuHost::with_exact_times(cards, &takes(uuid));
        assert_eq!(host.json("profile").exits(0).report()["health"]["gpu uuid"], uuid);
        assert!(host.project.outside(&format!("cargo-latency-gate-{}.lock", uuid.to_lowercase())).exists());
    }

    let host = GpuHost::with_exact_times(cards, "DEVICE=cuda:1");
    host.write("container", "");
    host.project.edit("thresholds.yaml", "worker.sh] }", "worker.sh], env: { CUDA_VISIBLE_DEVICES: 'GPU-b,MIG-dd' } }");
    assert_eq!(host.json("doctor").report()["health"]["gpu uuid"], "GPU-bb22");
    assert_eq!(host.json("profile").exits(0).report()["health"]["gpu uuid"], "MIG-dd44");
}

#[test]
fn a_blessed_gpu_that_has_gone_is_never_replaced_by_the_cpu() {
    let host = GpuHost::with_exact_times(H200, "DEVICE=$(cat $SCRIPTED_GPU/device)");
    host.write("device", "cuda:0");
    host.bless();
    host.write("device", "cpu");
    for words in ["check", "bless", "bless --append"] {
        host.json(words).exits(3).says("it now runs on the CPU");
    }
    for words in ["check", "check --stored", "check --base HEAD"] {
        Run::of(host.command(words).env("CUDA_VISIBLE_DEVICES", "")).exits(3).says("was blessed on a GPU");
    }
    host.project.gate("check").exits(3).says("this machine shows none");

    host.write("fault", VERSION_MISMATCH);
    for words in ["check", "bless", "doctor"] {
        host.json(words).exits(3).says("NVML says");
    }
    host.project.bless();
    host.project.json("check").verdict("pass");
}

#[test]
fn a_gpu_that_is_lost_in_a_round_ends_the_run() {
    let losing = format!("{}; ON_REQUEST='echo {GPU_IS_LOST} >$SCRIPTED_GPU/fault'", takes("GPU-aa11"));
    GpuHost::with_exact_times(H200, &losing).json("profile").exits(3).says("NVML says");
}

#[test]
fn what_comes_and_goes_within_a_round_has_it_redone() {
    for (comes, goes, said) in [
        ("touch throttled", "rm throttled", "the GPU began to throttle"),
        ("echo GPU-aa11 5 >processes/1", "rm processes/1", "another process came to or left the GPU"),
    ] {
        // It stays for many of the watch's pulses, in the first request after the warm-up.
        let visit = format!("(cd $SCRIPTED_GPU; mkdir once 2>/dev/null && {comes} && sleep 1 && {goes})");
        let settings = format!("{}; ON_REQUEST='[ $((served += 1)) = 3 ] && {visit}'", takes("GPU-aa11"));
        GpuHost::with_exact_times(H200, &settings).json("profile").exits(0).says("Round 1 was redone").says(said);
    }
}

#[test]
fn stored_numbers_decide_nothing_under_another_power_limit() {
    let host = GpuHost::with_exact_times(H200, "DEVICE=cuda:0");
    host.bless();
    host.json("check --stored").verdict("pass");
    host.write("cards", &H200.replace("700", "400"));
    host.json("check --stored").verdict("inconclusive").says("power limit changed");
}

const MIXED: &str = "GPU-cc33 8 300 NVIDIA A100\nGPU-aa11 9 700 NVIDIA H200\n";

#[test]
fn the_power_limit_that_counts_is_that_of_the_card_in_use() {
    let cards = |first: u32, second: u32| format!("GPU-aa11 9 {first} NVIDIA H200\nGPU-bb22 9 {second} NVIDIA H200\n");
    let host = GpuHost::with_exact_times(&cards(700, 700), &takes("GPU-bb22"));
    host.bless();
    host.write("cards", &cards(400, 700));
    host.json("check --stored").verdict("pass");
    host.write("cards", &cards(700, 400));
    host.json("check --stored").verdict("inconclusive").says("power limit changed");
}

#[test]
fn sides_on_cards_of_different_models_are_not_compared() {
    let host = GpuHost::with_exact_times(MIXED, &takes("GPU-cc33"));
    host.bless();
    host.project.set(&takes("GPU-aa11"));
    host.json("check").exits(3).says("ran on NVIDIA A100 and then on NVIDIA H200");
}

#[test]
fn a_baseline_that_the_first_release_named_after_another_card_still_judges() {
    let host = GpuHost::with_exact_times(MIXED, "DEVICE=cuda:0");
    Run::of(host.command("bless").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID")).exits(0);
    assert!(host.json("check").verdict("pass").has_note("other_testbed"));

    host.project.edit("baselines/nvidia-a100.json", "process_usage", "unknown");
    host.json("check --stored").verdict("pass");
    host.project.set("DEVICE=cuda:0 GAP=20");
    host.json("check --stored").verdict("regression");
}

#[test]
fn a_baseline_of_the_cpu_does_not_stand_in_for_a_gpu_that_has_gone() {
    let host = GpuHost::with_exact_times(H200, "DEVICE=$(cat $SCRIPTED_GPU/device || echo cpu)");
    host.write("device", "cuda:0");
    host.bless();
    host.project.bless();
    host.write("device", "cpu");
    let hidden = |words| Run::of(host.command(words).env("CUDA_VISIBLE_DEVICES", ""));
    hidden("check").exits(3).says("was blessed on a GPU").says("`--testbed` of its own");
    hidden("bless --testbed spare").exits(0);
    hidden("check --testbed spare").passes();
    host.write("fault", VERSION_MISMATCH);
    host.json("check").exits(3).says("NVML says");
}

#[test]
fn a_target_that_does_not_name_its_device_needs_a_gpu_only_if_it_was_seen_on_one() {
    for (settings, code) in [(String::new(), 0), (takes("GPU-aa11"), 3)] {
        let host = GpuHost::with_exact_times(H200, &format!("{settings}\nDEVICE=endpoint"));
        host.bless();
        host.project.json("check").exits(code);
    }
}

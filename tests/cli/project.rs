//! A scratch repository with a cache, a lock folder and a home of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use serde_json::Value;
use tempfile::TempDir;

pub const BASELINE: &str = "baselines/lab.json";

pub const CONFIG: &str = "\
version: 1
testbed: lab
measure: { probe: false, rounds: 6 }
targets:
  engine: { command: [sh, worker.sh] }
scenarios:
  chat:
    target: engine
    prompts: { tokens: [8] }
    output_tokens: 4
    requests: 2
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5% }
";

/// For tests of intervals and rounds, which depend on whether the sides share a core.
pub fn on_one_core() -> String {
    CONFIG.replace("probe: false", "probe: false, cores: 1")
}

pub const ROUTE: &str = "\
routes:
  answer:
    graph: { sequence: [{ call: chat }, { call: chat }] }
    checks:
      total.p95: { tolerance: 10% }
";

pub struct Project {
    pub root: PathBuf,
    scratch: Rc<TempDir>,
}

impl Project {
    pub fn empty() -> Self {
        let scratch = Rc::new(TempDir::new().unwrap());
        let root = scratch.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        Self { root, scratch }
    }

    /// The worker and the config, committed.
    pub fn with(config: &str) -> Self {
        let project = Self::empty();
        project.git("init --quiet --initial-branch=main");
        project.write("worker.sh", include_str!("../fixtures/worker.sh"));
        project.set("");
        project.write("thresholds.yaml", config);
        project.commit();
        project
    }

    pub fn blessed(config: &str) -> Self {
        let project = Self::with(config);
        project.bless();
        project
    }

    /// `model/weights` sets the worker's speed.
    pub fn blessed_with_ignored_weights() -> Self {
        let project = Self::with(&CONFIG.replace("worker.sh]", "worker.sh], weights: [model]"));
        project.write(".gitignore", "model");
        project.write("model/weights", "GAP=10");
        project.set(". ./model/weights");
        project.commit();
        project.bless();
        project
    }

    pub fn bless(&self) {
        self.gate("bless").exits(0);
        self.commit();
    }

    pub fn clone(&self, name: &str, options: &str) -> Self {
        let root = self.outside(name);
        self.git(&format!("clone --quiet {options} file://{} {}", self.root.display(), root.display()));
        Self { root, scratch: Rc::clone(&self.scratch) }
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.root.with_file_name(name)
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &(impl AsRef<[u8]> + ?Sized)) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// By a child, since a file that any thread's fork holds open for writing cannot be run.
    pub fn write_program(&self, path: &str, text: &str) {
        let source = format!("{path}.source");
        self.write(&source, text);
        Run::of(&mut self.command("install", &format!("-m 755 {source} {path}"))).exits(0);
        fs::remove_file(self.root.join(source)).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn records(&self, path: &str) -> Vec<Value> {
        self.read(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} has no {from}");
        self.write(path, &text.replace(from, to));
    }

    /// Changes the worker's "code".
    pub fn set(&self, settings: &str) {
        self.write("settings.sh", settings);
    }

    pub fn commit(&self) -> String {
        self.git("add --all");
        self.git("commit --quiet --allow-empty --message=change");
        self.git("rev-parse HEAD")
    }

    pub fn git(&self, words: &str) -> String {
        let output = self.command("git", words).output().unwrap();
        assert!(output.status.success(), "git {words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.root).env_clear();
        let kept = |name: &str| ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME", "LD_LIBRARY_PATH"].contains(&name);
        command.envs(std::env::vars().filter(|(name, _)| kept(name)));
        let git_config = self.outside("gitconfig");
        fs::write(&git_config, "[user]\nname = test\nemail = test@example.com\n[protocol.file]\nallow = always\n")
            .unwrap();
        command.env("GIT_CONFIG_GLOBAL", git_config).env("GIT_CONFIG_NOSYSTEM", "1").env("CUDA_VISIBLE_DEVICES", "");
        command.env("LATENCY_GATE_CACHE", self.outside("cache")).env("LATENCY_GATE_LOCK_DIR", self.scratch.path());
        // A hypervisor that steals time would have rounds redone, and tests count them.
        command.env("LATENCY_GATE_COUNTERS", self.scratch.path());
        command.env("HF_HOME", self.outside("hub")).env("HF_HUB_OFFLINE", "1").env("LOG", self.outside("log"));
        command
    }

    pub fn gate_command(&self, words: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_cargo-latency-gate"), words)
    }

    pub fn gate(&self, words: &str) -> Run {
        Run::of(&mut self.gate_command(words))
    }

    /// With the report as JSON.
    pub fn json(&self, words: &str) -> Run {
        self.gate(&format!("{words} --message-format json"))
    }

    /// What the workers did since the last call, a line each.
    pub fn take_log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.outside("log")).unwrap_or_default();
        let _ = fs::remove_file(self.outside("log"));
        log.lines().map(str::to_owned).collect()
    }
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("stack backtrace") && output.status.code() != Some(101), "{stderr}");
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}\n{}", self.stdout, self.stderr))
    }

    /// The exit code must be the one that goes with the verdict.
    #[track_caller]
    pub fn verdict(self, verdict: &str) -> Self {
        assert_eq!(self.report()["verdict"], verdict, "{}\n{}", self.stdout, self.stderr);
        self.exits(match verdict {
            "regression" => 1,
            "error" => 3,
            _ => 0,
        })
    }

    /// For real timings, whose verdict is not for a test to say.
    #[track_caller]
    pub fn has_a_verdict(self) -> Self {
        let verdict = self.report()["verdict"].as_str().unwrap().to_owned();
        assert_ne!(verdict, "error", "{}", self.stderr);
        self.verdict(&verdict)
    }

    /// For the report that people read.
    #[track_caller]
    pub fn passes(self) -> Self {
        assert!(self.stdout.starts_with("Pass: "), "{}\n{}", self.stdout, self.stderr);
        self.exits(0)
    }

    #[track_caller]
    pub fn check(&self, subject: &str, name: &str) -> Value {
        let report = self.report();
        let found = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["subject"] == subject && check["check"] == name);
        found.unwrap_or_else(|| panic!("no {subject} {name} in {}", self.stdout)).clone()
    }

    /// In percent, to one decimal.
    #[track_caller]
    pub fn change(&self, subject: &str, name: &str) -> f64 {
        percent(&self.check(subject, name)["change"])
    }

    pub fn has_note(&self, kind: &str) -> bool {
        self.report()["notes"].as_array().unwrap().iter().any(|note| note["kind"] == kind)
    }
}

#[track_caller]
pub fn percent(estimate: &Value) -> f64 {
    (estimate["value"].as_f64().unwrap() * 1000.0).round() / 10.0
}

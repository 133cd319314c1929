//! One build, by the `cargo run` or `cargo bench` that would start the program.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use cargo_metadata::{Artifact, Message, Package};
use latency_gate_core::plan::{CargoTarget, ProgramKind};

use super::runner::{self, Given};
use crate::error::{Error, Result};
use crate::target::{Site, build};

/// One program to build, and where.
pub struct Job<'a> {
    pub target: &'a CargoTarget,
    pub cargo: &'a dyn Fn(&str) -> Command,
    pub package: &'a Package,
    pub kind: ProgramKind,
    pub name: &'a str,
    pub target_dir: &'a Path,
    pub site: Site<'a>,
}

/// What cargo said while it built.
pub struct Output {
    pub artifacts: Vec<Artifact>,
    /// What it would set for the program.
    pub variables: BTreeMap<String, String>,
}

impl Output {
    pub fn local_artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.artifacts.iter().filter(|artifact| artifact.package_id.repr.starts_with("path+"))
    }
}

impl Job<'_> {
    /// `host` is the compiler's own target.
    pub fn build(&self, host: &str) -> Result<Output> {
        let mut command = (self.cargo)(if self.kind == ProgramKind::Bench { "bench" } else { "run" });
        let _runner = runner::set(&mut command, host, self.site)?;
        if anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never {
            command.arg("--color=always");
        }
        command.args(["--locked", "--message-format=json-render-diagnostics", "--profile", &self.target.profile]);
        command.args(["--package", &self.package.id.repr, &format!("--{}", self.kind.name()), self.name]);
        command.arg("--target-dir").arg(self.target_dir).env("CARGO_BUILD_BUILD_DIR", self.target_dir);
        command.args(self.target.features.iter().map(|feature| format!("--features={feature}")));
        command.args((!self.target.default_features).then_some("--no-default-features"));

        let shown = format!("cargo's build of {}", self.package.name);
        let next_step = "fix the compiler's errors in the log; Cargo.lock must be committed and up to date";
        let lines = build::run(&mut command, &shown, next_step, self.site, |line| line.starts_with('{'))?;
        let given = lines.iter().rev().find_map(|line| serde_json::from_str::<Given>(line).ok()).ok_or_else(|| {
            Error::input(format!("cargo did not let the gate start `{}`", self.name))
                .next("name a bin, bench or example with a `main`, for a target that has no `runner` of its own")
        })?;
        let artifact = |line: &String| match serde_json::from_str(line) {
            Ok(Message::CompilerArtifact(artifact)) => Some(artifact),
            _ => None,
        };
        Ok(Output { artifacts: lines.iter().filter_map(artifact).collect(), variables: given.by_cargo(&command) })
    }

    pub fn executable<'a>(&self, artifacts: &'a [Artifact]) -> Result<&'a Path> {
        let is_wanted = |artifact: &&Artifact| {
            artifact.target.name == self.name && artifact.target.is_kind(self.kind.name().into())
        };
        let found =
            artifacts.iter().filter(is_wanted).find_map(|artifact| Some((artifact, artifact.executable.as_ref()?)));
        let (artifact, executable) = found.ok_or_else(|| {
            Error::input(format!("`{}` is not a program", self.name)).next("name a bin, bench or example with a `main`")
        })?;
        if artifact.profile.opt_level == "0" {
            return Err(Error::input(format!(
                "the profile `{}` builds `{}` unoptimised, so its timings would mean nothing",
                self.target.profile, self.name
            ))
            .next("use `profile: release`, or give the profile an `opt-level` above 0"));
        }
        Ok(executable.as_std_path())
    }
}

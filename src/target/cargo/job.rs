//! One `cargo build`.

use std::io::{BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use cargo_metadata::{Artifact, Message, Package};
use latency_gate_core::plan::{CargoTarget, ProgramKind};

use crate::error::{Error, Result};
use crate::process::Group;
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
#[derive(Default)]
pub struct Output {
    pub artifacts: Vec<Artifact>,
    /// Where build scripts told the linker to look, such as `native=/some/folder`.
    pub linked_paths: Vec<String>,
}

impl Output {
    fn read(pipe: impl Read) -> Self {
        let mut output = Self::default();
        for message in Message::parse_stream(BufReader::new(pipe)).map_while(std::io::Result::ok) {
            match message {
                Message::CompilerArtifact(artifact) => output.artifacts.push(artifact),
                Message::BuildScriptExecuted(script) => {
                    output.linked_paths.extend(script.linked_paths.into_iter().map(String::from));
                }
                _ => {}
            }
        }
        output
    }

    pub fn local_artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.artifacts.iter().filter(|artifact| artifact.package_id.repr.starts_with("path+"))
    }
}

impl Job<'_> {
    pub fn build(&self) -> Result<Output> {
        let mut command = (self.cargo)("build");
        command.args(["--locked", "--message-format=json-render-diagnostics", "--profile", &self.target.profile]);
        command.args(["--package", &self.package.id.repr, &format!("--{}", self.kind.name()), self.name]);
        command.arg("--target-dir").arg(self.target_dir).env("CARGO_BUILD_BUILD_DIR", self.target_dir);
        command.args(self.target.features.iter().map(|feature| format!("--features={feature}")));
        command.args((!self.target.default_features).then_some("--no-default-features"));

        let failed = |cause: &dyn std::fmt::Display| {
            Error::measure(format!("`cargo build --locked` of {} failed ({cause})", self.package.name))
                .next("fix the errors above; Cargo.lock must be committed and up to date")
        };
        let mut group = Group::spawn(command.stdout(Stdio::piped())).map_err(|error| failed(&error))?;
        let pipe = group.leader.stdout.take();
        let reader = std::thread::spawn(|| pipe.map(Output::read));
        match build::finish(group, &format!("`cargo build` of {}", self.package.name), self.site)? {
            status if status.success() => Ok(reader.join().ok().flatten().unwrap_or_default()),
            status => Err(failed(&status)),
        }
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

//! The `cargo` target: a bin, bench or example of the user's crate, built on each side.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand, Package};
use latency_gate_core::note::Note;
use latency_gate_core::plan::{CargoTarget, ProgramKind, Target};

use super::{Prepared, Site, localize, seed};
use crate::error::{Error, Result};
use crate::process::{self, Group};
use crate::{console, files};

/// What a finished build leaves for the other side's to start from.
#[derive(Debug, Clone)]
pub struct Build {
    pub target_dir: PathBuf,
    pub executable: PathBuf,
    /// The folder that cargo ran in.
    pub folder: PathBuf,
    /// Path dependencies outside the repository.
    pub outside: BTreeSet<PathBuf>,
}

/// One program to build, and where.
struct Job<'a> {
    target: &'a CargoTarget,
    cargo: &'a dyn Fn(&str) -> Command,
    package: &'a Package,
    kind: ProgramKind,
    name: &'a str,
    target_dir: &'a Path,
}

pub fn prepare(target: &CargoTarget, site: Site, prepared: &mut Prepared) -> Result<()> {
    let manifest =
        target.manifest_path.as_ref().map(|path| localize::text(&path.to_string_lossy(), site, &mut prepared.notes));
    let manifest = manifest.map(|path| files::normalize(&site.folder.join(path)));
    // Cargo and rustup look for their settings from the current folder, not from the manifest's.
    let folder = manifest.as_ref().and_then(|manifest| manifest.parent()).unwrap_or(site.folder);
    let env = prepared.launch.env.clone();
    let cargo = |subcommand: &str| {
        let mut command = process::command("cargo", folder);
        command.arg(subcommand).envs(&env);
        command
    };
    if let (Some(checkout), Some(build)) = (site.checkout, site.working_build) {
        build.outside.iter().try_for_each(|path| checkout.link_outside(path))?;
    }
    let metadata = metadata(cargo("metadata"), folder)?;
    let package = choose_package(&metadata, target, folder)?;
    let (kind, name) = choose_program(package, target)?;

    let tree = site
        .checkout
        .map(|checkout| checkout.root.as_path())
        .or(site.repository)
        .unwrap_or(metadata.workspace_root.as_ref());
    let declared = metadata
        .packages
        .iter()
        .flat_map(|package| &package.dependencies)
        .filter_map(|dependency| dependency.path.clone());
    let mut outside: BTreeSet<PathBuf> = declared.map(PathBuf::from).filter(|path| !path.starts_with(tree)).collect();
    let target_dir = match site.checkout {
        Some(checkout) => {
            outside.iter().try_for_each(|path| checkout.link_outside(&checkout.original(path)))?;
            checkout.target_dir()
        }
        None => working_target_dir(&metadata, tree),
    };

    let side = site.checkout.map_or("the working tree".into(), |checkout| checkout.short_commit());
    console::status("Building", format!("{} `{name}` of {} at {side}", kind.name(), package.name));
    let job = Job { target, cargo: &cargo, package, kind, name, target_dir: &target_dir };
    let is_local = |artifact: &&Artifact| artifact.package_id.repr.starts_with("path+");
    let seeded = seed::from_working_build(site, folder, &target_dir);
    let mut artifacts = job.build()?;
    if seeded
        && artifacts.iter().filter(is_local).any(|artifact| artifact.fresh && artifact.manifest_path.starts_with(tree))
    {
        // Cargo took the other side's compiled code for this side's.
        std::fs::remove_dir_all(&target_dir).map_err(|error| Error::writing(&target_dir, error))?;
        artifacts = job.build()?;
    }
    let built = artifacts.iter().filter(is_local).filter_map(|artifact| artifact.manifest_path.parent());
    outside.extend(built.map(PathBuf::from).filter(|path| !path.starts_with(tree)));
    let executable = keep(job.executable(&artifacts)?, &prepared.pinned.target)?;

    for path in &outside {
        let path = site.checkout.map_or(path.clone(), |checkout| checkout.original(path));
        prepared.notes.push(Note::OutsideDependency { path: path.display().to_string() });
    }
    let launch = &mut prepared.launch;
    launch.env.insert(
        "CARGO_MANIFEST_DIR".into(),
        package.manifest_path.parent().map(ToString::to_string).unwrap_or_default(),
    );
    launch.description = format!("{} {name} of {}", kind.name(), package.name);
    launch.binary_hash = Some(files::hash_path(&executable)?);
    launch.program.clone_from(&executable);
    launch.args = localize::words(&target.args, site, &mut prepared.notes);
    prepared.build = Some(Build { target_dir, executable, folder: folder.to_owned(), outside });
    Ok(())
}

/// The workspace around `folder`, from a prepared `cargo metadata` command.
pub fn metadata(mut command: Command, folder: &Path) -> Result<Metadata> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::measure(format!("cargo cannot read the project in {}: {cause}", folder.display()))
            .next("check that cargo is installed and that the target's `manifest_path` leads to a Cargo.toml")
    };
    let output = command.args(["--no-deps", "--format-version=1"]).output().map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: ")));
    }
    MetadataCommand::parse(String::from_utf8_lossy(&output.stdout)).map_err(|error| failed(&error))
}

/// The user's own, unless other checkouts may share it: cargo would then take their binaries for fresh.
fn working_target_dir(metadata: &Metadata, tree: &Path) -> PathBuf {
    let configured = metadata.target_directory.as_std_path();
    match configured.starts_with(tree) {
        true => configured.to_owned(),
        false => configured.join("latency-gate").join(files::hash_bytes(metadata.workspace_root.as_str())),
    }
}

fn choose_package<'a>(metadata: &'a Metadata, target: &CargoTarget, folder: &Path) -> Result<&'a Package> {
    let having_program = || {
        let (kind, name) = target.program.as_ref()?;
        only(metadata.packages.iter().filter(|package| programs(package, *kind).any(|program| program == name)))
    };
    let found = match &target.package {
        Some(name) => metadata.packages.iter().find(|package| package.name == *name),
        None => having_program().or_else(|| package_in(metadata, folder)).or_else(|| only(metadata.packages.iter())),
    };
    found.ok_or_else(|| {
        let names: Vec<&str> = metadata.packages.iter().map(|package| package.name.as_str()).collect();
        let cause = target
            .package
            .as_ref()
            .map_or("the workspace has several packages".into(), |name| format!("there is no package `{name}`"));
        Error::input(cause).next(format!("set the target's `package` to one of: {}", names.join(", ")))
    })
}

/// The package whose manifest is in `folder`.
pub fn package_in<'a>(metadata: &'a Metadata, folder: &Path) -> Option<&'a Package> {
    metadata.packages.iter().find(|package| package.manifest_path.parent().is_some_and(|parent| parent == folder))
}

fn choose_program<'a>(package: &'a Package, target: &CargoTarget) -> Result<(ProgramKind, &'a str)> {
    let found = match &target.program {
        Some((kind, name)) => programs(package, *kind).find(|program| program == name).map(|name| (*kind, name)),
        None => only(programs(package, ProgramKind::Bin)).map(|name| (ProgramKind::Bin, name)),
    };
    found.ok_or_else(|| {
        let of_kind = |kind: ProgramKind| programs(package, kind).map(move |name| format!("`{}: {name}`", kind.name()));
        let all: Vec<String> =
            [ProgramKind::Bin, ProgramKind::Bench, ProgramKind::Example].into_iter().flat_map(of_kind).collect();
        let wanted =
            target.program.as_ref().map_or("single bin".into(), |(kind, name)| format!("{} `{name}`", kind.name()));
        let next_step = if all.is_empty() {
            "add one that calls `latency_gate_harness::serve`".into()
        } else {
            format!("use one of {}", all.join(", "))
        };
        Error::input(format!("the package {} has no {wanted}", package.name)).next(next_step)
    })
}

fn programs(package: &Package, kind: ProgramKind) -> impl Iterator<Item = &str> {
    package.targets.iter().filter(move |target| target.is_kind(kind.name().into())).map(|target| target.name.as_str())
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    match (items.next(), items.next()) {
        (Some(only), None) => Some(only),
        _ => None,
    }
}

impl Job<'_> {
    fn build(&self) -> Result<Vec<Artifact>> {
        let mut command = (self.cargo)("build");
        command.args(["--locked", "--message-format=json-render-diagnostics", "--profile", &self.target.profile]);
        command.args(["--package", &self.package.id.repr, &format!("--{}", self.kind.name()), self.name]);
        command.arg("--target-dir").arg(self.target_dir).env("CARGO_BUILD_BUILD_DIR", self.target_dir);
        command.args(self.target.features.iter().map(|feature| format!("--features={feature}")));
        command.args((!self.target.default_features).then_some("--no-default-features"));

        let failed = |cause: &dyn std::fmt::Display| {
            Error::measure(format!("`cargo build --locked` of {} failed ({cause})", self.package.name))
                .next("mend the errors above; Cargo.lock must be committed and up to date")
        };
        let mut group = Group::spawn(command.stdout(Stdio::piped())).map_err(|error| failed(&error))?;
        let messages =
            group.leader.stdout.take().into_iter().flat_map(|stdout| Message::parse_stream(BufReader::new(stdout)));
        let artifact = |message| if let Message::CompilerArtifact(artifact) = message { Some(artifact) } else { None };
        let artifacts = messages.map_while(std::io::Result::ok).filter_map(artifact).collect();
        match group.leader.wait().map_err(|error| failed(&error))? {
            status if status.success() => Ok(artifacts),
            status => Err(failed(&status)),
        }
    }

    fn executable<'a>(&self, artifacts: &'a [Artifact]) -> Result<&'a Path> {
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

/// Gives the binary a name of its own: building another target, with other features say, replaces cargo's.
fn keep(executable: &Path, target: &Target) -> Result<PathBuf> {
    let kept = executable.with_file_name(format!("latency-gate-{}", files::hash_bytes(format!("{target:?}"))));
    let _ = std::fs::remove_file(&kept);
    let link = std::fs::hard_link(executable, &kept).or_else(|_| std::fs::copy(executable, &kept).map(drop));
    link.map_err(|error| Error::writing(&kept, error))?;
    Ok(kept)
}

//! The `cargo` target: a bin, bench or example of the user's crate, built on each side.

mod built_from;
mod choose;
mod graft;
mod job;
mod outside;
mod overlooked;
pub mod runner;
mod seed;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use built_from::BuiltFrom;
use cargo_metadata::{Metadata, MetadataCommand, Package};
pub use choose::package_in;
pub use graft::HARNESS;
use job::Job;
use latency_gate_core::plan::{CargoTarget, ProgramKind, Target, TargetKind};
pub use overlooked::touch_what_cargo_may_overlook;
pub use seed::seed;

use super::{Prepared, Site, build, inventory, localize, toolchain};
use crate::error::{Error, Result};
use crate::{console, files, process};

/// A target's program, as the working tree has it.
pub struct Program {
    package: Package,
    workspace: PathBuf,
    kind: ProgramKind,
    name: String,
    /// Where cargo runs.
    folder: PathBuf,
    /// Where the user's own builds go.
    target_dir: PathBuf,
    profile_folder: String,
}

impl Program {
    /// `None` for another kind of target, and for one whose own build will say what is wrong with it.
    pub fn of(target: &Target, site: Site) -> Option<Self> {
        let TargetKind::Cargo(cargo) = &target.kind else { return None };
        let folder = folder_of(target, site);
        let metadata = metadata(cargo_in(&folder, "metadata"), &folder).ok()?;
        let package = choose::package(&metadata, cargo, &folder).ok()?;
        let (kind, name) = choose::program(package, cargo).ok()?;
        let own = working_target_dir(&metadata, site.tree()?);
        Some(Self {
            package: package.clone(),
            workspace: metadata.workspace_root.clone().into(),
            kind,
            name: name.to_owned(),
            folder,
            target_dir: if own.exists() { own } else { metadata.target_directory.clone().into() },
            profile_folder: match cargo.profile.as_str() {
                "bench" => "release".into(),
                "dev" | "test" => "debug".into(),
                other => other.into(),
            },
        })
    }
}

fn cargo_in(folder: &Path, subcommand: &str) -> Command {
    let mut command = process::command("cargo", folder);
    command.arg(subcommand);
    command
}

/// Where a target's cargo runs: it and rustup look for their settings from the current folder, not the manifest's.
pub fn folder_of(target: &Target, site: Site) -> PathBuf {
    let TargetKind::Cargo(CargoTarget { manifest_path: Some(manifest), .. }) = &target.kind else {
        return site.folder.to_owned();
    };
    let manifest = files::normalize(&site.folder.join(localize::text(&manifest.to_string_lossy(), site)));
    manifest.parent().unwrap_or(site.folder).to_owned()
}

pub fn prepare(target: &CargoTarget, site: Site, prepared: &mut Prepared) -> Result<()> {
    let folder = &folder_of(&prepared.pinned.target, site);
    let launch = prepared.launch.clone();
    let cargo = |subcommand: &str| {
        let mut command = cargo_in(folder, subcommand);
        launch.enclose(&mut command);
        command
    };
    if let (Some(checkout), Some(program)) = (site.checkout, site.working_program) {
        prepared.lent_entries = graft::graft(program, checkout, cargo("update"))?;
    }
    let metadata = metadata(cargo("metadata"), folder)?;
    let package = choose::package(&metadata, target, folder)?;
    let (kind, name) = choose::program(package, target)?;

    console::status("Building", format!("{} `{name}` of {} at {}", kind.name(), package.name, site.name()));
    let tree = site.tree().unwrap_or(metadata.workspace_root.as_ref());
    let target_dir =
        site.checkout.map_or_else(|| working_target_dir(&metadata, tree), |checkout| checkout.target_dir());
    let job = Job { target, cargo: &cargo, package, kind, name, target_dir: &target_dir, site };
    let output = job.build(&toolchain::ask_rustc("--print=host-tuple", folder, &launch.env).unwrap_or_default())?;
    let program = job.executable(&output.artifacts)?;
    let executable = keep(program, &prepared.pinned.target)?;

    let mut outside = BTreeSet::new();
    for artifact in output.local_artifacts() {
        let resolve = |path: &Path| site.checkout.map_or(path.to_owned(), |checkout| checkout.resolve(path));
        let Some(package) = artifact.manifest_path.parent().map(|folder| resolve(folder.as_ref())) else { continue };
        match site.checkout {
            // By an absolute path or a link, a checkout's package can also stand in the working tree.
            Some(checkout) if package.starts_with(&checkout.working_tree) && checkout.commit.is_some() => {
                return Err(build::uses_the_working_tree(checkout, artifact.target.src_path.as_ref()));
            }
            _ if package.starts_with(tree) || site.repository.is_some_and(|root| package.starts_with(root)) => {}
            _ => drop(outside.insert(package)),
        }
    }
    outside::pin(&outside, site, prepared)?;

    let launch = &mut prepared.launch;
    launch.toolchain = toolchain::ask_rustc("--version", folder, &launch.env);
    launch.built_from = BuiltFrom::of(output.local_artifacts(), program, metadata.workspace_root.as_ref());
    launch.env.extend(output.variables);
    tree.clone_into(&mut launch.tree);
    inventory::add_build(launch, metadata.workspace_root.as_ref(), &output.artifacts);
    launch.description = format!("{} {name} of {}", kind.name(), package.name);
    launch.binary_hash = Some(files::hash_path(&executable)?);
    launch.program = executable;
    launch.args = localize::words(&target.args, site);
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

/// Gives the binary a name of its own: building another target, with other features say, replaces cargo's.
fn keep(executable: &Path, target: &Target) -> Result<PathBuf> {
    let kept = executable.with_file_name(format!("latency-gate-{}", files::hash_bytes(format!("{target:?}"))));
    let _ = std::fs::remove_file(&kept);
    let link = std::fs::hard_link(executable, &kept).or_else(|_| std::fs::copy(executable, &kept).map(drop));
    link.map_err(|error| Error::writing(&kept, error))?;
    Ok(kept)
}

//! The `cargo` target: a bin, bench or example of the user's crate, built on each side.

mod choose;
mod graft;
mod job;
mod library_path;
mod seed;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::{Metadata, MetadataCommand};
pub use choose::package_in;
pub use graft::{HARNESS, Program};
use job::Job;
use latency_gate_core::note::Note;
use latency_gate_core::plan::{CargoTarget, Target, TargetKind};

use super::{Prepared, Site, inventory, localize, toolchain};
use crate::error::{Error, Result};
use crate::{console, files, process};

/// What a finished build leaves for the other side's to start from.
#[derive(Debug, Clone)]
pub struct Build {
    pub target_dir: PathBuf,
    pub executable: PathBuf,
    /// The folder that cargo ran in.
    pub folder: PathBuf,
    /// Path dependencies outside the repository.
    pub outside: BTreeSet<PathBuf>,
    pub program: Program,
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
        let mut command = process::command("cargo", folder);
        launch.enclose(command.arg(subcommand));
        command
    };
    if let (Some(checkout), Some(build)) = (site.checkout, site.working_build) {
        build.outside.iter().try_for_each(|path| checkout.lend_outside(path))?;
        prepared.lent_entries = graft::graft(&build.program, checkout, site.lent, cargo("update"))?;
    }
    let metadata = metadata(cargo("metadata"), folder)?;
    let package = choose::package(&metadata, target, folder)?;
    let (kind, name) = choose::program(package, target)?;

    let tree = site.tree().unwrap_or(metadata.workspace_root.as_ref());
    let declared = metadata
        .packages
        .iter()
        .flat_map(|package| &package.dependencies)
        .filter_map(|dependency| dependency.path.clone());
    let mut outside: BTreeSet<PathBuf> = declared.map(PathBuf::from).filter(|path| !path.starts_with(tree)).collect();
    let target_dir = match site.checkout {
        Some(checkout) => {
            outside.iter().try_for_each(|path| checkout.lend_outside(&checkout.original(path)))?;
            checkout.target_dir()
        }
        None => working_target_dir(&metadata, tree),
    };

    let side = site.checkout.map_or("the working tree".into(), |checkout| checkout.short_commit());
    console::status("Building", format!("{} `{name}` of {} at {side}", kind.name(), package.name));
    let job = Job { target, cargo: &cargo, package, kind, name, target_dir: &target_dir, site };
    let seeded = seed::from_working_build(site, folder, &target_dir);
    let mut output = job.build()?;
    // By an absolute path or a link, a checkout's package can also stand in the working tree.
    let in_working_tree = |path: &Path| site.repository.is_some_and(|root| is_under(path, root));
    let is_own = |path: &Path| path.starts_with(tree) || in_working_tree(path);
    if seeded && output.local_artifacts().any(|artifact| artifact.fresh && is_own(artifact.manifest_path.as_ref())) {
        // Cargo took the other side's compiled code for this side's.
        std::fs::remove_dir_all(&target_dir).map_err(|error| Error::writing(&target_dir, error))?;
        output = job.build()?;
    }
    outside.extend(output.local_artifacts().filter_map(|artifact| artifact.manifest_path.parent()).map(PathBuf::from));
    outside.retain(|path| !is_own(path));
    if let Some(checkout) = site.checkout.filter(|checkout| !checkout.isolation.is_in_force()) {
        let sources = output.local_artifacts().map(|artifact| artifact.target.src_path.as_std_path());
        prepared.trespasses.extend(sources.filter_map(|source| checkout.trespass(source)));
    }
    let executable = keep(job.executable(&output.artifacts)?, &prepared.pinned.target)?;

    for path in &outside {
        let path = site.checkout.map_or(path.clone(), |checkout| checkout.original(path));
        prepared.notes.push(Note::OutsideDependency { path: path.display().to_string() });
    }
    let launch = &mut prepared.launch;
    launch.env.insert(
        "CARGO_MANIFEST_DIR".into(),
        package.manifest_path.parent().map(ToString::to_string).unwrap_or_default(),
    );
    launch.toolchain = toolchain::ask_rustc("--version", folder, &launch.env);
    tree.clone_into(&mut launch.tree);
    inventory::add_build(launch, metadata.workspace_root.as_ref(), &output.artifacts);
    library_path::set(launch, &output.linked_paths, &executable, &target_dir, folder);
    launch.description = format!("{} {name} of {}", kind.name(), package.name);
    launch.binary_hash = Some(files::hash_path(&executable)?);
    launch.program.clone_from(&executable);
    launch.args = localize::words(&target.args, site);
    let workspace = metadata.workspace_root.clone().into();
    let program = Program { package: package.clone(), workspace, kind, name: name.to_owned() };
    prepared.build = Some(Build { target_dir, executable, folder: folder.to_owned(), outside, program });
    Ok(())
}

fn is_under(path: &Path, root: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real.starts_with(root))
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

/// Such as `target/release`, wherever under it cargo puts a bench.
fn profile_dir<'a>(executable: &'a Path, target_dir: &Path) -> Option<&'a Path> {
    let inside = executable.ancestors().take_while(|folder| *folder != target_dir);
    inside.filter(|folder| folder.join("build").is_dir()).last()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profiles_folder_is_found_in_both_of_cargos_layouts() {
        for program in ["release/engine", "release/deps/latency-1a", "release/build/build/1a/out/latency"] {
            let target = tempfile::tempdir().unwrap();
            let (executable, release) = (target.path().join(program), target.path().join("release"));
            std::fs::create_dir_all(executable.parent().unwrap()).unwrap();
            std::fs::create_dir_all(release.join("build")).unwrap();
            assert_eq!(profile_dir(&executable, target.path()), Some(release.as_path()));
        }
    }
}

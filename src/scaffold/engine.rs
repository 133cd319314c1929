//! A package of the user's, and what makes it a target.

use std::path::{Path, PathBuf};

use cargo_metadata::{Metadata, Package};

use super::{NewFile, fill, harness, scalar, weights_key};
use crate::error::{Error, Result};
use crate::target::cargo::{self, HARNESS};
use crate::{files, process, text};

/// A package that depends on a crate of one of these families runs a model.
const FRAMEWORKS: [&str; 9] =
    ["candle", "burn", "tch", "ort", "tract", "mistralrs", "llama-cpp", "llama_cpp", "kalosm"];
const HTTP_SERVERS: [&str; 8] = ["axum", "actix-web", "warp", "rocket", "poem", "salvo", "tide", "tiny_http"];
const BENCH: &str = "latency";

pub struct Engine {
    package: Package,
    workspace: PathBuf,
    /// The command that runs a program of its workspace which serves HTTP.
    server: Option<String>,
}

impl Engine {
    /// The package that is `named`, or else the one that runs a model. Where it `may_guess`, that needs no known framework.
    pub fn find(
        named: Option<&str>,
        manifest: Option<&Path>,
        config_folder: &Path,
        may_guess: bool,
    ) -> Result<Option<Self>> {
        let manifest = manifest.and_then(|manifest| manifest.canonicalize().ok());
        let existing = config_folder.ancestors().find(|folder| folder.exists()).unwrap_or(config_folder);
        let folder = manifest.as_deref().and_then(Path::parent).unwrap_or(existing);
        if named.is_none() && !folder.ancestors().any(|folder| folder.join("Cargo.toml").exists()) {
            return Ok(None);
        }
        let mut command = process::command("cargo", folder);
        command.arg("metadata");
        let metadata = cargo::metadata(command, folder).map_err(|error| {
            Error::input(error.cause).next("fix the manifest, or give `--model` to try the gate on a stock model")
        })?;
        let package = match named {
            Some(name) => Some(package_named(&metadata, name)?),
            None => match package_with_a_model(&metadata, folder)? {
                None if may_guess => Some(likeliest_package(&metadata, folder)?),
                found => found,
            },
        };
        Ok(package.map(|package| Self {
            package: package.clone(),
            workspace: metadata.workspace_root.clone().into(),
            server: server_in(&metadata),
        }))
    }

    pub(super) fn offer_of_its_server(&self) -> Option<String> {
        self.server.as_ref().map(|command| {
            format!(
                "This workspace has a server. To gate the engine through it, with no code to write, run \
                 `cargo latency-gate init --force --server '{command} --port {{port}}'` with the options that it needs."
            )
        })
    }

    fn manifest(&self) -> &Path {
        self.package.manifest_path.as_ref()
    }

    fn bench(&self) -> Option<&cargo_metadata::Target> {
        self.package.targets.iter().find(|target| target.is_bench() && target.name == BENCH)
    }

    pub fn worker_file(&self) -> PathBuf {
        let usual = || self.manifest().with_file_name("benches").join("latency.rs");
        self.bench().map_or_else(usual, |bench| bench.src_path.clone().into())
    }

    pub fn lock_file(&self) -> PathBuf {
        self.workspace.join("Cargo.lock")
    }

    pub fn harness_folder(&self) -> PathBuf {
        self.manifest().with_file_name("benches").join(HARNESS)
    }

    fn has_the_harness(&self) -> bool {
        self.package.dependencies.iter().any(|dependency| dependency.name == HARNESS)
    }

    /// Its keys in the config.
    pub(super) fn target(&self, config_folder: &Path, has_a_gpu: bool) -> String {
        let shown = |path: &Path| scalar(&files::relative(path, config_folder).to_string_lossy());
        let mut keys = format!("package: {}, bench: {BENCH}", scalar(&self.package.name));
        if has_a_gpu && self.package.features.contains_key("cuda") {
            keys += ", features: [cuda]";
        }
        if !config_folder.starts_with(&self.workspace) {
            keys += &format!(", manifest_path: {}", shown(self.manifest()));
        }
        let weights = weights_key(config_folder);
        let values = [("KEYS", &*keys), ("WEIGHTS", &weights), ("WORKER", &shown(&self.worker_file()))];
        fill(TARGET, &values)
    }

    /// The scaffold of a worker and a copy of the harness, as far as the package lacks them.
    pub fn files(&self) -> Result<Vec<NewFile>> {
        let mut new_files = Vec::new();
        let worker = self.worker_file();
        if !worker.exists() {
            let text = fill(include_str!("../../templates/latency.rs"), &[("IMPORT", &self.import())]);
            new_files.push(NewFile { path: worker, text });
        } else if !self.has_the_harness() && !files::read_text(&worker)?.contains("latency_gate_harness") {
            return Err(Error::input(format!("{} is another benchmark", files::shown(&worker)))
                .next(format!("rename it, since the gate's worker is to be the bench `{BENCH}`")));
        }
        if !self.has_the_harness() && harness::dependency().is_none() {
            new_files.extend(harness::copy(&self.harness_folder()));
        }
        Ok(new_files)
    }

    fn import(&self) -> String {
        match self.package.targets.iter().find(|target| target.is_lib() || target.is_rlib()) {
            Some(library) => format!("use {}::Engine;", library.name.replace('-', "_")),
            None => "#[path = \"../src/engine.rs\"] mod engine;".into(),
        }
    }

    /// The manifest with the worker's entries at its end, or `None` if it has them.
    pub fn changed_manifest(&self) -> Result<Option<NewFile>> {
        let path = self.manifest().to_owned();
        let before = files::read_text(&path)?;
        let table: toml::Table = before.parse().map_err(|error| Error::reading(&path, error))?;
        let mut benches = table.get("bench").and_then(toml::Value::as_array).into_iter().flatten();
        let mut entries = String::new();
        if !benches.any(|bench| bench.get("name").and_then(toml::Value::as_str) == Some(BENCH)) {
            entries += &format!("\n[[bench]]\nname = \"{BENCH}\"\nharness = false\n");
        }
        if !self.has_the_harness() {
            let source = harness::dependency().unwrap_or_else(|| format!("path = \"benches/{HARNESS}\""));
            entries += &format!("\n[dev-dependencies.{HARNESS}]\n{source}\n");
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let line_end = if before.contains("\r\n") { "\r\n" } else { "\n" };
        let text = format!("{}{line_end}{}", before.trim_end(), entries.replace('\n', line_end));
        if text.parse::<toml::Table>().is_err() {
            return Err(Error::input(format!("the worker's entries do not fit at the end of {}", files::shown(&path)))
                .next("write its `bench` and `dev-dependencies` as tables with headers, and run `init` again"));
        }
        Ok(Some(NewFile { path, text }))
    }
}

fn server_in(metadata: &Metadata) -> Option<String> {
    let serves = |package: &Package| package.dependencies.iter().any(|found| HTTP_SERVERS.contains(&&*found.name));
    let uses_one_that_does = |package: &Package| {
        let mut used =
            metadata.packages.iter().filter(|other| package.dependencies.iter().any(|found| other.name == found.name));
        used.any(serves)
    };
    let packages = metadata.packages.iter().filter(|package| serves(package) || uses_one_that_does(package));
    let programs = packages.flat_map(|package| &package.targets).filter(|target| target.is_bin());
    let program = programs.min_by_key(|program| !program.name.contains("serve"))?;
    Some(format!("cargo run --release --bin {} --", program.name))
}

fn package_named<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Package> {
    metadata.packages.iter().find(|package| package.name == name).ok_or_else(|| {
        let names = metadata.packages.iter().map(|package| package.name.as_str());
        Error::input(format!("there is no package `{name}`")).next(text::suggest(name, names))
    })
}

fn package_with_a_model<'a>(metadata: &'a Metadata, folder: &Path) -> Result<Option<&'a Package>> {
    let is_framework = |name: &str| {
        let mut rests = FRAMEWORKS.iter().filter_map(|family| name.strip_prefix(family));
        name == HARNESS || rests.any(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let runs_a_model = |package: &&Package| package.dependencies.iter().any(|found| is_framework(&found.name));
    if let Some(package) = cargo::package_in(metadata, folder).filter(runs_a_model) {
        return Ok(Some(package));
    }
    let engines: Vec<&Package> = metadata.packages.iter().filter(runs_a_model).collect();
    if engines.len() > 1 {
        let names = text::quoted(engines.iter().map(|package| package.name.as_str()));
        return Err(Error::input("several packages here run a model").next(format!("give `--package` one of {names}")));
    }
    Ok(engines.first().copied())
}

/// The only one whose sources have a decode loop's words, or else the one in that folder or the only one.
fn likeliest_package<'a>(metadata: &'a Metadata, folder: &Path) -> Result<&'a Package> {
    let decodes = |package: &&Package| {
        let sources = walkdir::WalkDir::new(package.manifest_path.with_file_name("src")).into_iter().flatten();
        let mut texts = sources.filter_map(|entry| files::read_text(entry.path()).ok());
        texts.any(|text| ["logits", "kv_cache", "KvCache"].iter().any(|word| text.contains(word)))
    };
    match (
        cargo::package_in(metadata, folder),
        &metadata.packages[..],
        &Vec::from_iter(metadata.packages.iter().filter(decodes))[..],
    ) {
        (_, _, &[package]) | (Some(package), ..) | (_, [package], _) => Ok(package),
        _ => {
            let names = text::quoted(metadata.packages.iter().map(|package| package.name.as_str()));
            Err(Error::input("it is not clear which package here runs a model")
                .next(format!("give `--package` one of {names}")))
        }
    }
}

const TARGET: &str = "\
cargo: { __KEYS__ }
    # A model that git does not hold. Every commit that is measured gets it.
    __WEIGHTS__
    # Commits from before the worker existed get today's.
    lend: [__WORKER__]";

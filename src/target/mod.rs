//! What is measured. Every kind of target is prepared into one thing: a way to start it.

mod application;
mod build;
pub mod caches;
#[cfg(feature = "candle")]
pub mod candle;
pub mod cargo;
mod command;
pub mod dispatcher;
pub mod endpoint;
mod instances;
mod interface;
pub mod inventory;
mod launch;
mod link;
mod localize;
mod log;
mod overlap;
mod python;
mod scripts;
mod toolchain;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use application::Pass;
pub use interface::{Form, Quota, Running, Start, Starting, Target};
use latency_gate_core::plan::{self, CandleTarget, TargetKind};
pub use launch::Launch;
use launch::out_of_memory;
use serde::{Deserialize, Serialize};

use crate::checkout::Checkout;
use crate::error::{Error, Result};
use crate::{files, secrets};
use latency_gate_core::note::Note;

/// A target as configured, with everything fixed that could move under it. Stored in baselines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    #[serde(flatten)]
    pub target: plan::Target,
    /// The hub commit that the model's revision stood for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_commit: Option<String>,
    /// The hub commit of a tokenizer that comes from another repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokenizer_commit: Option<String>,
    /// The `config.json` that random weights are made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_config: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights_hash: Option<String>,
    /// Of each path dependency outside the repository, by its path from there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outside_hashes: BTreeMap<String, String>,
}

impl From<plan::Target> for Pinned {
    fn from(target: plan::Target) -> Self {
        Self {
            target,
            model_commit: None,
            tokenizer_commit: None,
            model_config: None,
            weights_hash: None,
            outside_hashes: BTreeMap::new(),
        }
    }
}

impl Pinned {
    pub fn is_pinned(&self) -> bool {
        *self != self.target.clone().into()
    }

    /// Of the model as the config names it. Answers of another are not held against the baseline's.
    pub fn model_hash(&self) -> String {
        let name = match &self.target.kind {
            TargetKind::Candle(candle) => Some(&candle.model),
            TargetKind::Endpoint(endpoint) => Some(&endpoint.model),
            TargetKind::Cargo(_) | TargetKind::Command(_) => None,
        };
        files::hash_bytes(
            serde_json::json!([name, self.model_commit, self.model_config, self.weights_hash]).to_string(),
        )
    }

    /// The files and folders of weights that are read from disk, relative to the config.
    pub fn local_weights(&self, folder: &Path) -> Vec<PathBuf> {
        let TargetKind::Candle(candle) = &self.target.kind else { return self.target.weights.clone() };
        let is_pinned = self.model_config.is_some() || self.model_commit.is_some();
        let model = (!is_pinned && (self.weights_hash.is_some() || is_local(&candle.model, folder)))
            .then(|| model_path(candle));
        let tokenizer = match (candle.tokenizer.as_deref(), &self.tokenizer_commit) {
            (Some(name), None) if name.ends_with(".json") => Some(PathBuf::from(name)),
            (Some(name), None) if is_local(name, folder) => Some(Path::new(name).join("tokenizer.json")),
            _ => None,
        };
        model.into_iter().chain(tokenizer).collect()
    }

    /// Whether weights were hashed, and are unchanged there.
    pub fn has_its_weights_in(&self, folder: &Path) -> bool {
        self.weights_hash.is_some() && self.hash_weights(folder).is_ok_and(|hash| hash == self.weights_hash)
    }

    /// `None` for a target without local weights.
    pub fn hash_weights(&self, folder: &Path) -> Result<Option<String>> {
        let hashes = self
            .local_weights(folder)
            .iter()
            .map(|path| files::hash_path(&folder.join(path)))
            .collect::<Result<Vec<_>>>();
        let hashes = hashes.map_err(|error| error.next("put the weights there, or correct the path in the config"))?;
        Ok((!hashes.is_empty()).then(|| files::hash_bytes(hashes.concat())))
    }
}

/// Whether a file is, or a folder has, what looks like a model's weights.
pub fn holds_weights(path: &Path) -> bool {
    const EXTENSIONS: [&str; 6] = ["safetensors", "gguf", "ggml", "onnx", "pt", "pth"];
    let is_weights = |file: &Path| file.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
    walkdir::WalkDir::new(path).max_depth(2).into_iter().flatten().any(|entry| is_weights(entry.path()))
}

/// Anything but the hub's `owner/name` is a path, and so is that when such a folder exists.
fn is_local(model: &str, folder: &Path) -> bool {
    model.starts_with(['.', '/'])
        || model.ends_with(".gguf")
        || model.matches('/').count() != 1
        || folder.join(model).exists()
}

/// The one file or folder that holds a local model's weights.
fn model_path(target: &CandleTarget) -> PathBuf {
    let model = PathBuf::from(&target.model);
    match &target.file {
        Some(file) => model.join(file),
        None if target.random_weights => model.join("config.json"),
        None => model,
    }
}

/// Where one side's files are.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// The config's folder on this side.
    pub folder: &'a Path,
    /// The user's repository, if there is one.
    pub repository: Option<&'a Path>,
    /// `None` for a target that runs in the working tree itself.
    pub checkout: Option<&'a Checkout>,
    /// The working tree's program, for a commit that may lack it.
    pub working_program: Option<&'a cargo::Program>,
    pub build_timeout: Duration,
}

impl<'a> Site<'a> {
    fn name(self) -> String {
        self.checkout.map_or("the working tree".into(), Checkout::name)
    }

    /// The root of this side's files, if they are a repository's.
    fn tree(self) -> Option<&'a Path> {
        self.checkout.map(|checkout| checkout.root.as_path()).or(self.repository)
    }
}

#[derive(Clone)]
pub struct Prepared {
    pub pinned: Pinned,
    pub launch: Launch,
    pub notes: Vec<Note>,
    /// The manifest entries that came with a lent worker.
    pub lent_entries: Vec<String>,
}

/// Downloads, builds and hashes whatever the target needs, so that starting it does nothing else.
pub fn prepare(pinned: &Pinned, site: Site) -> Result<Prepared> {
    let target = &pinned.target;
    target.env.iter().for_each(|(name, value)| secrets::add_variable(name, value));
    let own_code = site.checkout.filter(|_| target.runs_sources());
    let mut launch = Launch {
        folder: site.folder.to_owned(),
        env: localize::environment(&target.env, site)?,
        isolation: own_code.map(|checkout| checkout.isolation.clone()),
        tree: site.tree().unwrap_or(site.folder).to_owned(),
        ..Launch::default()
    };
    if own_code.is_some() {
        toolchain::share_override(site, &cargo::folder_of(target, site), &mut launch.env);
    }
    if matches!(target.kind, TargetKind::Command(_)) {
        python::add_to(&mut launch.env);
    }
    build::run_command(&target.build, site, &launch)?;
    let mut prepared = Prepared { pinned: pinned.clone(), launch, notes: Vec::new(), lent_entries: Vec::new() };
    match &target.kind {
        TargetKind::Candle(model) => prepare_candle(model, site, &mut prepared)?,
        TargetKind::Cargo(package) => cargo::prepare(package, site, &mut prepared)?,
        TargetKind::Command(words) => command::prepare(words, site, &mut prepared)?,
        TargetKind::Endpoint(endpoint) => endpoint::prepare(endpoint, site, &mut prepared)?,
    }

    let weights_hash = prepared.pinned.hash_weights(site.folder)?;
    if pinned.weights_hash.is_some() && pinned.weights_hash != weights_hash {
        return Err(Error::of_runner("the local weights are not the ones that were blessed, and git does not hold those")
            .next("keep the old weights at their path and put the new ones beside them, or use `check --stored`, or `bless` again"));
    }
    if let Some(hash) = &weights_hash {
        prepared.launch.description += &format!(", weights {hash}");
    }
    prepared.pinned.weights_hash = weights_hash;
    prepared.launch.inventory.extend(inventory::of_settings(&prepared.pinned));
    prepared.launch.commit = site.checkout.and_then(|checkout| checkout.commit.clone());
    Ok(prepared)
}

#[cfg(feature = "candle")]
use candle::prepare as prepare_candle;

#[cfg(not(feature = "candle"))]
fn prepare_candle(_: &CandleTarget, _: Site, _: &mut Prepared) -> Result<()> {
    Err(Error::measure("this binary was built without the built-in `candle` target")
        .next("install the full gate with `cargo install`, or gate your own engine or server, as `init` does"))
}

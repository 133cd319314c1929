//! What a prepared target is made of: its settings, its locked dependencies, and how cargo built it.

use std::collections::BTreeSet;
use std::path::Path;

use cargo_metadata::Artifact;
use latency_gate_core::describe::inventory::{Inventory, Topic};
use serde::Deserialize;
use serde_json::Value;

use super::{Launch, Pinned};
use crate::{files, secrets};

/// Python's have the same tables as cargo's.
const LOCK_FILES: [(&str, Topic); 4] = [
    ("Cargo.lock", Topic::Crate),
    ("uv.lock", Topic::Package),
    ("poetry.lock", Topic::Package),
    ("pdm.lock", Topic::Package),
];

#[derive(Default, Deserialize)]
struct LockFile {
    package: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    name: String,
    #[serde(default)]
    version: String,
    /// In Cargo.lock, only a crate from a path has none.
    source: Option<toml::Value>,
}

pub fn of_settings(pinned: &Pinned) -> Inventory {
    let mut inventory = Inventory::default();
    add_settings(&mut inventory, "", &serde_json::to_value(pinned).unwrap_or_default());
    inventory
}

fn add_settings(inventory: &mut Inventory, key: &str, value: &Value) {
    let topic = match key {
        "candle.dtype" => Topic::Dtype,
        "candle.model" | "candle.file" | "candle.revision" | "endpoint.model" | "weights_hash" => Topic::Model,
        _ if key.starts_with("model_") => Topic::Model,
        _ => Topic::Setting,
    };
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                add_settings(inventory, format!("{key}.{name}").trim_start_matches('.'), field);
            }
        }
        Value::Array(words) if words.iter().all(Value::is_string) => {
            let words = Vec::from_iter(words.iter().filter_map(Value::as_str));
            inventory.add(topic, key, (!words.is_empty()).then(|| secrets::hide(&words.join(" "))));
        }
        Value::String(text) => inventory.add(topic, key, [secrets::hide(text)]),
        other => inventory.add(topic, key, [secrets::hide(&other.to_string())]),
    }
}

/// The nearest lock file of each kind, from `folder` up. With a list of `built` crates, only those of Cargo.lock.
pub fn add_lock_files(launch: &mut Launch, folder: &Path, built: Option<&BTreeSet<String>>) {
    for (name, topic) in LOCK_FILES.into_iter().filter(|&(_, topic)| built.is_none() || topic == Topic::Crate) {
        let folders = folder.ancestors().take_while(|folder| folder.starts_with(&launch.tree));
        let text = folders.map(|folder| folder.join(name)).find_map(|file| files::read_text(&file).ok());
        // One that cannot be read would have failed its own tool.
        let file: LockFile = text.and_then(|text| toml::from_str(&text).ok()).unwrap_or_default();
        for Locked { name, version, source } in file.package {
            let commit = source.as_ref().and_then(toml::Value::as_str).and_then(|source| source.split_once('#'));
            let version = commit.map_or(version.clone(), |(_, commit)| format!("{version} at {commit:.8}"));
            if topic == Topic::Crate && source.is_none() {
                launch.own_crates.insert(name);
            } else if built.is_none_or(|built| built.contains(&name)) {
                launch.inventory.add(topic, &name, [version]);
            }
        }
    }
}

/// `artifacts` are all that cargo built for the program.
pub fn add_build(launch: &mut Launch, workspace: &Path, artifacts: &[Artifact]) {
    let mut built = BTreeSet::new();
    for artifact in artifacts.iter().filter(|artifact| !artifact.target.is_custom_build()) {
        let package = package_name(&artifact.package_id.repr);
        launch.inventory.add(Topic::Features, package, artifact.features.clone());
        built.insert(package.to_owned());
        if artifact.package_id.repr.starts_with("path+") {
            launch.own_crates.insert(artifact.target.name.clone());
        }
    }
    add_lock_files(launch, workspace, Some(&built));
    launch.inventory.add(Topic::Toolchain, "rustc", launch.toolchain.clone());

    let table = |file: &str| toml::from_str::<Value>(&files::read_text(&workspace.join(file)).ok()?).ok();
    let (manifest, config) = (table("Cargo.toml").unwrap_or_default(), table(".cargo/config.toml").unwrap_or_default());
    let mut settings = Inventory::default();
    for (key, value) in [("profile", &manifest), ("profile", &config), ("build", &config), ("target", &config)] {
        value.get(key).iter().for_each(|value| add_settings(&mut settings, key, value));
    }
    launch.inventory.add_all(Topic::Profile, settings);
}

/// From an id such as `registry+https://host/index#serde@1.0.0`, or `path+file:///folder/serde#1.0.0`.
fn package_name(id: &str) -> &str {
    let (place, version) = id.rsplit_once('#').unwrap_or((id, ""));
    let last_folder = || place.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(place);
    version.split_once('@').map_or_else(last_folder, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locked(file: &str, text: &str) -> Launch {
        let tree = tempfile::tempdir().unwrap();
        std::fs::write(tree.path().join(file), text).unwrap();
        let mut launch = Launch { tree: tree.path().to_owned(), ..Launch::default() };
        add_lock_files(&mut launch, &tree.path().join("engine"), None);
        launch
    }

    fn changes(file: &str, text: &str, from: &str, to: &str) -> Vec<[String; 3]> {
        let found = locked(file, text).inventory.differences(&locked(file, &text.replace(from, to)).inventory);
        found.into_iter().map(|one| [one.name, one.baseline.unwrap(), one.candidate.unwrap()]).collect()
    }

    #[test]
    fn a_lock_file_gives_its_dependencies_and_tells_them_from_the_projects_crates() {
        let text = "[[package]]\nname = 'ferry'\nversion = '0.11.1'\n\
                    [[package]]\nname = 'candle-core'\nversion = '0.11.1'\nsource = 'git+https://example.com/candle#aaaa'\n";
        assert_eq!(Vec::from_iter(locked("Cargo.lock", text).own_crates), ["ferry"]);
        assert_eq!(
            changes("Cargo.lock", text, "0.11.1", "0.11.2"),
            [["candle-core", "0.11.1 at aaaa", "0.11.2 at aaaa"]]
        );
        assert_eq!(
            changes("Cargo.lock", text, "#aaaa", "#bbbb"),
            [["candle-core", "0.11.1 at aaaa", "0.11.1 at bbbb"]]
        );
        let text = "[[package]]\nname = 'torch'\nversion = '2.9.0'\nsource = { registry = 'https://example.com' }\n";
        assert_eq!(changes("uv.lock", text, "2.9", "2.10"), [["torch", "2.9.0", "2.10.0"]]);
    }

    #[test]
    fn a_package_is_named_in_each_form_of_its_id() {
        let ids = ["registry+https://example.com/index#gemm@0.1.0", "git+https://example.com/gemm?branch=a/b#0.1.0"];
        assert_eq!(ids.map(package_name), ["gemm"; 2]);
    }
}

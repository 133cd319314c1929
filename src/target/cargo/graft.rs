//! Today's worker, in a commit from before it existed: its files are lent, and its manifest entries copied.
//!
//! Nothing that the commit has is changed, so its engine keeps its own dependencies at their locked versions.

use std::path::{Path, PathBuf};
use std::process::Command;

use toml::{Table, Value};

use super::Program;
use crate::checkout::Checkout;
use crate::error::{Error, Result};
use crate::files;

pub const HARNESS: &str = "latency-gate-harness";
const DEPENDENCY_TABLES: [&str; 2] = ["dependencies", "dev-dependencies"];

impl Program {
    fn target(&self) -> Option<&cargo_metadata::Target> {
        self.package.targets.iter().find(|target| target.name == self.name && target.is_kind(self.kind.name().into()))
    }

    /// Its main file, if that is among the `lent` paths and not the commit's own.
    fn lent_source(&self, checkout: &Checkout, lent: &[PathBuf]) -> Option<&Path> {
        let source = self.target()?.src_path.as_std_path();
        (is_among(source, lent) && !checkout.has_own(source)).then_some(source)
    }

    /// The copy of the harness that `init` writes goes with a lent worker. The engine's own crates are never lent unasked.
    pub fn harness(&self, lent: &[PathBuf]) -> Option<PathBuf> {
        self.target().filter(|target| is_among(target.src_path.as_ref(), lent))?;
        self.package.dependencies.iter().find(|dependency| dependency.name == HARNESS)?.path.clone().map(Into::into)
    }
}

fn is_among(path: &Path, lent: &[PathBuf]) -> bool {
    lent.iter().any(|lent| path.starts_with(lent))
}

fn sources_in(folder: &Path, lent: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let paths = walkdir::WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs") && is_among(path, lent))
}

/// Gives the entries that were added, as `dev-dependencies.serde`.
pub fn graft(program: &Program, checkout: &Checkout, update: Command) -> Result<Vec<String>> {
    let lent = &checkout.inputs.lend;
    let Some(source) = program.lent_source(checkout, lent) else { return Ok(Vec::new()) };
    let manifest = program.package.manifest_path.as_std_path();
    if !checkout.mirrored(manifest).exists() {
        return Ok(Vec::new());
    }
    let sources = sources_in(source.parent().unwrap_or(source), lent);
    let code = sources.map(|path| files::read_text(&path)).collect::<Result<String>>()?;
    let is_whole_package = !checkout.has_own(manifest);
    let is_used = |name: &str| is_whole_package || code.contains(&name.replace('-', "_"));

    let mut graft = Graft { program, checkout, added: Vec::new() };
    if !is_whole_package {
        graft.edit(manifest, |graft, today, then| graft.add_to_package(today, then, is_used))?;
    }
    graft.edit(&program.workspace.join("Cargo.toml"), |graft, today, then| {
        graft.add_to_workspace(today, then, is_used)
    })?;
    graft.lock(update)?;
    Ok(graft.added)
}

struct Graft<'a> {
    program: &'a Program,
    checkout: &'a Checkout,
    added: Vec<String>,
}

impl Graft<'_> {
    /// `change` is given the working tree's file and the commit's.
    fn edit(&mut self, path: &Path, change: impl FnOnce(&mut Self, &Table, &mut Table)) -> Result<()> {
        let here = self.checkout.mirrored(path);
        if !here.exists() {
            return Ok(());
        }
        let (today, before) = (read(path)?, read(&here)?);
        let mut then = before.clone();
        change(self, &today, &mut then);
        if then == before { Ok(()) } else { self.checkout.replace(path, &then.to_string()) }
    }

    fn add_to_package(&mut self, today: &Table, then: &mut Table, is_used: impl Fn(&str) -> bool) {
        let (kind, name) = (self.program.kind.name(), self.program.name.as_str());
        let entry = items(today, kind).iter().find(|entry| name_of(entry) == Some(name));
        if let (Some(entry), false) = (entry, items(then, kind).iter().any(|entry| name_of(entry) == Some(name))) {
            push(then, kind, entry.clone());
            self.added.push(format!("[[{kind}]] {name}"));
        }
        let required = self.program.target().map(|target| target.required_features.clone()).unwrap_or_default();
        self.copy_missing(today, then, "features", |feature| required.iter().any(|name| name == feature));

        let ordinary = then.get("dependencies").cloned();
        let is_needed = |name: &str| is_used(name) && ordinary.as_ref().is_none_or(|table| table.get(name).is_none());
        for table in DEPENDENCY_TABLES {
            self.copy_missing(today, then, table, is_needed);
        }
    }

    fn add_to_workspace(&mut self, today: &Table, then: &mut Table, is_used: impl Fn(&str) -> bool) {
        let Some(today) = today.get("workspace").and_then(Value::as_table) else { return };
        let mut workspace = then.get("workspace").and_then(Value::as_table).cloned().unwrap_or_default();
        let is_dependency = |name: &str| {
            self.program.package.dependencies.iter().any(|found| found.rename.as_ref().unwrap_or(&found.name) == name)
        };
        let is_needed = |name: &str| is_dependency(name) && is_used(name);
        let inherited = missing(today, &workspace, "dependencies", is_needed);
        self.added.extend(inherited.keys().map(|name| format!("workspace.dependencies.{name}")));
        extend(&mut workspace, "dependencies", inherited);

        let manifest = self.program.package.manifest_path.as_std_path();
        if let (Some(folder), false) = (manifest.parent(), self.checkout.has_own(manifest)) {
            let member = Value::from(files::relative(folder, &self.program.workspace).display().to_string());
            if !items(&workspace, "members").contains(&member) {
                push(&mut workspace, "members", member);
                self.added.push("workspace.members".into());
            }
        }
        if !workspace.is_empty() {
            then.insert("workspace".into(), workspace.into());
        }
    }

    fn copy_missing(&mut self, today: &Table, then: &mut Table, table: &str, is_wanted: impl Fn(&str) -> bool) {
        let entries = missing(today, then, table, is_wanted);
        self.added.extend(entries.keys().map(|name| format!("{table}.{name}")));
        extend(then, table, entries);
    }

    /// Crates that are new to the commit get today's versions, and cargo drops those that nothing needs.
    fn lock(&self, mut update: Command) -> Result<()> {
        let path = self.program.workspace.join("Cargo.lock");
        let (today, here) = (read(&path)?, self.checkout.mirrored(&path));
        let mut then = if here.exists() { read(&here)? } else { today.clone() };
        for package in items(&today, "package") {
            if items(&then, "package").iter().all(|locked| name_of(locked) != name_of(package)) {
                push(&mut then, "package", package.clone());
            }
        }
        self.checkout.replace(&path, &then.to_string())?;
        let failed = |cause: &dyn std::fmt::Display| {
            Error::measure(format!("cargo cannot add the lent worker's dependencies to Cargo.lock: {cause}"))
        };
        let output = update.arg("--workspace").output().map_err(|error| failed(&error))?;
        if output.status.success() { Ok(()) } else { Err(failed(&String::from_utf8_lossy(&output.stderr).trim())) }
    }
}

fn read(path: &Path) -> Result<Table> {
    files::read_text(path)?.parse().map_err(|error| Error::reading(path, error))
}

fn name_of(entry: &Value) -> Option<&str> {
    entry.get("name")?.as_str()
}

fn items<'a>(table: &'a Table, key: &str) -> &'a [Value] {
    table.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn push(table: &mut Table, key: &str, item: Value) {
    let all = [items(table, key), &[item]].concat();
    table.insert(key.into(), all.into());
}

/// The wanted entries under `key` that only `today` has.
fn missing(today: &Table, then: &Table, key: &str, is_wanted: impl Fn(&str) -> bool) -> Table {
    let is_there = |name: &str| then.get(key).is_some_and(|table| table.get(name).is_some());
    let entries = today.get(key).and_then(Value::as_table).cloned().unwrap_or_default();
    entries.into_iter().filter(|(name, _)| is_wanted(name) && !is_there(name)).collect()
}

fn extend(table: &mut Table, key: &str, entries: Table) {
    if entries.is_empty() {
        return;
    }
    if let Value::Table(inner) = table.entry(key).or_insert(Table::new().into()) {
        inner.extend(entries);
    }
}

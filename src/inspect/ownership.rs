//! Which function lies at an address, and whose code it is.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use latency_gate_core::describe::inventory::Topic;
use latency_gate_core::explain::profile::Origin;
use object::{Object, ObjectSymbol, SymbolKind};

use super::lines::{Lines, SourceHint};
use super::names::{self, Function};
use super::python;
use super::unwind::Binary;
use crate::target::Launch;

/// They carry calls and data for others, and are never the place to look.
const RUNTIME_CRATES: &str =
    "std core alloc __rustc hashbrown rayon rayon_core crossbeam_deque crossbeam_epoch tokio latency_gate_harness";
const RUNTIME_LIBRARIES: &str = "libc libm libpthread librt libdl ld libgcc_s libstdc++ libgomp";

/// What tells the project's code from others', on the sides that are compared.
#[derive(Default)]
pub struct Ownership {
    crates: BTreeSet<String>,
    changed_crates: BTreeSet<String>,
    folders: Vec<PathBuf>,
    programs: Vec<PathBuf>,
}

impl Ownership {
    pub fn of(launches: &[Launch]) -> Self {
        let mut ownership = Self::default();
        for launch in launches {
            ownership.crates.extend(launch.own_crates.iter().map(|name| name.replace('-', "_")));
            ownership.folders.push(launch.tree.clone());
            ownership.folders.extend(launch.isolation.as_ref().map(|isolation| isolation.working_tree().to_owned()));
            ownership.programs.extend(launch.binary_hash.as_ref().and(launch.program.canonicalize().ok()));
        }
        if let [baseline, candidate] = launches {
            let differences = baseline.inventory.differences(&candidate.inventory).into_iter();
            let of_crates =
                differences.filter(|found| matches!(found.topic, Topic::Crate | Topic::Features | Topic::Package));
            ownership.changed_crates.extend(of_crates.map(|found| found.name.replace('-', "_")));
        }
        ownership
    }

    /// Whether it is what a target of the project starts.
    pub fn is_program(&self, path: &Path) -> bool {
        self.programs.iter().any(|program| program == path) && self.holds(path)
    }

    /// By its module's name, which is the same on every side.
    pub(super) fn python_function(&self, python::Function { file, name }: &python::Function) -> (String, Origin) {
        let path = Path::new(file);
        let after = |is_a_root: fn(&str) -> bool| {
            let root =
                path.ancestors().find(|folder| is_a_root(&folder.file_name().unwrap_or_default().to_string_lossy()));
            path.strip_prefix(root?).ok()
        };
        let own = self.in_the_project(path);
        let (module, origin) = if let Some(module) = after(|folder| folder.ends_with("-packages")) {
            let package = module.iter().next().unwrap_or_default().to_string_lossy();
            (module, if self.changed_crates.contains(&*package) { Origin::Changed } else { Origin::Library })
        } else if let Some(module) =
            after(|folder| folder.starts_with("python3.")).or(file.starts_with('<').then_some(path))
        {
            (module, Origin::Runtime)
        } else if let Some(module) = own.or(path.is_relative().then_some(path)) {
            (module.strip_prefix("src").unwrap_or(module), Origin::Own)
        } else {
            (Path::new(path.file_name().unwrap_or_default()), Origin::Library)
        };
        let is_the_harness = path.parent().is_some_and(|folder| folder.ends_with("latency_gate"));
        (names::python_function(module, name), if is_the_harness { Origin::Runtime } else { origin })
    }

    /// The rest of a path in one of the sides' trees.
    pub(super) fn in_the_project<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.folders
            .iter()
            .filter_map(|folder| path.strip_prefix(folder).ok())
            .min_by_key(|rest| rest.as_os_str().len())
    }

    /// An environment of Python's may lie within the repository, and a build outside it.
    fn holds(&self, path: &Path) -> bool {
        let is_installed = path.iter().any(|part| part == "site-packages");
        let is_within = self.folders.iter().chain(&self.programs).any(|folder| path.starts_with(folder));
        is_within && !is_installed
    }
}

/// One binary's functions.
pub struct Symbols<'a> {
    /// In the order of their addresses.
    functions: Vec<(Range<u64>, &'a str)>,
    lines: Option<Lines<'a>>,
    file_name: String,
    /// Of what is not Rust.
    origin: Origin,
    /// The crate of its `main`, if it is the project's program.
    main_crate: Option<String>,
    ownership: &'a Ownership,
}

impl<'a> Symbols<'a> {
    pub(super) fn of(binary: &'a Binary, ownership: &'a Ownership) -> Self {
        let mut functions = Vec::new();
        // The interpreter's own functions say nothing of the code that it runs.
        if let Some(file) = binary.parsed().filter(|_| !binary.is_python) {
            for symbol in file.symbols().chain(file.dynamic_symbols()).filter(|found| found.kind() == SymbolKind::Text)
            {
                let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                functions.extend(symbol.name().ok().filter(|_| !addresses.is_empty()).map(|name| (addresses, name)));
            }
        }
        functions.sort_by_key(|(addresses, name)| (addresses.start, std::cmp::Reverse(name.len())));

        let (file_name, is_held) = (binary.name(), ownership.holds(&binary.path));
        let mains = functions.iter().filter(|(_, symbol)| is_held && symbol.contains("4main"));
        let mut main_crates =
            mains.filter_map(|(_, symbol)| Some(names::function(symbol).name.strip_suffix("::main")?.to_owned()));
        let main_crate = main_crates.find(|name| !name.contains(':'));
        let is_rust = functions.iter().any(|(_, symbol)| symbol.contains("rust_begin_unwind"));
        let origin = match file_name.split(['.', '-']).next() {
            Some(stem) if RUNTIME_LIBRARIES.split(' ').any(|known| known == stem) => Origin::Runtime,
            _ if binary.is_python => Origin::Runtime,
            _ if is_held && !is_rust => Origin::Own,
            _ => Origin::Library,
        };
        Self { functions, lines: Lines::of(binary), file_name, origin, main_crate, ownership }
    }

    fn symbol_at(&self, address: u64) -> Option<&(Range<u64>, &'a str)> {
        let before = &self.functions[..self.functions.partition_point(|(addresses, _)| addresses.start <= address)];
        before.last().filter(|(addresses, _)| addresses.contains(&address))
    }

    pub(super) fn source_at(&self, address: u64) -> Option<SourceHint> {
        self.lines.as_ref()?.of_function(self.symbol_at(address)?.0.start)
    }

    /// What has no name goes by its file's.
    pub fn function_at(&self, address: u64) -> (String, Origin) {
        let Some((_, symbol)) = self.symbol_at(address) else {
            // Where some functions have names, the one that led here says more.
            let origin = if self.functions.is_empty() { self.origin.min(Origin::Library) } else { Origin::Runtime };
            return (format!("[{}]", self.file_name), origin);
        };
        let Function { name, crates } = names::function(symbol);
        let is_plumbing = name.starts_with('_') || name.starts_with("std::") || name == "main";
        let of_language = if is_plumbing { Origin::Runtime } else { self.origin };
        let origin = crates.iter().map(|name| self.origin_of_crate(name)).max().unwrap_or(of_language);
        (name, origin)
    }

    fn origin_of_crate(&self, name: &str) -> Origin {
        if RUNTIME_CRATES.split(' ').any(|known| known == name) {
            Origin::Runtime
        } else if self.ownership.crates.contains(name) || self.main_crate.as_deref() == Some(name) {
            Origin::Own
        } else if self.ownership.changed_crates.contains(name) {
            Origin::Changed
        } else {
            Origin::Library
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_function_has_its_modules_name_and_owner() {
        let folders = vec!["/cache/side".into(), "/repo".into()];
        let ownership = Ownership { folders, changed_crates: ["regex".into()].into(), ..Ownership::default() };
        for (file, name, expected, origin) in [
            ("/cache/side/src/ferry/__init__.py", "Engine.step", "ferry.Engine.step", Origin::Own),
            ("/repo/./ferry/ban.py", "ban.<locals>.<listcomp>", "ferry.ban.ban", Origin::Own),
            ("worker.py", "<module>", "worker", Origin::Own),
            ("/repo/.venv/lib/python3.12/site-packages/torch/nn.py", "f", "torch.nn.f", Origin::Library),
            ("/usr/lib/python3/dist-packages/regex/core.py", "f", "regex.core.f", Origin::Changed),
            ("/usr/lib/python3.12/json/encoder.py", "encode", "json.encoder.encode", Origin::Runtime),
            ("/cache/python/1/latency_gate/_serve.py", "serve", "_serve.serve", Origin::Runtime),
        ] {
            let function = python::Function { file: file.into(), name: name.into() };
            assert_eq!(ownership.python_function(&function), (expected.into(), origin));
        }
    }
}

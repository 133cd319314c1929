//! Which function lies at an address, and whose code it is.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use latency_gate_core::describe::inventory::Topic;
use latency_gate_core::explain::profile::Origin;
use object::{Object, ObjectSymbol, SymbolKind};

use super::names::{self, Function};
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
            let of_crates = differences.filter(|found| matches!(found.topic, Topic::Crate | Topic::Features));
            ownership.changed_crates.extend(of_crates.map(|found| found.name.replace('-', "_")));
        }
        ownership
    }

    /// Whether it is what a target of the project starts.
    pub fn is_program(&self, path: &Path) -> bool {
        self.programs.iter().any(|program| program == path) && self.holds(path)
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
        if let Some(file) = binary.parsed() {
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
            _ if is_held && !is_rust => Origin::Own,
            _ => Origin::Library,
        };
        Self { functions, file_name, origin, main_crate, ownership }
    }

    /// What has no name goes by its file's.
    pub fn function_at(&self, address: u64) -> (String, Origin) {
        let before = &self.functions[..self.functions.partition_point(|(addresses, _)| addresses.start <= address)];
        let Some((_, symbol)) = before.last().filter(|(addresses, _)| addresses.contains(&address)) else {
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

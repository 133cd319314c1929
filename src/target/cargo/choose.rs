//! Which package and which of its programs a target means.

use std::path::Path;

use cargo_metadata::{Metadata, Package};
use latency_gate_core::plan::{CargoTarget, ProgramKind};

use crate::error::{Error, Result};

pub fn package<'a>(metadata: &'a Metadata, target: &CargoTarget, folder: &Path) -> Result<&'a Package> {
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

pub fn program<'a>(package: &'a Package, target: &CargoTarget) -> Result<(ProgramKind, &'a str)> {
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

//! Changes that cargo would not notice in a build that is kept or copied, and that a build from nothing would have.
//!
//! It knows the Rust files that a crate is made of. It does not know a header that a build script leaves unlisted, a file
//! that a macro reads, or where a link leads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::checkout::Checkout;
use crate::error::Result;
use crate::files;

/// `not_sources` are paths that no build reads.
pub fn touch_what_cargo_may_overlook(checkout: &Checkout, not_sources: &[PathBuf]) -> Result<()> {
    let changes = checkout.changes.take();
    let has_extension = |path: &Path, known: &str| path.extension().is_some_and(|extension| extension == known);
    let may_be_overlooked = |path: &&PathBuf| {
        let is_cargos = has_extension(path, "rs") || path.ends_with("Cargo.toml") || path.ends_with("Cargo.lock");
        let is_a_workflow = path.starts_with(checkout.working_tree.join(".github"));
        !is_cargos
            && !is_a_workflow
            && !has_extension(path, "md")
            && !not_sources.iter().any(|other| path.starts_with(other))
    };
    let manifest_of =
        |path: &Path| path.ancestors().map(|folder| folder.join("Cargo.toml")).find(|file| checkout.has_own(file));
    let packages = BTreeSet::from_iter(
        changes.sources.iter().filter(may_be_overlooked).chain(&changes.links).map(|path| manifest_of(path)),
    );
    if packages.is_empty() && !changes.has_lost_outputs {
        return Ok(());
    }

    // What lies in no inner package, such as `include/`, may be any build script's.
    let is_outermost = |manifest: &Option<PathBuf>| {
        manifest.as_deref().and_then(|file| manifest_of(file.parent()?.parent()?)).is_none()
    };
    let is_for_any_script = changes.has_lost_outputs || packages.iter().any(is_outermost);
    let build_script = |manifest: &Path| {
        let table = files::read_text(&checkout.mirrored(manifest)).ok()?.parse::<toml::Table>().ok()?;
        let name = table.get("package")?.get("build").and_then(toml::Value::as_str).unwrap_or("build.rs");
        Some(files::normalize(&manifest.with_file_name(name)))
    };
    checkout.touch(|path| {
        let Some(manifest) = has_extension(path, "rs").then(|| manifest_of(path)).flatten() else { return false };
        packages.contains(&Some(manifest.clone()))
            || is_for_any_script && build_script(&manifest).is_some_and(|script| script == path)
    })
}

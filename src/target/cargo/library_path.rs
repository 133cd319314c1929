//! Where a program finds its shared libraries under `cargo run`.

use std::path::{Path, PathBuf};

use super::profile_dir;
use crate::target::{Launch, toolchain};

const VARIABLE: &str = if cfg!(target_os = "macos") { "DYLD_FALLBACK_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

/// `linked_paths` are as the build scripts gave them, and `folder` is where cargo ran.
pub fn set(launch: &mut Launch, linked_paths: &[String], executable: &Path, target_dir: &Path, folder: &Path) {
    let without_kind = |path: &String| match path.split_once('=') {
        Some((kind, path)) if !kind.contains('/') => PathBuf::from(path),
        _ => PathBuf::from(path),
    };
    // Cargo leaves the others out, since they could hide the system's libraries.
    let mut paths: Vec<PathBuf> =
        linked_paths.iter().map(without_kind).filter(|path| path.starts_with(target_dir)).collect();
    if let Some(profile_dir) = profile_dir(executable, target_dir) {
        paths.extend([profile_dir.join("deps"), profile_dir.to_owned()]);
    }
    paths.extend(toolchain::ask_rustc("--print=target-libdir", folder, &launch.env).map(PathBuf::from));

    let inherited = launch.env.get(VARIABLE).cloned().or(std::env::var(VARIABLE).ok());
    let all = paths.iter().map(|path| path.display().to_string()).chain(inherited.filter(|paths| !paths.is_empty()));
    launch.env.insert(VARIABLE.into(), all.collect::<Vec<_>>().join(":"));
}

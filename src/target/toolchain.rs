//! Which Rust builds a side.

use std::collections::BTreeMap;
use std::path::Path;

use super::Site;
use crate::process;

const VARIABLE: &str = "RUSTUP_TOOLCHAIN";
const FILES: [&str; 2] = ["rust-toolchain.toml", "rust-toolchain"];

/// A `rustup override` belongs to the working tree's path. A checkout gets it too, unless its commit asks for
/// another toolchain than the working tree does. `folder` is on this side.
pub fn share_override(site: Site, folder: &Path, env: &mut BTreeMap<String, String>) {
    let (Some(checkout), Some(repository)) = (site.checkout, site.repository) else { return };
    let working_folder = checkout.original(folder);
    let asked_for = toolchain_file(folder, &checkout.root);
    if env.contains_key(VARIABLE) || asked_for.is_some() && asked_for != toolchain_file(&working_folder, repository) {
        return;
    }
    let mut rustup = process::command("rustup", &working_folder);
    let Ok(shown) = rustup.args(["show", "active-toolchain"]).env("RUSTUP_AUTO_INSTALL", "0").output() else { return };
    if let Some((name, _)) = String::from_utf8_lossy(&shown.stdout).split_once(" (directory override") {
        env.insert(VARIABLE.into(), name.into());
    }
}

fn toolchain_file(folder: &Path, root: &Path) -> Option<Vec<u8>> {
    let folders = folder.ancestors().take_while(|folder| folder.starts_with(root));
    folders.flat_map(|folder| FILES.map(|name| folder.join(name))).find_map(|file| std::fs::read(file).ok())
}

/// What the compiler that cargo would use in `folder` prints.
pub fn ask_rustc(question: &str, folder: &Path, env: &BTreeMap<String, String>) -> Option<String> {
    let rustc = env.get("RUSTC").cloned().or(std::env::var("RUSTC").ok()).unwrap_or("rustc".into());
    let answer = process::command(rustc, folder).arg(question).envs(env).output().ok()?;
    answer.status.success().then(|| String::from_utf8_lossy(&answer.stdout).trim().to_owned())
}

//! Where a worker gets the harness from: the gate's own source, or else a copy in the project.

use std::path::Path;

use super::NewFile;
use crate::files;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The keys of a dependency on the harness, if others can reach the place that the gate came from.
pub fn dependency() -> Option<String> {
    // Cargo keeps this list beside the folder that it installs into. A release's binary is told when it is built.
    let installed = || {
        let list = files::read_text(&std::env::current_exe().ok()?.parent()?.with_file_name(".crates.toml")).ok()?;
        let (_, rest) = list.split_once(concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " ("))?;
        Some(rest.split_once(")\"")?.0.to_owned())
    };
    of_source(&installed().or(option_env!("LATENCY_GATE_SOURCE").map(str::to_owned))?)
}

/// `source` is in cargo's form.
fn of_source(source: &str) -> Option<String> {
    if source == "registry+https://github.com/rust-lang/crates.io-index" {
        return Some(format!("version = \"{VERSION}\""));
    }
    let (address, commit) = source.strip_prefix("git+")?.split_once('#')?;
    let url = address.split('?').next()?;
    let is_for_others = !url.starts_with("file:") && crate::secrets::hide(url) == url;
    is_for_others.then(|| format!("git = {}\nrev = \"{commit}\"", toml::Value::from(url)))
}

/// What a worker needs of it, as one source file without comments or tests.
pub fn copy(folder: &Path) -> [NewFile; 3] {
    let source = |path: &str| latency_gate_harness::SOURCES.iter().find(|(own, _)| *own == path).map(|(_, text)| *text);
    let inlined = |line: &str| match line.trim_start_matches("pub ").strip_prefix("mod ") {
        Some(name) => {
            let text = source(&format!("src/{}.rs", name.trim_end_matches(';')))?;
            Some(format!(
                "{} {{\n{}}}\n",
                line.trim_end_matches(';'),
                code_lines(text).collect::<Vec<_>>().join("\n") + "\n"
            ))
        }
        None => Some(format!("{line}\n"))
            .filter(|line| !["monitor::", "sources::"].iter().any(|module| line.contains(module))),
    };
    let code: String = code_lines(source("src/lib.rs").unwrap_or_default()).filter_map(inlined).collect();
    let licence = source("LICENSE-MIT").unwrap_or_default();
    let text = format!("/*\n{licence}*/\n{code}");
    let files =
        [("Cargo.toml", MANIFEST.into()), ("rustfmt.toml", "disable_all_formatting = true\n".into()), ("lib.rs", text)];
    files.map(|(name, text)| NewFile { path: folder.join(name), text })
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| {
        !line.is_empty() && !["//", "#![warn", "#[doc"].iter().any(|start| line.trim_start().starts_with(start))
    })
}

const MANIFEST: &str = concat!(
    "# Written by `cargo latency-gate init`. Every later gate can measure a worker that is built with it.
[package]
name = \"latency-gate-harness\"
version = \"",
    env!("CARGO_PKG_VERSION"),
    "\"
edition = \"2024\"
license = \"MIT\"
publish = false

[lib]
path = \"lib.rs\"
test = false
doctest = false
bench = false

[dependencies]
serde = { version = \"1\", features = [\"derive\"] }
serde_json = \"1\"
"
);

#[test]
fn only_a_source_that_others_can_reach_is_used() {
    let of_git = of_source("git+https://example.com/gate?tag=v1#abc");
    assert_eq!(of_git.unwrap(), "git = \"https://example.com/gate\"\nrev = \"abc\"");
    assert!(of_source("registry+https://github.com/rust-lang/crates.io-index").unwrap().starts_with("version = "));
    for source in [
        "path+file:///gate",
        "git+file:///gate#abc",
        "git+https://me:secret@example.com/gate#abc",
        "sparse+https://example.com/",
    ] {
        assert_eq!(of_source(source), None);
    }
}

//! The Python package `latency_gate`, which the gate carries so that a worker need not install it, and all sides have the same.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::checkout::Cache;
use crate::error::Result;
use crate::files;

macro_rules! files {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../python/latency_gate/", $name)))),+] };
}

const FILES: [(&str, &str); 7] =
    files!["__init__.py", "_link.py", "_phases.py", "_request.py", "_serve.py", "_stopwatch.py", "venv.py"];
const VARIABLE: &str = "PYTHONPATH";

/// Where the cache cannot be written, a worker finds the package only if it is installed.
pub fn add_to(env: &mut BTreeMap<String, String>) {
    let Ok(folder) = written() else { return };
    let own = env.get(VARIABLE).cloned().or_else(|| std::env::var(VARIABLE).ok()).filter(|paths| !paths.is_empty());
    env.insert(VARIABLE.into(), Vec::from_iter(own.into_iter().chain([folder.display().to_string()])).join(":"));
}

fn written() -> Result<PathBuf> {
    let folder = Cache::from_environment()?.python().join(files::hash_bytes(FILES.map(|(_, text)| text).concat()));
    for (name, text) in FILES {
        let path = folder.join("latency_gate").join(name);
        if !path.exists() {
            files::write_atomically(&path, text)?;
        }
    }
    Ok(folder)
}

#[test]
fn no_module_is_left_out() {
    let pattern = concat!(env!("CARGO_MANIFEST_DIR"), "/python/latency_gate/*.py");
    assert_eq!(glob::glob(pattern).unwrap().count(), FILES.len());
}

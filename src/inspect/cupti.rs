//! Finding CUPTI, NVIDIA's tracing library, in a CUDA toolkit or a Python environment.

use std::env;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::{Tracer, terms};
use crate::machine::Gpu;
use crate::target::Launch;

pub(super) const NOT_FOUND: &str = "CUPTI was not found; install the CUDA toolkit's `cuda-cupti` or pip's \
                                    `nvidia-cuda-cupti`, or name the library in `LATENCY_GATE_CUPTI`";

const PREFIX_VARIABLES: [&str; 5] = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
const SYSTEM_PREFIXES: [&str; 4] = ["/usr/local/cuda*", "/opt/cuda", "/usr/local", "/usr"];
const UNDER_A_PREFIX: [&str; 7] = [
    "lib/python3*/*-packages/nvidia/cu[0-9]*/lib",
    "lib/python3*/*-packages/nvidia/cuda_cupti/lib",
    "extras/CUPTI/lib64",
    "targets/*/lib",
    "lib64",
    "lib",
    "lib/*-linux-gnu",
];

pub(super) fn unknown_version(version: &str) -> String {
    format!(
        "the gate does not know the records of CUPTI {version}; upgrade the gate, or name the CUPTI of CUDA 12.0 to \
         13.2 in `LATENCY_GATE_CUPTI`"
    )
}

/// Those nearest to the target first.
pub(super) fn libraries(launch: &Launch) -> Vec<PathBuf> {
    let variable = |name: &str| launch.env.get(name).cloned().or_else(|| env::var(name).ok());
    let paths = |name: &str| -> Vec<PathBuf> {
        let list = variable(name).unwrap_or_default();
        list.split(':').filter(|path| !path.is_empty()).map(|path| launch.folder.join(path)).collect()
    };
    let named = paths(terms::CUPTI_VARIABLE);
    if !named.is_empty() {
        return named;
    }

    let mut prefixes = Vec::from_iter(launch.program.ancestors().nth(2).map(Path::to_owned));
    prefixes.extend(PREFIX_VARIABLES.into_iter().flat_map(paths));
    prefixes.extend([".venv", "venv"].map(|name| launch.folder.join(name)));
    prefixes.extend(paths("PATH").iter().filter_map(|folder| folder.parent()).map(Path::to_owned));
    prefixes.extend(paths("HOME").iter().map(|home| home.join(".local")));

    let literal = |path: &PathBuf| Pattern::escape(&path.to_string_lossy());
    let prefixes = prefixes.iter().map(literal).chain(SYSTEM_PREFIXES.map(String::from));
    let mut folders: Vec<String> = paths("LD_LIBRARY_PATH").iter().map(literal).collect();
    folders.extend(prefixes.flat_map(|prefix| UNDER_A_PREFIX.map(|folder| format!("{prefix}/{folder}"))));
    let found = folders.iter().filter_map(|folder| glob::glob(&format!("{folder}/libcupti.so.[0-9][0-9]")).ok());

    let mut libraries = Vec::new();
    for library in found.flatten().flatten() {
        if !libraries.contains(&library) && !is_newer_than_the_driver(&library) {
            libraries.push(library);
        }
    }
    libraries
}

fn is_newer_than_the_driver(library: &Path) -> bool {
    let major = library.extension().and_then(|ending| ending.to_str()?.parse::<i32>().ok());
    major.zip(Gpu::cuda_major()).is_some_and(|(library, driver)| library > driver)
}

/// The library that a trace would use and its version, or why there can be none. It loads what it finds.
pub fn diagnose(launch: &Launch) -> Result<(PathBuf, u32), String> {
    Tracer::new()?;
    let mut lack = NOT_FOUND.to_owned();
    for library in libraries(launch) {
        match version_of(&library) {
            Some(version) if terms::knows_layout(version) => return Ok((library, version)),
            Some(version) => lack = unknown_version(&version.to_string()),
            None => {}
        }
    }
    Err(lack)
}

fn version_of(path: &Path) -> Option<u32> {
    let mut version = 0;
    // SAFETY: the function has the type that CUPTI's header gives it. The library stays loaded, as it expects.
    unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(path).ok()?);
        library.get::<unsafe extern "C" fn(*mut u32) -> u32>(c"cuptiGetVersion").ok()?(&mut version);
    }
    Some(version)
}

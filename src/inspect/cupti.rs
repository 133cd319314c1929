//! Finding CUPTI, NVIDIA's tracing library, in a CUDA toolkit or a Python environment.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use glob::Pattern;

use super::{Tracer, terms};
use crate::machine::Gpu;
use crate::process;
use crate::target::Launch;

/// The gate runs itself with this to load a library, since CUPTI gives the version 0 or ends its process where it finds no driver.
pub const VERSION_COMMAND: &str = "__cupti-version";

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

pub(super) fn not_found() -> String {
    format!("CUPTI was not found; {}, or name the library in `LATENCY_GATE_CUPTI`", how_to_install(Gpu::cuda_major()))
}

/// The newest package would need the newest driver.
fn how_to_install(driver: Option<i32>) -> String {
    let package = match driver {
        Some(major @ 13..) => format!("'nvidia-cuda-cupti=={major}.*'"),
        Some(_) => "nvidia-cuda-cupti-cu12".into(),
        None => return "install the CUDA toolkit's `cuda-cupti`".into(),
    };
    format!("run `pip install {package}`")
}

pub(super) fn unreadable(version: &str) -> String {
    format!("the gate cannot read the records of CUPTI {version}; name one of CUDA 12 or 13 in `LATENCY_GATE_CUPTI`")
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
    let mut lack = not_found();
    for library in libraries(launch) {
        let asked = env::current_exe()
            .and_then(|gate| process::command(gate, Path::new("/")).arg(VERSION_COMMAND).arg(&library).output());
        let asked = asked.map_err(|error| format!("the gate cannot start itself to try CUPTI: {error}"))?;
        match String::from_utf8_lossy(&asked.stdout).trim().parse::<u32>() {
            Ok(version) if version >= terms::OLDEST_VERSION => return Ok((library, version)),
            Ok(version @ 1..) => lack = unreadable(&version.to_string()),
            Err(_) if asked.status.success() => {}
            _ => {
                lack =
                    format!("{} does not start; check that the driver's libcuda.so.1 can be loaded", library.display())
            }
        }
    }
    Err(lack)
}

/// Prints nothing for a file that is no CUPTI.
pub fn print_version(library: &Path) -> ExitCode {
    version_of(library).into_iter().for_each(|version| println!("{version}"));
    ExitCode::SUCCESS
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

#[test]
fn the_package_that_is_advised_fits_the_driver() {
    assert!(
        how_to_install(Some(12)).contains("nvidia-cuda-cupti-cu12") && how_to_install(Some(14)).contains("cupti==14.*")
    );
}

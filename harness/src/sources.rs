//! The files that a worker needs of this crate, which `cargo latency-gate init` writes into a project.

macro_rules! files {
    ($($path:literal),+) => { &[$(($path, include_str!(concat!("../", $path)))),+] };
}

/// Each one's path and text.
pub const SOURCES: &[(&str, &str)] = files![
    "LICENSE-MIT",
    "src/block_on.rs",
    "src/decoder.rs",
    "src/generator.rs",
    "src/lib.rs",
    "src/link.rs",
    "src/phases.rs",
    "src/protocol.rs",
    "src/request.rs",
    "src/sampling.rs",
    "src/serve.rs",
    "src/stopwatch.rs",
    "src/timed_loop.rs"
];

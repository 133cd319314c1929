//! This crate's own files, which `cargo latency-gate init` writes into a project.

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
    "src/monitor/histogram.rs",
    "src/monitor/mod.rs",
    "src/monitor/prometheus.rs",
    "src/phases.rs",
    "src/protocol.rs",
    "src/request.rs",
    "src/sampling.rs",
    "src/serve.rs",
    "src/sources.rs",
    "src/stopwatch.rs",
    "src/timed_loop.rs"
];

#[test]
fn no_source_file_is_left_out() {
    let mut folders = vec![std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            assert!(path.is_dir() || SOURCES.iter().any(|(listed, _)| path.ends_with(listed)), "{path:?}");
            folders.extend(path.is_dir().then_some(path));
        }
    }
}

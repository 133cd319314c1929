//! The source's layers, as `docs/architecture.md` gives them.

use std::path::Path;

/// A module may use only those before it.
const ORDER: &str = "secrets error text diff units console files process batching input record config workload \
    machine checkout target inspect baseline run report ci commands scaffold cli";
const PURE: [&str; 1] = ["batching"];

#[test]
fn dependencies_go_one_way_and_pure_modules_touch_nothing() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rank = |module: &str| ORDER.split_whitespace().position(|known| known == module);
    for file in walkdir::WalkDir::new(&source).into_iter().flatten().map(walkdir::DirEntry::into_path) {
        let name = file.strip_prefix(&source).unwrap().to_string_lossy().into_owned();
        if !name.ends_with(".rs") || ["main.rs", "tests.rs", "simulation.rs"].iter().any(|end| name.ends_with(end)) {
            continue;
        }
        let (module, text) = (name.split(['/', '.']).next().unwrap(), std::fs::read_to_string(&file).unwrap());
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let paths = code
            .split("crate::")
            .skip(1)
            .map(|rest| rest.split(if rest.starts_with('{') { ['}'; 3] } else { [':', ';', ' '] }).next().unwrap());
        for used in paths.flat_map(|path| path.split(['{', ',', ' '])).filter(|word| rank(word).is_some()) {
            assert!(rank(used) <= rank(module), "{name} uses {used}");
            assert!(
                !PURE.contains(&module)
                    || !["console", "files", "process", "input", "machine", "replay"].contains(&used),
                "{name} uses {used}"
            );
        }
        let impure = ["std::fs", "std::env", "std::net", "std::process", "Instant", "SystemTime", "println!"];
        assert!(!PURE.contains(&module) || !impure.iter().any(|word| code.contains(word)), "{name}");
    }
}

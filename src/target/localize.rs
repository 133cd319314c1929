//! Points absolute paths into the working tree at a side's own checkout, or both sides would run the same files.

use std::collections::BTreeMap;

use super::{Site, caches};
use crate::checkout::redirect;
use crate::error::Result;
use crate::process;

/// The shell's own, and the tools that all sides share.
const LEFT_ALONE: [&str; 5] = ["PWD", "OLDPWD", "_", "CARGO_HOME", "RUSTUP_HOME"];

pub fn words(words: &[String], site: Site) -> Vec<String> {
    words.iter().map(|word| text(word, site)).collect()
}

/// The target's variables, and those inherited ones that had to change, such as a PYTHONPATH or a cache.
pub fn environment(own: &BTreeMap<String, String>, site: Site) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else { continue };
        if LEFT_ALONE.contains(&name.as_str()) || process::is_withheld(&name) {
            continue;
        }
        let localized = text(&value, site);
        if localized != value {
            variables.insert(name, localized);
        }
    }
    variables.extend(site.checkout.map(caches::variables).transpose()?.unwrap_or_default());
    variables.extend(own.iter().map(|(name, value)| (name.clone(), text(value, site))));
    Ok(variables)
}

pub fn text(text: &str, site: Site) -> String {
    site.checkout.map_or_else(|| text.to_owned(), |checkout| redirect(text, &checkout.working_tree, &checkout.root))
}

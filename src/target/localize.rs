//! Points absolute paths into the working tree at a side's own checkout, or both sides would run the same files.

use std::collections::BTreeMap;
use std::path::Path;

use super::Site;
use crate::{files, process};

/// What ends a path inside a list, an option or a shell's command line.
const DELIMITERS: [char; 12] = [' ', ':', ';', ',', '=', '&', '|', '"', '\'', '(', ')', '\n'];

/// The shell's own, and the tools that all sides share.
const LEFT_ALONE: [&str; 5] = ["PWD", "OLDPWD", "_", "CARGO_HOME", "RUSTUP_HOME"];

pub fn words(words: &[String], site: Site) -> Vec<String> {
    words.iter().map(|word| text(word, site)).collect()
}

/// The target's variables, and those inherited ones that had to change, such as a PYTHONPATH.
pub fn environment(own: &BTreeMap<String, String>, site: Site) -> BTreeMap<String, String> {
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
    variables.extend(own.iter().map(|(name, value)| (name.clone(), text(value, site))));
    variables
}

pub fn text(text: &str, site: Site) -> String {
    let (Some(checkout), Some(root)) = (site.checkout, site.repository.and_then(Path::to_str)) else {
        return text.to_owned();
    };
    let (mut localized, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(root) {
        let end = start + root.len();
        let before = text[..start].rsplit(DELIMITERS).next().unwrap_or_default();
        // A whole word that exists is one path, even with spaces in it.
        let is_whole = start == 0 && Path::new(text).exists();
        let after = if is_whole { &text[end..] } else { text[end..].split(DELIMITERS).next().unwrap_or_default() };
        if before.contains(['/', '.']) || !after.is_empty() && !after.starts_with('/') {
            continue;
        }
        let path = files::normalize(&Path::new(root).join(after.trim_start_matches('/')));
        if !path.starts_with(root) {
            continue;
        }
        checkout.mention(path);
        localized = localized + &text[copied..start] + &checkout.root.to_string_lossy();
        copied = end;
    }
    localized + &text[copied..]
}

//! Points absolute paths into the working tree at a side's own checkout, or both sides would run the same files.

use std::collections::BTreeMap;
use std::path::Path;

use latency_gate_core::note::Note;

use super::Site;

/// What ends a path inside a list, an option or a shell's command line.
const DELIMITERS: [char; 12] = [' ', ':', ';', ',', '=', '&', '|', '"', '\'', '(', ')', '\n'];

pub fn words(words: &[String], site: Site, notes: &mut Vec<Note>) -> Vec<String> {
    words.iter().map(|word| text(word, site, notes)).collect()
}

/// The target's variables, and those inherited ones that had to change, such as a PYTHONPATH.
pub fn environment(own: &BTreeMap<String, String>, site: Site, notes: &mut Vec<Note>) -> BTreeMap<String, String> {
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // These are set or removed for each process, or describe the gate's own build and workflow.
    let is_users = |name: &str| {
        !["PWD", "OLDPWD"].contains(&name) && !["CARGO", "GIT", "RUSTUP"].iter().any(|own| name.starts_with(own))
    };
    let changed = inherited.filter(|(name, _)| is_users(name)).filter_map(|(name, value)| {
        Some((name, Some(text(&value, site, &mut Vec::new())).filter(|localized| *localized != value)?))
    });
    changed.chain(own.iter().map(|(name, value)| (name.clone(), text(value, site, notes)))).collect()
}

pub fn text(text: &str, site: Site, notes: &mut Vec<Note>) -> String {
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
        let inside = after.trim_start_matches('/');
        if checkout.root.join(inside).exists() || !Path::new(root).join(inside).exists() {
            localized = localized + &text[copied..start] + &checkout.root.to_string_lossy();
            copied = end;
        } else {
            notes.push(Note::SharedPath { path: inside.into() });
        }
    }
    localized + &text[copied..]
}

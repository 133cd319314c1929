//! The files that say how a target is started: its shell scripts, and the settings that they or its command name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use latency_gate_core::describe::inventory::{Difference, Topic};

use crate::{diff, files, secrets};

const LARGEST_BYTES: u64 = 1 << 16;
const SETTINGS: [&str; 8] = ["yaml", "yml", "json", "toml", "ini", "conf", "env", "pbtxt"];

/// Their texts, by their paths in the repository.
#[derive(Clone, Default)]
pub struct Scripts(BTreeMap<PathBuf, String>);

impl Scripts {
    /// `words` are those of a command that runs in `folder`.
    pub fn named_by(words: &[String], folder: &Path, tree: &Path) -> Self {
        let (mut scripts, mut unread) = (BTreeMap::new(), vec![words.join(" ")]);
        while let Some(text) = unread.pop() {
            for word in text.split(|c: char| c.is_whitespace() || "=\"';()".contains(c)) {
                // A script often names its neighbours behind a variable.
                let paths = [word, word.trim_start_matches('/')].map(|word| files::normalize(&folder.join(word)));
                let own = paths.iter().filter_map(|path| path.strip_prefix(tree).ok());
                let new = own.filter(|name| !scripts.contains_key(*name));
                let Some((name, text)) = new.into_iter().find_map(|name| Some((name, read(&tree.join(name))?))) else {
                    continue;
                };
                unread.extend(is_a_shell_script(name, &text).then(|| text.clone()));
                scripts.insert(name.to_owned(), text);
            }
        }
        Self(scripts)
    }

    /// One for each group of changed lines. Comments do not count.
    pub fn differences(&self, candidate: &Self) -> Vec<Difference> {
        let joined = |lines: &[String]| {
            let code = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'));
            let text = Vec::from_iter(code).join("\n").replace(" \\\n", " ").replace('\n', "; ");
            (!text.is_empty()).then(|| secrets::hide(text.trim_end_matches(['\\', ' '])))
        };
        let mut differences = Vec::new();
        for (name, after) in &candidate.0 {
            for hunk in self.0.get(name).into_iter().flat_map(|before| diff::hunks(before, after)) {
                // As many lines on both sides were most likely each edited in place.
                let size =
                    if hunk.removed.len() == hunk.added.len() { 1 } else { hunk.removed.len().max(hunk.added.len()) };
                for first in (0..hunk.removed.len().max(hunk.added.len())).step_by(size) {
                    let name = format!("{}:{}", name.display(), hunk.lines.start.max(1) + first);
                    let [baseline, candidate] =
                        [&hunk.removed, &hunk.added].map(|lines| joined(&lines[first..lines.len().min(first + size)]));
                    differences.push(Difference { topic: Topic::Script, name, baseline, candidate });
                }
            }
        }
        differences.retain(|found| found.baseline != found.candidate);
        differences
    }
}

fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_BYTES)?;
    let text = files::read_text(file).ok()?;
    let holds_settings = file.extension().is_some_and(|end| SETTINGS.iter().any(|known| end == *known));
    (holds_settings || is_a_shell_script(file, &text)).then_some(text)
}

fn is_a_shell_script(file: &Path, text: &str) -> bool {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    file.extension().is_some_and(|end| end == "sh") || interpreter.split_whitespace().any(|word| word.ends_with("sh"))
}

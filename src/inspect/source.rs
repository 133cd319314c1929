//! Where the candidate's sources define a function, and whether the baseline's have it otherwise.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use latency_gate_core::explain::{Cause, Place};
use regex::Regex;

use super::Ownership;
use super::lines::SourceHint;
use crate::target::Launch;
use crate::{diff, files};

/// Of the path of a file that is not the project's.
const PARTS_SHOWN: usize = 3;
const LONGEST_HEAD: usize = 30;

/// By the function's name.
pub type SourceHints = HashMap<String, SourceHint>;

pub struct Sources<'a> {
    pub baseline: &'a Launch,
    pub candidate: &'a Launch,
    pub hints: &'a SourceHints,
    pub ownership: &'a Ownership,
}

impl Sources<'_> {
    pub fn add_places(&self, cause: &mut Cause) {
        cause.place = self.place(&cause.name, cause.is_own);
        cause.caller_place = cause.called_from.as_ref().and_then(|caller| self.place(caller, true));
    }

    fn place(&self, name: &str, is_own: bool) -> Option<Place> {
        let SourceHint { file, line } = match self.hints.get(name) {
            Some(hint) => hint.clone(),
            // A release build has no lines.
            None if is_own => search(name, &self.candidate.tree)?,
            None => return None,
        };
        let file = files::normalize(&self.candidate.folder.join(file));
        let own = self.ownership.in_the_project(&file).filter(|_| is_own);
        let read = |file: PathBuf| files::read_text(&file).unwrap_or_default();
        let after = read(own.map_or(file.clone(), |own| self.candidate.tree.join(own)));
        let lines = Vec::from_iter(after.lines());
        let line = match line {
            Some(line) => head_above(&lines, name, line),
            None => only(definitions(&lines, name, &file))?,
        };
        let (first, last) = (line, end_of(&lines, line));
        let hunks = own.map(|own| diff::hunks(&read(self.baseline.tree.join(own)), &after)).unwrap_or_default();
        let changed = hunks.iter().any(|hunk| {
            // Lines that were removed after the last one are another function's.
            let last = if hunk.added.is_empty() && lines.get(last - 1).is_some_and(|end| end.trim() == "}") {
                last - 1
            } else {
                last
            };
            hunk.lines.start <= last && first < hunk.lines.end
        });
        let shortened = || PathBuf::from_iter(file.iter().skip(file.iter().count().saturating_sub(PARTS_SHOWN)));
        Some(Place { file: own.map_or_else(shortened, Path::to_owned).display().to_string(), line, changed })
    }
}

fn only<T>(mut found: Vec<T>) -> Option<T> {
    found.pop().filter(|_| found.is_empty())
}

/// Among the Rust files of a tree. Of namesakes, the one in a folder with its crate's name counts.
fn search(name: &str, tree: &Path) -> Option<SourceHint> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(tree).into_iter().filter_entry(files::may_be_source).flatten() {
        let Some(file) = Some(entry.path()).filter(|file| file.extension() == Some("rs".as_ref())) else { continue };
        let text = files::read_text(file).unwrap_or_default();
        let lines = definitions(&Vec::from_iter(text.lines()), name, file.strip_prefix(tree).ok()?);
        found.extend(lines.into_iter().map(|line| SourceHint { file: file.to_owned(), line: Some(line) }));
    }
    if found.len() > 1 {
        let own_crate = name.split("::").next()?;
        found.retain(|hint| words_of(hint.file.strip_prefix(tree).unwrap_or(tree)).any(|word| word == own_crate));
    }
    only(found)
}

fn parts_of(name: &str) -> Vec<&str> {
    name.split([':', '.']).filter(|part| !part.is_empty()).collect()
}

fn words_of(file: &Path) -> impl Iterator<Item = String> {
    file.iter().filter_map(|part| Some(Path::new(part).file_stem()?.to_str()?.replace('-', "_")))
}

/// The lines that define a Rust or Python function of that name, in its type or else in its module.
fn definitions(lines: &[&str], name: &str, file: &Path) -> Vec<usize> {
    let parts = parts_of(name);
    let [ref outer @ .., parent, function] = parts[..] else { return Vec::new() };
    let pattern = Regex::new(&format!(r"^[^/#]*\b(fn|def) {}\b", regex::escape(function)));
    let is_its_place = |&place: &usize| {
        let is_around = |line: &&&str| is_a_statement(line) && indentation(line) < indentation(lines[place]);
        match lines[..place].iter().rfind(is_around) {
            Some(head) => head.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == parent),
            None if outer.is_empty() && name.contains("::") => !file.starts_with("src") || is_a_crate_root(file),
            None => words_of(file).any(|word| word == parent),
        }
    };
    let defining = (0..lines.len()).filter(|&place| pattern.as_ref().is_ok_and(|found| found.is_match(lines[place])));
    defining.filter(is_its_place).map(|place| place + 1).collect()
}

fn is_a_crate_root(file: &Path) -> bool {
    words_of(file).any(|word| ["lib", "main", "bin"].contains(&word.as_str()))
}

/// A compiler gives the line on which the body opens.
fn head_above(lines: &[&str], name: &str, line: usize) -> usize {
    let function = parts_of(name).pop().unwrap_or_default();
    let has_its_name = |&number: &usize| lines.get(number - 1).is_some_and(|text| text.contains(function));
    (1..=line).rev().take(LONGEST_HEAD).find(has_its_name).unwrap_or(line.max(1))
}

/// By indentation, which holds for formatted code in any language. Lines count from 1.
fn end_of(lines: &[&str], head: usize) -> usize {
    let depth = lines.get(head - 1).map_or(0, |line| indentation(line));
    let is_outside = |line: &&str| is_a_statement(line) && indentation(line) <= depth;
    let next = lines.iter().skip(head).position(is_outside).map_or(lines.len().max(head), |offset| head + offset);
    if lines.get(next).is_some_and(|line| indentation(line) == depth && line.trim_start().starts_with('}')) {
        return next + 1;
    }
    (head..=next).rfind(|&number| lines.get(number - 1).is_some_and(|line| !line.trim().is_empty())).unwrap_or(head)
}

/// And neither empty, a preprocessor's line or a Python comment, nor the rest of a long head.
fn is_a_statement(line: &str) -> bool {
    let line = line.trim_start();
    !line.is_empty() && !line.starts_with("where") && (!line.starts_with([')', '{', '#']) || line.starts_with("#["))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUST: &str = "impl Mlp {\n    fn forward(\n        &self,\n    ) {\n        one();\n    }\n}\n\n\
                        impl Llama {\n    pub fn forward(&self) {\n        two();\n    }\n}\n\nfn forward() {}\n";
    const PYTHON: &str =
        "class Engine:\n    def step(self):\n        one()\n\n        two()\n\n\ndef step():\n    three()\n";

    fn place(file: &str, text: &str, [old, new]: [&str; 2], name: &str) -> Option<(usize, bool)> {
        let folder = tempfile::tempdir().unwrap();
        let launches = [("old", text.to_owned()), ("new", text.replace(old, new))].map(|(side, text)| {
            let tree = folder.path().join(side);
            files::write_atomically(&tree.join(file), &text).unwrap();
            Launch { folder: tree.clone(), tree, ..Launch::default() }
        });
        let hint = file.ends_with(".py").then(|| (name.to_owned(), SourceHint { file: file.into(), line: None }));
        let ([baseline, candidate], ownership) = (&launches, &Ownership::of(&launches));
        let found = Sources { baseline, candidate, hints: &hint.into_iter().collect(), ownership }.place(name, true)?;
        assert_eq!(found.file, file);
        Some((found.line, found.changed))
    }

    #[test]
    fn namesakes_are_told_apart_and_only_the_edited_one_is_marked() {
        let names = ["Mlp::forward", "Llama::forward", "forward", "Other::forward"];
        let found =
            names.map(|name| place("src/model.rs", RUST, ["one()", "three()"], &format!("ferry::model::{name}")));
        assert_eq!(found, [Some((2, true)), Some((10, false)), Some((15, false)), None]);
        assert_eq!(
            place("src/model.rs", RUST, ["        two();\n", ""], "ferry::model::Llama::forward"),
            Some((10, true))
        );

        let found = ["engine.Engine.step", "engine.step"].map(|name| place("engine.py", PYTHON, ["two", "four"], name));
        assert_eq!(found, [Some((2, true)), Some((8, false))]);
    }
}

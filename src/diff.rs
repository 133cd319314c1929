//! What differs between two versions of a text.

use std::ops::Range;

/// Adjacent lines that changed.
pub struct Hunk {
    /// In the new text, counting from 1. Where lines were only removed, it is the line before them.
    pub lines: Range<usize>,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

pub fn hunks(before: &str, after: &str) -> Vec<Hunk> {
    let patch = diffy::DiffOptions::new().set_context_len(0).create_patch(before, after);
    let hunk = |hunk: &diffy::Hunk<str>| {
        let (start, mut removed, mut added) = (hunk.new_range().start(), Vec::new(), Vec::new());
        for line in hunk.lines() {
            match *line {
                diffy::Line::Delete(line) => removed.push(line.to_owned()),
                diffy::Line::Insert(line) => added.push(line.to_owned()),
                diffy::Line::Context(_) => {}
            }
        }
        Hunk { lines: start..start + added.len().max(1), removed, added }
    };
    patch.hunks().iter().map(hunk).collect()
}

/// The words of each text without those that both begin or end with. A changed value keeps its option.
pub fn words(before: &str, after: &str) -> [String; 2] {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.split_whitespace()));
    let mut start = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
    let ends = before[start..].iter().rev().zip(after[start..].iter().rev());
    let end = ends.take_while(|(one, other)| one == other).count();
    let is_a_value = |words: &[&str]| start + end < words.len() && !words[start].starts_with('-');
    if start > 0 && before[start - 1].starts_with('-') && is_a_value(&before) && is_a_value(&after) {
        start -= 1;
    }
    [before, after].map(|words| words[start..words.len() - end].join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hunk_has_its_place_in_the_new_text() {
        let places = |after| {
            Vec::from_iter(hunks("a\nb\nc\n", after).into_iter().map(|hunk| (hunk.lines.start, hunk.lines.end)))
        };
        assert_eq!(places("x\na\nb\ny\nz\n"), [(1, 2), (4, 6)]);
        assert_eq!(places("a\nc\n"), [(1, 2)]);
    }

    #[test]
    fn a_changed_value_is_given_with_its_option() {
        assert_eq!(words("serve -t 2 --port 1", "serve -t 1 --port 1"), ["-t 2", "-t 1"]);
        assert_eq!(words("serve --offline --port 1", "serve --offline -np 1 --port 1"), ["", "-np 1"]);
        assert_eq!(words("a a", "a"), ["a", ""]);
    }
}

//! Files as people save them, read a line or a row at a time, whatever their size.

pub mod batching;
pub mod columns;
pub mod date;
pub mod header;
pub mod json;
pub mod mapping;
mod number;
pub mod table;

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use json::Layout;
pub use number::{Numbers, count_in_json, is_missing};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{Error, Result};
use crate::files;

/// Also the limit on one row of a CSV file.
pub const LONGEST_LINE: u64 = 16 << 20;
const HEAD_BYTES: u64 = 256 << 10;

/// An open text file. It is read only once, so it may be a pipe.
pub struct Source {
    pub path: PathBuf,
    /// The start of the text, for telling its format.
    pub head: String,
    reader: Box<dyn BufRead>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| Error::reading(path, error);
        let mut decoded = files::decode(File::open(path).map_err(failed)?);
        let mut start = Vec::new();
        decoded.by_ref().take(HEAD_BYTES).read_to_end(&mut start).map_err(failed)?;
        let source = Self {
            path: path.to_owned(),
            head: String::from_utf8_lossy(&start).into_owned(),
            reader: Box::new(BufReader::with_capacity(1 << 16, Cursor::new(start).chain(decoded))),
        };
        if files::has_mac_line_ends(source.head.as_bytes()) {
            return Ok(Self::of_text(path, source.into_text()?));
        }
        Ok(source)
    }

    pub fn of_text(path: &Path, text: String) -> Self {
        let head = text[..text.floor_char_boundary(HEAD_BYTES as usize)].to_owned();
        Self { path: path.to_owned(), head, reader: Box::new(Cursor::new(text)) }
    }

    pub fn is_json(&self) -> bool {
        self.head.trim_start().starts_with('{') || Layout::of(&self.head) == Layout::List
    }

    /// Whether JSON Lines follow a first line of something else, such as a comment.
    pub fn has_json_under_a_title(&self) -> bool {
        let second = self.head.lines().filter(|line| !line.trim().is_empty()).nth(1);
        second.is_some_and(|line| line.starts_with("{\"") && json::line::<IgnoredAny>(line).is_ok())
    }

    pub fn has_extension(&self, any_of: &[&str]) -> bool {
        self.path.extension().is_some_and(|end| any_of.iter().any(|known| end.eq_ignore_ascii_case(known)))
    }

    /// Whether a JSON object near the start has this key.
    pub fn has_key(&self, key: &str) -> bool {
        let quoted = format!("\"{key}\"");
        self.head.match_indices(&quoted).any(|(at, _)| self.head[at + quoted.len()..].trim_start().starts_with(':'))
    }

    pub fn into_text(self) -> Result<String> {
        files::whole_text(self.reader, &self.path, files::LARGEST_FILE)
    }

    /// Shows `visit` each line of JSON Lines or each item of a JSON list, with its number. `help` says what they must be.
    pub fn for_each_json<T: DeserializeOwned>(
        self,
        help: &str,
        mut visit: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        self.require_rows(help)?;
        if Layout::of(&self.head) == Layout::List {
            return json::for_each_item(self.reader, help, visit).map_err(|error| error.during(self.path.display()));
        }
        self.for_each_line(|number, line| visit(number, json::line(line).map_err(|error| error.next(help))?))
    }

    pub fn require_rows(&self, help: &str) -> Result<()> {
        if Layout::of(&self.head) != Layout::Document {
            return Ok(());
        }
        let file = self.path.display();
        Err(Error::input(format!("{file} is one JSON document, and neither JSON Lines nor a list")).next(help))
    }

    /// Shows `visit` every line that holds something. Its errors gain the file and line.
    pub fn for_each_line(mut self, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            let read = self.reader.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut bytes);
            match read.map_err(|error| Error::reading(&self.path, error))? as u64 {
                0 => break,
                1..=LONGEST_LINE => {}
                _ => return Err(at(&self.path, number, too_long())),
            }
            let line = str::from_utf8(&bytes).map_err(|_| at(&self.path, number, files::not_utf8()))?;
            // Files that were joined with `cat` have a byte-order mark at each seam.
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            if !line.trim().is_empty() {
                visit(number, line).map_err(|error| at(&self.path, number, error))?;
            }
        }
        Ok(())
    }
}

pub fn at(path: &Path, line: impl Display, error: Error) -> Error {
    error.during(format!("{}:{line}", path.display()))
}

fn too_long() -> Error {
    Error::input(format!("the line is longer than {} MiB", LONGEST_LINE >> 20))
        .next("look for missing line ends or an unclosed quote")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> Result<Vec<(usize, String)>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut lines = Vec::new();
        Source::open(file.path())?.for_each_line(|number, line| {
            lines.push((number, line.to_owned()));
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn marks_line_ends_and_utf16_make_no_difference() {
        for line_end in ["\n", "\r\n", "\r"] {
            for bytes in files::in_every_encoding(&"é\n \n🦀\n".replace('\n', line_end)) {
                assert_eq!(lines(&bytes).unwrap(), [(1, "é".into()), (3, "🦀".into())], "{bytes:?}");
            }
        }
    }

    #[test]
    fn a_character_may_straddle_the_end_of_the_head() {
        let line = format!("a{}", "🦀".repeat(HEAD_BYTES as usize / 4));
        for bytes in files::in_every_encoding(&format!("{line}\nb")) {
            assert!(lines(&bytes).unwrap() == [(1, line.clone()), (2, "b".into())]);
        }
    }

    #[test]
    fn another_encoding_and_an_endless_line_are_refused_by_line() {
        assert!(lines(b"a\ncaf\xe9\n").unwrap_err().cause.ends_with(":2: this is not UTF-8 text"));
        let endless = [b"a\n".to_vec(), vec![b'x'; LONGEST_LINE as usize + 1]].concat();
        assert!(lines(&endless).unwrap_err().cause.ends_with(":2: the line is longer than 16 MiB"));
    }
}

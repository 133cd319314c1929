//! A CSV file's header: where it stands, and when two spellings are one name.

use std::io::Read;

use super::Source;
use crate::units;

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
const MOST_LINES_ABOVE: usize = 20;
const ROWS_SAMPLED: usize = 50;

pub struct Header {
    pub names: Vec<String>,
    pub delimiter: u8,
    pub line: usize,
}

impl Header {
    /// The first line that has one of the `expected` columns.
    pub fn with_any(source: &Source, expected: &[&str]) -> Option<Self> {
        let header_in = |(line, text): (usize, &str)| {
            let split = |delimiter| {
                let cells = csv_reader(delimiter, text.as_bytes()).into_records().next()?.ok()?;
                let header = Self::of(&cells, delimiter, line);
                let is_known = |name: &&String| expected.iter().any(|wanted| is_called(name, wanted));
                let known = header.names.iter().filter(is_known).count();
                (known > 0).then_some((known, header))
            };
            // The last of equals wins, so a single column's cells may hold commas.
            DELIMITERS.into_iter().filter_map(split).max_by_key(|(known, header)| (*known, header.names.len()))
        };
        (1..).zip(source.head.lines()).take(MOST_LINES_ABOVE).find_map(header_in).map(|(_, header)| header)
    }

    /// The first row of several cells, if it holds a name and most of the rows under it have as many.
    pub fn by_shape(source: &Source) -> Option<Self> {
        let with = |delimiter| {
            let rows = csv_reader(delimiter, source.head.as_bytes()).into_records().take(ROWS_SAMPLED);
            let mut rows = rows.map_while(Result::ok).skip_while(|row| row.len() < 2);
            let first = rows.next().filter(|row| row.as_slice().contains(char::is_alphabetic))?;
            let (alike, unlike): (Vec<_>, Vec<_>) = rows.partition(|row| row.len() == first.len());
            let line = first.position()?.line() as usize;
            (alike.len() > 2 * unlike.len()).then(|| Self::of(&first, delimiter, line))
        };
        DELIMITERS.into_iter().filter_map(with).max_by_key(|header| header.names.len())
    }

    fn of(cells: &csv::StringRecord, delimiter: u8, line: usize) -> Self {
        Self { names: cells.iter().map(|name| name.trim().to_owned()).collect(), delimiter, line }
    }
}

pub(super) fn csv_reader<R: Read>(delimiter: u8, reader: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(reader)
}

/// A name without its letter case and punctuation, so that `TTFT (ms)` is `ttft_ms`.
pub fn plain(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// A plain name less its unit of time, and that unit.
pub(super) fn split_unit(name: &str) -> (String, Option<f64>) {
    let name = plain(name);
    let split = name.rsplit_once('_').and_then(|(stem, unit)| Some((stem.replace('_', ""), Some(units::scale(unit)?))));
    split.unwrap_or((name.replace('_', ""), None))
}

pub(super) fn is_called(name: &str, wanted: &str) -> bool {
    plain(name) == plain(wanted) || split_unit(name).0 == plain(wanted).replace('_', "")
}

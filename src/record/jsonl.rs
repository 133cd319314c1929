//! Records as JSON Lines.

use std::borrow::Borrow;
use std::io::Write;
use std::path::Path;

use latency_gate_core::record::Record;

use crate::error::{Error, Result};
use crate::files;
use crate::input::Source;

const HELP: &str = "each line must be one request, as `profile --out` writes them; \
                    docs/other-tools.md lists the other tools whose results are read";

/// Shows `visit` every record, with its line.
pub fn stream(source: Source, mut visit: impl FnMut(usize, Record) -> Result<()>) -> Result<()> {
    source.for_each_json(HELP, |line, mut record: Record| {
        if !record.succeeded() {
            record.status = record.status.trim().to_ascii_lowercase();
        }
        if record.succeeded() && record.error.as_ref().is_some_and(|error| !error.is_empty()) {
            record.status = "error".into();
        }
        record
            .defect()
            .map(crate::text::defect)
            .map_or_else(|| visit(line, record), |defect| Err(Error::input(defect).next(HELP)))
    })
}

pub fn read(source: Source) -> Result<Vec<Record>> {
    files::require_size(&source.path, files::LARGEST_FILE)?;
    let (path, mut records) = (source.path.clone(), Vec::new());
    stream(source, |_, record| {
        records.push(record);
        Ok(())
    })?;
    if records.is_empty() {
        return Err(Error::input(format!("{} holds no records", path.display())).next(HELP));
    }
    Ok(records)
}

pub fn write(path: &Path, records: impl IntoIterator<Item = impl Borrow<Record>>) -> Result<()> {
    files::stream_atomically(path, |file| {
        records.into_iter().try_for_each(|record| {
            serde_json::to_writer(&mut *file, record.borrow())?;
            file.write_all(b"\n")
        })
    })
}

#[cfg(test)]
pub fn parse(text: &str) -> Result<Vec<Record>> {
    read(Source::of_text(Path::new("f"), text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"{"scenario":"chat","round":0,"request":0,"status":"ok","input_tokens":16,"output_tokens":3,"ttft_ms":121.3,"gaps_ms":[28.9,29.4]}"#;

    #[test]
    fn a_record_round_trips_and_unknown_fields_are_ignored() {
        let saved =
            LINE.replace('}', r#","new":1}"#).replace(":0,", ":0.0,").replace(":16,", ":16.0,").replace("\"ok", "\"OK");
        let records = parse(&format!("\r\n{saved}\r\n")).unwrap();
        assert_eq!(serde_json::to_string(&records[0]).unwrap(), LINE);
    }

    #[test]
    fn a_bad_line_is_reported_by_number() {
        for (bad, problem) in [
            (LINE.replace("28.9", "-28.9"), "not a possible time"),
            (LINE.replace("28.9", "NaN"), "NaN"),
            (LINE.replace("28.9", "1e999"), "out of range"),
            (LINE.replace(r#""ttft_ms":121.3,"#, ""), "needs `ttft_ms`"),
            (LINE.replace(":3,", ":2,"), "do not fit"),
            (LINE.replace(":3,", ":3.5,"), "expected a whole number"),
            (LINE.replace(r#""round":0"#, r#""round":0,"round":1"#), "duplicate field"),
            (LINE[..60].to_owned(), "cut short"),
        ] {
            let cause = parse(&format!("{LINE}\n\n{bad}")).unwrap_err().cause;
            assert!(cause.starts_with("f:3: ") && cause.contains(problem), "{cause}");
        }
    }
}

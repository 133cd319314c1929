//! Records as JSON Lines.

use std::path::Path;

use super::Record;
use crate::error::{Error, Result};
use crate::files;

pub fn read(path: &Path) -> Result<Vec<Record>> {
    let help = "each line must be one request, as `profile --out` writes them";
    let records = parse(&files::read_text(path)?)
        .map_err(|(line, problem)| Error::input(format!("{}:{line}: {problem}", path.display())).next(help))?;
    if records.is_empty() {
        return Err(Error::input(format!("{} holds no records", path.display())).next(help));
    }
    Ok(records)
}

pub fn write(path: &Path, records: &[Record]) -> Result<()> {
    let line = |record| serde_json::to_string(record).map(|json| json + "\n");
    let text = records.iter().map(line).collect::<serde_json::Result<String>>();
    files::write_atomically(path, &text.map_err(|error| Error::writing(path, error))?)
}

fn parse(text: &str) -> std::result::Result<Vec<Record>, (usize, String)> {
    let parse_line = |(number, line)| {
        let mut record: Record =
            serde_json::from_str(line).map_err(|error| (number, files::json_line_problem(&error)))?;
        record.status = record.status.trim().to_ascii_lowercase();
        record.defect().map_or(Ok(record), |defect| Err((number, defect)))
    };
    files::numbered_lines(text).map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"{"scenario":"chat","round":0,"request":0,"status":"ok","input_tokens":16,"output_tokens":3,"ttft_ms":121.3,"gaps_ms":[28.9,29.4]}"#;

    #[test]
    fn a_record_round_trips_and_unknown_fields_are_ignored() {
        let records = parse(&format!("\r\n{}\r\n", LINE.replace('}', r#","new":1}"#))).unwrap();
        assert_eq!(serde_json::to_string(&records[0]).unwrap(), LINE);
    }

    #[test]
    fn a_bad_line_is_reported_by_number() {
        for (bad, problem) in [
            (LINE.replace("28.9", "-28.9"), "not a possible time"),
            (LINE.replace(r#""ttft_ms":121.3,"#, ""), "needs `ttft_ms`"),
            (LINE.replace(":3,", ":2,"), "do not fit"),
            (LINE.replace(r#""round":0"#, r#""round":0,"round":1"#), "duplicate field"),
            (LINE[..60].to_owned(), "cut short"),
        ] {
            let (line, message) = parse(&format!("{LINE}\n\n{bad}")).unwrap_err();
            assert_eq!(line, 3);
            assert!(message.contains(problem), "{message}");
        }
    }
}

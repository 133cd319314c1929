//! `FIELD=COLUMN[:UNIT]`, the one way to say which column of a table holds what.

pub use latency_gate_core::plan::Mapping;

use crate::units;

pub const LOG_FIELDS: &[&str] =
    &["ttft", "tpot", "total", "output_tokens", "input_tokens", "time", "status", "error", "scenario"];
pub const TRACE_FIELDS: &[&str] = &["time", "input_tokens", "output_tokens"];
pub const PROMPT_FIELDS: &[&str] = &["prompt", "output_tokens"];
/// Of a trace and a file of costs together.
pub const BATCHING_FIELDS: &[&str] = &["time", "batch_size", "cost"];

pub fn parse(text: &str, fields: &[&str]) -> Result<Mapping, String> {
    let how = || format!("write FIELD=COLUMN or FIELD=COLUMN:UNIT, where FIELD is one of {}", fields.join(", "));
    let (field, column) = text.split_once('=').ok_or_else(how)?;
    let field = fields.iter().find(|known| known.eq_ignore_ascii_case(field.trim())).ok_or_else(how)?;
    let with_unit = column.rsplit_once(':').and_then(|(column, unit)| Some((column, Some(units::scale(unit.trim())?))));
    let (column, unit_ms) = with_unit.unwrap_or((column, None));
    if column.trim().is_empty() {
        return Err(how());
    }
    Ok(Mapping { field: (*field).to_owned(), column: column.trim().to_owned(), unit_ms })
}

/// What the user has said of a table's columns, and where.
#[derive(Debug, Clone, Copy)]
pub struct Mappings<'a> {
    given: &'a [Mapping],
    place: Place,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    CommandLine,
    /// The key that holds `columns`.
    Config(&'static str),
}

impl<'a> Mappings<'a> {
    pub fn from_options(given: &'a [Mapping]) -> Self {
        Self { given, place: Place::CommandLine }
    }

    pub fn under_key(key: &'static str, given: &'a [Mapping]) -> Self {
        Self { given, place: Place::Config(key) }
    }

    pub fn of(&self, field: &str) -> Option<&'a Mapping> {
        self.given.iter().rfind(|mapping| mapping.field == field)
    }

    /// The names under which a field is looked for: the user's, or else the `usual` ones.
    pub fn names(&self, field: &str, usual: &[&'a str]) -> Vec<&'a str> {
        self.of(field).map_or_else(|| usual.to_vec(), |mapping| vec![mapping.column.as_str()])
    }

    /// How the user would give a mapping such as `time=NAME:ms` here.
    pub fn example(&self, mapping: &str) -> String {
        match self.place {
            Place::CommandLine if mapping.contains([' ', '(']) => format!("`--column '{mapping}'`"),
            Place::CommandLine => format!("`--column {mapping}`"),
            Place::Config(key) => format!("`columns: [\"{mapping}\"]` under `{key}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_names_a_known_field_and_may_end_in_a_unit() {
        let read = |text| parse(text, TRACE_FIELDS).map(|found| (found.field, found.column, found.unit_ms));
        assert_eq!(read("Time = Sent at: s"), Ok(("time".into(), "Sent at".into(), Some(1e3))));
        assert_eq!(read("time=otel:start"), Ok(("time".into(), "otel:start".into(), None)));
        for wrong in ["time", "time=", "ttft=first:s"] {
            assert!(read(wrong).unwrap_err().contains("time, input_tokens, output_tokens"), "{wrong}");
        }
    }
}

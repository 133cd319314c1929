//! Dates and times as logs and spreadsheets spell them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use crate::error::{Error, Result};
use crate::text::shortened;

const DATE_SPELLINGS: [&str; 6] = ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%b %d, %Y"];
/// An earlier one is a year of two digits, or a day that was taken for the year.
const FIRST_YEAR: i16 = 1970;

/// In UTC unless the text says otherwise.
pub fn unix_ms(text: &str) -> Result<f64> {
    let readings: BTreeSet<Timestamp> = match of_standard(text) {
        Some(time) => [time].into(),
        None => DATE_SPELLINGS.iter().filter_map(|spelling| of_spelling(text, spelling)).collect(),
    };
    let fault = match Vec::from_iter(readings)[..] {
        [time] => return Ok(time.as_microsecond() as f64 / 1e3),
        [] => "is not a date and time",
        _ => "could have the day or the month first",
    };
    Err(Error::input(format!("`{}` {fault}", shortened(text, 40)))
        .next("write it as `2026-01-31T18:15:46Z`, or as a Unix time"))
}

fn of_standard(text: &str) -> Option<Timestamp> {
    let of_nginx = || Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text.trim_matches(['[', ']'])).ok();
    text.parse().ok().or_else(of_nginx).or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn of_spelling(text: &str, spelling: &str) -> Option<Timestamp> {
    let (parts, length) = BrokenDownTime::parse_prefix(spelling, text).ok()?;
    let date = parts.to_date().ok().filter(|date| date.year() >= FIRST_YEAR)?;
    of_standard(&format!("{date}{}", text.get(length..)?))
}

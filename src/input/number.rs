//! Numbers and times in a table's cells.

use std::cell::{Cell, OnceCell};

use latency_gate_core::record::counts::as_count;
use serde_json::Value;

use super::date;
use crate::error::{Error, Result};
use crate::text::shortened;
use crate::units;

/// Reads one file's numbers, and remembers how it writes decimals.
#[derive(Default)]
pub struct Numbers {
    has_decimal_commas: Cell<bool>,
    has_decimal_points: Cell<bool>,
    /// The first value such as `1.234`, which a file with decimal commas would mean as a thousand.
    possible_thousands: OnceCell<String>,
    /// Semicolons between the cells say that a comma is a decimal one.
    expects_decimal_commas: bool,
}

impl Numbers {
    pub fn between(delimiter: u8) -> Self {
        Self { expects_decimal_commas: delimiter == b';', ..Self::default() }
    }

    /// A number that is not negative, and the unit after it.
    pub fn read<'a>(&self, text: &'a str) -> Result<(f64, &'a str)> {
        let text = text.trim();
        let end = text.rfind(|c: char| c.is_ascii_digit()).map_or(text.len(), |last| last + 1);
        let (digits, unit) = text.split_at(end);
        let number = if digits.contains([',', ' ', '\'', '\u{a0}', '\u{202f}']) {
            self.without_separators(digits)?.parse()
        } else {
            self.note_point(digits);
            digits.parse()
        };
        if self.has_decimal_commas.get() && self.possible_thousands.get().is_some() {
            return Err(Error::input(format!("`{text}` is ambiguous, since the file has both `1,5` and `1.234`"))
                .next("save it with one decimal sign, and no thousands separators"));
        }
        let number = number.ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.map(|number| (number, unit.trim())).ok_or_else(|| impossible(text))
    }

    fn note_point(&self, digits: &str) {
        if is_one_group(digits, '.') {
            self.possible_thousands.get_or_init(|| digits.to_owned());
        } else if digits.matches('.').count() == 1 {
            self.has_decimal_points.set(true);
        }
    }

    /// For the end of the file, since any later number may show what its points mean.
    pub fn require_unambiguous(&self) -> Result<()> {
        match self.possible_thousands.get() {
            Some(digits) if self.expects_decimal_commas && !self.has_decimal_points.get() => {
                Err(Error::input(format!("`{digits}` is ambiguous, since a file with semicolons may mean a thousand"))
                    .next("save it without thousands separators, or with commas between its cells"))
            }
            _ => Ok(()),
        }
    }

    fn without_separators(&self, digits: &str) -> Result<String> {
        let decimal = digits.rfind([',', '.']).filter(|&at| digits.matches(&digits[at..=at]).count() == 1);
        let (whole, fraction) = decimal.map_or((digits, ""), |at| (&digits[..at], &digits[at + 1..]));
        let groups: Vec<&str> = whole.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
        if groups.len() > 1 && (groups[0].len() > 3 || groups[1..].iter().any(|group| group.len() != 3)) {
            return Err(impossible(digits));
        }
        if decimal.is_some_and(|at| digits[at..].starts_with(',')) {
            if is_one_group(digits, ',') && !self.expects_decimal_commas && !self.has_decimal_commas.get() {
                return Err(Error::input(format!("`{digits}` is ambiguous"))
                    .next(format!("write `{whole}.{fraction}` or `{whole}{fraction}`")));
            }
            self.has_decimal_commas.set(true);
        }
        Ok(format!("{}.{fraction}", groups.concat()))
    }

    /// `scale` is the milliseconds in the unit of a number that names none.
    pub fn milliseconds(&self, text: &str, scale: Option<f64>) -> Result<f64> {
        let (number, unit) = self.read(text)?;
        in_milliseconds(
            number,
            if unit.is_empty() { scale } else { Some(units::scale(unit).ok_or_else(|| impossible(text))?) },
        )
    }

    pub fn count(&self, text: &str) -> Result<usize> {
        match self.read(text)? {
            (number, "") => count(number),
            _ => Err(impossible(text)),
        }
    }

    /// A date and time, in UTC unless it says otherwise, or a Unix time; in ms.
    pub fn moment(&self, text: &str, scale: Option<f64>) -> Result<f64> {
        let text = text.trim();
        // The dash of an exponent follows no digit.
        let has_date_dash = text.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'-');
        if !has_date_dash && !text.contains([':', '/']) {
            let (number, unit) = self.read(text)?;
            return moment(number, units::scale(unit).or(scale));
        }
        date::unix_ms(text)
    }
}

/// Whether a cell says that it has no value.
pub fn is_missing(text: &str) -> bool {
    ["", "null", "none", "n/a", "na", "-", "\\N"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

/// A count that JSON gives as a number or as text.
pub fn count_in_json(value: &Value) -> Result<Option<usize>> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if is_missing(&text) { Ok(None) } else { Numbers::default().count(&text).map(Some) }
}

/// Such as `1,234`.
fn is_one_group(digits: &str, sign: char) -> bool {
    digits.split_once(sign).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && rest.len() == 3 && !whole.starts_with('0') && !rest.contains([',', '.'])
    })
}

fn impossible(text: &str) -> Error {
    Error::input(format!("`{}` is not a possible value", shortened(text, 40)))
        .next("write a finite number that is not negative")
}

pub fn count(number: f64) -> Result<usize> {
    as_count(number).ok_or_else(|| Error::input(format!("{number} is not a whole number")))
}

pub fn in_milliseconds(number: f64, scale: Option<f64>) -> Result<f64> {
    if number < 0.0 {
        return Err(impossible(&number.to_string()));
    }
    // The column knows how its unit can be given.
    scale.map(|scale| number * scale).ok_or_else(|| Error::input(format!("`{number}` has no unit")))
}

/// Without a unit, only one of s, ms, µs and ns puts a Unix time near the present.
pub fn moment(number: f64, scale: Option<f64>) -> Result<f64> {
    let near_present = [1e3, 1.0, 1e-3, 1e-6].into_iter().find(|scale| (1e11..1e13).contains(&(number * scale)));
    let time = in_milliseconds(number, scale.or(near_present))?;
    (time < 1e13).then_some(time).ok_or_else(|| impossible(&number.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_time_agree() {
        for text in ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1.2345s", "1234.5 ms", "1.2345e3", "+1234.5"]
        {
            assert_eq!(Numbers::default().milliseconds(text, Some(1.0)).unwrap(), 1234.5, "{text}");
        }
        assert_eq!(Numbers::between(b';').milliseconds("1,250", Some(1.0)).unwrap(), 1.25);
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        for text in ["-1", "NaN", "inf", "1e999", "1,234", "12,34,5", "5 apples", "1 2", ""] {
            assert!(Numbers::default().milliseconds(text, Some(1.0)).is_err(), "{text}");
        }
        assert!(Numbers::default().milliseconds("150", None).unwrap_err().cause.contains("no unit"));
        let mixed = Numbers::between(b';');
        assert!(mixed.read("1.234").is_ok() && mixed.read("2,5").unwrap_err().cause.contains("ambiguous"));
    }

    #[test]
    fn spellings_of_a_moment_agree() {
        for text in [
            "2023-11-14 22:13:20.5000000",
            "2023-11-15T00:13:20.5+02:00",
            "2023/11/14 22:13:20.5",
            "14.11.2023 22:13:20.5",
            "14/11/2023 22:13:20.5",
            "11/14/2023 22:13:20.5",
            "14 Nov 2023 22:13:20.5",
            "Nov 14, 2023 22:13:20.5",
            "1700000000.5",
            "1700000000500",
            "1.7000000005e+09",
            "170000000050E-2",
        ] {
            assert_eq!(Numbers::default().moment(text, None).unwrap(), 1_700_000_000_500.0, "{text}");
        }
        for (text, cause) in [("01/02/2024", "day or the month"), ("01/02/24 10:00", "not a date"), ("12", "no unit")] {
            assert!(Numbers::default().moment(text, None).unwrap_err().cause.contains(cause), "{text}");
        }
    }
}

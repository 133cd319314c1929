//! Quantities as people write them, such as `5%`, `150 ms` and `300/min`.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Why a text is not the quantity that was asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WrongQuantity {
    /// It has no number, a negative one, or the unit of something else.
    Unreadable,
    /// The number could be meant in several units.
    NoUnit(f64),
    TooSmall,
    TooLarge,
}

type Result<T> = std::result::Result<T, WrongQuantity>;

const TIMES_MS: RangeInclusive<f64> = 0.0..=1e9;
const RATES: RangeInclusive<f64> = 1e-3..=1e6;
const FACTORS: RangeInclusive<f64> = 1e-6..=1e6;

/// `5%` or `5 %` as 0.05.
pub fn percentage(text: &str) -> Result<f64> {
    match with_unit(text)? {
        (number, "%") => Ok(number / 100.0),
        _ => Err(WrongQuantity::Unreadable),
    }
}

/// `5%` as 0.05, where more than the whole makes no sense.
pub fn share(text: &str) -> Result<f64> {
    within(percentage(text)?, 0.0..=1.0)
}

/// `150ms`, `150 ms` or `0.15s` as 150.
pub fn milliseconds(text: &str) -> Result<f64> {
    let (number, unit) = with_unit(text)?;
    let scale = scale(unit).ok_or(WrongQuantity::Unreadable)?;
    within(number * scale, TIMES_MS)
}

/// A time above zero.
pub fn duration(text: &str) -> Result<Duration> {
    let time_ms = milliseconds(text)?;
    if time_ms == 0.0 {
        return Err(WrongQuantity::TooSmall);
    }
    Ok(Duration::from_secs_f64(time_ms / 1e3))
}

/// The milliseconds in a unit of time.
pub fn scale(unit: &str) -> Option<f64> {
    // A log asks this for every cell, and most cells have no unit.
    if unit.is_empty() {
        return None;
    }
    Some(match unit.to_lowercase().as_str() {
        "ns" | "nanoseconds" => 1e-6,
        "us" | "µs" | "μs" | "microseconds" => 1e-3,
        "ms" | "msec" | "millis" | "milliseconds" => 1.0,
        "s" | "sec" | "secs" | "seconds" => 1e3,
        "m" | "min" => 60e3,
        "h" => 3600e3,
        "d" => 86_400e3,
        _ => return None,
    })
}

/// `5/s`, `5 rps` or `300/min` as 5.
pub fn per_second(text: &str) -> Result<f64> {
    let (number, unit) = with_unit(text)?;
    let period = if unit == "rps" { Some("s") } else { unit.strip_prefix('/') };
    let period_ms = period.and_then(|period| scale(period.trim())).ok_or(WrongQuantity::Unreadable)?;
    within(number * 1e3 / period_ms, RATES)
}

/// `2` or `2x` as 2. It is above zero.
pub fn factor(text: &str) -> Result<f64> {
    match split(text)? {
        (number, "" | "x") => within(number, FACTORS),
        _ => Err(WrongQuantity::Unreadable),
    }
}

/// `8GB` or `512 MiB` in bytes.
pub fn bytes(text: &str) -> Result<u64> {
    let size: bytesize::ByteSize = text.parse().map_err(|_| WrongQuantity::Unreadable)?;
    if !text.ends_with(char::is_alphabetic) {
        return Err(WrongQuantity::NoUnit(size.as_u64() as f64));
    }
    Ok(size.as_u64())
}

fn within(number: f64, range: RangeInclusive<f64>) -> Result<f64> {
    if number < *range.start() {
        return Err(WrongQuantity::TooSmall);
    }
    if number > *range.end() {
        return Err(WrongQuantity::TooLarge);
    }
    Ok(number)
}

fn with_unit(text: &str) -> Result<(f64, &str)> {
    match split(text)? {
        (number, "") => Err(WrongQuantity::NoUnit(number)),
        quantity => Ok(quantity),
    }
}

/// A finite number that is not negative, and what follows it.
fn split(text: &str) -> Result<(f64, &str)> {
    let text = text.trim().trim_start_matches('+');
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    match number.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok((number, unit.trim())),
        _ => Err(WrongQuantity::Unreadable),
    }
}

#[cfg(test)]
mod tests {
    use super::WrongQuantity::*;
    use super::*;

    #[test]
    fn spellings_agree() {
        assert_eq!(["5%", "5 %", "+5.0\u{a0}%"].map(percentage), [Ok(0.05); 3]);
        assert_eq!(["150ms", "150 MS", "0.15s", "150000us"].map(milliseconds), [Ok(150.0); 4]);
        assert_eq!(["5/s", "5 rps", "300 / min"].map(per_second), [Ok(5.0); 3]);
        assert_eq!(["2", "2x"].map(factor), [Ok(2.0); 2]);
        assert_eq!(bytes("2 KiB"), Ok(2048));
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused_with_its_reason() {
        assert_eq!(["-5%", "NaN%", "1,5%", "5ms", "%"].map(percentage), [Err(Unreadable); 5]);
        assert_eq!(["-1s", "infs", "1,500ms", "5%", "1m30s"].map(milliseconds), [Err(Unreadable); 5]);
        assert_eq!([percentage("5"), milliseconds("5"), per_second("5")], [Err(NoUnit(5.0)); 3]);
        assert_eq!(bytes("8"), Err(NoUnit(8.0)));
        assert_eq!([share("101%"), milliseconds("99999999h"), per_second("2/us")], [Err(TooLarge); 3]);
        assert_eq!([factor("0"), per_second("1/d")], [Err(TooSmall); 2]);
        assert_eq!(duration("0s"), Err(TooSmall));
    }
}

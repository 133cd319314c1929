//! Quantities as people write them. Each error says how to write the value instead.

use latency_gate_core::metric::{CheckName, Metric, Statistic, WrongName};

use crate::text::quoted;

/// `5%` or `5 %` as 0.05.
pub fn percentage(text: &str) -> Result<f64, String> {
    match split(text) {
        Some((number, "%")) => Ok(number / 100.0),
        Some((number, "")) if number < 1.0 && number > 0.0 => {
            Err(format!("a bare number is ambiguous: write `{}%` or `{number}%`", (number * 1e8).round() / 1e6))
        }
        Some((number, "")) => Err(format!("a bare number is ambiguous: write `{number}%`")),
        _ => Err("write a percentage that is not negative, such as `5%` or `2.5%`".into()),
    }
}

/// `150ms`, `150 ms` or `0.15s` as 150.
pub fn milliseconds(text: &str) -> Result<f64, String> {
    let how = || "write a time that is not negative, such as `150ms`, `1.5s` or `3m`".to_owned();
    let (number, unit) = split(text).ok_or_else(how)?;
    if unit.is_empty() {
        return Err(format!("a bare number is ambiguous: write `{number}ms` or `{number}s`"));
    }
    let scale = scale(unit).ok_or_else(how)?;
    Some(number * scale).filter(|&time| time <= 1e9).ok_or_else(|| "write a time under 250 hours".into())
}

/// The milliseconds in a unit of time.
pub fn scale(unit: &str) -> Option<f64> {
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

/// `5%` as 0.05, where more than the whole makes no sense.
pub fn share(text: &str) -> Result<f64, String> {
    Some(percentage(text)?).filter(|&share| share <= 1.0).ok_or("write 100% or less".into())
}

/// `5/s`, `5 rps` or `300/min` as 5.
pub fn per_second(text: &str) -> Result<f64, String> {
    let how = || "write a rate from `0.001/s` to `1000000/s`, such as `5/s` or `300/min`".to_owned();
    let (number, unit) = split(text).ok_or_else(how)?;
    let period_ms = match unit {
        "" => return Err(format!("a bare number is ambiguous: write `{number}/s` or `{number}/min`")),
        "rps" => Some(1e3),
        _ => unit.strip_prefix('/').and_then(|unit| scale(unit.trim())),
    };
    period_ms.map(|period| number * 1e3 / period).filter(|rate| (1e-3..=1e6).contains(rate)).ok_or_else(how)
}

/// A plain factor above zero.
pub fn factor(text: &str) -> Result<f64, String> {
    let number = split(text).filter(|&(number, unit)| (1e-6..=1e6).contains(&number) && ["", "x"].contains(&unit));
    number.map(|(number, _)| number).ok_or("write a number above zero, such as `2` or `0.5`".into())
}

pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    let time = milliseconds(text)?;
    (time > 0.0).then(|| std::time::Duration::from_secs_f64(time / 1e3)).ok_or_else(|| "write a time above zero".into())
}

/// `8GB` or `512 MiB` in bytes.
pub fn bytes(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| size.as_u64()).ok_or_else(|| "write a size with its unit, such as `8GB`".into())
}

/// Such as `tpot.p50`.
pub fn check_name(text: &str) -> Result<CheckName, String> {
    text.parse().map_err(how_to_name)
}

/// Such as `p99`.
pub fn statistic(text: &str) -> Result<Statistic, String> {
    text.parse().map_err(how_to_name)
}

fn how_to_name(wrong: WrongName) -> String {
    let (times, others): (Vec<Metric>, Vec<Metric>) = Metric::nameable().partition(|metric| metric.is_time());
    let [times, others] = [times, others].map(|metrics| quoted(metrics.into_iter().map(Metric::name)));
    match wrong {
        WrongName::UnknownMetric => {
            format!("write one of {times} with a statistic, as in `tpot.p50`; or one of {others} alone")
        }
        WrongName::UnknownStatistic => {
            "the statistics are `mean`, `tail` and percentiles such as `p50` or `p99.9`".into()
        }
    }
}

fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim().trim_start_matches('+');
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok().filter(|number: &f64| number.is_finite())?, unit.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        assert_eq!(["5%", "5 %", "+5.0\u{a0}%"].map(|text| percentage(text).unwrap()), [0.05; 3]);
        assert_eq!(["150ms", "150 MS", "0.15s", "150000us"].map(|text| milliseconds(text).unwrap()), [150.0; 4]);
        assert_eq!(bytes("2 KiB"), Ok(2048));
        assert_eq!(["5/s", "5 rps", "300 / min"].map(|text| per_second(text).unwrap()), [5.0; 3]);
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        assert!(percentage("0.05").unwrap_err().contains("`5%` or `0.05%`"));
        assert!(milliseconds("150").unwrap_err().contains("`150ms` or `150s`"));
        for text in ["-5%", "NaN%", "1,5%", "5ms", "%"] {
            assert!(percentage(text).is_err(), "{text}");
        }
        for text in ["-1s", "infs", "1,500ms", "5%", "1m30s", "99999999h"] {
            assert!(milliseconds(text).is_err(), "{text}");
        }
        assert!(bytes("8").is_err());
    }
}

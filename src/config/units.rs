//! Quantities as people write them. Each error says how to write the value instead.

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
    let scale = match unit.to_lowercase().as_str() {
        "us" | "µs" | "μs" => 1e-3,
        "ms" => 1.0,
        "s" | "sec" => 1e3,
        "m" | "min" => 60e3,
        "h" => 3600e3,
        "" => return Err(format!("a bare number is ambiguous: write `{number}ms` or `{number}s`")),
        _ => return Err(how()),
    };
    Some(number * scale).filter(|&time| time <= 1e9).ok_or_else(|| "write a time under 250 hours".into())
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

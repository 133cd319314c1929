//! Quantities and names as people write them. Each error says how to write the value instead.

use std::time::Duration;

use latency_gate_core::metric::{CheckName, Metric, Statistic, WrongName};
pub use latency_gate_core::quantity::scale;
use latency_gate_core::quantity::{self, WrongQuantity};

use crate::text::quoted;

pub fn percentage(text: &str) -> Result<f64, String> {
    quantity::percentage(text).map_err(how_to_write_a_percentage)
}

pub fn share(text: &str) -> Result<f64, String> {
    quantity::share(text).map_err(how_to_write_a_percentage)
}

fn how_to_write_a_percentage(wrong: WrongQuantity) -> String {
    match wrong {
        WrongQuantity::NoUnit(number) if number > 0.0 && number < 1.0 => {
            format!("a bare number is ambiguous: write `{}%` or `{number}%`", (number * 1e8).round() / 1e6)
        }
        WrongQuantity::NoUnit(number) => format!("a bare number is ambiguous: write `{number}%`"),
        WrongQuantity::TooLarge => "write 100% or less".into(),
        _ => "write a percentage that is not negative, such as `5%` or `2.5%`".into(),
    }
}

pub fn milliseconds(text: &str) -> Result<f64, String> {
    quantity::milliseconds(text).map_err(how_to_write_a_time)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    quantity::duration(text).map_err(how_to_write_a_time)
}

fn how_to_write_a_time(wrong: WrongQuantity) -> String {
    match wrong {
        WrongQuantity::NoUnit(number) => format!("a bare number is ambiguous: write `{number}ms` or `{number}s`"),
        WrongQuantity::TooSmall => "write a time above zero".into(),
        WrongQuantity::TooLarge => "write a time under 250 hours".into(),
        WrongQuantity::Unreadable => "write a time that is not negative, such as `150ms`, `1.5s` or `3m`".into(),
    }
}

pub fn per_second(text: &str) -> Result<f64, String> {
    quantity::per_second(text).map_err(|wrong| match wrong {
        WrongQuantity::NoUnit(number) => format!("a bare number is ambiguous: write `{number}/s` or `{number}/min`"),
        _ => "write a rate from `0.001/s` to `1000000/s`, such as `5/s` or `300/min`".into(),
    })
}

pub fn factor(text: &str) -> Result<f64, String> {
    quantity::factor(text).map_err(|_| "write a number above zero, such as `2` or `0.5`".into())
}

pub fn amount(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (0.0..1e12).contains(number));
    number.ok_or("write a plain number, such as `600`".into())
}

pub fn bytes(text: &str) -> Result<u64, String> {
    quantity::bytes(text).map_err(|_| "write a size with its unit, such as `8GB`".into())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_answered_with_its_readings() {
        assert!(percentage("0.05").unwrap_err().contains("`5%` or `0.05%`"));
        assert!(milliseconds("150").unwrap_err().contains("`150ms` or `150s`"));
        assert!(per_second("5").unwrap_err().contains("`5/s` or `5/min`"));
    }
}

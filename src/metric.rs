//! What can be checked: a metric, a statistic of it, and the limits on that.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Ttft,
    Tpot,
    Tbt,
    Total,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Ttft, Self::Tpot, Self::Tbt, Self::Total];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ttft => "ttft",
            Self::Tpot => "tpot",
            Self::Tbt => "tbt",
            Self::Total => "total",
        }
    }

    pub fn needs_two_tokens(self) -> bool {
        matches!(self, Self::Tpot | Self::Tbt)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Statistic {
    Mean,
    /// In percent, strictly between 0 and 100.
    Percentile(f64),
    /// The mean of the slowest 3%.
    Tail,
}

impl Statistic {
    pub const MEDIAN: Self = Self::Percentile(50.0);
}

/// A check's name, such as `tpot.p50`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CheckName {
    pub metric: Metric,
    pub statistic: Statistic,
}

impl Display for CheckName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.metric.name();
        match self.statistic {
            Statistic::Mean => write!(f, "{metric}.mean"),
            Statistic::Percentile(percent) => write!(f, "{metric}.p{percent}"),
            Statistic::Tail => write!(f, "{metric}.tail"),
        }
    }
}

impl FromStr for CheckName {
    /// How to write it instead.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (metric, statistic) = text.split_once('.').ok_or("write a metric and a statistic, as in `tpot.p50`")?;
        let metric = Metric::ALL.into_iter().find(|known| known.name() == metric);
        let metric = metric.ok_or("the metrics are `ttft`, `tpot`, `tbt` and `total`")?;
        let statistic = match statistic {
            "mean" => Statistic::Mean,
            "tail" => Statistic::Tail,
            other => {
                let percent = other.strip_prefix('p').and_then(|number| number.parse::<f64>().ok());
                let percent = percent.filter(|percent| (0.01..=99.99).contains(percent));
                Statistic::Percentile(
                    percent.ok_or("the statistics are `mean`, `tail` and percentiles such as `p50` or `p99.9`")?,
                )
            }
        };
        Ok(Self { metric, statistic })
    }
}

impl From<CheckName> for String {
    fn from(name: CheckName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for CheckName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: CheckName,
    /// The largest acceptable slowdown, as a fraction.
    pub tolerance: Option<f64>,
    pub budget_ms: Option<f64>,
    /// Where the config has it.
    pub line: Option<usize>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_nonsense_is_refused() {
        for name in ["ttft.p50", "tpot.mean", "tbt.tail", "total.p99.9"] {
            assert_eq!(name.parse::<CheckName>().unwrap().to_string(), name);
        }
        for name in ["tpot", "itl.p50", "tpot.p100", "tpot.p0", "tpot.p999", "tpot.pnan", "tpot.median"] {
            assert!(name.parse::<CheckName>().is_err(), "{name}");
        }
    }
}
